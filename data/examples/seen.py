"""The examples that some weights have been trained on, by their hashes, so that no later run holds one out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.examples.duplicates import sorted_hashes
from reshuffle.data.hashing import Hashes
from reshuffle.data.types import Array, slices


@dataclass(frozen=True)
class Seen:
    records: tuple[Hashes, ...] = ()
    """For each of the runs that led to the weights, ascending hashes. They may be mapped from files."""

    def among(self, examples: Examples) -> Array | None:
        """Return whether each example has been seen, or None if none has."""
        if not self.records:
            return None
        marks = np.zeros(len(examples), bool)
        for piece in slices(len(examples)):
            hashes = examples.hashes(piece)
            order = np.argsort(hashes)  # so that a record is read from its start to its end
            marks[piece][order] = _in_any(self.records, hashes[order])
        return marks if marks.any() else None

    def added_by(self, train: Examples, held_out: Sequence[Examples]) -> Iterator[Hashes]:
        """Yield the record of a run that trains on `train`, in pieces.

        It omits what is here already, and what that run's own split also `held_out`, as a natural duplicate.
        """
        known = list(self.records)
        for examples in held_out:
            known += sorted_hashes(len(examples), examples.hashes)
        for ordered in sorted_hashes(len(train), train.hashes):
            for piece in slices(len(ordered)):
                yield ordered[piece][~_in_any(known, ordered[piece])]
            del ordered


def _in_any(records: Sequence[Hashes], hashes: Hashes) -> Array:
    found = np.zeros(len(hashes), bool)
    for record in filter(len, records):
        found |= record.take(np.searchsorted(record, hashes), mode="clip") == hashes
    return found
