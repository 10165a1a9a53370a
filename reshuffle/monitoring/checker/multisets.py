"""Arithmetic on streams of hashes in which an example may rightly come more than once."""

from collections.abc import Sequence

import numpy as np

from reshuffle.data.hashing import Hashes
from reshuffle.data.types import Array, Ids

_CANDIDATES = 16


def count_distinct(values: Array) -> int:
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(values))


def same_contents(passes: Sequence[Hashes]) -> bool:
    """Return whether all hold the same examples, each as often, in whatever order."""
    return len({(len(hashes), int(hashes.sum())) for hashes in passes}) == 1


def tally(passes: Sequence[Array]) -> Ids:
    """Return how often each distinct value comes in each pass, in the shape (passes, values)."""
    values, codes = np.unique(np.concatenate(passes), return_inverse=True)
    parts = np.split(codes, np.cumsum([len(part) for part in passes[:-1]]))
    return np.stack([np.bincount(part, minlength=len(values)) for part in parts])


def shortfall(counts: Ids) -> int:
    """Return how many examples the smallest pass lacks, of the fewest that all could be drawn from."""
    return int(counts.max(axis=0).sum() - counts.sum(axis=1).min())


def find_period(stream: Hashes, batch_size: int) -> int | None:
    """Return the length of the passes that `stream` is made of, if it holds at least two.

    A pass holds every example once, but for a dropped remainder.
    """
    sums = np.cumsum(stream)
    half = len(stream) // 2
    for period in (np.flatnonzero(sums[:half] * np.uint64(2) == sums[1::2]) + 1).tolist():
        ends = sums[period - 1 :: period]
        if np.array_equal(ends, ends[0] * np.arange(1, len(ends) + 1, dtype=np.uint64)):
            return int(period)
    firsts = np.sort(np.unique(stream, return_index=True)[1])
    if batch_size == 1 or len(firsts) <= batch_size:
        return None
    # The first pass cannot end before all but a remainder have come.
    earliest = (int(firsts[-batch_size]) // batch_size + 1) * batch_size
    for period in range(earliest, half + 1, batch_size)[:_CANDIDATES]:
        passes = cut(stream, period)
        if all(shortfall(tally(some)) < batch_size for some in (passes[:2], passes)):
            return period
    return None


def cut(stream: Array, length: int) -> list[Array]:
    """Return the whole runs of `length` that `stream` begins with."""
    return list(stream[: len(stream) // length * length].reshape(-1, length))


def first_repeat(stream: Hashes) -> tuple[int, int]:
    """Return where an example first comes again before its turn, and how many are then yet to come.

    Those that come more often than most may be duplicate rows, and are skipped.
    """
    _, firsts, codes, counts = np.unique(stream, return_index=True, return_inverse=True, return_counts=True)
    again = np.ones(len(stream), bool)
    again[firsts] = False
    position = int(np.argmax(again & (counts[codes] <= np.median(counts))))
    return position, int(np.count_nonzero(firsts > position))
