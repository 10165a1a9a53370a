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

_COUNTER_NAME = re.compile(r"#|id|idx|index|no\.?|nr\.?|row[ _.]?(id|no|num|number|names?)?", re.IGNORECASE)


def names_rows(spellings: int, rows: int) -> bool:
    """Whether a text column with so many `spellings` is a name for each row, and no category."""
    return spellings >= max(_FEWEST_ROWS, _NEARLY_UNIQUE * rows)


class Counters:
    """Follows columns through a source, and drops each at the first row that shows it to be no counter."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = np.array(names, object)
        named = np.array([bool(_COUNTER_NAME.fullmatch(name)) for name in names], bool)
        # For each column, whether it may yet: count through a file; count through a class; be a rising id.
        self._may = np.stack([np.ones_like(named), np.ones_like(named), named])
        self._last = np.full(len(names), np.nan)
        self._steps = np.zeros(len(names), np.int64)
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
        up = steps == 1
        by_class = np.where(new_class(), (values == 0) | (values == 1), up)
        holds = (np.stack([up, by_class, steps > 0]) | new_file) & (values == np.floor(values))
        self._may[:, live] &= holds.all(axis=2)
        self._last[live] = values[:, -1]
        self._steps[live] += up.sum(axis=1)

    @property
    def ruled_out(self) -> bool:
        return not self._may.any()

    def found(self) -> set[str]:
        counts = self._may[:2].any(axis=0) & (self._steps >= 0.75 * self._rows) & (self._rows >= _FEWEST_ROWS)
        return set(self._names[counts | self._may[2]] if self._rows else ())
