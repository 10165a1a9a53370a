"""From the `model` section to a Keras model, built in or the user's own."""

import inspect
from typing import Any

import keras

from reshuffle.errors import UserError
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.loading import load_function
from reshuffle.models import cnn, mlp, rnn
from reshuffle.models.config import RECURRENT, ModelConfig
from reshuffle.models.parts import make_inputs
from reshuffle.spec import DataSpec, unwrapped

BUILDERS = {"mlp": mlp.build, "cnn": cnn.build} | dict.fromkeys(RECURRENT, rnn.build)


def build_model(spec: DataSpec, config: ModelConfig, seed: int = 0) -> keras.Model:
    """Return a new, uncompiled model that fits the data, without augmentation."""
    if config.name in BUILDERS:
        return BUILDERS[config.name](spec, config)
    function = load_function(config.name)
    try:
        inspect.signature(function).bind(spec, **config.options)
    except TypeError as error:
        raise UserError(
            f"model.options: {config.name} is called with the data's spec and these, but: {error}."
        ) from None
    keras.utils.set_random_seed(seed)  # so that every copy has the same constants, which no weight file holds
    model = function(spec, **config.options)
    if not isinstance(model, keras.Model):
        raise UserError(f"{config.name}: must return a keras.Model, but returned {type(model).__name__}.")
    output = model(unwrapped(make_inputs(spec)))  # which also builds a subclassed model
    wanted = (*spec.inputs[0].shape[: spec.labels_each], spec.classes or 1)
    if getattr(output, "shape", ())[1:] != wanted:
        raise UserError(f"{config.name}: must give an output of shape {wanted} an example, but gives {output}.")
    if bool(state_variables(model)) != bool(spec.stateful_rows):
        raise UserError(
            f"{config.name}: RNN layers with stateful=True and data.shuffle: stateful need each other. "
            "Under any other order, a batch does not continue the one before."
        )
    if spec.forecasts_each_step and any(getattr(layer, "go_backwards", False) for layer in _layers(model)):
        raise UserError(f"{config.name}: reads backwards, so it would see the rows that it is to forecast.")
    for layer in _layers(model)[::-1]:
        try:
            layer.get_config()
        except NotImplementedError:  # Keras would refuse to save it, though only its weights are read back here
            layer.get_config = lambda: {}
    return model


def with_augmentation(model: keras.Model, spec: DataSpec, config: ModelConfig) -> keras.Model:
    """Return `model` behind the augmentation layers, which have no weights and act only in training."""
    if not config.augment:
        return model
    pictures = list(filter(cnn.is_picture, spec.inputs))
    if not pictures:
        raise UserError("model.augment: applies only to pictures, and this data has none.")
    inputs = make_inputs(spec)
    changed = dict(inputs)
    for part in pictures:
        maps = keras.layers.Reshape((*part.shape, 1)[:3])(inputs[part.name])
        for named in config.augment:
            kind = find_class(keras.layers, named, "model.augment")
            scale = {"value_range": (0, 1)} if "value_range" in inspect.signature(kind).parameters else {}
            layer = instantiate(kind, named, "model.augment", **scale)
            shape, maps = maps.shape, layer(maps)
            if layer.weights or maps.shape != shape or kind.__name__ in ("MixUp", "CutMix"):
                raise UserError(
                    f"model.augment: {named.name} must keep a picture's size and label, and have no weights."
                )
        changed[part.name] = keras.layers.Reshape(part.shape)(maps)
    return keras.Model(unwrapped(inputs), model(unwrapped(changed)))


def state_variables(model: keras.Model) -> list[Any]:
    """Return the variables in which the model's stateful RNNs keep a row for each row of the batch."""
    return [state for layer in _stateful_layers(model) for state in keras.tree.flatten(layer.states)]


def track_state(model: keras.Model) -> None:
    """Make RNN state count among the model's variables. Keras hides it, so JAX would drop its updates."""
    for layer in _stateful_layers(model):
        layer._tracker.unlock()
        for state in keras.tree.flatten(layer.states):
            layer._track_variable(state)
        layer._tracker.lock()


def seed_variables(model: keras.Model) -> list[Any]:
    """Return the state of the model's random layers: a seed and a count of draws each."""
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


def learnt_weights(model: keras.Model) -> list[Any]:
    carried = set(map(id, state_variables(model)))
    return [weight for weight in model.weights if id(weight) not in carried]


def has_layer(model: keras.Model, *kinds: type) -> bool:
    return any(isinstance(layer, kinds) for layer in _layers(model))


def convolves(model: keras.Model) -> bool:
    """Whether a layer runs the backend's own convolution."""
    return any("Conv" in type(layer).__name__ and "convolution_op" not in vars(layer) for layer in _layers(model))


def _stateful_layers(model: keras.Model) -> list[Any]:
    return [layer for layer in _layers(model) if isinstance(layer, keras.layers.RNN) and layer.stateful]


def _layers(model: keras.Model) -> list[Any]:
    return list(model._flatten_layers())  # `model.layers` stops at wrappers and nested models
