"""A run's best model, on new files or frames. It needs the run folder and nothing else."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from reshuffle.config import Config, with_values
from reshuffle.data.columns.field import Role
from reshuffle.data.examples import Examples, find_examples
from reshuffle.data.examples.classes import as_json
from reshuffle.data.frames import as_files, naming_frames
from reshuffle.data.schema import Array, Ids
from reshuffle.data.spec import describe
from reshuffle.data.store.prepare import open_store
from reshuffle.errors import UserError
from reshuffle.loading import GivenFunction
from reshuffle.training.backends import gpu_is_present, start_engine, usable_backend
from reshuffle.training.config import TrainConfig
from reshuffle.training.run_folder import RunFolder

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs, Scorer

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Predictions:
    """One row per example or, under `labels: each`, per step."""

    ids: Ids
    """Each example's position in the given data."""
    steps: Ids
    """Under `labels: each`, the step within the example. Otherwise 0."""
    predictions: Array
    """Labels as the training data spells them, or values in the label's units."""
    probabilities: Array | None
    """A column for each of `classes`. None for regression."""
    classes: tuple[str, ...] | None
    labels_each: bool

    def columns(self) -> dict[str, Array]:
        """Return the columns that `reshuffle predict` writes, by name."""
        columns = {"id": self.ids, "prediction": self.predictions}
        if self.classes and self.probabilities is not None:
            names = (f"p_{name}" for name in self.classes)
            columns |= zip(names, np.ascontiguousarray(self.probabilities.T), strict=True)
        return columns | ({"step": self.steps} if self.labels_each else {})

    def to_pandas(self) -> Any:
        return pa.table(self.columns()).to_pandas()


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

    def predict(self, data: Any) -> Predictions:
        """Return the predictions for `data`, in its order. It needs no labels."""
        parts = list(self.stream(self.read(data)))
        names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **joined)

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

    def stream(self, examples: Examples) -> Iterator[Predictions]:
        """Yield the predictions for what `read` gave, a bounded number at a time."""
        names = None if self.classes is None else np.array(as_json(self.classes), object)
        for outputs in self.scorer.outputs(examples):
            ids, values, each = examples.ids(outputs.index), outputs.values, examples.config.labels_each
            if names is None:
                yield Predictions(ids, outputs.step, values[:, 0], None, None, each)
            else:
                yield Predictions(ids, outputs.step, names[values.argmax(axis=1)], values, self.classes, each)

    def score(self, outputs: Iterator["Outputs"]) -> dict[str, float]:
        """Return the run's loss and metrics over what `scorer.outputs` gave."""
        scorer = self.scorer
        from reshuffle.training.objective import Objective  # needs Keras, which the scorer has loaded

        return scorer.scores(outputs, Objective(self._config.train, scorer.spec))

    def held_out(self) -> tuple[str, Examples]:
        """Return the name and the examples of the run's test split, else of validation, else of training."""
        return list(self.folder.open_data().splits.items())[-1]

    def read(self, data: Any, *, labelled: bool = False) -> Examples:
        """Return the examples in `data`, read as the training data was."""
        # The store is mapped, so it stays readable after its files are deleted.
        with tempfile.TemporaryDirectory(prefix="reshuffle-") as scratch:
            config = with_values(self.config.data, {"records_dir": Path(scratch)})
            paths = as_files(data, config)
            with naming_frames(with_values(config, {"path": paths})):
                preprocessing = self.folder.preprocessing
                unread: tuple[Role, ...] = ("group",) if labelled else ("group", "target", "weight")
                store = open_store(config, paths, preprocessing.source.without(*unread))
                notes = store.notes
                examples = find_examples(store, config, preprocessing.classes_by_target, notes)
        for note in notes:
            log.warning("Note: %s", note)
        return examples

    @cached_property
    def scorer(self) -> "Scorer":
        backend: Any = usable_backend(self.config.train.backend)
        engine = start_engine(TrainConfig(backend=backend, strategy="single"))
        from reshuffle.training.best_model import load_model
        from reshuffle.training.scoring import Scorer

        preprocessing, config = self.folder.preprocessing, self._config
        spec = describe(preprocessing, config.data)
        model = load_model(self.folder, spec, config.model)
        return Scorer(engine, spec, config.model, preprocessing, config.seed, model)

    @cached_property
    def _config(self) -> Config:
        config = self.folder.inference_config
        return with_values(config, {"model.name": GivenFunction.of(self._function)}) if self._function else config
