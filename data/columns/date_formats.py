"""Dates and times as people spell them."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.columns.numerals import matches
from reshuffle.data.types import Array, Ids

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d{4}年\d\d?月\d\d?日"
    rf"|(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}|{_MONTH}\.?[- /]+\d\d?(?:st|nd|rd|th)?)"
    r"[-,. /]+\d\d(?:\d\d)?"
)
DATE = rf"(?i)^(?:{_DAY})(?:$|[T ,])"
"""Finds the cells that begin with a date, among cells that may be anything."""

MOMENT = (
    rf"(?i)^(?P<day>{_DAY}|\d\d?\.\d\d?\.\d\d|\d{{4}}(?:\d\d){{0,2}}|\d{{4}}[-/]\d\d?"
    rf"|\d{{4}}-?Q[1-4]|{_MONTH}[- ]\d{{4}}|)"
    r"(?:(?:^|T|,?\p{Zs}+)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d{1,9}))?)?\p{Zs}?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?$"
)
_ZONE = r"(?i)(:\d\d(?:[.,]\d+)?(?:\p{Zs}?[ap]m)?) ?(?:Z|UTC|GMT)?(?:[-+]\d\d?:?(?:\d\d)?)?$"
CLOCK = r"^\d\d?:\d\d"
OFFSET = r"(?i):\d\d(?:[.,]\d+)?(?:\p{Zs}?[ap]m)? ?(?:UTC|GMT)?[-+]\d\d?:?(?:\d\d)?$"
PARTS = {
    "year": r"year|yr|y+",
    "quarter": r"quarter|qtr|q",
    "month": r"month|mo|mon|mnth",
    "week": r"week|wk|week.?of.?year",
    "day": r"day|dy|d+|doy|day.?of.?(month|year)",
    "hour": r"hour|hr|h+",
    "minute": r"minute|min",
    "second": r"second|sec|s+",
}
"""The parts of a time, with the names that their columns go by."""
ORDERS = ("dmy", "mdy", "ymd")
CALENDARS = tuple(f"{order} {unit}" for unit in ("ns", "us") for order in ORDERS)
"""The ways to read a date: by the order of its parts, and in nanoseconds if it fits or else microseconds."""
_DATE_NAME = re.compile(
    r"(?i:(?!.*to.?date)(.*[^a-z])?(date(.?time)?|timestamp)([^a-z].*)?|day|when|ds)|.*[a-z](?<!To)Date"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Reading = tuple[Ids, Array]
"""A whole number for each word, and whether the word could be read."""


class TimeReader:
    """Reads trimmed words as times since 1970. A time with no zone counts as UTC."""

    def __init__(self, words: pa.Array, date_format: str | None, *, local: bool = False) -> None:
        """With `local`, zones are ignored, which gives the time on the clock."""
        self.text = pc.replace_substring_regex(words, _ZONE, r"\1") if local else words
        self._words, self._format, self._local = words, date_format or "", local

    def read(self, reading: str) -> Reading:
        """`reading` is one of `CALENDARS`; "format", in microseconds; "whole"; or "billionths"."""
        if reading == "format":
            return _each(self._words, lambda text: _microseconds(text, self._format, local=self._local))
        if reading == "whole":
            fits = matches(self.text, r"^-?(\d{1,18}|[1-8]\d{18})$")
            return _integers(pc.if_else(fits, self.text, "")), fits
        if reading == "billionths":  # seconds since 1970 with more digits than a float keeps
            parts = pc.extract_regex(self.text, r"^(?P<whole>[1-8]?\d{1,9})(?:\.(?P<fraction>\d{0,9}))?$")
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
        text = self.text
        filled = pc.if_else(pc.equal(text, ""), None, text)
        for zone in None, "UTC":  # ISO 8601, which Arrow reads many times faster than the pattern does
            with suppress(pa.ArrowInvalid):
                filled[:1].cast(pa.timestamp("ns", zone))
                moments = filled.cast(pa.timestamp("ns", zone)).cast(pa.int64()).fill_null(0)
                seconds, nanoseconds = np.divmod(moments.to_numpy(), 10**9)
                return pa.repeat("", len(text)), seconds, nanoseconds, np.asarray(filled.is_valid())
        found = pc.extract_regex(text, MOMENT)
        part = {f.name: values.fill_null("") for f, values in zip(found.type, found.flatten(), strict=True)}
        hour = _integers(part["hour"])
        hour = np.where(matches(part["half"], "."), hour % 12 + 12 * matches(part["half"], "[pP]"), hour)
        ahead = _integers(part["hours"]) * 60 + _integers(part["minutes"])
        minutes = hour * 60 + _integers(part["minute"]) - np.where(matches(part["sign"], "-"), -ahead, ahead)
        fits = np.asarray(found.is_valid()) & matches(text, ".")
        return part["day"], minutes * 60 + _integers(part["second"]), _nanoseconds(part["fraction"]), fits


def unix_unit(low: float, high: float, since: float = 3e8) -> float | None:
    """Return how many units make a second, if numbers from `low` to `high` could be Unix times after `since`."""
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if since * unit < low and high < 5e9 * unit), None)


def are_serial_days(name: str, low: float, high: float) -> bool:
    """Whether a column's name, and its numbers from `low` to `high`, are those of a spreadsheet's dates."""
    return 20_000 < low <= high < 60_000 and _DATE_NAME.fullmatch(name) is not None  # 1954 to 2064


def months(words: pa.Array) -> Array:
    """Return the number of the month that each word names, or NaN."""
    values, fits = _each(words, lambda word: next(iter(_named_months(word)), None))
    return np.where(fits, values, np.nan)


def _named_months(text: str) -> list[int]:
    words = re.findall("[a-z]{3,}", text.lower())
    return [n for n, month in enumerate(_MONTHS.split(), 1) if any(map(month.startswith, words))]


def join_parts(parts: Mapping[str, Array]) -> Reading:
    """Return the microseconds since 1970, and whether there is such a date. A "date" or "clock" is in microseconds."""
    zero = np.zeros(len(next(iter(parts.values()))), np.int64)
    year, day = zero + parts.get("year", 1970), zero + parts.get("day", 1)
    month = zero + parts.get("month", 3 * parts.get("quarter", zero + 1) - 2)
    count = ((year - 1970) * 12 + month - 1).astype(np.int64)
    first, after = ((count + more).astype("M8[M]").astype("M8[D]").astype(np.int64) for more in (0, 1))
    real = (year <= 9999) & (month >= 1) & (month <= 12)
    if "month" in parts:
        real &= (day >= 1) & (day <= after - first)
    if "week" in parts:  # as ISO 8601 has it, the first holds the 4th of January, and begins on Monday
        first = first + 3 - (first + 6) % 7 + 7 * (parts["week"] - 1)
    seconds = (first + day - 1) * 86_400 + parts.get("hour", 0) * 3600 + parts.get("minute", 0) * 60
    fine = np.round((zero + parts.get("second", 0)) * 1e6).astype(np.int64)
    return np.round(seconds).astype(np.int64) * 10**6 + fine + parts.get("date", 0) + parts.get("clock", 0), real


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


def _microseconds(text: str, date_format: str, *, local: bool) -> int | None:
    try:
        moment = datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None
    return (moment.replace(tzinfo=UTC if local else moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


@lru_cache(maxsize=1 << 16)
def _days(text: str, order: str) -> int | None:
    """Return the days since 1970. `order` counts unless the year comes first or the month is named."""
    if not text:
        return 0
    numbers = [text[:4], text[4:6] or "1", text[6:] or "1"] if text.isdigit() else re.findall(r"\d+", text)
    if named := _named_months(text):
        parts = {"y": numbers[-1], "m": str(named[0]), "d": numbers[0] if len(numbers) > 1 else "1"}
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
