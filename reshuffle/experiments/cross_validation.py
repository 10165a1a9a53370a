"""`cross-validate`: an ordinary run for each fold, their scores together, and out-of-fold predictions."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from reshuffle.config import Config, ConfigSource, load_config
from reshuffle.data.config import SplitConfig
from reshuffle.experiments.runner import Runner, changed, open_experiment, write_json
from reshuffle.inference.folds import SUMMARY, fold_path
from reshuffle.inference.predictions import Predictions
from reshuffle.inference.predictions_file import write_predictions
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import format_score, format_scores, tabulate
from reshuffle.training.listener import Scores

_SPREAD: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "std": pstdev, "lowest": min, "highest": max}


def cross_validate(
    config: ConfigSource,
    *,
    data: Any = None,
    test: Any = None,
    folds: int | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    model: Callable[..., Any] | None = None,
    overrides: Sequence[str] = (),
    quiet: bool = False,
    set_up: Callable[[Config], None] = lambda _: None,
) -> dict[str, Any]:
    """Train every fold, or resume those in `run_dir`, and return what `summary.json` holds.

    `folds` is by default `data.split.folds`, or else 5. The other arguments are those of `train`.
    """
    settings, runner = load_config(config, overrides, data=data, test=test, model=model), Runner(set_up, quiet)
    variants = fold_configs(settings, (settings.data.split.folds or 5) if folds is None else folds)
    runner.prepare(variants[0])
    with open_experiment("cross-validate", run_dir, settings, config) as folder:
        scores = []
        for fold, variant in enumerate(variants):
            scores.append(runner.train(variant, fold_path(folder, fold))["validation"])
            runner.print(f"fold {fold}  {format_scores(scores[-1])}")
        write_json(folder / SUMMARY, summary := summary_of(scores))
        _write_out_of_fold(Predictor(folder, model=model), folder / "predictions.csv")
    spread = {name: over_folds(pick, scores) for name, pick in _SPREAD.items()}
    rows = [[name, *(format_score(*score) for score in found.items())] for name, found in spread.items()]
    runner.print("\n" + tabulate([[f"{len(scores)} folds", *spread["mean"]], *rows]))
    runner.print(f"Out-of-fold predictions: {folder / 'predictions.csv'}")
    runner.print(f"predict, evaluate and export take {folder} as --run, and average the folds' models.")
    return summary


def fold_configs(config: Config, folds: int) -> list[Config]:
    """Return the config of each fold. The folds take the place of `split.validation`."""
    split = {"data.split.folds": folds, "data.split.validation": SplitConfig().validation}
    first = changed(config, split | {"data.split.fold": 0})
    return [first, *(changed(first, {"data.split.fold": fold}) for fold in range(1, folds))]


def summary_of(folds: Sequence[Scores]) -> dict[str, Any]:
    return {"folds": folds, "mean": over_folds(fmean, folds), "std": over_folds(pstdev, folds)}


def over_folds(statistic: Callable[[list[float]], float], folds: Sequence[Mapping[str, float | None]]) -> Scores:
    """Return a statistic of each score, over the folds that define it."""
    found: dict[str, list[float]] = {}
    for scores in folds:
        for name, score in scores.items():
            if score is not None:
                found.setdefault(name, []).append(score)
    return {name: statistic(scores) for name, scores in found.items()}


def _write_out_of_fold(predictor: Predictor, path: Path) -> None:
    predictions = Predictions.joined(list(predictor.stream(predictor.out_of_fold())))
    order = np.argsort(predictions.ids, kind="stable")
    write_predictions(path, [{name: cells[order] for name, cells in predictions.columns().items()}])
