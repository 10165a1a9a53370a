"""`tune`: trials of a config with other settings, judged on validation alone."""

import json
import math
import os
import shlex
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reshuffle.config import PLACE_KEYS, Config, ConfigSource, flattened, load_config
from reshuffle.data.module import DataModule
from reshuffle.data.orders.base import Order
from reshuffle.errors import Diverged, UserError
from reshuffle.experiments.cross_validation import fold_configs, summary_of
from reshuffle.experiments.runner import Runner, open_experiment, write_json
from reshuffle.experiments.space import as_json, space_of, trial_config, value_at
from reshuffle.experiments.study import Study, StudyRecord, Trial
from reshuffle.files import write_atomically
from reshuffle.inference.folds import SUMMARY, fold_path
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import format_score, format_scores
from reshuffle.training.auto import with_recipe
from reshuffle.training.listener import Epoch, Listener, Scores
from reshuffle.training.run_folder import RunFolder, fingerprints
from reshuffle.yaml_text import format_yaml

if TYPE_CHECKING:
    from reshuffle.experiments.search import Search


def tune(
    config: ConfigSource,
    *,
    data: Any = None,
    validation: Any = None,
    test: Any = None,
    trials: int = 20,
    folds: int | None = None,
    prune: bool = True,
    run_dir: str | os.PathLike[str] | None = None,
    model: Callable[..., Any] | None = None,
    overrides: Sequence[str] = (),
    quiet: bool = False,
    set_up: Callable[[Config], None] = lambda _: None,
) -> dict[str, Any]:
    """Search `tune.space` until `run_dir` holds this many `trials`, and return what `summary.json` holds.

    With `folds`, or `data.split.folds`, each trial is cross-validated. The other arguments are those of `train`.
    """
    if not find_spec("optuna"):
        raise UserError('tune needs Optuna. Run pip install ".[tune]" in the checkout.')
    if trials < 1:
        raise UserError(f"trials: must be at least 1, but is {trials}.")
    settings = load_config(config, overrides, data=data, validation=validation, test=test, model=model)
    tuner = _Tuner(settings, settings.data.split.folds if folds is None else folds, Runner(set_up, quiet), model)
    with open_experiment("tune", run_dir, settings, config) as folder:
        study = Study(folder, tuner.identity())
        while True:
            with study.claiming(trials, tuner.suggest) as (trial, others):
                if trial is None:
                    return tuner.report(study)
                tuner.run(trial, study.trial_path(trial.number), others if prune else [])
            with study.editing() as record:
                tuner.write_summary(folder, record)


