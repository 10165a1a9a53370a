"""Dates: as inputs, a trend and the calendar; as the time of a sequence, whole numbers in the same order."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.date_formats import (
    CALENDARS,
    CLOCK,
    DATE,
    MOMENT,
    OFFSET,
    ORDERS,
    TimeReader,
    join_parts,
    months,
)
from reshuffle.data.columns.field import Encoder, Exported, Field, Spellings, TrainingValues
from reshuffle.data.columns.moments import moments, without_extremes
from reshuffle.data.columns.number import likely_numbers, read_numbers
from reshuffle.data.columns.numerals import MISSING_NUMBERS, matches
from reshuffle.data.columns.statistics import Range, Statistics
from reshuffle.data.config import DAY, YEAR, DataConfig
from reshuffle.data.types import Array, Stored, Values
from reshuffle.errors import listed
from reshuffle.spec import InputSpec

_SERIAL_OF_1970, _SERIAL_OF_10000 = 25_569, 2_958_466
_FARTHEST = 25.0
_HARMONICS = np.arange(1, 5)
_NUMERIC = ("whole", "billionths", "float")
_YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d$"
_NUMBER_ADVICE = "Correct it, or set data.date_format."
_FORMAT_ADVICE = 'Set data.date_format, such as "%d/%m/%Y" or "%m/%d/%Y %H:%M".'


@dataclass(frozen=True)
class DateStatistics(Statistics):
    count: int = 0
    """The cells that begin with a whole date."""
    fits: Counter[str] = field(default_factory=Counter)
    """The cells that each reading can read."""
    disagreeing: frozenset[str] = frozenset()
    """The pairs of orders, such as "dmy mdy", under which some cell is two different dates."""
    clocks: int = 0
    """The cells that are only a time of day."""
    zoned: bool = False
    """Whether any says how far its clock is from UTC."""
    timed: bool = False
    """Whether any has a time of day other than midnight."""

    @classmethod
    def of(cls, cells: Cells, *, named: bool) -> Self:
        """`named` says that the config takes the column for dates or times, whatever it looks like."""
        if not named and cells.numbers is not None:
            first = Range.of(cells.numbers[:64])
            if not 1900_00_00 < first.low <= first.high < 2100_00_00:
                return cls()
            named = True  # they may be such as 20240131
        words, given = cells.words.trimmed, cells.config.date_format
        if not (named or _any_date(frozenset(pc.utf8_slice_codeunits(words[:64], 0, 200).to_pylist()), given)):
            return cls()
        times, reader = np.bincount(cells.words.places, minlength=len(words)), TimeReader(words, given)
        read = {
            reading: reader.read(reading) for reading in [*["format"] * bool(given), *CALENDARS, *_NUMERIC[: 2 * named]]
        }
        fits = Counter({reading: int(times[fitting].sum()) for reading, (_, fitting) in read.items()})
        numbers = likely_numbers(cells)
        fits["float"], fits["serial"] = int(np.isfinite(numbers).sum()), int(((numbers > 1e4) & (numbers < 1e5)).sum())
        pairs = [(read[f"{one} us"], read[f"{other} us"], f"{one} {other}") for one, other in combinations(ORDERS, 2)]
        disagreeing = frozenset(name for one, other, name in pairs if (one[1] & other[1] & (one[0] != other[0])).any())
        dates, clocks = (int(times[matches(words, pattern)].sum()) for pattern in (DATE, CLOCK))
        zoned, timed = (bool(matches(words[:64], pattern).any()) for pattern in (OFFSET, r"[T ]0?[1-9]\d?:\d\d"))
        return cls(dates, fits, disagreeing, clocks, zoned, timed)

    def are_dates(self, filled: int) -> bool:
        return 2 * self.count > filled or max(self.fits[reading] for reading in ("format", *CALENDARS)) >= filled > 0

    def reading(self, choices: Sequence[str], trained: str | None) -> tuple[str | None, str | None]:
        """Return the first of `choices` that reads most cells, or None if that is ambiguous; and the order of day and
        month, if the cells prove it. The order that the `trained` files proved settles an ambiguity."""
        most = max(self.fits[reading] for reading in choices)
        fitting = [reading for reading in choices if self.fits[reading] == most]
        orders = sorted({reading[:3] for reading in fitting if reading in CALENDARS})
        if fitting[0] in CALENDARS and self.disagreeing.intersection(map(" ".join, combinations(orders, 2))):
            return next((reading for reading in fitting if reading[:3] == trained), None), trained
        return fitting[0], orders[0] if len(orders) == 1 else trained


@lru_cache(maxsize=256)
def _any_date(words: frozenset[str], date_format: str | None) -> bool:
    """Cached, since Arrow takes a millisecond to compile the pattern, and a column's categories recur in each batch."""
    text = pa.array(words, pa.string())
    if date_format and TimeReader(text, date_format).read("format")[1].any():
        return True
    numbered = text.filter(matches(text, r"\d"))
    return bool(len(numbered) and matches(numbered, f"{DATE}|{MOMENT}").any())


