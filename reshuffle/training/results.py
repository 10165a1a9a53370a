"""What a run writes as it goes: `metrics.json`, TensorBoard's logs and the best model."""

import json
import math
from typing import Any

from reshuffle.config import PLACE_KEYS, Config
from reshuffle.data.examples.splits import SPLITS
from reshuffle.data.module import DataModule
from reshuffle.files import atomic_write
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.monitoring.board.log import BoardLog
from reshuffle.training.run_folder import RunFolder, flattened

Scores = dict[str, float]
_MAIN_KEYS = (
    *("seed", "data.shuffle", "data.batch_size", "model.name", "model.units", "model.dropout"),
    *("train.epochs", "train.optimizer.name", "train.learning_rate"),
)


class Results:
    """A resume replays the epochs since its checkpoint. What is already on the disk then stays as it is."""

    def __init__(self, folder: RunFolder, config: Config, data: DataModule, population: Population) -> None:
        self._folder = folder
        self._board = BoardLog(folder.tensorboard, population, _hparams(config))
        self.metrics = folder.read_metrics() or {
            "examples": {name: data.size(name) for name in SPLITS},
            "epochs": [],
            "best_epoch": None,
            "validation": None,
            "test": None,
            "weights_digest": None,
        }
        folder.write_metrics(self.metrics)

    def add_epoch(
        self,
        epoch: int,
        train: Scores,
        validation: Scores | None,
        order: EpochOrder,
        seconds: float,
        rate: float,
    ) -> None:
        scalars = {f"train/{name}": score for name, score in train.items()}
        scalars |= {f"validation/{name}": score for name, score in (validation or {}).items()}
        scalars |= {"train/learning_rate": rate, "train/examples_per_second": order.audit.fed / seconds}
        self._board.write_epoch(epoch, scalars, order)
        entry: dict[str, Any] = {"epoch": epoch, **_finite(train), "validation": validation and _finite(validation)}
        entry |= {"learning_rate": rate, "order_digest": order.digest}
        epochs = self.metrics["epochs"]
        if not (epoch < len(epochs) and entry.items() <= epochs[epoch].items()):
            epochs[epoch:] = [entry | {"train_seconds": seconds}]

    def keep_if_best(self, epoch: int, validation: Scores | None, model: Any, objective: Any) -> None:
        """Save `model` if it beats the saved one or, with no validation, is later."""
        if self.metrics["best_epoch"] is not None and self._folder.model_path.exists():
            saved = self.metrics["validation"]
            better = (
                objective.monitored(validation) < objective.monitored(saved)
                if validation
                else epoch > self.metrics["best_epoch"]
            )
            if not better:
                return
        with atomic_write(self._folder.model_path, durable=True) as scratch:
            model.save(scratch)
        self.metrics |= {"best_epoch": epoch, "validation": validation and _finite(validation), "test": None}

    def write(self, **entries: Any) -> None:
        self.metrics |= entries
        self._folder.write_metrics(self.metrics)


def _hparams(config: Config) -> dict[str, Any]:
    """Return the main keys, and any other that is off its default. The rest would bury them in TensorBoard."""
    every, changed = (flattened(config.model_dump(mode="json", exclude_defaults=flag)) for flag in (False, True))
    shown = {key: every[key] for key in (*_MAIN_KEYS, *changed) if every[key] is not None and key not in PLACE_KEYS}
    return {key: json.dumps(value) if isinstance(value, list) else value for key, value in shown.items()}


def _finite(scores: Scores) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: score if math.isfinite(score) else None for name, score in scores.items()}