class _Tuner:
    def __init__(self, config: Config, folds: int | None, runner: Runner, model: Callable[..., Any] | None) -> None:
        self._config, self._folds, self._runner, self._model = config, folds, runner, model
        data: DataModule = runner.prepare(config if folds is None else fold_configs(config, folds)[0])
        if "validation" not in data.splits:
            raise UserError("tune needs examples to judge trials on. Set data.split.validation, or give --folds.")
        self._data, self._resolved = data, with_recipe(config, data)
        self._space = space_of(config, self._resolved)
        runner.load_keras(self._resolved)
        from reshuffle.training.objective import Objective  # needs Keras

        self._objective = Objective(self._resolved.train, data.spec)

    def identity(self) -> dict[str, Any]:
        values = flattened(self._resolved.model_dump(mode="json", exclude={"tune"}))
        values = {key: value for key, value in values.items() if key not in PLACE_KEYS}
        values |= {f"the data for {name}": each for name, each in fingerprints(self._data).items()}
        return values | {"tune.space": as_json(self._space), "folds": self._folds}

    def suggest(self, trials: list[Trial]) -> dict[str, Any]:
        if not trials:
            return {key: value_at(self._resolved, key) for key in self._space}
        return self._search(trials, len(trials)).suggest()

    def run(self, trial: Trial, folder: Path, rivals: list[Trial]) -> None:
        """Train or resume `trial`, and fill in its outcome. It is pruned if it falls behind `rivals`."""
        first = RunFolder(fold_path(folder, 0) if self._folds else folder)
        try:
            pruning = _Pruning(self._search(rivals, trial.number), self._cost, first)
            trial.validation = dict(validation := self._train(self._config_of(trial), folder, pruning))
            trial.state, trial.cost, trial.curve = "complete", self._cost(validation), pruning.curve
        except _Pruned:
            trial.validation = first.read_metrics()["validation"]
            trial.state, trial.cost, trial.curve = "pruned", pruning.curve[-1], pruning.curve
        except UserError as error:
            if not (trial.number or isinstance(error, Diverged)):
                raise  # the config itself is at fault
            trial.state, trial.error = "diverged" if isinstance(error, Diverged) else "failed", str(error)
            trial.validation = None
        self._runner.print(self._line(trial) + f"\n  {trial.error}" * (trial.state == "failed"))

    def write_summary(self, folder: Path, record: StudyRecord) -> dict[str, Any]:
        best = _best(record)
        trials = [trial.model_dump(exclude={"cost", "curve"}) for trial in record.trials]
        summary = {"trials": trials, "best": best and best.number, "test": best and record.tests.get(best.number)}
        write_json(folder / SUMMARY, summary)
        if best:
            values = self._config_of(best).model_dump(mode="json", exclude_unset=True, exclude={"tune"})
            write_atomically(folder / "best.yaml", format_yaml(values).encode())
        return summary

    def report(self, study: Study) -> dict[str, Any]:
        """End this process's part. The last to finish scores the winner on the test split."""
        with study.editing() as record:
            best, running = _best(record), any(trial.state == "running" for trial in record.trials)
            if best and not running and "test" in self._data.splits and best.number not in record.tests:
                scores = Predictor(study.trial_path(best.number), model=self._model).evaluate()
                record.tests[best.number] = {name: x if math.isfinite(x) else None for name, x in scores.items()}
            summary = self.write_summary(study.folder, record)
        if running:
            self._runner.print("\nOther processes are running the last trials. The last to finish reports the winner.")
        elif best is None:
            raise UserError(f"{study.folder}: no trial finished. Trial 0: {record.trials[0].error}")
        else:
            self._runner.print(f"\nBest: {self._line(best)}")
            for split, found in {"validation": best.validation, "test": summary["test"]}.items():
                if found:
                    self._runner.print(f"  {split:<10}  {format_scores(found)}")
            self._runner.print(f"Its config: {study.folder / 'best.yaml'}\nIts run: {study.trial_path(best.number)}")
            self._runner.print(f"All trials, under HParams: tensorboard --logdir {shlex.quote(str(study.folder))}")
        return summary

    def _train(self, config: Config, folder: Path, pruning: Listener) -> Scores:
        if not self._folds:
            return dict(self._runner.train(config, folder, [pruning])["validation"])
        scores = [
            self._runner.train(variant, fold_path(folder, fold), [] if fold else [pruning])["validation"]
            for fold, variant in enumerate(fold_configs(config, self._folds))
        ]
        write_json(folder / SUMMARY, summary := summary_of(scores))
        return dict(summary["mean"])

    def _cost(self, scores: Scores) -> float:
        """Return the monitored score, signed so that lower is better. `metrics.json` holds None for a NaN."""
        monitor = self._resolved.train.monitor
        if (score := scores.get(monitor, 0)) is None or not math.isfinite(score):
            raise Diverged(f"The validation {monitor} became NaN or infinite.")
        return self._objective.monitored(scores)

    def _config_of(self, trial: Trial) -> Config:
        return trial_config(self._config, self._resolved, trial.settings if trial.number else {})

    def _search(self, trials: list[Trial], number: int) -> "Search":
        from reshuffle.experiments.search import Search  # needs Optuna

        return Search(self._space, trials, self._config.seed, number)

    def _line(self, trial: Trial) -> str:
        monitor = self._resolved.train.monitor
        words = (f"{key}={f'{x:.3g}' if isinstance(x, float) else json.dumps(x)}" for key, x in trial.settings.items())
        score = format_score(monitor, (trial.validation or {}).get(monitor))
        return f"trial {trial.number:<3} {trial.state:<8}  {monitor} {score:<8}  {'  '.join(words)}"


def _best(record: StudyRecord) -> Trial | None:
    complete = (trial for trial in record.trials if trial.state == "complete")
    return min(complete, key=lambda trial: trial.cost or 0, default=None)


class _Pruned(Exception):
    pass


class _Pruning(Listener):
    """Ends a poor run when its next epoch would begin, by which time the last one is recorded."""

    def __init__(self, search: "Search", cost: Callable[[Scores], float], run: RunFolder) -> None:
        self._search, self._cost = search, cost
        self._costs = [cost(epoch["validation"]) for epoch in run.sound_metrics().get("epochs", ())]
        self._is_poor = False

    @property
    def curve(self) -> list[float]:
        return list(accumulate(self._costs, min))

    def end_epoch(self, epoch: Epoch) -> None:
        self._costs[epoch.number :] = [self._cost(epoch.validation or {})]
        self._is_poor = self._search.should_prune(epoch.number, min(self._costs))

    def start_epoch(self, order: Order) -> None:
        if self._is_poor:
            raise _Pruned
