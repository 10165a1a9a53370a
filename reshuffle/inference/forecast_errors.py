"""How a forecast does at each step ahead, beside the forecasts that need no model."""

import io
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.types import Array, Ids
from reshuffle.inference.forecasts import are_latest, as_dates, predicted_rows
from reshuffle.plots import drawing
from reshuffle.spec import TargetSpec
from reshuffle.terminal import format_score, tabulate
from reshuffle.training.held_out import decide

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs

_MOST_SERIES, _FEWEST_ROWS_DRAWN = 4, 120
_COLOURS = ("#0072b2", "#999999", "#e69f00")


class ForecastErrors:
    """Of one target."""

    def __init__(self, examples: Examples, target: TargetSpec, threshold: float | None) -> None:
        self._examples, self._target, self._threshold = examples, target, threshold
        self._labels, series = examples.targets[target.name], examples.series
        self._latest = np.maximum.accumulate(np.where(self._labels.known, np.arange(len(series)), -1))
        seasons = series.cadence.seasons if series.cadence else ()
        self._season = next((rows for rows in seasons if rows < np.diff(series.bounds).max()), None)
        self._sums: dict[str, Array] = {}
        self._drawn, self._forecasts = _to_draw(examples), list[Array]()

    def add(self, outputs: "Outputs") -> dict[str, tuple[Array, Array]]:
        """Take note of `outputs`. Return, by name, what each simple forecast gives, and where it gives anything."""
        target, config = self._target, self._examples.config
        (labels, known, values), (positions, ahead) = (
            outputs.targets[target.name],
            predicted_rows(self._examples, outputs),
        )
        guesses = self._guesses(positions, ahead)
        predicted = decide(target, values, self._threshold) if target.classes else values.reshape(labels.shape)
        for name, (guess, made) in {"the model": (predicted, known), **guesses}.items():
            errors = (guess == labels) if target.classes else np.abs(guess - labels.astype(np.float64))
            errors = errors.reshape(len(labels), -1)
            weights = (known & made) * (1.0 if outputs.weights is None else outputs.weights)
            terms = (1, errors.mean(axis=1), (errors * errors).mean(axis=1))
            sums = [np.bincount(ahead - config.horizon, weights * term, config.steps) for term in terms]
            self._sums[name] = self._sums.get(name, 0) + np.array(sums)
        if target.task == "regression":
            shown = np.isin(outputs.index, self._drawn)
            self._forecasts.append(np.column_stack([positions[shown], ahead[shown], values[shown][:, 0]]))
        return guesses

    def _guesses(self, positions: Ids, ahead: Ids) -> dict[str, tuple[Array, Array]]:
        """Each takes the latest label that its series had by then, so that all are scored on the same rows."""
        series = self._examples.series
        begins, last = series.bounds[series.sequence_of(positions)], self._latest.take(positions - ahead)
        sources = {"the same as the last row": last}
        if self._season:
            before = positions + -ahead // self._season * self._season
            usable = (before >= begins) & self._labels.known.take(before, mode="clip")
            sources[f"the same as the last season ({self._season:,} rows)"] = np.where(usable, before, last)
        return {
            name: (self._labels.take(np.maximum(source, 0), self._target)[0], source >= begins)
            for name, source in sources.items()
        }

    def _scores(self) -> dict[str, dict[str, Array]]:
        """Return each score at each step, by its name and then by whose it is."""
        with np.errstate(invalid="ignore"):
            means = {name.removeprefix("the same as the "): sums[1:] / sums[0] for name, sums in self._sums.items()}
        if self._target.classes:
            return {"accuracy": {name: each[0] for name, each in means.items()}}
        return {
            "mae": {name: x[0] for name, x in means.items()},
            "rmse": {name: x[1] ** 0.5 for name, x in means.items()},
        }

    def table(self, most: int | None = None) -> str:
        """Return the scores at each step ahead, or at `most` evenly spaced ones."""
        config, scores = self._examples.config, self._scores()
        columns = [(score, who.partition(" (")[0], each) for score in scores for who, each in scores[score].items()]
        rows = [["ahead", *(f"{score}: {who}" if who == "the model" else who for score, who, _ in columns)]]
        for step in np.linspace(0, config.steps - 1, min(config.steps, most or config.steps)).astype(int).tolist():
            rows.append([str(config.horizon + step), *(format_score(score, each[step]) for score, _, each in columns)])
        return tabulate(rows) + "\nTensorBoard has every step." * (len(rows) <= config.steps)

    def figures(self) -> dict[str, bytes]:
        found = {"error_by_step": self._by_step()} if self._examples.config.steps > 1 else {}
        return found | ({"forecasts": self._against_truth()} if self._forecasts else {})

    def _by_step(self) -> bytes:
        config, (score, lines), png = self._examples.config, next(iter(self._scores().items())), io.BytesIO()
        with drawing(8, 4.5, png) as figure:
            axes = figure.subplots()
            for (name, each), colour in zip(lines.items(), _COLOURS, strict=False):
                axes.plot(config.horizon + np.arange(config.steps), each, ".-", color=colour, label=name)
            axes.set(xlabel="rows ahead", ylabel=score, title=self._target.name[:40], ylim=(0, None))
            axes.locator_params("x", integer=True)
            axes.legend(frameon=False)
        return png.getvalue()

    def _against_truth(self) -> bytes:
        examples, target, png = self._examples, self._target, io.BytesIO()
        series, store, config = examples.series, examples.store, examples.config
        places, ahead, values = np.concatenate(self._forecasts).T
        positions, times = places.astype(np.int64), np.arange(len(series)) if series.times is None else series.times
        times = as_dates(times) if series.cadence and series.cadence.are_dates else times
        owners = series.sequence_of(positions)
        with drawing(11, 1.2 + 2.4 * len(np.unique(owners)), png) as figure:
            for axes, owner in zip(
                figure.subplots(len(np.unique(owners)), squeeze=False).flat, np.unique(owners), strict=True
            ):
                own = np.flatnonzero(owners == owner)[-max(_FEWEST_ROWS_DRAWN, 4 * config.steps) :]
                lead = max(config.reach, len(own) // 3, min(examples.window or 0, len(own)))
                rows = np.arange(max(series.bounds[owner], positions[own[0]] - lead), positions[own[-1]] + 1)
                truth, known = self._labels.take(rows, target)
                truth = np.where(known, truth.reshape(len(rows), -1)[:, 0].astype(float) + target.offset[0], np.nan)
                lines = axes.plot(times[rows], truth, color="#555555", linewidth=1)
                begins = (np.diff(positions[own]) != 1) | (np.diff(ahead[own]) < 0)
                for part in np.split(own, np.flatnonzero(begins) + 1):
                    style = {"color": _COLOURS[0], "marker": "o", "markersize": 4, "markevery": [0]}
                    lines[1:] = axes.plot(times[positions[part]], values[part] + target.offset[0], **style)
                name = store.spellings("id")[0][store.column("id")[series.rows(rows[:1])[0]]] if store.has("id") else ""
                axes.set(title=name[:60], ylabel=target.name[:30])
            reach = f"{config.horizon} to {config.reach}" if config.steps > 1 else str(config.horizon)
            names = ["true", f"forecast, {reach} ahead" + "; a dot begins each" * (config.steps > 1)]
            figure.legend(lines, names, loc="outside lower center", ncols=2, frameon=False)
        return png.getvalue()


def _to_draw(examples: Examples) -> Ids:
    """Return the latest examples of a few series, such that no two predict one row."""
    first, count = examples.target_range()
    stops, owners = first + count, examples.series.sequence_of(first)
    lasts, chosen = np.flatnonzero(are_latest(examples)), []
    for last in lasts[np.unique(np.linspace(0, len(lasts) - 1, _MOST_SERIES).astype(int))].tolist():
        index, earliest = last, stops[last] - max(_FEWEST_ROWS_DRAWN, 4 * examples.config.steps)
        while index >= 0 and owners[index] == owners[last] and stops[index] > earliest:
            chosen.append(index)
            index = np.searchsorted(stops, first[index], "right") - 1
    return np.array(chosen, np.int64)
