"""Finds the columns that only count or name rows. On sorted data they give the label away."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from reshuffle.data.schema import Array

COUNTS_ROWS = "it only counts the rows"
NAMES_ROWS = "its text is different in nearly every row"
_NEARLY_UNIQUE = 0.9
_FEWEST_ROWS = 10
"""In a shorter table a real feature may count up by chance, so only its name can condemn a column."""

_COUNTER_NAME = re.compile(r"(?i:#|idx|index|no\.?|nr\.?|row[ _.]?(id|no|num(ber)?|names?)?|(.*[ _.])?id)|.*[a-z]I[dD]")


def names_rows(spellings: int, rows: int) -> bool:
    """Whether a text column with so many `spellings` is a name for each row, and no category."""
    return spellings >= max(_FEWEST_ROWS, _NEARLY_UNIQUE * rows)


class Counters:
    """Follows columns through a source, and drops each at the first row that shows it to be no counter."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = np.array(names, object)
        self._named = np.array([bool(_COUNTER_NAME.fullmatch(name)) for name in names], bool)
        # For each column, whether it may yet: never fall in a file; never rise in one; count through each class.
        self._may = np.ones((3, len(names)), bool)
        self._last = np.full(len(names), np.nan)
        self._ones = np.zeros(self._may.shape, np.int64)
        self._moves = np.zeros(len(names), np.int64)
        self._rows = 0

    def add(self, numbers: Callable[[str], Array], new_file: Array, new_class: Callable[[], Array]) -> None:
        """Take the next rows. `new_file` and `new_class()` say which of them begin one."""
        self._rows += len(new_file)
        live = np.flatnonzero(self._may.any(axis=0))
        if not len(live):
            return
        values = np.stack([numbers(name) for name in self._names[live]]).astype(np.float64)
        with np.errstate(invalid="ignore"):
            steps = np.diff(values, prepend=self._last[live, None])
        by_class = np.where(new_class(), (values == 0) | (values == 1), steps == 1)
        holds = (np.stack([steps >= 0, steps <= 0, by_class]) | new_file) & (values == np.floor(values))
        self._may[:, live] &= holds.all(axis=2)
        self._last[live] = values[:, -1]
        self._ones[:, live] += [(steps == one).sum(axis=1) for one in (1, -1, 1)]
        self._moves[live] += (steps != 0).sum(axis=1)

    @property
    def ruled_out(self) -> bool:
        return not self._may.any()

    def found(self) -> set[str]:
        """Return the counters, though rows were deleted or repeated here and there."""
        counts = (self._may & (self._ones >= 0.75 * self._rows)).any(axis=0) & (self._rows >= _FEWEST_ROWS)
        ids = self._named & self._may[:2].any(axis=0) & (self._moves >= max(1, _NEARLY_UNIQUE * self._rows))
        return set(self._names[counts | ids])
