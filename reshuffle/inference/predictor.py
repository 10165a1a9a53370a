"""A run's best model, on new files or frames. It needs the run folder and nothing else."""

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
from reshuffle.data.schema import Array
from reshuffle.data.spec import describe
from reshuffle.data.store.prepare import open_store
from reshuffle.errors import UserError
from reshuffle.inference.forecasts import ForecastColumns, are_latest, forecast_notes, have_known_values, predicted_rows
from reshuffle.inference.notices import column_notices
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
    """`data`, for every method, is a frame, a dict of arrays, or files in the run's format."""

    def __init__(self, run: PathLike | RunFolder, *, model: Callable[..., Any] | None = None) -> None:
        """`model` is the function that the run was trained with, for a run that could not store it."""
        folder = run if isinstance(run, RunFolder) else RunFolder(Path(run))
        self.path, self.folder = folder.path, folder.anchored()
        self.config = self.folder.config
        self.classes = self.folder.preprocessing.classes
        self._function = model
        if not isinstance(run, RunFolder):
            self.folder.model_record()

    def __repr__(self) -> str:
        return f"Predictor({str(self.path)!r})"

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        return self.folder.read_metrics()

    @cached_property
    def spec(self) -> DataSpec:
        return describe(self.folder.preprocessing, self.config.data)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """Under `train.threshold`: by target, the probability from which the positive class is predicted."""
        return self.folder.thresholds(self.spec)

    def predict(self, data: Any, *, keep: str | Sequence[str] = (), latest: bool = False) -> Predictions:
        """Return the predictions for `data`, in its order, beside its columns to `keep`. It needs no labels.

        With `latest`, only those from the last rows of each series: for a forecast, its future.
        """
        examples = self.read(data, keep=[keep] if isinstance(keep, str) else keep)
        return Predictions.joined(list(self.stream(examples, latest=latest)))

    def evaluate(self, data: Any = None) -> dict[str, float]:
        """Return the scores on labelled `data`. Default: the run's test split, or else its validation split."""
        examples = self.held_out()[1] if data is None else self.read(data, labelled=True)
        return self.score(self.scorer.outputs(examples))

    def export(self, output: PathLike) -> Path:
        """Write a SavedModel that takes raw features to the new folder `output`, and return its path."""
        if usable_backend("tensorflow") == "tensorflow" and not gpu_is_present():
            self.export_here(Path(output))
        else:  # it takes TensorFlow with no GPU in sight, and a process cannot change either
            command = [sys.executable, "-m", "reshuffle", "export", f"--run={self.folder.path}", f"--output={output}"]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise UserError(done.stderr.strip())
        return Path(output)

    def export_here(self, output: Path) -> dict[str, Any]:
        """Export in this process, and return the spec of each raw feature by name."""
        start_engine(TrainConfig(strategy="single"))
        from reshuffle.inference.export import export

        return export(self.folder, self._config.model, output)

    def stream(self, examples: Examples, *, latest: bool = False) -> Iterator[Predictions]:
        """Yield the predictions for what `read` gave, a bounded number at a time."""
        config = examples.config
        if latest and config.shuffle != "stateful":  # carried state must read all that comes before
            examples = examples.subset(are_latest(examples))
        wanted = are_latest(examples) if latest else None
        forecast = ForecastColumns(examples) if config.horizon and (config.follows_time or config.steps > 1) else None
        for outputs in self.scorer.outputs(examples):
            if wanted is not None:
                last = np.asarray(examples.target_range(outputs.index)[1]) - 1
                outputs = outputs.where(wanted[outputs.index] & ((outputs.step == last) | (not config.labels_each)))
            if examples.store.schema.known:
                outputs = outputs.where(have_known_values(examples, predicted_rows(examples, outputs)[0]))
            values = {name: each.values for name, each in outputs.targets.items()}
            ids, beside = examples.ids(outputs.index), _beside(examples, outputs, forecast)
            yield Predictions(ids, outputs.step, values, beside, self.spec.targets, self.thresholds)

    def score(self, outputs: Iterator["Outputs"]) -> dict[str, float]:
        """Return the run's loss and metrics over what `scorer.outputs` gave."""
        scorer = self.scorer
        from reshuffle.training.objective import Objective  # needs Keras, which the scorer has loaded

        return scorer.scores(outputs, Objective(self._config.train, scorer.spec), self.thresholds)

    def held_out(self) -> tuple[str, Examples]:
        """Return the name and the examples of the run's test split, else of validation, else of training."""
        self._load_keras_for_backbone()
        name, examples = list(self.folder.open_data().splits.items())[-1]
        for note in column_notices(examples, self.folder.preprocessing):
            log.warning("Note: %s", note)
        return name, examples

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
        for note in [*notes, *column_notices(examples, preprocessing)]:
            log.warning("Note: %s", note)
        return examples

    def _load_keras_for_backbone(self) -> None:
        if self.config.model.backbone:  # reading runs it
            load_keras(usable_backend(self.config.train.backend))

    @cached_property
    def scorer(self) -> "Scorer":
        backend: Any = usable_backend(self.config.train.backend)
        engine = start_engine(TrainConfig(backend=backend, strategy="single"))
        from reshuffle.training.best_model import load_model
        from reshuffle.training.scoring import Scorer

        preprocessing, config = self.folder.preprocessing, self._config
        model = load_model(self.folder, self.spec, config.model)
        return Scorer(engine, self.spec, config.model, preprocessing, config.seed, model)

    @cached_property
    def _config(self) -> Config:
        config = self.folder.inference_config
        return with_values(config, {"model.name": GivenFunction.of(self._function)}) if self._function else config


def _beside(examples: Examples, outputs: "Outputs", forecast: ForecastColumns | None) -> dict[str, Array]:
    """Return the columns that say what each prediction is of. A kept cell is that of the predicted row."""
    config, store = examples.config, examples.store
    columns = {"step": outputs.step} if config.labels_each else {}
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
