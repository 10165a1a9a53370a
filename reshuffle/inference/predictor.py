"""A run's best model, on new files or frames. It needs the run folder and nothing else."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.config import Config, with_values
from reshuffle.data.columns.field import Role
from reshuffle.data.columns.image import Images
from reshuffle.data.examples import Examples, find_examples
from reshuffle.data.frames import as_files, naming_frames
from reshuffle.data.spec import describe
from reshuffle.data.store.prepare import open_store
from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.inference.column_notes import column_notes
from reshuffle.inference.folds import SUMMARY, OutOfFold, mean_thresholds, outputs_of, runs_in
from reshuffle.inference.forecasts import ForecastColumns, are_latest, forecast_notes, have_known_values, predicted_rows
from reshuffle.inference.importance import Importances, importances
from reshuffle.inference.predictions import Predictions, free_name
from reshuffle.loading import GivenFunction
from reshuffle.spec import DataSpec
from reshuffle.training.backends import gpu_is_present, load_keras, start_engine, usable_backend
from reshuffle.training.config import TrainConfig
from reshuffle.training.run_folder import RunFolder

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs, Scorer

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


class Predictor:
    """`data`, for every method, is a frame, a dict of arrays, or files in the run's format.

    Given the folder of `cross-validate`, it averages the folds' models. `folder` and `config` are then the first's.
    """

    def __init__(self, run: PathLike | RunFolder, *, model: Callable[..., Any] | None = None) -> None:
        """`model` is the function that the run was trained with, for a run that could not store it."""
        folder = run if isinstance(run, RunFolder) else RunFolder(Path(run))
        self.path, self._whole = folder.path, folder.anchored()
        self._runs = [each.anchored() for each in runs_in(folder)]
        self.folder = self._runs[0]
        self.config = self.folder.config
        self.classes = self.folder.preprocessing.classes
        self._function = model
        for each in () if isinstance(run, RunFolder) else self._runs:
            each.model_record()

    def __repr__(self) -> str:
        return f"Predictor({str(self.path)!r})"

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds or, for folds, `summary.json`."""
        if len(self._runs) > 1:
            return dict(json.loads((self._whole.path / SUMMARY).read_bytes()))
        return self.folder.read_metrics()

    @property
    def tensorboard(self) -> Path:
        return self._whole.tensorboard

    @cached_property
    def spec(self) -> DataSpec:
        return describe(self.folder.preprocessing, self.config.data)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """Under `train.threshold`: by target, the probability from which the positive class is predicted."""
        return mean_thresholds(self._runs, self.spec)

    def predict(self, data: Any, *, keep: str | Sequence[str] = (), latest: bool = False) -> Predictions:
        """Return the predictions for `data`, in its order, beside its columns to `keep`. It needs no labels.

        With `latest`, only those from the last rows of each series: for a forecast, its future.
        """
        examples = self.read(data, keep=[keep] if isinstance(keep, str) else keep)
        return Predictions.joined(list(self.stream(examples, latest=latest)))

    def evaluate(self, data: Any = None) -> dict[str, float]:
        """Return the scores on labelled `data`. Default: the run's test split, or else its validation split."""
        examples = self.held_out()[1] if data is None else self.read(data, labelled=True)
        return self.score(self.outputs(examples))

    def importance(self, data: Any = None) -> Importances:
        """Return, for each input column, how much the loss rises when it is shuffled. `data` is as for `evaluate`."""
        return self.importance_in(self.held_out()[1] if data is None else self.read(data, labelled=True))

    def importance_in(self, examples: Examples) -> Importances:
        return importances(examples, lambda some: self.score(self.outputs(some))["loss"], self.config.seed)

    def export(self, output: PathLike) -> Path:
        """Write a SavedModel that takes raw features to the new folder `output`, and return its path."""
        if usable_backend("tensorflow") == "tensorflow" and not gpu_is_present():
            self.export_here(Path(output))
        else:  # it takes TensorFlow with no GPU in sight, and a process cannot change either
            command = [sys.executable, "-m", "reshuffle", "export", f"--run={self._whole.path}", f"--output={output}"]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise UserError(done.stderr.strip())
        return Path(output)

    def export_here(self, output: Path) -> dict[str, Any]:
        """Export in this process, and return the spec of each raw feature by name."""
        start_engine(TrainConfig(strategy="single"))
        from reshuffle.inference.export import export

        return export([(run, self._config_of(run).model) for run in self._runs], self.thresholds, output)

    def stream(self, examples: Examples, *, latest: bool = False) -> Iterator[Predictions]:
        """Yield the predictions for what `read` gave, a bounded number at a time."""
        config = examples.config
        if latest and config.shuffle != "stateful":  # carried state must read all that comes before
            examples = examples.subset(are_latest(examples))
        wanted = are_latest(examples) if latest else None
        forecast = ForecastColumns(examples) if config.horizon and (config.follows_time or config.steps > 1) else None
        for outputs in self.outputs(examples):
            if wanted is not None:
                last = np.asarray(examples.target_range(outputs.index)[1]) - 1
                outputs = outputs.where(wanted[outputs.index] & ((outputs.step == last) | (not config.labels_each)))
            if examples.store.schema.known:
                outputs = outputs.where(have_known_values(examples, predicted_rows(examples, outputs)[0]))
            values = {name: each.values for name, each in outputs.targets.items()}
            ids, beside = examples.ids(outputs.index), _beside(examples, outputs, forecast)
            yield Predictions(ids, outputs.step, values, beside, self.spec.targets, self.thresholds)

    def outputs(self, examples: Examples) -> Iterator["Outputs"]:
        return outputs_of(self.scorers, examples)

    def score(self, outputs: Iterator["Outputs"]) -> dict[str, float]:
        """Return the run's loss and metrics over what `outputs` gave."""
        scorer = self.scorers[0]
        from reshuffle.training.objective import Objective  # needs Keras, which the scorer has loaded

        return scorer.scores(outputs, Objective(self._config_of(self.folder).train, scorer.spec), self.thresholds)

    def held_out(self) -> tuple[str, Examples]:
        """Return the name and the examples of the run's test split, else of validation, else of training.

        Of folds with no test split, they are the out-of-fold examples.
        """
        self._load_keras_for_backbone()
        name, examples = list(self.folder.open_data().splits.items())[-1]
        if name != "test" and len(self._runs) > 1:
            name, examples = "out-of-fold", self.out_of_fold()
        for note in column_notes(examples, self.folder.preprocessing):
            log.warning("Note: %s", note)
        return name, examples

    def out_of_fold(self) -> OutOfFold:
        return OutOfFold.of([run.open_data().splits["validation"] for run in self._runs])

    def read(self, data: Any, *, labelled: bool = False, keep: Sequence[str] = ()) -> Examples:
        """Return the examples in `data`, read as the training data was."""
        if keep and self.config.data.format == "images":
            raise UserError("--keep: folders of images have no columns. Each prediction has its file beside it.")
        if self.config.data.format == "table" and not labelled:
            fields = [field.raw for field in self.folder.preprocessing.source.fields]
            keep = [*(x.column for x in fields if isinstance(x, Images) and x.paths and not x.varying), *keep]
        self._load_keras_for_backbone()
        # The store is mapped, so it stays readable after its files are deleted.
        with tempfile.TemporaryDirectory(prefix="reshuffle-") as scratch:
            config = with_values(self.config.data, {"records_dir": Path(scratch)})
            paths = as_files(data, config)
            with naming_frames(with_values(config, {"path": paths})):
                preprocessing = self.folder.preprocessing
                unread: tuple[Role, ...] = ("group",) if labelled else ("group", "target", "weight")
                store = open_store(config, paths, preprocessing.source.without(*unread).keeping([*dict.fromkeys(keep)]))
                notes = store.notes
                examples = find_examples(
                    store, config, preprocessing.classes_by_target, notes, preprocessing.timing.cadence
                )
                notes += forecast_notes(examples)
        for note in [*notes, *column_notes(examples, preprocessing)]:
            log.warning("Note: %s", note)
        return examples

    def _load_keras_for_backbone(self) -> None:
        if self.config.model.backbone:  # reading runs it
            load_keras(usable_backend(self.config.train.backend))

    @cached_property
    def scorers(self) -> list["Scorer"]:
        backend: Any = usable_backend(self.config.train.backend)
        engine = start_engine(TrainConfig(backend=backend, strategy="single"))
        from reshuffle.training.best_model import load_model
        from reshuffle.training.scoring import Scorer

        scorers = []
        for run in self._runs:
            config, spec = self._config_of(run), describe(run.preprocessing, run.config.data)
            model = load_model(run, spec, config.model)
            scorers.append(Scorer(engine, spec, config.model, run.preprocessing, config.seed, model))
        return scorers

    def _config_of(self, run: RunFolder) -> Config:
        config = run.inference_config
        return with_values(config, {"model.name": GivenFunction.of(self._function)}) if self._function else config


def _beside(examples: Examples, outputs: "Outputs", forecast: ForecastColumns | None) -> dict[str, Array]:
    """Return the columns that say what each prediction is of. A kept cell is that of the predicted row."""
    config, store = examples.config, examples.store
    columns = {"step": outputs.step} if config.labels_each else {}
    if isinstance(examples, OutOfFold):
        columns["fold"] = examples.folds[outputs.index]
    if forecast:
        named = forecast.at(*predicted_rows(examples, outputs))
        return columns | {free_name(name, columns): cells for name, cells in named.items()}
    if config.format == "images":
        columns["file"] = np.array([*map(store.locate, examples.ids(outputs.index).tolist())], object)
    for field in store.schema.with_role("kept"):
        first, count = examples.input_range(outputs.index)
        rows = examples.series.rows(first + (outputs.step if config.labels_each else count - 1))
        cells = np.array(store.spellings(field.name)[0], object).take(store.take(rows, field).array.ravel())
        columns[free_name(field.column, columns)] = cells
    return columns
