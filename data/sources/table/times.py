"""Turns a column of dates or numbers into integers in the same order."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.schema import Array, Ids
from reshuffle.data.sources.table.cells import Cells, matches
from reshuffle.data.sources.table.plan import Plan

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d{4}年\d\d?月\d\d?日"
    rf"|(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}|{_MONTH}\.?[- /]+\d\d?(?:st|nd|rd|th)?)"
    r"[-,. /]+\d\d(?:\d\d)?"
)
DATE = rf"(?i)^(?:{_DAY})(?:$|[T ,])"
"""Finds the cells that begin with a date, among cells that may be anything."""

_MOMENT = (
    rf"(?i)^(?P<day>{_DAY}|\d\d?\.\d\d?\.\d\d|\d{{8}}|\d{{4}}[-/]\d\d?|\d{{4}}-?Q[1-4]|{_MONTH}[- ]\d{{4}}|)"
    r"(?:(?:^|T|,?\p{Zs}+)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d{1,9}))?)?\p{Zs}?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?$"
)
_YEAR_LAST = r"^\s*[0-3]?\d[0-3]\d(19|20)\d\d\s*$"
_ORDERS = ("dmy", "mdy", "ymd")
READINGS = (
    "whole",
    "billionths",
    "float",
    *(f"{order} {unit}" for unit in ("ns", "us") for order in _ORDERS),
)
"""The ways to read a time column. The first that fits every cell is taken."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
Reading = tuple[Ids, Array]
"""A number for each cell, and whether the cell could be read."""


class Times:
    """One chunk of a time column."""

    def __init__(self, cells: Cells, name: str, date_format: str | None, numbers: Callable[[], Array]) -> None:
        """`numbers()` gives the column as floats."""
        self._numbers = numbers
        self._text = pc.utf8_trim_whitespace(cells.text(name)).combine_chunks()
        self._format = date_format

    def read(self, reading: str) -> Reading:
        if self._format:
            return _each(self._text, lambda text: _microseconds(text, self._format or ""))
        if reading == "float":
            numbers = self._numbers().astype(np.float64) + 0.0  # -0.0 becomes 0.0
            bits = numbers.view(np.int64)
            return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits), np.isfinite(numbers)
        if reading == "whole":
            fits = matches(self._text, r"^-?(\d{1,18}|[1-8]\d{18})$")
            return _integers(pc.if_else(fits, self._text, "")), fits
        if reading == "billionths":  # seconds since 1970 with more digits than a float keeps
            parts = pc.extract_regex(self._text, r"^(?P<whole>[1-8]?\d{1,9})(?:\.(?P<fraction>\d{0,9}))?$")
            whole, fraction = (part.fill_null("") for part in parts.flatten())
            return _integers(whole) * 10**9 + _nanoseconds(fraction), np.asarray(parts.is_valid())
        order, unit = reading.split()
        day, seconds, nanoseconds, fits = self._moments
        days, real = _each(day, lambda text: _days(text, order))
        seconds = days * 86_400 + seconds
        if unit == "ns":
            return seconds * 10**9 + nanoseconds, fits & real & (np.abs(seconds) < 9 * 10**9)
        return seconds * 10**6 + nanoseconds // 1000, fits & real & (nanoseconds % 1000 == 0)

    @cached_property
    def _moments(self) -> tuple[pa.Array, Ids, Ids, Array]:
        """Each cell's date as text, its seconds and nanoseconds from then in UTC, and whether it fits."""
        text = self._text
        for zone in None, "UTC":  # ISO 8601, which Arrow reads many times faster than the pattern does
            with suppress(pa.ArrowInvalid):
                text[:1].cast(pa.timestamp("ns", zone))
                seconds, nanoseconds = np.divmod(_integers(text.cast(pa.timestamp("ns", zone))), 10**9)
                return pa.repeat("", len(text)), seconds, nanoseconds, np.ones(len(text), bool)
        found = pc.extract_regex(text, _MOMENT)
        part = {f.name: values.fill_null("") for f, values in zip(found.type, found.flatten(), strict=True)}
        hour = _integers(part["hour"])
        hour = np.where(matches(part["half"], "."), hour % 12 + 12 * matches(part["half"], "[pP]"), hour)
        ahead = _integers(part["hours"]) * 60 + _integers(part["minutes"])
        minutes = hour * 60 + _integers(part["minute"]) - np.where(matches(part["sign"], "-"), -ahead, ahead)
        fits = np.asarray(found.is_valid()) & matches(text, ".")
        return part["day"], minutes * 60 + _integers(part["second"]), _nanoseconds(part["fraction"]), fits


