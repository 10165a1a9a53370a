"""Ascending positions, at little more than one byte each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from reshuffle.data.types import Array, Ids, slices

_BLOCK_BITS = 6
_BLOCK = 1 << _BLOCK_BITS


@dataclass(frozen=True)
class Positions:
    """Index it like an array of int64. `positions[:]` is that whole array, at 8 bytes each."""

    _count: int
    _bases: Ids | None = None
    """The first position of each block. None where the positions are 0, 1, 2..., which take no memory."""
    _offsets: Array | None = None
    """Of each position from its block's first, in the narrowest type that holds them all."""

    @classmethod
    def below(cls, count: int) -> Self:
        return cls(count)

    @classmethod
    def of(cls, positions: Ids) -> Self:
        return cls._packed(len(positions), (positions[piece] for piece in slices(len(positions))))

    @classmethod
    def _packed(cls, count: int, pieces: Iterable[Ids]) -> Self:
        bases, offsets, done = np.empty(-(-count // _BLOCK), np.int64), np.empty(count, np.uint8), 0
        for piece in filter(len, pieces):
            end = done + len(piece)
            bases[-(-done // _BLOCK) : -(-end // _BLOCK)] = piece[-done % _BLOCK :: _BLOCK]
            found = piece - bases.take(np.arange(done, end) >> _BLOCK_BITS)
            offsets = offsets.astype(np.promote_types(offsets.dtype, np.min_scalar_type(found.max())), copy=False)
            offsets[done:end], done = found, end
        return cls(count, bases, offsets)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Ids | list[int] | slice) -> Ids:
        index = np.arange(*index.indices(self._count)) if isinstance(index, slice) else np.array(index, np.int64)
        if self._bases is None or self._offsets is None:
            return index
        positions = self._bases.take(index >> _BLOCK_BITS)
        return np.add(positions, self._offsets.take(index), out=positions, dtype=np.int64, casting="unsafe")

    def where(self, marks: Array, mark: int) -> Self:
        """Return those whose item of `marks` is `mark`."""
        count = sum(int(np.count_nonzero(marks[piece] == mark)) for piece in slices(len(self)))
        if count == len(self):
            return self
        return self._packed(count, (self[np.flatnonzero(marks[x] == mark) + x.start] for x in slices(len(self))))

    def count_below(self, limits: Ids) -> Ids:
        """Return how many positions lie below each of `limits`."""
        return sum((np.searchsorted(self[piece], limits) for piece in slices(len(self))), np.zeros_like(limits))
