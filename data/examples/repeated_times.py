"""Rows that share a time: the hour that the clocks repeat, or several series that are taken for one."""

import numpy as np

from reshuffle.data.columns.category import Categories
from reshuffle.data.columns.number import Numbers
from reshuffle.data.config import DAY
from reshuffle.data.store.reader import Store
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError, listed

_HOUR = 3600
_SAMPLE_VALUES = 1 << 22


def clock_changes(times: Array, sequence: Ids, read_order: Ids, step: float) -> tuple[Array, int]:
    """Return the seconds to add to each local time so that time runs evenly, and how many hours are repeated.

    The arrays are sorted by sequence and time. `read_order` gives each row's place in the order of writing.
    """
    hours = times // _HOUR
    firsts = np.flatnonzero((np.diff(hours, prepend=np.nan) != 0) | (np.diff(sequence, prepend=-1) != 0))
    sizes, usual = np.diff(firsts, append=len(times)), _HOUR / step
    full = sizes > 1.5 * usual
    alone = ~(np.roll(full, 1) | np.roll(full, -1))
    repeated = np.flatnonzero(full & alone & (sizes < 2.5 * usual) & ((hours[firsts] + 1) % 24 <= 4))
    jumps, again = np.zeros(len(times) + 1), np.zeros(len(times), bool)
    for first, size in zip(firsts[repeated].tolist(), sizes[repeated].tolist(), strict=True):
        rows = first + np.argsort(read_order[first : first + size])
        back = np.flatnonzero(np.diff(times[rows]) < -_HOUR / 3)
        # In a file that was sorted by the clock, the two passes alternate.
        later = (
            rows[back[0] + 1 :] if len(back) == 1 else first + 1 + np.flatnonzero(np.diff(np.sort(times[rows])) == 0)
        )
        again[later], jumps[first + size] = True, _HOUR * bool(len(later))
    count = int(np.count_nonzero(jumps))
    if count:  # then an hour that is missing in the small hours of a Sunday in spring or autumn was skipped
        skips = 1 + np.flatnonzero(np.abs(np.diff(times) - _HOUR - step) < step / 2)
        days = (times[skips] // DAY).astype(np.int64)
        month = days.astype("M8[D]").astype("M8[M]").astype(np.int64) % 12 + 1
        jumps[skips[((days + 3) % 7 == 6) & (hours[skips] % 24 <= 4) & np.isin(month, (3, 4, 9, 10))]] -= _HOUR
    return np.cumsum(jumps[:-1]) + _HOUR * again, count


def check_repeated_times(store: Store, rows: Ids, same: Array, notes: list[str], *, coarse: bool) -> None:
    """Raise if they look like several series. `same` says which of `rows` have the time of the one before.

    Unless times are `coarse`, equally many rows at each are no sign of that: a fast sensor's are rounded.
    """
    if not (count := int(same.sum())):
        return
    start = f"{count:,} rows have the time of the row before"
    many = 2.5 * count > len(rows)
    if many or count >= max(10, len(rows) / 50):
        advice, problem = "Or set data.sequence.spacing: rows.", f"{store.source_paths[0]}: {start}"
        ids = _likely_ids(store, rows, same)
        if len(ids) == 1 and not store.has("id"):
            raise UserError(
                f'{problem}, and "{ids[0]}" tells them apart, so windows would mix several series. Set '
                f"data.sequence.id: {ids[0]}, or add it to data.sequence.time if it is a part of the time."
            )
        if ids:
            raise UserError(
                f"{problem}, and differ in {listed(ids)}, so windows would mix several series. Make one column that "
                f"tells all the series apart, and name it in data.sequence.id. {advice}"
            )
        sizes = np.diff(np.flatnonzero(~same), append=len(rows))
        in_turn, together = np.median(np.abs(np.diff(rows))[same[1:]]) > 1, (sizes == sizes.max()).mean() > 0.8
        if many and (in_turn or (together and coarse)) and not store.has("id"):
            raise UserError(
                f"{problem}, as if the file held several series, which windows would mix. Name the column that tells "
                f"them apart in data.sequence.id. {advice}"
            )
    notes.append(f"{start}, and stay in their file's order. If they are of different series, set data.sequence.id.")


def _likely_ids(store: Store, rows: Ids, same: Array) -> list[str]:
    """Return the column that has another value in each row of one time, and few in all; or several that do together."""
    fields = [x for x in store.schema.with_role("input") if isinstance(x, Categories | Numbers) and len(x.shape) == 1]
    moments = np.cumsum(~same)
    shared = np.flatnonzero(np.bincount(moments)[moments] > 1)
    shared = shared[: _SAMPLE_VALUES // max(16, sum(field.shape[0] for field in fields))]
    moments, labels = moments[shared], {field.column for field in store.schema.with_role("target")}
    most, ties = 2 * np.bincount(moments).max(), len(shared) - len(np.unique(moments))
    columns: dict[str, Array] = {}
    for field in sorted(fields, key=lambda field: isinstance(field, Numbers)):
        values = store.take(rows[shared], field, precise=True).array
        for name, column in zip(field.columns, values.T, strict=False):
            kinds, codes = np.unique(column, return_inverse=True)
            if 1 < len(kinds) <= most and len(field.columns) == field.shape[0] and name not in labels:
                columns[name] = codes
    chosen: list[str] = []
    keys, series = moments, np.zeros_like(moments)
    while columns and len(chosen) < 3:
        joined = {name: np.unique(keys * most + codes, return_inverse=True)[1] for name, codes in columns.items()}
        chosen.append(best := max(joined, key=lambda name: joined[name].max()))
        keys, series = joined[best], series * most + columns.pop(best)
        if len(shared) - 1 - keys.max() <= ties / 50:
            return chosen if len(np.unique(series)) <= most else []
    return []
