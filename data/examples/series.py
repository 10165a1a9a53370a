"""Arranges the rows of a store into sequences: by file, then by id, then by time, with short holes bridged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.columns.date import Dates, Times
from reshuffle.data.config import DataConfig, SequenceConfig, read_duration
from reshuffle.data.examples.cadence import Cadence, Notation
from reshuffle.data.examples.repeated_times import check_repeated_times, clock_changes
from reshuffle.data.store.reader import Store
from reshuffle.data.types import Array, Ids, steps_within
from reshuffle.errors import UserError, listed

_MOST_BRIDGING = 10**7


@dataclass(frozen=True)
class Series:
    """A row's *position* is its place after arranging. A sequence is a range of positions.

    A position that bridges a hole, or lies past the end, has no row of its own, and counts as missing.
    """

    bounds: Ids
    """Sequence `i` runs from `bounds[i]` up to `bounds[i + 1]`."""
    row_at: Ids | None = None
    """The row at each position: in a hole the next, past the end the last. None where the source is arranged."""
    real: NDArray[np.bool_] | None = None
    """Whether each position has a row of its own. None where all do."""
    gaps: Ids | None = None
    """The first position after each long gap."""
    cadence: Cadence | None = None
    times: Array | None = None
    """With a cadence, each position's time."""
    offsets: Array | None = None
    """Where times have zones: how many seconds each position's clock is ahead of UTC."""

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def rows(self, positions: Ids) -> Ids:
        return positions if self.row_at is None else self.row_at.take(positions)

    def arranged(self, column: Array, missing: Any = None) -> Array:
        """Return one value per row as one per position, with `missing`, if it is given, where there is no row."""
        values = column if self.row_at is None else column[self.row_at]
        if self.real is not None and missing is not None:
            values[~self.real] = missing
        return values

    def sequence_of(self, positions: Ids) -> Ids:
        return np.searchsorted(self.bounds, positions, side="right") - 1

    @cached_property
    def stretches(self) -> Ids:
        """Like `bounds`, of the parts of sequences between long gaps. No example crosses one."""
        return self.bounds if self.gaps is None else np.union1d(self.bounds, self.gaps)

    @cached_property
    def minutes(self) -> tuple[Array, Array]:
        """The distinct times, to the minute, and which of those each position has."""
        assert self.times is not None
        minutes, places = np.unique(self.times // 60, return_inverse=True)
        return minutes * 60, places.astype(np.int32)

    def are_consecutive(self, first: Ids, count: int) -> Array:
        """Return whether the `count` positions from each of `first` are as many consecutive rows of the store."""
        return np.asarray(self._jumps.take(first) == self._jumps.take(first + count - 1, mode="clip"))

    @cached_property
    def _jumps(self) -> Ids:
        follows = np.diff(self.rows(np.arange(len(self)))) == 1
        if self.real is not None:
            follows &= self.real[1:] & self.real[:-1]
        return np.concatenate([[0], np.cumsum(~follows)])


def arrange(store: Store, config: DataConfig, notes: list[str], cadence: Cadence | None, beyond: int = 0) -> Series:
    """Return the sequences in the order that they first appear, with `beyond` positions after each stretch's rows.

    None crosses a file, and ties keep their order. Without the `cadence` of the training data, it is found.
    """
    sequence = config.sequence or SequenceConfig()
    series, read_order = _sorted(store, sequence)
    if store.has("time") and sequence.time is None:
        _check_found_time(store, series, notes)
    if store.has("time") and config.follows_time:
        series, holes = _timed(store, config, series, read_order, cadence, notes)
    else:
        holes = None
    if sequence.max_gap and series.cadence is None:
        raise UserError("data.sequence.max_gap: needs rows whose time moves on. Name its column in data.sequence.time.")
    if holes is None and not beyond:
        return series
    added = np.zeros(len(store), np.int64) if holes is None else holes
    ends = series.stretches[1:] - 1
    added[ends] = beyond
    return _with_positions(series, added, ends) if added.any() else series


def _sorted(store: Store, config: SequenceConfig) -> tuple[Series, int]:
    """Return the sequences, and -1 if they are written newest first, or else 1."""
    bounds = np.unique(store.file_starts)
    if not (store.has("id") or store.has("time")):
        return Series(bounds), 1
    sequence = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    if store.has("id"):
        ids = store.column("id")
        if len(bounds) > 2:
            ids = np.unique(ids, return_inverse=True)[1] * len(bounds) + sequence
        _, first_rows, sequence = np.unique(ids, return_index=True, return_inverse=True)
        sequence = np.argsort(np.argsort(first_rows))[sequence]
        bounds = np.concatenate([[0], np.cumsum(np.bincount(sequence))])
    keys = [store.column("time"), sequence] if store.has("time") else [sequence]
    same = sequence[1:] == sequence[:-1]
    if np.all(np.where(same, keys[0][1:] >= keys[0][:-1], sequence[1:] > sequence[:-1])):
        return Series(bounds), 1
    written = keys[0][np.argsort(sequence, kind="stable")]
    moves = np.delete(np.sign(np.diff(written)), bounds[1:-1] - 1)
    if config.spacing == "time" and moves.sum() < -0.8 * np.abs(moves).sum():  # then ties are newest first too
        return Series(bounds, np.lexsort([-np.arange(len(store)), *keys])), -1
    return Series(bounds, np.lexsort(keys)), 1


def _elapsed(times: Array, series: Series) -> Array:
    """Return the time from each position to the next, or NaN at the end of a sequence."""
    elapsed = np.diff(times, append=np.nan)
    elapsed[series.bounds[1:] - 1] = np.nan
    return elapsed


def _check_found_time(store: Store, series: Series, notes: list[str]) -> None:
    """Raise if another column of dates would give another order than the one that was taken for the time."""
    columns = list(store.schema.with_role("time")[0].columns)
    for field in (field for field in store.schema.with_role("input") if isinstance(field, Dates)):
        dates = series.arranged(store.take(np.arange(len(store)), field).array[:, 0])
        is_candidate = np.isnan(dates).mean() <= 0.1 and np.nanmax(np.abs(dates)) > 86_400
        if is_candidate and field.column not in columns and (_elapsed(dates, series) < 0).any():
            raise UserError(
                f'{store.source_paths[0]}: "{columns[0]}" and "{field.column}" both hold dates, and put the rows in '
                "different orders. Name one in data.sequence.time, or keep the file's order with "
                "data.sequence.spacing: rows."
            )
    if series.row_at is not None:
        notes.append(f"The rows are put in the order of {listed(columns)}. data.sequence.time names another column.")


def _timed(
    store: Store, config: DataConfig, series: Series, read_order: int, cadence: Cadence | None, notes: list[str]
) -> tuple[Series, Ids | None]:
    """Return `series` with its times and long gaps, and how many positions are to bridge the hole after each row."""
    field, *local = (x for x in store.schema.fields if isinstance(x, Times))
    stored, rows = series.arranged(store.column("time")), series.rows(np.arange(len(store)))
    moments = field.decoded(stored, config)
    notation = cadence.notation if cadence else Notation() if field.are_dates else Notation.of(moments)
    if field.are_dates != (notation == Notation()) and not (field.are_dates and notation.form != "numbers"):
        raise UserError(
            f'{store.source_paths[0]}: "{field.column}" holds {"dates" if field.are_dates else "numbers"}, unlike '
            "that of the training files. Write them alike."
        )
    times = moments = moments if field.are_dates else notation.times(moments)
    same = np.append(False, stored[1:] == stored[:-1])
    elapsed = _elapsed(moments, series)
    if local:
        times = local[0].decoded(series.arranged(store.column("clock")), config)
    elif field.are_dates and (elapsed > 0).any() and (step := np.median(elapsed[elapsed > 0])) <= 3600:
        sequence = series.sequence_of(np.arange(len(store)))
        shifts, count = clock_changes(times, sequence, rows * read_order, float(step))
        if count:
            order = np.lexsort([times + shifts, sequence])
            rows, times, moments = rows[order], times[order], (times + shifts)[order]
            series, elapsed = replace(series, row_at=rows), _elapsed(moments, series)
            same = np.append(False, elapsed[:-1] == 0)
            notes.append(f"The clocks go back, and repeat {_counted(count, 'hour')}. Those rows stay in order.")
    same[series.bounds[:-1]] = False
    if (elapsed > 0).any():
        coarse = notation.form == "numbers" or np.median(elapsed[elapsed > 0]) > 60
        check_repeated_times(store, rows, same, notes, coarse=bool(coarse))
    if (cadence := cadence or Cadence.of(notation, times, elapsed)) is None:
        return series, None
    series = replace(series, cadence=cadence, times=times, offsets=np.round(times - moments) if local else None)
    return _with_gaps(store, config, series, cadence, elapsed, notes)


def _with_gaps(
    store: Store, config: DataConfig, series: Series, cadence: Cadence, elapsed: Array, notes: list[str]
) -> tuple[Series, Ids]:
    assert config.sequence and series.times is not None  # noqa: PT018
    window = config.sequence.window or int(np.median(np.diff(series.bounds)))
    longest = min(max(2, window // 3), window - 1) * cadence.step if cadence.regular else np.inf
    if config.sequence.max_gap:
        longest, has_unit = read_duration(config.sequence.max_gap)
        if longest and has_unit != cadence.are_dates:
            need = "needs a unit, as in 3h or 2d" if cadence.are_dates else "takes no unit: the times are plain numbers"
            raise UserError(f"data.sequence.max_gap: {need}.")
    if cadence.regular:
        holes = cadence.holes(series.times, elapsed)
        long = holes > longest / cadence.step + (0.1 if cadence.months else 1e-6)
        # Examples go on through the night only where a day is too short to give many of its own.
        if cadence.closes and (config.sequence.max_gap or len(cadence.slots) >= 2 * (window + config.reach)):
            long |= elapsed - 1.5 * cadence.step > longest
    else:
        holes, long = np.zeros(len(store), np.int64), elapsed > longest
    holes[long] = 0
    if holes.sum(dtype=float) > _MOST_BRIDGING + 10 * len(store):
        raise UserError(f"data.sequence.max_gap: would bridge holes with {holes.sum():,} rows. Lower it.")
    if count := int(np.count_nonzero(holes)):
        notes.append(
            f"Bridged {_counted(count, 'short hole')} in time with {_counted(int(holes.sum()), 'row')}. "
            "Such rows count as missing, and are never targets."
        )
    if count := int(long.sum()):
        widest = np.argmax(np.where(long, elapsed, 0), keepdims=True)
        length = cadence.spelt(elapsed[widest[0]] - cadence.step * cadence.regular)
        notes.append(
            f"Found {_counted(count, 'gap')} in time of over {cadence.spelt(longest)} "
            f"(data.sequence.max_gap), which no example spans. The longest, of {length}, "
            f"follows {store.locate(store.ids(series.rows(widest))[0])}."
        )
    return replace(series, gaps=np.flatnonzero(long) + 1 if count else None), holes


def _with_positions(series: Series, added: Ids, ends: Ids) -> Series:
    """Return `series` with `added` positions after each row. Those after the rows at `ends` lead to no other row."""
    moved = np.concatenate([[0], np.cumsum(added + 1)])
    before, steps = np.repeat(np.arange(len(added)), added + 1), steps_within(added + 1)
    real, onward = steps == 0, np.ones(len(added), bool)
    onward[ends] = False
    times = None
    if series.cadence and series.times is not None:
        times = series.times[before]
        times[~real] = series.cadence.advanced(times[~real], steps[~real])
    return Series(
        moved[series.bounds],
        series.rows(before + (~real & onward[before])),
        real,
        None if series.gaps is None else moved[series.gaps],
        series.cadence,
        times,
        None if series.offsets is None else series.offsets[before],
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
