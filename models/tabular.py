"""`tabular`: an ensemble of MLPs that share most of their weights, as in TabM (Gorishniy et al., 2025)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from reshuffle.models.parts import dropped, flat_features, joined, make_inputs, make_model, mean_of_members
from reshuffle.spec import DataSpec, InputSpec

_MEMBERS = 8
_NUMBER_EMBEDDING = 4


def build(
    spec: DataSpec, units: Sequence[int] = (128, 128), dropout: float = 0.1, embedding: int | None = None
) -> keras.Model:
    inputs = make_inputs(spec)
    vectors = flat_features(spec, inputs, embedding, leave=is_row_of_numbers)
    vectors += [read(part, inputs) for part in filter(is_row_of_numbers, spec.inputs)]
    return make_model(spec, inputs, ensemble(joined(vectors), units, dropout))


def is_row_of_numbers(part: InputSpec) -> bool:
    return part.kind == "numbers" and len(part.shape) == 1 and not part.sequential


def read(part: InputSpec, inputs: dict[str, Any]) -> Any:
    """Return the numbers, softly clipped, and a learnt vector for each that is linear between its quantiles.

    Through those vectors a network finds a threshold in one column as readily as a tree does.
    """
    numbers = inputs[part.name]
    clipped = numbers / ops.sqrt(1 + ops.square(numbers / 3))
    count = max(map(len, part.quantiles), default=0)
    if not count:
        return clipped
    edges = np.array([each or np.linspace(-2, 2, count) for each in part.quantiles])
    widths = np.diff(edges)
    widths[widths < 1e-6] = 1e9  # a bin between equal quantiles then stays empty
    repeated = ops.repeat(ops.expand_dims(numbers, -1), count - 1, axis=-1)
    places = layers.Normalization((1, 2), edges[:, :-1].tolist(), (widths**2).tolist(), dtype="float32")(repeated)
    first = keras.initializers.RandomNormal(stddev=1.5 / count**0.5)
    embed = layers.EinsumDense("bnq,nqe->bne", (len(edges), _NUMBER_EMBEDDING), kernel_initializer=first)
    return joined([clipped, layers.Flatten()(embed(ops.clip(places, 0, 1) - 0.5))])


def ensemble(features: Any, units: Sequence[int], dropout: float) -> Any:
    """Return the mean of the members' last layers. Each has only its own scales, for the inputs and for that layer."""
    members = _scaled(features, "bf,mf->bmf")
    for width in units:
        members = dropped(layers.Dense(width, activation="silu")(members), dropout)
    return mean_of_members(_scaled(members, "bmf,mf->bmf"))


def _scaled(values: Any, equation: str) -> Any:
    first = keras.initializers.RandomNormal(stddev=1)
    return layers.EinsumDense(equation, (_MEMBERS, values.shape[-1]), kernel_initializer=first)(values)
