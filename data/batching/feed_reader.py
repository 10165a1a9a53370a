"""Reads the inputs of ranges of rows: a field's from the store, and those of time from the series."""

from functools import cached_property
from math import prod
from typing import Any, cast

import numpy as np
import pyarrow as pa

from reshuffle.data.columns.category import UNKNOWN
from reshuffle.data.columns.field import Field
from reshuffle.data.examples import Examples
from reshuffle.data.feeds import Feed
from reshuffle.data.timing import Timing
from reshuffle.data.types import Array, Ids, Values, spread, steps_within

_PIECE_BYTES = 2 << 20  # raw values are encoded while they are still in the cache


class FeedReader:
    """Safe to call from several threads."""

    def __init__(self, feed: Feed, examples: Examples, timing: Timing, *, as_bytes: bool = False) -> None:
        self.feed, self._examples, self._timing = feed, examples, timing
        self._store, self._series = examples.store, examples.series
        self._as_bytes = as_bytes and feed.row.kind == "pixels"
        if not isinstance(feed.source, str):
            self._encode = feed.source.encoder(self._store.spellings(feed.source.name))

    def read(self, first: Ids, count: Ids | int) -> Values:
        """Return the inputs of some ranges of positions, end to end, and their lengths where those vary."""
        source, lengths = self.feed.source, None if isinstance(count, int) else count
        if source == "calendar":
            places = self._series.minutes[1].take(positions_of(first, count))
            return Values(self._calendar.take(places, axis=0), lengths)
        if source == "elapsed":
            return Values(self._elapsed(first, count), lengths)
        if source.varying:
            raw = self._store.take(first, source)
            return Values(raw.array if self._as_bytes else self._encode(raw.array, None), raw.lengths)
        if isinstance(count, int) and count > 1:
            values = self._windows(source, first, count)
        else:
            values = self._rows(source, positions_of(first, count))
        return Values(values if self.feed.channels is None else values.take(self.feed.channels, -1), lengths)

    def _windows(self, field: Field, first: Ids, window: int) -> Array:
        """A window of consecutive records is one copy. The few that hold a hole are then read again, row by row."""
        series = self._series
        if series.row_at is None:
            return self._encoded(field, first, window)
        plain = series.are_consecutive(first, window)
        if 2 * plain.sum() < len(plain):
            return self._rows(field, spread(first, window))
        values = self._encoded(field, series.rows(np.where(plain, first, first[plain.argmax()])), window)
        if not plain.all():
            values[np.repeat(~plain, window)] = self._rows(field, spread(first[~plain], window))
        return values

    def _rows(self, field: Field, positions: Ids) -> Array:
        values, real = self._encoded(field, self._series.rows(positions), 1), self._series.real
        if real is not None and field.dtype.kind == "f":
            values[~real.take(positions)] = self._encode(np.full((1, *field.shape), np.nan, field.dtype), None)
        elif real is not None:
            values[~real.take(positions)] = UNKNOWN if values.dtype.kind == "i" else 0
        return values

    def _encoded(self, field: Field, rows: Ids, window: int) -> Array:
        """Return the `window` consecutive rows of the store from each of `rows`."""
        row, store = field.input_spec(), self._store

        def stored(starts: Ids) -> Array:
            return store.take_windows(starts, window, field) if window > 1 else store.take(starts, field).array

        if self._as_bytes:
            return stored(rows)
        values = _empty((len(rows) * window, *cast(tuple[int, ...], row.shape)), np.dtype(row.dtype))
        size = prod(field.shape) * min(4, field.dtype.itemsize) * window
        piece = max(4, 1 << (_PIECE_BYTES // size).bit_length() >> 1)
        for start in range(0, len(rows), piece):
            # Each piece is freed before the next is taken, so that the allocator hands back the same memory.
            self._encode(stored(rows[start : start + piece]), values[start * window : (start + piece) * window])
        return values

    @cached_property
    def _calendar(self) -> Array:
        return cast(Array, self._timing.calendar_of(self._series.minutes[0], np))

    @property
    def _times(self) -> Array:
        return cast(Array, self._series.times)

    def _elapsed(self, first: Ids, count: Ids | int) -> Array:
        """Return the time since the row before or, for predicted rows, since the last that the forecast reads."""
        config, positions = self._examples.config, positions_of(first, count)
        past = self.feed.row.when == "past"
        since = positions - (1 if past else config.horizon)
        if not (past or config.labels_each):
            since = np.repeat(first - config.horizon, count)
        values: Array = self._timing.elapsed_of(self._times.take(positions) - self._times.take(since), np)
        if past:  # an example that knows of no row before its first is given the usual time
            begins = np.cumsum(np.broadcast_to(count, len(first))) - count
            values[begins[np.isin(first, self._series.stretches)] if config.shuffle == "stateful" else begins] = 0
        return values


def positions_of(first: Ids, count: Ids | int) -> Ids:
    """Return every position of some ranges of rows, end to end."""
    if isinstance(count, int):
        return first if count == 1 else spread(first, count)
    return np.repeat(first, count) + steps_within(count)


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Arrow's pool keeps freed memory, and fresh memory costs more to fault in than to fill. It is also aligned so
    that TensorFlow and JAX take it without a copy."""
    return np.frombuffer(pa.allocate_buffer(prod(shape) * dtype.itemsize), dtype).reshape(shape)
