"""Arranges the rows of a store into sequences: by file, then by id, then by time."""

from dataclasses import dataclass

import numpy as np

from reshuffle.data.config import SequenceConfig
from reshuffle.data.schema import Array, Ids
from reshuffle.data.store.reader import Store


@dataclass(frozen=True)
class Series:
    """A row's *position* is its place after arranging. A sequence is a range of positions."""

    bounds: Ids
    """Sequence `i` runs from `bounds[i]` up to `bounds[i + 1]`."""
    row_at: Ids | None = None
    """The row at each position. None where the source is already arranged."""

    def rows(self, positions: Ids) -> Ids:
        return positions if self.row_at is None else self.row_at.take(positions)

    def arranged(self, column: Array) -> Array:
        """Return a value a row as a value a position."""
        return column if self.row_at is None else column[self.row_at]

    def sequence_of(self, positions: Ids) -> Ids:
        return np.searchsorted(self.bounds, positions, side="right") - 1


def arrange(store: Store, config: SequenceConfig | None) -> Series:
    """Return the sequences in the order that they first appear. None crosses a file; ties keep their order."""
    bounds = np.unique(store.file_starts)
    if config is None or (config.id is None and config.time is None):
        return Series(bounds)
    sequence = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    if config.id is not None:
        ids = store.column("id")
        if len(bounds) > 2:
            ids = np.unique(ids, return_inverse=True)[1] * len(bounds) + sequence
        _, first_rows, sequence = np.unique(ids, return_index=True, return_inverse=True)
        sequence = np.argsort(np.argsort(first_rows))[sequence]
        bounds = np.concatenate([[0], np.cumsum(np.bincount(sequence))])
    keys = [sequence] if config.time is None else [store.column("time"), sequence]
    same = sequence[1:] == sequence[:-1]
    if np.all(np.where(same, keys[0][1:] >= keys[0][:-1], sequence[1:] > sequence[:-1])):
        return Series(bounds)
    return Series(bounds, np.lexsort(keys))
