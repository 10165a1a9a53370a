"""Finds the columns that only count or name rows. On data that was ever sorted, they give the label away."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from math import gcd
from typing import Self

import numpy as np

from reshuffle.data.columns.date_formats import unix_unit
from reshuffle.data.columns.statistics import Distinct, Range, Statistics
from reshuffle.data.types import Array

FEWEST_ROWS = 10
"""In a shorter table a real feature may count up by chance, so only its name can condemn a column."""
_NAME = re.compile(
    r"(?i:#|idx|index|row[ _.]?(id|no|num(ber)?|names?)?|(.*[ _.-])?(id|key|no|nr|number|code|serial|ref|sku)\.?)"
    r"|(?i:id[ _.-].*|record|subject|patient|participant|account|acct|customer|client|member|user|employee|student)"
    r"|(?i:invoice|ticket|transaction|policy|case|phone|mrn|ssn|isbn|barcode)|.*[a-z](I[dD]|Key|No|Number|Code)"
    r"|(?i:(?!.*(pa|la|sa|b|ac|val|gr|lip|flu|liqu|sol|hum|o|rap|pyram|cov|m|k)id$).*id)"
)


@dataclass(frozen=True)
class CounterStatistics(Statistics):
    """Of a column of whole numbers. Empty cells are passed over, and each batch may begin afresh."""

    broken: frozenset[str] = frozenset()
    """Which ways of counting some row rules out: "rising", "falling", and "by class", from 0 or 1 in each."""
    steps: Counter[str] = field(default_factory=Counter)
    """How many rows move by 1, by -1, and at all."""
    strides: frozenset[int] = frozenset()
    """The greatest common divisor of the differences, in each batch."""

    @classmethod
    def of(cls, values: Array, new_class: Callable[[], Array]) -> Self:
        """`new_class()` says which rows have another label than the row before."""
        filled = ~np.isnan(values)
        values = values[filled].astype(np.float64)
        steps = np.diff(values)
        counts = Counter(up=int((steps == 1).sum()), down=int((steps == -1).sum()), moves=int((steps != 0).sum()))
        holds = {"rising": (steps >= 0).all(), "falling": (steps <= 0).all(), "by class": 2 * counts["up"] > len(steps)}
        if holds["by class"]:
            places = np.flatnonzero(filled)
            begins, apart = np.diff(np.cumsum(new_class())[places]) > 0, np.diff(places)
            holds["by class"] = np.where(begins, values[1:] <= apart, steps == apart).all()
        stride = gcd(*map(int, steps[:64]))
        return cls(frozenset(way for way, held in holds.items() if not held), counts, frozenset([stride]))

    def reason(self, name: str, filled: int, distinct: Distinct, span: Range) -> str | None:
        """Return why the column is no feature, if it is none. Rows may have been deleted, repeated or reordered."""
        ones = {"rising": "up", "by class": "up", "falling": "down"}
        if filled >= FEWEST_ROWS and any(self.steps[ones[way]] >= 0.75 * filled for way in ones.keys() - self.broken):
            return "it only counts the rows"
        if _NAME.fullmatch(name) and filled > 1:
            moving = self.steps["moves"] + 1 >= 0.9 * filled or not distinct.repeats
            in_order = moving and not {"rising", "falling"} <= self.broken
            # As a number, the id of a customer who has a few rows is no better than that of a row.
            crowded = name.lower().endswith("id") and distinct.count >= max(100, filled / 5)
            if in_order or crowded or (filled >= FEWEST_ROWS and distinct.nearly_unique(filled)):
                return "it is an identifier"
        # Measurements of this many values in so narrow a range would repeat, but for once in 20,000 tables.
        expected = distinct.sampled * filled / (2 * (span.high - span.low + 1))
        # Nor are they exact to eight digits or more, and all of one length, as account numbers are.
        long = filled >= 100 and span.low >= 1e7 and len(f"{span.low:.0f}") == len(f"{span.high:.0f}")
        times = unix_unit(span.low, span.high, since=1e8)
        if not distinct.repeats and (expected > 10 or long) and gcd(*self.strides) == 1 and not times:
            return "it is an identifier"
        return None
