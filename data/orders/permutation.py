"""A keyed permutation of `range(size)` of which any slice can be had without the rest."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from math import isqrt

import numpy as np

from reshuffle.data.hashing import derive_key, mix
from reshuffle.data.types import Ids

# A Feistel network over a few values reaches only some permutations, and those unevenly.
_SORTED_UP_TO = 4096
_ROUNDS = 6


class Permutation:
    """The same for the same `size` and `key`, in any process and under any version of NumPy."""

    def __init__(self, size: int, *key: int | str) -> None:
        self.size = size
        self._key = derive_key(*key)
        across = isqrt(max(size - 1, 0)) + 1
        self._sides = (-(-size // across), across)

    def __call__(self, positions: Ids) -> Ids:
        """Return the ids that stand at `positions`. Cost depends on `len(positions)` alone."""
        if self.size <= _SORTED_UP_TO:
            return self._sorted.take(positions)
        ids = self._feistel(positions)
        # The grid has a few more cells than there are ids. Going on from those keeps it one-to-one.
        outside = np.flatnonzero(ids >= self.size)
        while len(outside):
            ids[outside] = self._feistel(ids[outside])
            outside = outside[ids[outside] >= self.size]
        return ids

    def whole(self) -> Ids:
        ids = np.arange(self.size)
        for start in range(0, self.size, 1 << 15):  # pieces that fit the cache
            ids[start : start + (1 << 15)] = self(ids[start : start + (1 << 15)])
        return ids

    @cached_property
    def _sorted(self) -> Ids:
        return np.argsort(mix(np.arange(self.size), self._key))  # `mix` is one-to-one: no ties

    def _feistel(self, positions: Ids) -> Ids:
        """On a grid, shift each column by a random amount, then each row, and so on in turn."""
        down, across = self._sides
        row = positions // across
        halves = [row, positions - row * across]
        tabled = len(positions) >= across or "_tables" in self.__dict__
        for turn in range(_ROUNDS):
            moved, other = halves[turn % 2], halves[1 - turn % 2]
            if tabled:
                moved += self._tables[turn].take(other)
            else:
                moved += self._shifts(turn, other % self._sides[1 - turn % 2])
        for half, side in zip(halves, (down, across), strict=True):
            half -= half // side * side  # NumPy's // by a constant is several times faster than its %
        ids: Ids = halves[0] * across + halves[1]
        return ids

    def _shifts(self, turn: int, lines: Ids) -> Ids:
        bits = mix(lines * _ROUNDS + turn, self._key) >> np.uint64(32)
        return (bits * np.uint64(self._sides[turn % 2]) >> np.uint64(32)).astype(np.int64)

    @cached_property
    def _tables(self) -> list[Ids]:
        """Every shift, repeated so that a half needs no remainder taken between rounds."""
        lines = (np.arange(self._sides[1 - turn % 2]) for turn in range(_ROUNDS))
        return [np.tile(self._shifts(turn, line), _ROUNDS // 2 + 1) for turn, line in enumerate(lines)]


def permuted_passes(size: int, *key: int | str) -> Callable[[Ids], Ids]:
    """Return the map from consecutive positions to ids, in one fresh permutation of `range(size)` after another."""
    permutation = lru_cache(maxsize=2)(lambda number: Permutation(size, *key, number))

    def ids_at(positions: Ids) -> Ids:
        first, last = int(positions[0]) // size, int(positions[-1]) // size
        if size <= _SORTED_UP_TO:  # there may be thousands of passes, so all are sorted at once
            noise = mix(np.arange(first * size, (last + 1) * size), derive_key(*key))
            return np.argsort(noise.reshape(-1, size)).take(positions - first * size)
        passes = np.split(positions, np.arange(first + 1, last + 1) * size - positions[0])
        return np.concatenate([permutation(n)(each - n * size) for n, each in enumerate(passes, first)])

    return ids_at


def draws(count: int, below: int, *key: int | str) -> Ids:
    """Return `count` independent numbers from `range(below)`."""
    return (mix(np.arange(count), derive_key(*key)) % np.uint64(below)).astype(np.int64)
