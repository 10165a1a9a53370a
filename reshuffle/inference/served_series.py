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
            self._time = Dates(name="time", columns={name: ()}, order=field.order)
            self.specs |= {} if name in columns else {name: tf.TensorSpec(past, kind)}
            if config.horizon and not cadence.regular:
                self.specs[future_name(name)] = tf.TensorSpec(future, kind)
        if taken := sorted(self.specs.keys() & columns.keys()):
            raise UserError(f'The export needs the name "{taken[0]}", which a column has. Rename it, and train again.')

    def future_columns(self, field: Field, raw: dict[str, Any]) -> list[Any]:
        """Return the field's columns in the predicted rows. Those that are not known are stand-ins, and never used."""
        steps = self._config.steps
        return [
            raw[future_name(name)]
            if name in self._known
            else raw[name]
            if self._config.labels_each
            else tf.repeat(raw[name][:, :1], steps, axis=1)
            for name in field.columns
        ]

    def of_time(self, feed: Feed, raw: dict[str, Any], lengths: Any) -> Any:
        """Return the calendar or the elapsed time. `lengths` are those of padded sequences, or None."""
        config, timing, name = self._config, self._timing, self._time.column
        assert timing.cadence
        past = self._times(raw[name])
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

    def _times(self, cells: Any) -> Any:
        assert self._timing.cadence
        if cells.dtype == tf.string:
            return self._time.exported_seconds(tf.strings.strip(cells))
        return tf.cast(cells, "float64") / self._timing.cadence.notation.per_second
