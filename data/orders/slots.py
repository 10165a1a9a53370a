"""What every order gives: which example stands in each slot of each step."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.types import Ids


@dataclass(frozen=True)
class Slots:
    """Consecutive steps of an epoch. Every array has the shape (steps, batch size)."""

    index: Ids
    """Each example's place in its split, from 0 in source order. A padded slot repeats a real one."""
    filled: NDArray[np.bool_]
    """False in a padded slot."""
    fresh: NDArray[np.bool_] | None = None
    """Only under `stateful`: true where a row does not continue the step before, so its state resets."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, part: slice | tuple[slice, slice]) -> Self:
        return type(self)(self.index[part], self.filled[part], None if self.fresh is None else self.fresh[part])


@dataclass(frozen=True)
class BatchIds:
    """Consecutive steps as the audit sees them."""

    first_step: int
    slots: Slots
    ids: Ids
    """Each example's position in its source."""
    labels: NDArray[np.float32]
    """Each example's class index or, for regression, its value; of the last step under `labels: each`.
    NaN where a stateful window has no label. Like `ids`, meaningless in a padded slot."""

    def part(self, start: int, stop: int, width: int | None = None) -> Self:
        """Return some of these steps, counted from the first, and of each only the first `width` slots."""
        where = (slice(start, stop), slice(width))
        return type(self)(self.first_step + start, self.slots[where], self.ids[where], self.labels[where])