class TimeSurvey:
    """Narrows down the readings that fit every cell of a source."""

    def __init__(self, date_format: str | None) -> None:
        self._format = date_format
        self._fitting = list(READINGS)
        self._disagreeing: set[tuple[str, str]] = set()
        self._failed = False

    def add(self, cells: Cells, name: str) -> None:
        if self._format or self._failed:
            return
        times = Times(cells, name, None, lambda: cells.numbers(name))
        read: dict[str, Reading] = {}
        for reading in self._fitting:
            # What is whole or has a plain fraction is a float too, and asking is slow.
            implied = [exact for exact in read.values() if reading == "float" and exact[1].all()]
            read[reading] = implied[0] if implied else times.read(reading)
        counts = {reading: int(fits.sum()) for reading, (_, fits) in read.items()}
        best = max(counts, key=lambda reading: counts[reading])
        # Where none fits, the nearest is kept, so that the message is about the cell that is odd.
        self._failed = counts[best] < cells.rows
        self._fitting = [best] if self._failed else [r for r in self._fitting if counts[r] == cells.rows]
        dated = [reading for reading in self._fitting if " " in reading]
        self._disagreeing |= {
            (one, other)
            for one in dated
            for other in dated
            if one[-2:] == other[-2:] and not np.array_equal(read[one][0], read[other][0])
        }

    @property
    def proven(self) -> str | None:
        """The order of day and month, such as "dmy", if the cells allow only one."""
        orders = {reading[:3] for reading in self._fitting if " " in reading}
        return orders.pop() if len(orders) == 1 else None

    def reading(self, trained: str | None) -> str | None:
        """Return the reading to take, or None if that is ambiguous. The `trained` order settles it."""
        first = self._fitting[0]
        if not any((first, other) in self._disagreeing for other in self._fitting):
            return first
        return next((reading for reading in self._fitting if reading[:3] == trained), None)


def read_times(cells: Cells, name: str, plan: Plan, date_format: str | None, numbers: Callable[[], Array]) -> Ids:
    """Return the order of the times in a column."""
    times = Times(cells, name, date_format, numbers)
    if plan.time is None:
        (first, fits), *others = (times.read(f"{order} us") for order in _ORDERS)
        unsure = np.any([fits & also & (values != first) for values, also in others], axis=0)
        advice = 'Set data.date_format, such as "%d/%m/%Y" or "%m/%d/%Y %H:%M".'
        cells.refuse(name, unsure, f", and its dates could be day-first or month-first. {advice}")
    if plan.time == "whole" and not date_format and cells.rows > 2 and matches(cells.text(name), _YEAR_LAST).all():
        problem = ', which looks like a date with its year last. Set data.date_format, such as "%d%m%Y".'
        cells.refuse(name, np.ones(cells.rows, bool), problem)
    decimal = plan.decimal(cells.chunk.separator)
    values, fits = times.read("float" if (plan.time, decimal) == ("billionths", ",") else plan.time)
    if not fits.all():
        problem = "but a time is a date or number like the others. Correct it, or set data.date_format."
        if date_format:
            problem = f'which does not fit data.date_format "{date_format}".'
        cells.refuse(name, ~fits, f", {problem}")
    return values


def _integers(values: pa.Array) -> Ids:
    if values.type == pa.string():
        values = pc.if_else(pc.equal(values, ""), "0", values)
    return np.asarray(values.cast(pa.int64()))


def _nanoseconds(fractions: pa.Array) -> Ids:
    return _integers(pc.ascii_rpad(fractions, 9, "0"))


def _each(texts: pa.Array, parse: Callable[[str], int | None]) -> Reading:
    encoded = texts.dictionary_encode()
    parsed, places = [parse(text) for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
    values = np.array([value or 0 for value in parsed], np.int64)
    return values[places], np.array([value is not None for value in parsed])[places]


def _microseconds(text: str, date_format: str) -> int | None:
    try:
        moment = datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


@lru_cache(maxsize=1 << 16)
def _days(text: str, order: str) -> int | None:
    """Return the days since 1970. `order` counts unless the year comes first or the month is named."""
    if not text:
        return 0
    numbers = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+", text)
    words = re.findall("[a-z]{3,}", text.lower())
    months = [n for n, month in enumerate(_MONTHS.split(), 1) if any(map(month.startswith, words))]
    if months:
        parts = {"y": numbers[-1], "m": str(months[0]), "d": numbers[0] if len(numbers) > 1 else "1"}
    elif len(numbers[0]) == 4:
        parts = dict(zip("ymd", [*numbers, "1"], strict=False))
    else:
        parts = dict(zip(order, numbers, strict=False))
    try:
        year = int(parts["y"]) if len(parts["y"]) == 4 else datetime.strptime(parts["y"], "%y").year
        month = 3 * int(parts["m"]) - 2 if "q" in text.lower() else int(parts["m"])
        return (date(year, month, int(parts["d"])) - _EPOCH.date()).days
    except (ValueError, KeyError):
        return None