class _Read(Field):
    """A column of dates or times, and the way in which all its cells are read."""

    reading: str | None = "dmy us"
    """None where the order of day and month is ambiguous."""
    order: str | None = None
    """The order of day and month, where the cells prove it."""

    @property
    def _per_second(self) -> int:
        return 10**9 if (self.reading or "").endswith("ns") else 10**6

    def read(self, cells: Cells, *, local: bool = False) -> tuple[Array, Array]:
        """Return a whole number for each cell, and whether it could be read."""
        reader, places = TimeReader(cells.words.trimmed, cells.config.date_format, local=local), cells.words.places
        if self.reading is None:
            (first, fits), *others = (reader.read(f"{order} us") for order in ORDERS)
            unsure = np.any([fits & also & (values != first) for values, also in others], axis=0)[places]
            if unsure.any():
                cells.refuse(unsure, f", and its dates could be day-first or month-first. {_FORMAT_ADVICE}")
        values, fits = reader.read(self.reading or "dmy us")
        return values[places], fits[places]

    def unreadable(self, cells: Cells) -> str:
        if self.reading == "format":
            return f', which does not fit data.date_format "{cells.config.date_format}".'
        return ", which is no date or time like the others. Correct it, or set data.date_format."


class Times(_Read):
    kind: Literal["time"] = "time"
    marks: dict[str, str] = {}
    parts: dict[str, str] = {}
    """Where several columns give the time together, what each is: "date", "clock" or one of `date_formats.PARTS`."""
    local: bool = False
    """Whether it is the time on the clock, whatever the zone."""

    def readings(self, date_format: str | None) -> Sequence[str]:
        if date_format:
            return ["format"]
        numeric = () if self.parts else ("serial",) if self.reading == "serial" else _NUMERIC
        return [*numeric, *CALENDARS]

    @property
    def shape(self) -> tuple[int, ...]:
        return (1,)

    @property
    def are_dates(self) -> bool:
        return bool(self.parts) or self.reading not in _NUMERIC

    def decoded(self, stored: Array, config: DataConfig) -> Array:
        """Return stored times in float64: dates as the seconds since 1970, and numbers as they were written."""
        if self.are_dates:
            whole, part = np.divmod(stored, unit := 10**6 if self.parts else self._per_second)
            return np.asarray(whole + part / unit)
        if self.reading == "float" or (self.reading == "billionths" and "," in (config.decimal or self.marks.values())):
            return np.where(stored < 0, stored ^ np.iinfo(np.int64).max, stored).view(np.float64)
        return stored / (1e9 if self.reading == "billionths" else 1.0)

    def _joined(self, columns: Sequence[Cells]) -> Array:
        """Return the microseconds that the parts come to."""
        found: dict[str, Array] = {}
        for name, column in zip(self.columns, columns, strict=True):
            cells, part = column.steps(())[0], self.parts[name]
            if part == "date":
                values, fits = self.read(cells)
                found[part] = values // (self._per_second // 10**6)
            elif part == "clock":
                values, fits = TimeReader(cells.words.trimmed, None).read("dmy us")
                found[part], fits = values[cells.words.places], fits[cells.words.places]
            else:
                values = likely_numbers(cells).astype(np.float64)
                if part == "month" and cells.numbers is None:
                    values = np.where(np.isnan(values), months(cells.words.trimmed)[cells.words.places], values)
                found[part], fits = values, (values >= 0) & (values < 10**6)
            cells.reject(~fits, f", which is no {part}. Correct it, or change data.sequence.time.")
        microseconds, real = join_parts(found)
        columns[0].reject(~real, lambda _: f"{listed(self.columns)} give no real date. Correct them.")
        return microseconds

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<i8")

    def store(self, columns: Sequence[Cells]) -> Values:
        if self.parts:
            return Values(self._joined(columns)[:, None])
        cells = columns[0].steps(())[0]
        comma = (cells.config.decimal or self.marks.get(cells.batch.separator)) == ","
        if self.reading == "float" or (self.reading == "billionths" and comma):
            numbers = read_numbers(cells, self.marks, _NUMBER_ADVICE).astype(np.float64) + 0.0
            bits = numbers.view(np.int64)  # adding 0 made -0 equal to 0
            values, fits = np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits), np.isfinite(numbers)
        elif self.reading == "serial":
            seconds = _serial_seconds(read_numbers(cells, self.marks, _NUMBER_ADVICE).astype(np.float64), np)
            fits = np.abs(seconds) < 10_000 * YEAR
            values = np.where(fits, seconds, 0).astype(np.int64) * self._per_second
        else:
            values, fits = self.read(cells, local=self.local)
        if self.reading == "whole" and len(cells) > 2 and matches(cells.words.trimmed, _YEAR_LAST).all():
            cells.refuse(fits, ', which looks like a date with its year last. Set data.date_format, such as "%d%m%Y".')
        cells.reject(~fits, self.unreadable(cells))
        return Values(values[:, None])


