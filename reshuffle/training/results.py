"""What a run writes as it goes: `metrics.json` and the best model. A checkpoint holds both, and `run.json`."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from reshuffle.data.examples.shares import SPLITS
from reshuffle.data.module import DataModule
from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.files import write_atomically
from reshuffle.training.listener import Epoch, Scores
from reshuffle.training.model_file import ModelRecord, read_record, save_model
from reshuffle.training.run_folder import RunFolder

log = logging.getLogger(__name__)
_GONE = "and no checkpoint holds it. Restore the file, or train in a new --run-dir."


class Results:
    """A resume replays the epochs since its checkpoint. What is already on the disk then stays as it is."""

    def __init__(self, folder: RunFolder, data: DataModule, epochs_done: int, state: Mapping[str, Array]) -> None:
        """`state` and `epochs_done` are the checkpoint's."""
        self._folder = folder
        self.metrics: dict[str, Any] = {"examples": {name: data.size(name) for name in SPLITS}, "epochs": []}
        self.metrics |= dict.fromkeys(("best_epoch", "validation", "test", "weights_digest"))
        self.metrics |= folder.sound_metrics()
        if len(self.metrics["epochs"]) < epochs_done:
            if "metrics" not in state:
                raise UserError(f"{folder.path / 'metrics.json'}: is missing or damaged, {_GONE}")
            log.warning("%s is missing or damaged, and is restored from the checkpoint.", folder.path / "metrics.json")
            self.metrics = json.loads(state["metrics"].tobytes())
        self._best = self._find_best(epochs_done, state)
        self._report_best()
        self.write()

    def _find_best(self, epochs_done: int, state: Mapping[str, Array]) -> ModelRecord | None:
        path = self._folder.model_path
        try:
            record = read_record(path)
        except UserError as error:
            if not epochs_done:
                return None
            if "model" not in state:
                raise UserError(f"{str(error).removesuffix('.')}, {_GONE}") from None
            log.warning("%s It is restored from the checkpoint.", error)
            write_atomically(path, state["model"].tobytes())
            return read_record(path)
        if record is None:
            raise UserError(f"{path}: nothing says which epoch it is, so it might be the best. Move it out of the run.")
        return record

    def _report_best(self) -> None:
        epoch, validation = (self._best.epoch, self._best.validation) if self._best else (None, None)
        best = {"best_epoch": epoch, "validation": validation and _finite(validation)}
        if not best.items() <= self.metrics.items():
            self.metrics |= best | {"test": None}

    def add_epoch(self, epoch: Epoch) -> None:
        entry: dict[str, Any] = {"epoch": epoch.number, **_finite(epoch.train)}
        entry |= {"validation": epoch.validation and _finite(epoch.validation), "learning_rate": epoch.learning_rate}
        entry |= epoch.entries
        epochs = self.metrics["epochs"]
        if not (epoch.number < len(epochs) and entry.items() <= epochs[epoch.number].items()):
            epochs[epoch.number :] = [entry | {"train_seconds": epoch.seconds}]

    def is_best(self, epoch: Epoch, monitored: Callable[[Scores], float]) -> bool:
        """Whether `epoch` beats the saved model or, with no validation, is later."""
        if self._best is None:
            return True
        if not (epoch.validation and self._best.validation):
            return epoch.number > self._best.epoch
        saved = monitored(self._best.validation)
        return monitored(epoch.validation) < saved or math.isnan(saved)

    def keep(self, model: Any, record: ModelRecord) -> None:
        save_model(model, self._folder.model_path, record)
        self._best = record
        self._report_best()

    def write(self, **entries: Any) -> None:
        self.metrics |= entries
        self._folder.write_metrics(self.metrics)

    def write_test(self, scores: Scores) -> None:
        self.write(test=_finite(scores))

    def state(self) -> dict[str, Array]:
        files = {"metrics": json.dumps(self.metrics).encode(), "identity": self._folder.identity_path.read_bytes()}
        files |= {"model": self._folder.model_path.read_bytes()} if self._best else {}
        return {name: np.frombuffer(content, np.uint8) for name, content in files.items()}


def _finite(scores: Scores) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: score if math.isfinite(score) else None for name, score in scores.items()}
