"""Statistics that can be gathered batch by batch, or shard by shard, and added up in any grouping."""

from collections import Counter
from dataclasses import dataclass
from math import inf
from typing import Any, Self

import numpy as np

from reshuffle.data.hashing import Hashes
from reshuffle.data.types import Array, Ids

_SAMPLE = 2048


@dataclass(frozen=True)
class Statistics:
    """Adding two joins their sets and flags, and adds everything else."""

    def __add__(self, other: Self) -> Self:
        if self is other:  # a default, which holds nothing
            return self
        return type(self)(**{name: _joined(mine, getattr(other, name)) for name, mine in vars(self).items()})


def _joined(one: Any, other: Any) -> Any:
    if (kind := type(one)) is bool or kind is frozenset:
        return one | other
    if kind is Counter and not (one and other):
        return one or other
    return one + other


@dataclass(frozen=True)
class Range(Statistics):
    low: float = inf
    high: float = -inf

    @classmethod
    def of(cls, values: Array) -> Self:
        """NaN does not count."""
        return cls(float(np.fmin.reduce(values, initial=inf)), float(np.fmax.reduce(values, initial=-inf)))

    def __add__(self, other: Self) -> Self:
        return type(self)(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Distinct(Statistics):
    """The values with the lowest hashes, and how often each came: a fair sample of the distinct ones."""

    hashes: bytes = b""
    counts: bytes = b""

    @classmethod
    def of(cls, hashes: Hashes, counts: Ids) -> Self:
        if len(hashes) > 4 * _SAMPLE:
            lowest = hashes <= np.partition(hashes, 4 * _SAMPLE)[4 * _SAMPLE]
            hashes, counts = hashes[lowest], counts[lowest]
        hashes, places = np.unique(hashes, return_inverse=True)
        return cls(hashes[:_SAMPLE].tobytes(), np.bincount(places, counts)[:_SAMPLE].astype(np.int64).tobytes())

    def __add__(self, other: Self) -> Self:
        if not (self.hashes and other.hashes):
            return self if self.hashes else other
        return self.of(
            np.frombuffer(self.hashes + other.hashes, np.uint64), np.frombuffer(self.counts + other.counts, np.int64)
        )

    @property
    def sampled(self) -> int:
        return len(self.hashes) // 8

    @property
    def count(self) -> float:
        """How many distinct values there are: exactly up to 2,048, and to about 2% above."""
        if self.sampled < _SAMPLE:
            return self.sampled
        return (_SAMPLE - 1) * 2.0**64 / int(np.frombuffer(self.hashes, np.uint64)[-1])

    @property
    def repeats(self) -> int:
        """How many cells repeat a sampled value."""
        return int(np.frombuffer(self.counts, np.int64).sum()) - self.sampled

    def nearly_unique(self, cells: int) -> bool:
        """Whether there are at least 9 distinct values for every 10 cells."""
        return self.sampled >= 9 * self.repeats and self.count >= (0.9 if self.sampled < _SAMPLE else 0.8) * cells