class Calendar(Stored):
    """Which inputs a date gives, by what its training values resolve."""

    mean: float = 0
    factor: float = 0
    """The trend is `(seconds - mean) * factor`."""
    limit: float = _FARTHEST
    """The most that the trend may be, either way. Placeholders such as 9999-12-31 lie past it."""
    periods: tuple[float, ...] = ()
    """In seconds. Each gives the sines and cosines of its first four harmonics."""
    weekdays: bool = False
    flagged: bool = False
    """Whether training has missing dates. That adds an input: 1 where missing, else 0."""

    @property
    def width(self) -> int:
        """How many values `cycles` gives."""
        return 8 * len(self.periods) + 7 * self.weekdays

    @property
    def names(self) -> list[str]:
        used = {"season": YEAR in self.periods, "weekday": self.weekdays, "time of day": DAY in self.periods}
        return [name for name in used if used[name]]

    def cycles(self, seconds: Any, ops: Any) -> list[Any]:
        """Return the inputs that repeat, each in float64, with NumPy or TensorFlow's copy of it as `ops`."""
        parts = []
        for period in self.periods:
            angles = (seconds % period) * (2 * np.pi / period * _HARMONICS)
            parts += [ops.sin(angles), ops.cos(angles)]
        if self.weekdays:
            parts.append(ops.asarray((seconds // DAY + 3) % 7 == np.arange(7.0), "float64"))  # Monday first
        return parts


class Dates(_Read):
    """Stored as the seconds since 1970 on the local clock."""

    kind: Literal["date"] = "date"
    fitted: Calendar = Calendar()

    def readings(self, date_format: str | None) -> Sequence[str]:
        return [*["format"] * bool(date_format), "serial", *CALENDARS, "float"]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<f8")

    @property
    def precise(self) -> bool:
        return True

    def store(self, columns: Sequence[Cells]) -> Values:
        cells = columns[0].steps(())[0]
        if self.reading in ("serial", "float"):
            numbers = read_numbers(cells, {}, _NUMBER_ADVICE).astype(np.float64)
            cells.reject(np.isinf(numbers), self.unreadable(cells))
            return Values(self._seconds(numbers, np)[:, None])
        values, fits = self.read(cells, local=True)
        cells.reject(~fits & ~cells.numerals.missing[cells.words.places], self.unreadable(cells))
        whole, part = np.divmod(values, unit := self._per_second)
        return Values(np.where(fits, whole + part / unit, np.nan)[:, None])

    def _seconds(self, numbers: Any, ops: Any) -> Any:
        """Read a spreadsheet's count of days, or Unix times in whichever unit gives a year before 5138."""
        unix = numbers / 1000.0 ** sum(ops.asarray(abs(numbers) >= edge, "float64") for edge in (1e11, 1e14, 1e17))
        if self.reading != "serial":
            return unix
        return ops.where(abs(numbers) < _SERIAL_OF_10000, _serial_seconds(numbers, ops), unix)

    def tally(self, values: Values) -> Counter[str]:
        return Counter({f"missing:{self.column}": int(np.isnan(values.array).sum())})

    def fit(self, training: TrainingValues) -> Self:
        [mean], deviations, [flagged] = moments(training, 1)
        sample = training.sample()
        mean, deviation, limit = without_extremes(sample, deviations).get(0, (mean, deviations[0], _FARTHEST))
        seconds = np.unique(sample)
        seconds = seconds[~np.isnan(seconds)]
        days = np.unique(seconds // DAY).astype(np.int64)
        month = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        resolved = {
            YEAR: len(np.unique(month % 12)) > 1 and np.ptp(month) >= 9,
            DAY: len(np.unique(seconds % DAY)) > 1,
        }
        calendar = Calendar(
            mean=round(mean, 6),
            factor=float(np.float32(1 / deviation)) if deviation else 0,
            limit=2 * limit,
            periods=tuple(period for period, seen in resolved.items() if seen),
            weekdays=len(np.unique(days % 7)) > 1 and len(days) > len(np.unique(month)),
            flagged=bool(flagged),
        )
        return self.model_copy(update={"fitted": calendar})

    def describe(self) -> str:
        return f"a date: {', '.join(['trend', *self.fitted.names])}"

    def input_spec(self) -> InputSpec:
        return InputSpec("numbers", "numbers", (1 + self.fitted.width + self.fitted.flagged,))

    def channels(self, columns: Collection[str]) -> list[int]:
        return list(range(self.input_spec().shape[0] or 0)) * (self.column in columns)

    def _features(self, seconds: Any, ops: Any) -> list[Any]:
        """Return the inputs, each in float64, with NumPy or TensorFlow's copy of it as `ops`."""
        calendar, known = self.fitted, seconds == seconds
        seconds = ops.where(known, seconds, ops.zeros_like(seconds))
        trend = ops.clip((seconds - calendar.mean) * calendar.factor, -calendar.limit, calendar.limit)
        parts = [trend, *calendar.cycles(seconds, ops)]
        known = ops.asarray(known, "float64")
        return [*(part * known for part in parts), *[1 - known] * calendar.flagged]

    def encoder(self, spellings: Spellings) -> Encoder:
        return lambda seconds, out: np.concatenate(
            self._features(seconds, np), -1, dtype=None if out is not None else "f4", out=out
        )

    def exported(self) -> Exported:
        import tensorflow as tf

        def encode(parts: Sequence[Any]) -> Any:
            seconds = self.exported_seconds(tf.strings.strip(parts[0]))[..., None]
            return tf.cast(tf.concat(self._features(seconds, tf.experimental.numpy), -1), "float32")

        return Exported({self.column: ((), "string")}, encode)

    def exported_seconds(self, text: Any) -> Any:
        """Read dates that are written in digits: as ISO 8601, or in the training files' order of day and month."""
        import tensorflow as tf

        def number(pattern: str, group: int, otherwise: str = "0") -> Any:
            found = tf.strings.regex_replace(text, pattern, f"\\{group}")
            found = tf.where(tf.strings.regex_full_match(text, pattern) & (found != ""), found, otherwise)
            return tf.strings.to_number(found, "float64")

        missing = tf.reduce_any(text[..., None] == tf.constant(sorted(MISSING_NUMBERS)), -1)
        if self.reading in ("serial", "float"):
            return self._seconds(tf.strings.to_number(tf.where(missing, "nan", text), "float64"), tf.experimental.numpy)
        if swapped := {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2"}.get(self.order or ""):
            text = tf.strings.regex_replace(text, r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", swapped)
        text = tf.strings.regex_replace(text, r"^(\d\d?:)", r"1970-01-01 \1")
        clock = r"(?:[T ](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?:Z| ?[-+][\d:]+)?)?"
        iso = rf"^(\d{{4}})(?:[-/.]?(\d\d?)(?:[-/.]?(\d\d?))?)?{clock}$"
        message = f'"{self.column}" takes dates as in 2024-01-31 or 2024-01-31T10:00:00.'
        year, month, day = (number(iso, group, "1") for group in (1, 2, 3))
        fits = tf.strings.regex_full_match(text, iso) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        with tf.control_dependencies([tf.Assert(tf.reduce_all(missing | fits), [message])]):
            year -= tf.cast(month < 3, "float64")  # years that begin in March end with their leap day
        days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469
        seconds = days * DAY + number(iso, 4) * 3600 + number(iso, 5) * 60 + number(iso, 6)
        return tf.where(missing, tf.constant(np.nan, "float64"), seconds)


def _serial_seconds(days: Any, ops: Any) -> Any:
    """Return a spreadsheet's count of days as the seconds since 1970."""
    return ops.round((days - _SERIAL_OF_1970) * DAY)
