"""Says which row each forecast is of, in words that a user can join on."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.data.batching.feed_reader import positions_of
from reshuffle.data.columns.field import Field
from reshuffle.data.config import DAY
from reshuffle.data.examples import Examples
from reshuffle.data.examples.origins import have_any
from reshuffle.data.examples.series import Series
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError, listed
from reshuffle.inference.predictions import free_name

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs


def predicted_rows(examples: Examples, outputs: "Outputs") -> tuple[Ids, Ids]:
    """Return the position that each output is of, and how many rows that is after the last that was read for it."""
    config = examples.config
    ahead = config.horizon + outputs.step * (not config.labels_each)
    return examples.target_range(outputs.index)[0] + outputs.step, ahead


def are_latest(examples: Examples) -> Array:
    """Return whether each example is the last of its series."""
    if examples.config.sequence is None:
        raise UserError("--latest: is for sequences, but this run predicts from single rows. Remove it.")
    return np.asarray(np.diff(examples.series.sequence_of(examples.starts[:]), append=-1) != 0)


def have_known_values(examples: Examples, positions: Ids) -> Array:
    """Return which predicted positions have what a forecast needs: with `known` columns, a row of their own."""
    real = examples.series.real
    return real.take(positions) if real is not None and examples.store.schema.known else np.ones(len(positions), bool)


def forecast_notes(examples: Examples) -> Iterator[str]:
    """Say which series get fewer forecasts after their end than a user would expect, and raise if there are none."""
    config, store = examples.config, examples.store
    if not store.schema.known or examples.targets:
        return
    first, count = examples.target_range()
    advice = (
        f"add {config.reach:,} row{'s' * (config.reach > 1)} to the end of each series, with an empty label and the "
        f"values of {listed(store.schema.known)}"
    )
    if not have_known_values(examples, first).any():
        raise UserError(f"{store.source_paths[0]}: has no row to forecast. To forecast the future, {advice}.")
    latest = are_latest(examples)
    if short := int((~have_known_values(examples, (first + count - 1)[latest])).sum()):
        yield f"Forecasts stop at the last row of {short:,} series, since their known columns do. To go on, {advice}."
    positions = positions_of(*examples.target_range(np.flatnonzero(latest)))
    rows = examples.series.rows(positions[have_known_values(examples, positions)])
    if empty := [name for name in store.schema.known if not have_any(store, [name], rows).all()]:
        yield f"The latest forecasts are made without some known values, whose cells are empty: {listed(empty)}."


class ForecastColumns:
    """The series, `time` and `ahead`, and the cells that are kept from the predicted rows."""

    def __init__(self, examples: Examples) -> None:
        self._examples, series, store = examples, examples.series, examples.store
        self._unit = _time_unit(series)
        firsts = np.repeat(series.bounds[:-1], np.diff(series.bounds))
        self._codes = {
            field.name: series.arranged(store.column(field.name)) for field in store.schema.with_role("id", "kept")
        }
        self._constant = {name for name, codes in self._codes.items() if (codes == codes[firsts]).all()}

    def at(self, positions: Ids, ahead: Ids) -> dict[str, Array]:
        schema, series = self._examples.store.schema, self._examples.series
        own = {"time": spelt_times(series, positions, self._unit)} if series.times is not None else {}
        own["ahead"] = ahead
        columns = {free_name(x.column, own): self._cells(x, positions) for x in schema.with_role("id")} | own
        for field in schema.with_role("kept"):
            if all(field.column != other.column for other in schema.with_role("id")):
                columns[free_name(field.column, columns)] = self._cells(field, positions)
        return columns

    def _cells(self, field: Field, positions: Ids) -> Array:
        """A position with no row has an empty cell, unless the column never changes within a series."""
        store, real = self._examples.store, self._examples.series.real
        cells = np.array(store.spellings(field.name)[0], object).take(self._codes[field.name].take(positions))
        if real is not None and field.name not in self._constant:
            cells[~real.take(positions)] = ""
        return cells


def _time_unit(series: Series) -> str:
    """Return the coarsest unit that spells all the times: NumPy's for dates, and "whole" or "" for numbers."""
    if series.cadence is None or series.times is None:
        return ""
    notation, times = series.cadence.notation, series.times
    if notation.form != "dates":
        return "whole" * (notation.per_second > 1 or not (times % 1).any())
    return "us" if (times % 1).any() else "s" if (times % DAY).any() or series.offsets is not None else "D"


def spelt_times(series: Series, positions: Ids, unit: str) -> Array:
    """Return dates in ISO 8601, and numbers as numbers."""
    assert series.cadence and series.times is not None  # noqa: PT018
    times, notation = series.times.take(positions), series.cadence.notation
    if notation.form != "dates":
        return np.round(times * notation.per_second).astype(np.int64) if unit else times.round(9)
    distinct, places = np.unique(times, return_inverse=True)
    words: Array = np.datetime_as_string(as_dates(distinct).astype(f"M8[{unit}]")).astype(object).take(places)
    if series.offsets is not None:
        minutes, places = np.unique(series.offsets.take(positions).astype(int) // 60, return_inverse=True)
        zones = [f"{'-' if each < 0 else '+'}{abs(each) // 60:02}:{abs(each) % 60:02}" for each in minutes.tolist()]
        words += np.array(zones, object).take(places)
    return words


def as_dates(seconds: Array) -> Array:
    return np.round(seconds * 1e6).astype(np.int64).astype("M8[us]")
