"""Labels: which task a column's cells imply, and the classes that are spelt as lists or as positions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.columns.category import Categories
from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.numerals import matches
from reshuffle.data.columns.statistics import Statistics
from reshuffle.data.config import DataConfig
from reshuffle.data.sources.batch import listed_by
from reshuffle.data.types import MOST_CLASSES, Array, Values

_FEW_CLASSES = 20
_CLASS_NAME = re.compile(r"(?i)(.*[^a-z])?(class(es)?|category|species|type|code|id|cls|intent|topic)([^a-z].*)?")
_QUANTITY_NAME = re.compile(
    r"(?i)(.*[^a-z])?(price|cost|amount|count|cnt|sales|age|years?|days|hours|minutes|score|total|marks|points|rate"
    r"|percent(age)?|pct|%|quantity|qty|duration|temperature|humidity|popularity)([^a-z].*)?"
)


@dataclass(frozen=True)
class LabelStatistics(Statistics):
    values: Counter[int] = field(default_factory=Counter)
    """Of a column of whole numbers, how often each comes, as far as there could be so many classes."""
    joined: bool = False
    """Whether any cell holds labels joined by a bar."""
    not_binary: bool = False
    not_one_hot: bool = False

    @classmethod
    def of(cls, cells: Cells, numbers: Array, *, whole: bool) -> Self:
        """`numbers` are all the values in `cells`, NaN where they are none."""
        if cells.is_list:
            lengths = cells.levels[0][0]
            binary = len(cells.levels[0]) == 1 and bool(((numbers == 0) | (numbers == 1)).all())
            ones = np.bincount(np.repeat(np.arange(len(cells)), lengths), numbers, len(cells)) if binary else lengths
            return cls(not_binary=not binary, not_one_hot=not binary or bool((ones != (lengths > 0)).any()))
        values, counts = np.unique(numbers[np.abs(numbers) < 2**53] if whole else [], return_counts=True)
        joined = cells.numbers is None and bool(matches(cells.words.trimmed, r"\S *\| *\S").any())
        return cls(Counter(dict(zip(map(int, values), counts.tolist(), strict=True))), joined)

    def __add__(self, other: Self) -> Self:
        return self if len(self.values) > MOST_CLASSES else super().__add__(other)

    def is_quantity(
        self, name: str, filled: int, distinct: float, *, fractions: bool, forecast: bool, tabular: bool
    ) -> bool:
        """Whether a label of numbers measures something, rather than naming classes.

        `tabular` says that it is in a table with no texts or images, where a hundred classes are rare.
        """
        if distinct <= _FEW_CLASSES:
            named = distinct > _FEW_CLASSES / 2 and _QUANTITY_NAME.fullmatch(name) is not None
            return named or ((fractions or max(self.values, default=0) > 100) and distinct > max(5, filled / 2))
        if fractions or forecast or not 0 < len(self.values) <= MOST_CLASSES or _QUANTITY_NAME.fullmatch(name):
            return True
        values, counts = np.array(sorted(self.values.items())).T
        if _CLASS_NAME.fullmatch(name):
            return False
        if tabular and (values[0], values[-1]) == (0, 100) and name.lower() != "label":
            return True  # a percentage, or marks out of 100
        if values[0] in (0, 1) and len(values) >= 0.6 * (values[-1] + 1):
            # Classes are numbered from the start, and fill their range. A count thins out towards an end of it.
            tenths = np.histogram(values, 10, weights=counts)[0]
            return bool(min(tenths[0], tenths[-1]) < 0.01 * counts.sum())
        # Codes lie scattered, and each has examples. A quantity has rare values, or goes in steps.
        steps = np.diff(values)
        return bool(values[0] < 0 or counts.min() < 5 or np.median(steps) == np.gcd.reduce(steps))


class Classes(Categories):
    """A label's classes, as its source spells them. Under `varying`, a row has any number."""

    kind: Literal["classes"] = "classes"  # type: ignore[assignment]
    flags: bool = False
    """Whether a list is of 0s and 1s, with the classes as the positions of the 1s. So it always is for one class."""

    def is_required(self, config: DataConfig) -> bool:
        return not self.varying and super().is_required(config)

    def store(self, columns: Sequence[Cells]) -> Values:
        [cells] = columns
        if cells.is_list and cells.items.is_numeric and (self.flags or not self.varying):
            width = max(1, int(cells.levels[0][0].max()))
            flags = np.nan_to_num(np.asarray(cells.steps((width,))[0].numbers)).reshape(-1, width)
            ones = (flags == 1).sum(axis=1)
            wrong = ((flags != 0).sum(axis=1) != ones) | (ones > 1) & (not self.varying)
            problem = f'the label "{cells.name}" is not {"0s and 1s" if self.varying else "one-hot"}. See data.task.'
            cells.reject(wrong, lambda _: problem)
            array = listed_by(ones, pa.array(np.nonzero(flags)[1]))
        elif self.varying and not cells.is_list:
            text = cells.words.trimmed.take(cells.words.places)
            array = pc.split_pattern(pc.if_else(pc.is_in(text, pa.array(self.missing)), None, text), "|")
        else:
            array = cells.array
        return super().store([cells if array is cells.array else Cells(cells.name, array, cells.batch, cells.config)])
