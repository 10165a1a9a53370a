"""Single batches, as the library's users get them."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

from reshuffle.data.batching.loader import Chunk
from reshuffle.data.config import DataConfig
from reshuffle.data.schema import Array, Ids
from reshuffle.spec import unwrapped


class Batch(NamedTuple):
    inputs: Any
    """One array or, where the data has several kinds of input, a dict of them."""
    labels: Array
    """int32 indices into `DataModule.classes`, or float32 values."""
    ids: Ids
    """Each example's position in its source."""
    weights: Array | None = None
    """Under `labels: each` or `stateful`: 1 for each real label, and 0 for padding or a missing one."""
    fresh: Array | None = None
    """Under `stateful`: true for the rows whose state must be reset before this batch."""
    filled: Array | None = None
    """Under `stateful`: false for the rows that are only padding."""


def needs_weights(config: DataConfig) -> bool:
    return config.labels_each or config.shuffle == "stateful"


def batches_of(chunk: Chunk[Any], config: DataConfig) -> Iterator[Batch]:
    """Yield views of `chunk`. Padded slots are cut off, unless a row's place matters."""
    slots, names = chunk.ids.slots, list(chunk.inputs)
    [labels], [mask] = chunk.targets.values(), chunk.masks.values()
    inputs = unwrapped(chunk.inputs)
    if len(names) > 1:
        inputs = [dict(zip(names, step, strict=True)) for step in zip(*chunk.inputs.values(), strict=True)]
    weights = (counted.astype("float32") for counted in mask) if needs_weights(config) else repeat(None)
    if slots.fresh is not None:
        return map(Batch, inputs, labels, chunk.ids.ids, weights, slots.fresh, slots.filled)
    batches = map(Batch, inputs, labels, chunk.ids.ids, weights)
    return batches if slots.filled[:, -1].all() else map(_trimmed, batches, slots.filled.sum(axis=1))


def _trimmed(batch: Batch, count: int) -> Batch:
    inputs = batch.inputs
    inputs = {name: x[:count] for name, x in inputs.items()} if isinstance(inputs, dict) else inputs[:count]
    weights = None if batch.weights is None else batch.weights[:count]
    return Batch(inputs, batch.labels[:count], batch.ids[:count], weights)
