"""The order log, as a listener to training."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reshuffle.config import PLACE_KEYS, Config, flattened
from reshuffle.data.module import DataModule
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds
from reshuffle.data.types import Array
from reshuffle.monitoring.audit.recorder import OrderRecorder
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.monitoring.board.log import BoardLog
from reshuffle.training.checkpoints import Progress
from reshuffle.training.listener import Epoch, Listener

_MAIN_KEYS = (
    *("seed", "data.shuffle", "data.batch_size", "model.name", "model.units", "model.dropout"),
    *("train.epochs", "train.optimizer.name", "train.learning_rate"),
)


class OrderLog(Listener):
    """Audits the order in which each epoch was really fed, and writes it to TensorBoard with the scores."""

    def __init__(self, folder: Path, config: Config, data: DataModule) -> None:
        self._folder, self._config = folder, config
        self._population = Replay.of_split(data).population
        self._recorder: OrderRecorder | None = None
        self._board: BoardLog | None = None

    def start(self, state: Mapping[str, Array]) -> None:
        self._board = BoardLog(self._folder, self._population, _hparams(self._config))
        self._resumed, previous = _part(state, "recorder."), _part(state, "previous.")
        self._previous = EpochOrder.from_state(previous) if previous else None

    def start_epoch(self, order: Order) -> None:
        self._recorder = OrderRecorder(self._population, order.width, order.steps)
        if self._resumed:
            self._recorder.restore(self._resumed)
            self._resumed = {}

    def add_steps(self, batches: BatchIds, progress: Progress) -> None:
        assert self._recorder
        self._recorder.add(batches)

    def end_epoch(self, epoch: Epoch) -> None:
        recorder, self._recorder = self._recorder, None
        epoch.entries["order_digest"] = None
        # An audit of an epoch that was cut short would take the steps that were never due for missing.
        if not (self._board and recorder and epoch.whole):
            return
        order = self._previous = recorder.finish(self._previous)
        scalars = {f"train/{name}": score for name, score in epoch.train.items()}
        scalars |= {f"validation/{name}": score for name, score in (epoch.validation or {}).items()}
        scalars |= {"train/learning_rate": epoch.learning_rate}
        scalars |= {"train/examples_per_second": order.audit.fed / epoch.seconds}
        self._board.write_epoch(epoch.number, scalars, order)
        epoch.entries["order_digest"] = order.digest
        epoch.warnings.extend(order.audit.problems)

    def close(self) -> None:
        if self._board:
            self._board.finish()

    def state(self) -> dict[str, Array]:
        parts = {"recorder": self._recorder, "previous": self._previous}
        return {f"{name}.{key}": array for name, part in parts.items() if part for key, array in part.state().items()}


def _part(state: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {key.removeprefix(prefix): array for key, array in state.items() if key.startswith(prefix)}


def _hparams(config: Config) -> dict[str, Any]:
    """Return the main keys, and any other that is off its default. The rest would bury them in TensorBoard."""
    every, changed = (flattened(config.model_dump(mode="json", exclude_defaults=flag)) for flag in (False, True))
    shown = {key: every[key] for key in (*_MAIN_KEYS, *changed) if every[key] is not None and key not in PLACE_KEYS}
    return {key: json.dumps(value) if isinstance(value, list) else value for key, value in shown.items()}
