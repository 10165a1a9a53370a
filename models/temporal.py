"""`temporal`: dilated convolutions along each sequence, of which the mean, the maximum and the last step are kept."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from reshuffle.models.parts import (
    dropped,
    flat_features,
    joined,
    make_inputs,
    make_model,
    refuse_unless,
    step_features,
    step_mask,
    strands,
)
from reshuffle.spec import DataSpec, InputSpec


def build(
    spec: DataSpec, units: Sequence[int] = (64, 64, 64), dropout: float = 0.2, embedding: int | None = None
) -> keras.Model:
    refuse_unless(any(part.sequential for part in spec.inputs), "temporal", "sequences", spec)
    inputs = make_inputs(spec)
    vectors = [read(strand, inputs, units, dropout, embedding) for strand in strands(spec, spec.inputs)]
    vectors += flat_features(spec, inputs, embedding, leave=lambda part: part.sequential)
    return make_model(spec, inputs, joined(vectors))


def read(
    strand: list[InputSpec],
    inputs: dict[str, Any],
    units: Sequence[int] = (64, 64, 64),
    dropout: float = 0.2,
    embedding: int | None = None,
) -> Any:
    """Return a vector for inputs of one length. No step sees a later one, so padding changes nothing."""
    steps = joined([step_features(part, inputs, embedding) for part in strand])
    mask = step_mask(strand[0], inputs)
    real = ops.ones_like(steps[:, :, :1]) if mask is None else ops.expand_dims(ops.cast(mask, "float32"), -1)
    last = real - ops.pad(real[:, 1:], [[0, 0], [0, 1], [0, 0]])
    found = steps
    for depth, filters in enumerate(units):
        found = layers.Conv1D(filters, 3, padding="causal", dilation_rate=3**depth, activation="relu")(found)
        steps = joined([steps, found := dropped(found, dropout)])
    mean = ops.sum(steps * real, axis=1) / ops.sum(real, axis=1)
    return joined([mean, ops.max(steps - 1e4 * (1 - real), axis=1), ops.sum(steps * last, axis=1)])
