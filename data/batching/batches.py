"""Single batches, as the library's users get them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from reshuffle.data.batching.loader import Chunk, Padded
from reshuffle.data.types import Array, Ids
from reshuffle.spec import DataSpec

Parts = Mapping[str, Array | Padded]


class Batch(NamedTuple):
    inputs: Any
    """One array or, where the data has several kinds of input, a dict of them."""
    labels: Any
    """int32 indices into `DataModule.classes`, or values. With several targets, a dict of them."""
    ids: Ids
    """Each example's position in its source."""
    weights: Any = None
    """Where `DataModule.weighted`, shaped like the labels: the sample weight, or 1; and 0 for padding or no label."""
    fresh: Array | None = None
    """Under `stateful`: true for the rows whose state must be reset before this batch."""
    filled: Array | None = None
    """Under `stateful`: false for the rows that are only padding."""


def parts_of(chunk: Chunk[Any], spec: DataSpec, *, weighted: bool) -> list[Parts]:
    """Return a chunk's inputs, labels and perhaps weights, by name, as a stock `fit` takes them."""
    labels = dict(chunk.targets)
    for target in (target for target in spec.targets if any(target.offset)):
        offset = np.reshape(target.offset, target.shape)
        labels[target.name] = mapped(labels[target.name], lambda values, offset=offset: values + offset)
    if not weighted:
        return [chunk.inputs, labels]

    def weighed(mask: Array | Padded) -> Array | Padded:
        weights = np.ones(1, np.float32) if chunk.weights is None else chunk.weights
        if isinstance(mask, Padded):
            each = weights if chunk.weights is None else np.repeat(weights.ravel(), np.repeat(mask.lengths, mask.width))
            return mapped(mask, lambda flat: flat * each)
        return mask * weights.reshape(*weights.shape, *[1] * (mask.ndim - weights.ndim))

    return [chunk.inputs, labels, {name: weighed(mask) for name, mask in chunk.masks.items()}]


def mapped(part: Array | Padded, function: Any) -> Array | Padded:
    return Padded(function(part.flat), part.width, part.lengths) if isinstance(part, Padded) else function(part)


def batches_of(chunk: Chunk[Any], spec: DataSpec, *, weighted: bool) -> Iterator[Batch]:
    """Yield views of `chunk`. Padded slots are cut off, unless a row's place matters."""
    slots, ids = chunk.ids.slots, chunk.ids.ids
    inputs, labels, weights, *_ = *map(_by_step, parts_of(chunk, spec, weighted=weighted)), repeat(None)
    if slots.fresh is not None:
        return map(Batch, inputs, labels, ids, weights, slots.fresh, slots.filled)
    batches = map(Batch, inputs, labels, ids, weights)
    return batches if slots.filled[:, -1].all() else map(_trimmed, batches, slots.filled.sum(axis=1))


def _by_step(parts: Parts) -> Iterable[Any]:
    if len(parts) == 1:
        return next(iter(parts.values()))
    return [dict(zip(parts, step, strict=True)) for step in zip(*parts.values(), strict=True)]


def _trimmed(batch: Batch, count: int) -> Batch:
    def cut(part: Any) -> Any:
        return {name: x[:count] for name, x in part.items()} if isinstance(part, dict) else part[:count]

    return Batch(
        cut(batch.inputs), cut(batch.labels), batch.ids[:count], None if batch.weights is None else cut(batch.weights)
    )
