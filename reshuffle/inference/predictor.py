"""A run's best model, on new files. It needs the run folder and nothing else."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from reshuffle.data.classes import as_json
from reshuffle.data.examples import Examples, find_examples
from reshuffle.data.prepare import open_store
from reshuffle.data.schema import Array, Ids
from reshuffle.data.spec import describe
from reshuffle.errors import UserError
from reshuffle.training.backends import start_engine
from reshuffle.training.config import TrainConfig
from reshuffle.training.run_folder import RunFolder

if TYPE_CHECKING:
    from reshuffle.training.scoring import Scorer

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Predictions:
    """A row an example or, under `labels: each`, a row a step."""

    ids: Ids
    """Each example's position in the given files."""
    steps: Ids
    """Under `labels: each`, the step within the example. Otherwise 0."""
    predictions: Array
    """Labels as the training data spells them, or values in the label's units."""
    probabilities: Array | None
    """A column for each of `Predictor.classes`. None for regression."""


class Predictor:
    def __init__(self, run: PathLike) -> None:
        self.folder = RunFolder(Path(run))
        self.config = self.folder.config
        self.classes = self.folder.preprocessing.classes
        if not self.folder.model_path.exists():
            raise UserError(f"{run}: has no model yet, since no epoch has finished.")

    def predict(self, data: PathLike | Sequence[PathLike]) -> Predictions:
        """Return the predictions for files in the run's format, in their order. They need no labels."""
        parts = [vars(part).values() for part in self.stream(self.read(data))]
        columns: list[Any] = [None if x[0] is None else np.concatenate(x) for x in zip(*parts, strict=True)]
        return Predictions(*columns)

    def stream(self, examples: Examples) -> Iterator[Predictions]:
        """Yield the predictions for what `read` gave, a bounded number at a time."""
        names = None if self.classes is None else np.array(as_json(self.classes), object)
        for outputs in self.scorer.outputs(examples):
            ids, values = examples.ids(outputs.index), outputs.values
            if names is None:
                yield Predictions(ids, outputs.step, values[:, 0], None)
            else:
                yield Predictions(ids, outputs.step, names[values.argmax(axis=1)], values)

    def read(self, data: PathLike | Sequence[PathLike], *, labelled: bool = False) -> Examples:
        """Return the examples in `data`, read as the training data was."""
        paths = [Path(path).absolute() for path in ([data] if isinstance(data, str | os.PathLike) else data)]
        # The store is mapped, so it stays readable after its files are deleted.
        with tempfile.TemporaryDirectory(prefix="reshuffle-") as scratch, ThreadPoolExecutor(1) as pool:
            config = self.config.data.model_copy(update={"records_dir": Path(scratch)})
            reading = pool.submit(open_store, config, paths, self.folder.preprocessing.source, labelled=labelled)
            if not wait([reading], timeout=0.2).done:
                _ = self.scorer  # Keras loads while a large file is read
            store = reading.result()
        notes = list(store.schema.notes)
        examples = find_examples(store, config, self.classes, notes, labelled=labelled)
        for note in notes:
            log.warning("Note: %s", note)
        return examples

    @cached_property
    def scorer(self) -> "Scorer":
        engine = start_engine(TrainConfig(backend=self._backend(), strategy="single"))
        from reshuffle.training.scoring import Scorer

        preprocessing = self.folder.preprocessing
        spec = describe(preprocessing, self.config.data)
        scorer = Scorer(engine, spec, self.folder.model_config, preprocessing, self.config.seed)
        self.load_weights(scorer.model)
        return scorer

    def load_weights(self, model: Any) -> None:
        try:
            model.load_weights(self.folder.model_path)
        except (ValueError, OSError, KeyError, BadZipFile) as error:
            raise UserError(f"{self.folder.model_path}: is damaged, or not this run's: {str(error)[:200]}") from None

    def _backend(self) -> Any:
        """Return the backend that Keras is on already, else the run's, else the one that this machine has."""
        if "keras" in sys.modules:
            return sys.modules["keras"].backend.backend()
        return next(
            (name for name in (self.config.train.backend, "tensorflow", "jax") if find_spec(name)),
            "tensorflow",
        )
