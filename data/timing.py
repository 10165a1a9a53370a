"""What a series adds to its columns: a calendar, the elapsed time, and which columns never change."""

from math import prod
from typing import Any, Self

import numpy as np

from reshuffle.data.columns.category import Categories
from reshuffle.data.columns.date import Calendar, Dates
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.number import Numbers
from reshuffle.data.config import DAY, YEAR
from reshuffle.data.examples import Examples
from reshuffle.data.examples.cadence import Cadence
from reshuffle.data.types import Stored
from reshuffle.errors import UserError
from reshuffle.spec import TargetSpec

_PIECE_VALUES = 1 << 18


class Timing(Stored):
    cadence: Cadence | None = None
    calendar: Calendar | None = None
    """Of the predicted rows."""
    constant: tuple[str, ...] = ()
    """The columns that have one value in each series. A forecast is given them once, and not at every step."""

    @classmethod
    def fit(cls, train: Examples) -> Self:
        return cls(cadence=train.series.cadence, calendar=_calendar(train), constant=_constant_columns(train))

    @property
    def is_irregular(self) -> bool:
        return self.cadence is not None and not self.cadence.regular

    def calendar_of(self, times: Any, ops: Any) -> Any:
        """Return the calendar, to the minute, along a new last axis. `ops` is NumPy or TensorFlow's copy of it."""
        assert self.calendar
        return ops.asarray(ops.concatenate(self.calendar.cycles(times[..., None] // 60 * 60, ops), -1), "float32")

    def elapsed_of(self, lengths: Any, ops: Any) -> Any:
        """Return lengths of time as an input: 0 for the usual one, -1 for none, and 1 more for about each doubling."""
        assert self.cadence
        doublings = ops.log1p(ops.maximum(lengths, 0.0) / self.cadence.step) / np.log(2)
        return ops.asarray(doublings - 1, "float32")[..., None]


def _calendar(train: Examples) -> Calendar | None:
    """Return the cycles that the training labels go through twice. From once, a model would learn their noise."""
    config, series = train.config, train.series
    wanted = config.sequence and config.sequence.calendar
    if wanted is False or not (wanted or config.horizon):
        return None
    if not (series.cadence and series.cadence.are_dates and series.times is not None):
        if wanted:
            raise UserError("data.sequence.calendar: needs dates. Name their column in data.sequence.time.")
        return None
    times, step = series.times[train.label_positions()[:]], series.cadence.step
    span = np.ptp(times) + step
    seen = {YEAR: span > 1.9 * YEAR and step < 0.9 * YEAR, DAY: span >= 2 * DAY and step < 0.9 * DAY}
    if not series.cadence.regular:
        seen[DAY] = span >= 2 * DAY and np.ptp(times % DAY) > 3600
    weekdays = bool(span >= 14 * DAY and step < 6 * DAY)
    calendar = Calendar(periods=tuple(period for period in seen if seen[period]), weekdays=weekdays)
    return calendar if calendar.width else None


def _constant_columns(train: Examples) -> tuple[str, ...]:
    config, store, series = train.config, train.store, train.series
    if not (config.horizon and train.window) or config.labels_each or len(series.bounds) < 3:
        return ()
    found: list[str] = []
    fields = store.schema.with_role("input")
    for field in (x for x in fields if isinstance(x, Numbers | Categories | Dates) and len(x.shape) == 1):
        left = [name for name in field.columns if name not in (*store.schema.histories, *store.schema.known)]
        step = max(1, _PIECE_VALUES // prod(field.shape))
        for start in range(0, len(series), step):
            if not left:
                break
            positions = np.arange(start, min(start + step, len(series)))
            firsts = series.bounds[series.sequence_of(positions)]
            values, first = (store.take(series.rows(each), field, precise=True).array for each in (positions, firsts))
            varies = ((values != first) & ((values == values) | (first == first))).any(axis=0)
            left = [name for name in left if not varies[field.places([name])].any()]
        found += left
    return tuple(found) if len(found) < sum(len(field.columns) for field in fields) else ()


def for_series(field: Field, targets: tuple[TargetSpec, ...], *, bridged: bool) -> Field:
    """Return a fitted input with a flag for the rows that bridge holes, and with no label's past drawn in.

    A forecast is made from the level of that past, which in a panel may be far above most others.
    """
    if isinstance(field, Dates) and bridged:
        return field.model_copy(update={"fitted": field.fitted.model_copy(update={"flagged": True})})
    if not isinstance(field, Numbers):
        return field
    scaling = field.fitted
    mean, factor, limits = list(scaling.mean), list(scaling.factor), dict(scaling.limits)
    for target in (target for target in targets if target.task == "regression" and not target.shape):
        for place in limits.keys() & field.channels([target.name]):
            mean[place] = float(np.float32(target.mean[0]) + target.offset[0])
            factor[place] = float(np.float32(1 / target.deviation[0]))
            del limits[place]
    flagged = tuple(range(field.shape[-1])) if bridged else scaling.flagged
    changes = {"mean": tuple(mean), "factor": tuple(factor), "limits": limits, "flagged": flagged}
    return field.model_copy(update={"fitted": scaling.model_copy(update=changes)})
