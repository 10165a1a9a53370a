"""From the `model` section to a Keras model, built in or the user's own."""

import inspect
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras

from reshuffle.errors import UserError
from reshuffle.keras_compat import all_layers, seeded
from reshuffle.loading import load_function
from reshuffle.models import cnn, convnet, forecaster, mixed, mlp, pretrained, rnn, tabular, temporal, text
from reshuffle.models.config import RECURRENT, ModelConfig
from reshuffle.models.parts import make_inputs, refuse_steps
from reshuffle.spec import DataSpec, unwrapped

BUILDERS = {"mlp": mlp.build, "cnn": cnn.build} | dict.fromkeys(RECURRENT, rnn.build)
NETWORKS = {
    module.__name__.rpartition(".")[2]: module for module in (tabular, text, convnet, temporal, forecaster, mixed)
}
"""Those that `auto` chooses from. Each file's `build` can be copied as it is for a model of the user's own."""


def build_model(spec: DataSpec, config: ModelConfig, seed: int = 0, precision: str = "float32") -> keras.Model:
    """Return a new, uncompiled model that fits the data, without augmentation.

    Every copy from one seed has the same first weights and the same constants, which no weight file holds.
    """
    if spec.backbone:
        with seeded(seed, precision):
            return pretrained.build(spec, lambda features: build_model(features, config, seed, precision))
    if config.name in BUILDERS:
        with seeded(seed, precision):
            return BUILDERS[config.name](spec, config)
    if config.name in NETWORKS:
        refuse_steps(spec, config.name)
        with seeded(seed, precision):
            return NETWORKS[config.name].build(spec, config.units, config.dropout, config.embedding)
    function = load_function(config.name)
    try:
        inspect.signature(function).bind(spec, **config.options)
    except TypeError as error:
        raise UserError(
            f"model.options: {config.name} is called with the data's spec and these, but: {error}."
        ) from None
    with seeded(seed, precision):
        model = function(spec, **config.options)
        _check_own_model(model, spec, config.name)
    return model


def _check_own_model(model: Any, spec: DataSpec, name: str) -> None:
    if not isinstance(model, keras.Model):
        raise UserError(f"{name}: must return a keras.Model, but returned {type(model).__name__}.")
    outputs = model(unwrapped(make_inputs(spec)))  # which also builds a subclassed model
    found = {key: tuple(getattr(output, "shape", ())[1:]) for key, output in spec.by_target(outputs).items()}
    steps = spec.label_steps
    wanted = {target.name: (*steps, *target.output_shape) for target in spec.targets}
    if found != wanted:
        raise UserError(f"{name}: must give an output of shape {unwrapped(wanted)} per example, but gives {outputs}.")
    if bool(state_variables(model)) != bool(spec.stateful_rows):
        raise UserError(
            f"{name}: RNN layers with stateful=True and data.shuffle: stateful need each other. "
            "Under any other order, a batch does not continue the one before."
        )
    if spec.forecasts_each_step and any(getattr(layer, "go_backwards", False) for layer in all_layers(model)):
        raise UserError(f"{name}: reads backwards, so it would see the rows that it is to forecast.")


def write_model(model: keras.Model, path: Path) -> None:
    """Write a `.keras` file. Of a model that has no config, it holds just the weights, which are all that we read."""
    try:
        keras.saving.serialize_keras_object(model)
    except NotImplementedError:
        with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(path, "w") as archive:
            model.save_weights(weights := Path(scratch, "model.weights.h5"))
            archive.write(weights, weights.name)
    else:
        model.save(path)


def copy_weights(source: keras.Model, target: keras.Model) -> None:
    for old, new in zip(source.weights, target.weights, strict=True):
        new.assign(old.numpy())


def state_variables(model: keras.Model) -> list[Any]:
    """Return the variables in which stateful RNNs keep a row for each row of the batch. `model.variables` has none."""
    return [state for layer in stateful_layers(model) for state in keras.tree.flatten(layer.states)]


def stateful_layers(model: keras.Model) -> list[Any]:
    return [layer for layer in all_layers(model) if isinstance(layer, keras.layers.RNN) and layer.stateful]


def reset_state(model: keras.Model, keep: Any) -> None:
    """Zero the carried state of the rows where `keep` is 0."""
    for state in state_variables(model):
        state.assign(state.value * keras.ops.cast(keep, state.dtype)[:, None])
