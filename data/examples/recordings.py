"""Notices a plain table whose rows are a recording, in which a random split puts near copies in two splits."""

import numpy as np

from reshuffle.data.columns.number import Numbers
from reshuffle.data.examples import Examples
from reshuffle.data.hashing import mix
from reshuffle.data.types import Array, Ids

_FEWEST_ROWS, _PAIRS, _SAMPLE_VALUES = 100, 1024, 1 << 21
_NEARER_THAN_ANY = 0.78  # as for a correlation of about 0.87 between a row and the next; with none, it is 0.5
_LAG, _NEARER_THAN_LAGGED = 3, 0.6  # 0.67 in a random walk, and 0.5 in a table that is only sorted


def is_recording(examples: Examples) -> bool:
    """Return whether, in most columns of numbers, a row is nearer to the next than to another of its class.

    It must also be nearer to the next than to one a few rows on, which is not so in a table that is only sorted.
    """
    store, config = examples.store, examples.config
    fields = [x for x in store.schema.with_role("input") if isinstance(x, Numbers) and not x.varying]
    if config.format != "table" or config.sequence or len(examples) < _FEWEST_ROWS or not fields:
        return False
    last = len(examples) - _LAG
    count = min(_PAIRS, last, _SAMPLE_VALUES // sum(int(np.prod(x.shape)) for x in fields) + 64)
    index = np.arange(count) * last // count
    classes = examples.labels_at(index) if examples.has_classes else np.zeros(count)
    index = index[np.lexsort([mix(index.astype(np.uint64)), classes])]

    def numbers_at(each: Ids) -> Array:
        return np.hstack([store.take(examples.starts[each], x, precise=True).array.reshape(count, -1) for x in fields])

    rows, neighbours = numbers_at(index), numbers_at(index + 1)
    return (
        _share_nearer(rows, neighbours, np.roll(rows, 1, axis=0)) > _NEARER_THAN_ANY
        and _share_nearer(rows, neighbours, numbers_at(index + _LAG)) > _NEARER_THAN_LAGGED
    )


def _share_nearer(rows: Array, neighbours: Array, others: Array) -> float:
    """Return, for the median column, how often a row is nearer to its neighbour than to the other row."""
    with np.errstate(invalid="ignore"):
        near, far = np.abs(rows - neighbours), np.abs(rows - others)
    nearer, farther = (near < far).sum(axis=0), (near > far).sum(axis=0)
    # A column that the table is sorted by says nothing, and nor does one that seldom changes.
    unsorted = (rows < neighbours).any(axis=0) & (rows > neighbours).any(axis=0)
    shares = np.where(unsorted, nearer / np.maximum(nearer + farther, 1), 0.5)[nearer + farther > len(rows) / 4]
    return float(np.median(shares)) if len(shares) else 0.5
