"""Counts what each column holds, so that the whole source decides its kind, wherever a cell sits."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from reshuffle.data.schema import MISSING, Array
from reshuffle.data.sources import Request
from reshuffle.data.sources.columns import Roles
from reshuffle.data.sources.counters import COUNTS_ROWS, NAMES_ROWS, Counters, names_rows
from reshuffle.data.sources.table.cells import MISSING_NUMBERS, Cells, matches
from reshuffle.data.sources.table.plan import MOST_CATEGORIES, Plan, columns_of
from reshuffle.data.sources.table.times import DATE, TimeSurvey
from reshuffle.data.text import MISSING_CELLS


class Survey:
    def __init__(self, request: Request, roles: Roles) -> None:
        self._request, self._roles = request, roles
        self._marked: dict[tuple[str, str], set[str]] = {}
        """By separator and decimal mark, the columns with a cell that is a number under that mark alone."""
        self._classes = roles.label if request.config.task == "classification" else None
        named = [self._classes, roles.keys.get("sequence"), roles.keys.get("group")]
        self._naming = [name for name in named if name is not None]
        self._names = [name for name in roles.columns if name != roles.text]
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in self._names}
        # The columns that may be left out.
        free = [] if roles.listed or request.like else roles.features
        self._spellings: dict[str, set[str]] = {
            name: set() for name in free if name != roles.label and name not in roles.categorical
        }
        self._crowded: set[str] = set()
        self._counters = Counters(list(self._spellings))
        self._last_class: str | None = None
        self._times = TimeSurvey(request.config.date_format)

    def afresh(self) -> "Survey":
        """Return a survey of no rows that keeps the decimal marks seen, which parsed numbers do not show."""
        survey = Survey(self._request, self._roles)
        survey._marked = self._marked
        return survey

    def add(self, cells: Cells) -> None:
        for name, values in cells.typed.items():
            if name in self._counts:
                filled = cells.rows - int(np.count_nonzero(np.isnan(values)))
                self._counts[name].update(filled=filled, numbers=filled)
        self._add_words(cells, [name for name in self._names if name not in cells.typed])
        new_file = np.zeros(cells.rows, bool)
        starts = np.cumsum([0, *(span.rows for span in cells.chunk.spans)])[:-1]
        new_file[starts] = [span.opens_file for span in cells.chunk.spans]
        self._counters.add(cells.numbers, new_file, lambda: self._new_class(cells))
        if "time" in self._roles.keys:
            self._times.add(cells, self._roles.keys["time"])

    def _add_words(self, cells: Cells, names: Sequence[str]) -> None:
        words = cells.examine(names)
        point, comma = (~np.isnan(words.readings[mark]) for mark in ".,")
        traits = {
            "filled": ~words.missing,
            "numbers": point | comma,
            "dates": matches(words.text, DATE),
            "codes": matches(words.text, "^[A-Z]{2}$") & ~words.missing,
        }
        for mark, flags in {".": point & ~comma, ",": comma & ~point}.items():
            if flags.any():
                proving = compress(names, np.count_nonzero(flags[words.places], axis=1))
                self._marked.setdefault((cells.chunk.separator, mark), set()).update(proving)
        for trait, flags in traits.items():
            if flags.any():
                for name, count in zip(names, np.count_nonzero(flags[words.places], axis=1), strict=True):
                    self._counts[name][trait] += int(count)
        for name in names:
            seen, counts = self._spellings.get(name), self._counts[name]
            if seen is not None and name not in self._crowded and counts["numbers"] < counts["filled"]:
                seen.update(cells.spellings(name)[0])
                if len(seen) > MOST_CATEGORIES:
                    self._crowded.add(name)
                    seen.clear()

    def _new_class(self, cells: Cells) -> Array:
        if self._classes is None:
            return np.zeros(cells.rows, bool)
        spellings, places = cells.spellings(self._classes)
        labels = np.array(spellings, object)[places]
        before, self._last_class = self._last_class, labels[-1]
        return np.asarray(labels != np.append(np.array([before]), labels[:-1]))

    def plan(self) -> Plan:
        """Return the plan that fits all the rows so far."""
        config, like = self._request.config, self._request.like
        left_out = dict(like.left_out) if like else self._left_out()
        if like:
            numbers, categories = columns_of(like, "numbers"), columns_of(like, "categories")
        else:
            kept = {name: self._holds_numbers(name) for name in self._roles.features if name not in left_out}
            numbers = tuple(name for name, numeric in kept.items() if numeric)
            categories = tuple(name for name, numeric in kept.items() if not numeric)
        others = {self._roles.label, self._roles.keys.get("time")} - {self._classes}
        quantities = [*numbers, *filter(None, others)]
        marks: dict[str, str] = {}
        for (separator, mark), proving in sorted(self._marked.items()):
            if not proving.isdisjoint(quantities):
                marks[separator] = marks.get(separator, "") + mark
        return Plan(
            numbers,
            categories,
            given_mark=config.decimal,
            marks=(like.reading["marks"] if like else {}) | marks,  # a later file may be too short to tell
            missing={name: self._missing(name) for name in self._naming},
            time=self._times.reading(like.reading["date_order"] if like else None)
            if "time" in self._roles.keys
            else None,
            date_order=self._times.proven,
            left_out=left_out,
        )

    def _holds_numbers(self, name: str) -> bool:
        if name == self._roles.label:
            return self._classes is None
        counts = self._counts[name]
        mostly = 2 * counts["numbers"] > counts["filled"] or not counts["filled"]
        return mostly and name not in self._roles.categorical

    def _left_out(self) -> dict[str, str]:
        counters, reasons = self._counters.found(), {}
        for name, spellings in self._spellings.items():
            counts = self._counts[name]
            if not counts["filled"]:
                reasons[name] = "it is empty"
            elif name in counters:
                reasons[name] = COUNTS_ROWS
            elif self._holds_numbers(name):
                continue
            elif 2 * counts["dates"] > counts["filled"]:
                reasons[name] = "it holds dates"
            elif name in self._crowded:
                reasons[name] = f"it holds more than {MOST_CATEGORIES:,} different texts"
            elif names_rows(len(spellings - MISSING_NUMBERS), counts["filled"]):
                reasons[name] = NAMES_ROWS
        return reasons

    def _missing(self, name: str) -> frozenset[str]:
        """Return the spellings that are no class, id or group."""
        counts, like = self._counts[name], self._request.like
        if name in self._roles.categorical:
            return frozenset({MISSING})
        missing = MISSING_CELLS
        if counts["filled"] and counts["numbers"] == counts["filled"]:
            missing = MISSING_NUMBERS
        elif counts["filled"] and counts["codes"] == counts["filled"]:
            missing = MISSING_CELLS - {"NA"}  # Namibia or North America, among its like
        return missing - set(like.labels) if like and name == self._classes else missing
