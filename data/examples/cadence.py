"""How time passes from row to row. It is found once, and kept with the run, since a short file could not show it."""

from typing import Any, Literal, Self

import numpy as np

from reshuffle.data.columns.date_formats import join_parts, unix_unit
from reshuffle.data.config import DAY, YEAR
from reshuffle.data.types import Array, Ids, Stored

_MONTH = YEAR / 12
_JITTER = 0.2  # of a step
_WEEK = tuple(range(7))
# The first day of each month of the 400 years from 1970, after which the calendar repeats, and of the next.
_MONTH_STARTS = np.arange(4801).astype("M8[M]").astype("M8[D]").astype(np.float64)
_UNITS = {"year": YEAR, "month": _MONTH, "week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
_DIGITS = (
    ("year", "month"),
    ("year", "week"),
    ("year", "month", "day"),
    ("year", "month", "day", "hour"),
    ("year", "month", "day", "hour", "minute"),
    ("year", "month", "day", "hour", "minute", "second"),
)


class Notation(Stored):
    """What the values of a time column stand for."""

    form: Literal["numbers", "dates", "unix"] = "dates"
    per_second: float = 1
    """Of Unix times."""
    digits: tuple[str, ...] = ()
    """Of dates that are written as one number, such as 20240131: its parts."""

    @classmethod
    def of(cls, numbers: Array) -> Self:
        """Return the notation of a column that is written in numbers."""
        low, high = numbers.min(), numbers.max()
        for digits in _DIGITS:
            unit = 100 ** (len(digits) - 1)
            if 1800 * unit < low and high < 2200 * unit and (found := cls(digits=digits))._parts(numbers)[1].all():
                return found
        per_second = unix_unit(low, high)
        return cls(form="unix", per_second=per_second) if per_second else cls(form="numbers")

    def _parts(self, numbers: Array) -> tuple[Array, Array]:
        parts, rest = {}, numbers
        for name in reversed(self.digits[1:]):
            rest, parts[name] = np.divmod(rest, 100)
        microseconds, real = join_parts(parts | {"year": rest})
        for name, most in {"week": 53, "hour": 24, "minute": 59, "second": 59}.items():
            real &= (parts.get(name, 1) <= most) & (parts.get("week", 1) > 0)
        return microseconds / 1e6, real & (numbers % 1 == 0)

    def times(self, numbers: Array) -> Array:
        """Return a column's numbers as seconds since 1970, if they are dates."""
        return self._parts(numbers)[0] if self.digits else numbers / self.per_second


class Cadence(Stored):
    """Times are seconds since 1970 on the local clock, or plain numbers."""

    notation: Notation
    step: float
    """The usual time from a row to the next."""
    regular: bool = False
    """Whether rows come every `step`, but for holes."""
    months: int = 0
    """The step, where it is a number of months."""
    month_ends: bool = False
    weekdays: tuple[int, ...] = _WEEK
    """Those that have rows, from Monday."""
    slots: tuple[int, ...] = ()
    """Where some weekdays or times of day have no rows: the steps of the day that do, from `phase`."""
    phase: float = 0

    @classmethod
    def of(cls, notation: Notation, times: Array, elapsed: Array) -> Self | None:
        """`elapsed` is the time from each row to the next, or NaN at the end of a sequence. None if no time passes."""
        between = elapsed[~np.isnan(elapsed)]
        moving = between[between > 0]
        if not len(moving) or np.median(moving) < 16 * np.spacing(np.abs(times).max()):
            return None
        low = np.quantile(moving, 0.35, method="lower")  # holes only ever lengthen a step
        usual = moving[np.abs(moving / low - 1) < _JITTER]
        step = float(f"{np.quantile(usual, 0.5, method='lower'):.9g}")
        counts = moving / step
        fitting = (np.abs(counts - np.round(counts)) < _JITTER) & (counts > 0.5) | (counts > 5)
        if 2 * len(usual) < len(between) or fitting.mean() < 0.9 or len(moving) < 0.8 * len(between):
            return cls(notation=notation, step=float(np.quantile(moving, 0.5, method="lower")))
        found = cls(notation=notation, step=step, regular=True)
        if notation.form == "numbers":
            return found
        if (months := round(step / _MONTH)) and abs(step - months * _MONTH) < 4 * DAY:
            days = _days(times)
            dates = days - days.astype("M8[M]")
            if np.ptp(usual) > 2 * 3600 or not np.ptp(dates):
                ends = bool(((days + 4).astype("M8[M]") > days.astype("M8[M]")).all() and dates.max() > 27)
                return found.model_copy(update={"step": months * _MONTH, "months": months, "month_ends": ends})
        return found._with_schedule(times, elapsed) if step >= 60 and not DAY % step else found

    def _with_schedule(self, times: Array, elapsed: Array) -> Self:
        """Return this cadence without the weekdays and times of day that the rows keep passing over."""
        per_day, phase = int(DAY // self.step), float(times[0] % self.step)
        slots = np.round((times - phase) / self.step).astype(np.int64)
        days, near = slots // per_day, np.flatnonzero(elapsed < 6 * DAY)
        nights = near[days[near + 1] > days[near]]
        weekdays = np.bincount((days + 3) % 7, minlength=7)
        passed = np.bincount((days[nights] + 4) % 7, days[nights + 1] > days[nights] + 1, 7)
        weekend = not weekdays[5:].any() and passed[5] > 0
        open_days = weekdays > (0.1 * weekdays.max() if passed.max() >= 3 else 0 if weekend else -1)
        of_day = np.bincount(slots % per_day, minlength=per_day)
        open_slots = of_day > (0.1 * of_day.max() if len(np.unique(days[nights])) >= 3 else -1)
        if open_days.all() and open_slots.all():
            return self
        kept_days, kept_slots = (tuple(np.flatnonzero(each).tolist()) for each in (open_days, open_slots))
        return self.model_copy(update={"weekdays": kept_days, "slots": kept_slots, "phase": phase})

    @property
    def are_dates(self) -> bool:
        return self.notation.form != "numbers"

    @property
    def closes(self) -> bool:
        """Whether some times of day have no rows."""
        return 0 < len(self.slots) < DAY / self.step

    def _open(self) -> tuple[Ids, int]:
        """Return the steps of a week that have rows, and how many steps a day has."""
        per_day = int(DAY // self.step)
        return np.add.outer(np.multiply(self.weekdays, per_day), self.slots).ravel(), per_day

    def _ticks(self, times: Any, ops: Any) -> Any:
        """Return how many steps of the schedule come before each time."""
        opened, per_day = self._open()
        slots = (times - self.phase + self.step / 2) // self.step + 3 * per_day  # from a Monday
        ranks = np.searchsorted(opened, np.arange(7 * per_day), "right") - 1
        return slots // (7 * per_day) * len(opened) + _looked_up(ranks, slots % (7 * per_day), ops)

    def holes(self, times: Array, elapsed: Array) -> Ids:
        """Return how many rows are missing after each. Weekends, nights and single holidays are no holes."""
        missing: Ids = np.clip(np.round(np.nan_to_num(elapsed) / self.step) - 1, 0, 2**53).astype(np.int64)
        if self.slots:
            ticks = self._ticks(times, np).astype(np.int64)
            missing = np.clip(np.diff(ticks, append=0) - 1, 0, missing)
            if self.weekdays != _WEEK:
                missing[(missing == len(self.slots)) & ((ticks + 1) % len(self.slots) == 0)] = 0
        return missing

    def advanced(self, times: Any, steps: Any, ops: Any = np) -> Any:
        """Return the times that come so many `steps` after `times`. `ops` is NumPy or TensorFlow's copy of it."""
        if self.months:
            days = times // DAY
            month = (days + 15) * DAY // _MONTH
            month -= ops.asarray(days < _first_day(month, ops), "float64")
            first, following = (_first_day(month + steps * self.months + more, ops) for more in (0, 1))
            day = first + (31 if self.month_ends else days - _first_day(month, ops))
            return ops.minimum(day, following - 1) * DAY + times % DAY
        if self.slots:
            (opened, per_day), ticks = self._open(), self._ticks(times, ops) + steps
            slots = (ticks // len(opened) * 7 - 3) * per_day + _looked_up(opened, ticks % len(opened), ops)
            return slots * self.step + self.phase
        return times + steps * self.step

    @property
    def seasons(self) -> tuple[int, ...]:
        """How many rows a day, a week and a year have, as far as each is several."""
        if not (self.regular and self.are_dates):
            return ()
        day = len(self.slots) or DAY / self.step
        week = day * len(self.weekdays)
        counts = [12 / self.months] if self.months else [day, week, 52 * week]
        return tuple(round(count) for count in counts if count > 1.5 and abs(count - round(count)) < 1e-6)

    def spelt(self, length: float) -> str:
        """Return a length of time in words."""
        if not self.are_dates:
            return f"{length:g}"
        fitting = [(name, length / unit) for name, unit in _UNITS.items() if length >= unit] or [("second", length)]
        name, count = next((x for x in fitting[:3] if abs(x[1] - round(x[1])) < 1e-6), fitting[0])
        return f"{count:.3g} {name}{'s' * bool(abs(count - 1) > 1e-6)}"

    def describe(self) -> str:
        if not self.regular:
            return f"irregular, typically {self.spelt(self.step)} apart"
        if not self.are_dates:
            return f"in steps of {self.spelt(self.step)}"
        days = f", on {len(self.weekdays)} days of the week" * (self.weekdays != _WEEK)
        hours = f", {len(self.slots)} times a day" * self.closes
        return f"a row every {self.spelt(self.step).removeprefix('1 ')}{hours}{days}"


def _looked_up(table: Array, places: Any, ops: Any) -> Any:
    return ops.take(table.astype(np.float64), ops.asarray(places, "int64"))


def _first_day(months: Any, ops: Any) -> Any:
    """Return the day on which each month begins. Both count from 1970."""
    return months // 4800 * _MONTH_STARTS[-1] + _looked_up(_MONTH_STARTS, months % 4800, ops)


def _days(times: Array) -> Array:
    return (times // DAY).astype(np.int64).astype("M8[D]")
