"""A series' own inputs in an export: the time, and the known values of the predicted rows."""

from typing import Any

import numpy as np
import tensorflow as tf

from reshuffle.data.columns.date import Dates, Times
from reshuffle.data.columns.field import Field
from reshuffle.data.config import DataConfig
from reshuffle.data.feeds import Feed
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.errors import UserError

_OPS = tf.experimental.numpy


def future_name(column: str) -> str:
    return f"future_{column}"


class ServedSeries:
    def __init__(self, preprocessing: Preprocessing, config: DataConfig, columns: dict[str, Any]) -> None:
        """`columns` has the spec of each raw column of the past."""
        self._timing, self._config, self._known = preprocessing.timing, config, preprocessing.source.known
        past = [None, config.sequence and config.sequence.window]
        future = past if config.labels_each else [None, config.steps]
        self.specs = {
            future_name(name): tf.TensorSpec([*future, *columns[name].shape[2:]], columns[name].dtype)
            for name in self._known
        }
        """Of the raw features that are needed besides."""
        if (cadence := self._timing.cadence) and (self._timing.calendar or not cadence.regular):
            field = next(field for field in preprocessing.source.fields if isinstance(field, Times))
            name = "time" if field.parts else field.column
            kind = "string" if cadence.notation.form == "dates" else "float64"
            reading = "serial" if field.reading == "serial" else None
            self._time = Dates(name="time", columns={name: ()}, reading=reading, order=field.order)
            self.specs |= {} if name in columns else {name: tf.TensorSpec(past, kind)}
            if config.horizon and not cadence.regular:
                self.specs[future_name(name)] = tf.TensorSpec(future, kind)
        if taken := sorted(self.specs.keys() & columns.keys()):
            raise UserError(f'The export needs the name "{taken[0]}", which a column has. Rename it, and train again.')

    def future_columns(self, field: Field, raw: dict[str, Any]) -> list[Any]:
        """Return the field's columns in the predicted rows. Those that are not known are stand-ins, and never used."""

        def stand_in(past: Any) -> Any:
            return past if self._config.labels_each else tf.repeat(past[:, :1], self._config.steps, axis=1)

        return [raw[future_name(name)] if name in self._known else stand_in(raw[name]) for name in field.columns]

    def of_time(self, feed: Feed, raw: dict[str, Any], lengths: Any) -> Any:
        """Return the calendar or the elapsed time. `lengths` are those of padded sequences, or None."""
        config, timing, name = self._config, self._timing, self._time.column
        assert timing.cadence
        past = self._times(raw[name])
        with tf.control_dependencies([self._assert_consecutive(raw[name], past, lengths)]):
            past = tf.identity(past)
        if feed.row.when == "past":
            return tf.pad(timing.elapsed_of(past[:, 1:] - past[:, :-1], _OPS), [[0, 0], [1, 0], [0, 0]])
        latest = past[:, -1:] if lengths is None else tf.gather(past, tf.maximum(lengths, 1)[:, None] - 1, batch_dims=1)
        latest = past if config.labels_each else latest
        if future_name(name) in raw:
            future = self._times(raw[future_name(name)])
        else:
            ahead = config.horizon + np.arange(config.steps, dtype=np.float64)
            future = timing.cadence.advanced(
                tf.where(tf.math.is_nan(latest), tf.zeros_like(latest), latest), ahead, _OPS
            )
        return (
            timing.calendar_of(future, _OPS) if feed.source == "calendar" else timing.elapsed_of(future - latest, _OPS)
        )

    def _assert_consecutive(self, cells: Any, times: Any, lengths: Any) -> Any:
        """`predict` sorts the rows and bridges holes. A window of a fixed length cannot, so it is refused."""
        cadence = self._timing.cadence
        assert cadence
        real = tf.ones_like(times, "bool") if lengths is None else tf.sequence_mask(lengths, tf.shape(times)[1])
        known = tf.where(tf.math.is_nan(times), tf.zeros_like(times), times)
        before, after = known[:, :-1], known[:, 1:]
        fine = after >= before - 3600 * cadence.are_dates  # the clocks go back
        if cadence.regular:
            follows = after < cadence.advanced(before, 1.0, _OPS) + cadence.step / 2
            if len(cadence.weekdays) < 7:  # a single holiday is no hole
                follows |= tf.abs(after - cadence.advanced(before, 1.0 + len(cadence.slots), _OPS)) < cadence.step / 2
            if cells.dtype == tf.string:  # nor is a change of zone
                zones = tf.strings.regex_replace(cells, r"^[^:]*[\d:.]*", "")
                follows |= zones[:, 1:] != zones[:, :-1]
            fine &= follows
        message = (
            f'"{self._time.column}" must have a time in every row, oldest first'
            + f", and {cadence.describe()}. Give a missing row its time, and NaN for its numbers" * cadence.regular
        )
        whole = tf.reduce_all(fine | ~real[:, 1:]) & ~tf.reduce_any(tf.math.is_nan(times) & real)
        return tf.Assert(whole, [f"{message}."])

    def _times(self, cells: Any) -> Any:
        assert self._timing.cadence
        if cells.dtype == tf.string:
            return self._time.exported_seconds(tf.strings.strip(cells))
        return tf.cast(cells, "float64") / self._timing.cadence.notation.per_second
