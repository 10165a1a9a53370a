"""The two ends of a network, which depend on the data. Your own model can use them too.

Only Keras's own layers are used, so `model.keras` opens without this package.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import keras
from keras import layers, ops

from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, InputSpec, TargetSpec, mask_name, unwrapped

MEAN_OF_MEMBERS = "mean_of_members"


def make_inputs(spec: DataSpec) -> dict[str, Any]:
    return {
        part.name: keras.Input(part.shape, batch_size=spec.stateful_rows, dtype=part.dtype, name=part.name)
        for part in spec.inputs
    }


def make_model(spec: DataSpec, inputs: dict[str, Any], features: Any) -> keras.Model:
    """Add an output layer for each target: probabilities, or values in the label's own units."""
    steps = () if spec.labels_each else spec.label_steps
    return keras.Model(unwrapped(inputs), unwrapped({x.name: _head(x, features, steps) for x in spec.targets}))


def _head(target: TargetSpec, features: Any, steps: tuple[Any, ...] = ()) -> Any:
    # float32 under mixed precision too, or small probabilities would vanish.
    shape = (*steps, *target.output_shape)
    if len(shape) == 1:
        activation = {"classification": "softmax", "multilabel": "sigmoid"}.get(target.task)
        outputs = layers.Dense(shape[0], activation=activation, dtype="float32")(features)
    else:
        outputs = layers.Dense(prod(shape), dtype="float32")(features)
        outputs = layers.Reshape((*(size or -1 for size in features.shape[1:-1]), *shape), dtype="float32")(outputs)
        if target.task != "regression":
            outputs = layers.Activation("sigmoid" if target.task == "multilabel" else "softmax", dtype="float32")(
                outputs
            )
    if target.task != "regression":
        return outputs
    scale, offset = (list(each) if len(each) > 1 else each[0] for each in (target.deviation, target.mean))
    return layers.Rescaling(scale, offset, dtype="float32")(outputs)


def flat_features(
    spec: DataSpec,
    inputs: dict[str, Any],
    embedding: int | None = None,
    leave: Callable[[InputSpec], bool] | None = None,
) -> list[Any]:
    """Return one vector per example for each input but those to `leave`. A varying length is averaged over."""
    vectors = []
    for part in spec.inputs:
        if part.kind == "mask" or (leave and leave(part)):
            continue
        if part.shape[0] is None:
            weights = ops.expand_dims(ops.cast(step_mask(part, inputs), "float32"), -1)
            steps = ops.cast(step_features(part, inputs, embedding), "float32")
            vectors.append(ops.sum(steps * weights, axis=1) / ops.sum(weights, axis=1))
        else:
            values = _embedded(part, inputs, embedding)
            vectors.append(layers.Flatten()(values) if len(values.shape) > 2 else values)
    return vectors


def strands(spec: DataSpec, parts: Iterable[InputSpec]) -> list[list[InputSpec]]:
    """Group the sequences among `parts`: columns of the same rows go side by side, and lists each on their own."""
    sequences = [part for part in parts if part.sequential and part.kind != "mask"]
    return [sequences] if spec.aligned and sequences else [[part] for part in sequences]


def step_features(part: InputSpec, inputs: dict[str, Any], embedding: int | None = None) -> Any:
    """Return a sequential input as one vector per step."""
    values = _embedded(part, inputs, embedding)
    if len(values.shape) == 3:
        return values
    return layers.Reshape((part.shape[0] or -1, prod(values.shape[2:])))(values)


def step_mask(part: InputSpec, inputs: dict[str, Any]) -> Any:
    """Return which steps are real, or None where all are."""
    if part.shape[0] is not None:
        return None
    if part.kind != "categories":
        return inputs[mask_name(part.name)]
    indices = inputs[part.name]
    return ops.greater(indices if len(part.shape) == 1 else ops.max(indices, axis=-1), 0)


def mean_of_members(members: Any) -> Any:
    """Return the mean of an ensemble's (member, feature) axes, for `make_model`. Training scores each member alone."""
    return layers.GlobalAveragePooling1D(name=MEAN_OF_MEMBERS)(members)


def joined(tensors: list[Any]) -> Any:
    return layers.Concatenate()(tensors) if len(tensors) > 1 else tensors[0]


def dropped(values: Any, rate: float) -> Any:
    return layers.Dropout(rate)(values) if rate else values


def refuse_steps(spec: DataSpec, name: str) -> None:
    """Raise if the data needs a model that works step by step."""
    if spec.labels_each or spec.stateful_rows:
        need = "labels: each" if spec.labels_each else "shuffle: stateful"
        raise UserError(f"model.name: {need} needs an RNN, and {name} is none. Use lstm, gru or simple_rnn.")


def refuse_unless(suits: bool, name: str, needs: str, spec: DataSpec) -> None:
    if not suits:
        shapes = ", ".join(f"{part.name} {part.shape}" for part in spec.inputs)
        raise UserError(f"model.name: {name} needs {needs}, but the inputs are: {shapes}. Use auto.")


def _embedded(part: InputSpec, inputs: dict[str, Any], size: int | None) -> Any:
    values = inputs[part.name]
    if part.kind != "categories":
        return values
    is_list = part.shape == (None,)
    # Columns stand beside standardised numbers, and Keras's tiny first vectors would be drowned by those.
    first = "uniform" if is_list else keras.initializers.RandomNormal(stddev=0.35)
    vectors = layers.Embedding(part.vocabulary, size or (64 if is_list else 8), embeddings_initializer=first)(values)
    # The vector of an unknown category is never trained, so it is made zero rather than left random.
    return vectors * ops.expand_dims(ops.cast(ops.greater(values, 1), vectors.dtype), -1)
