"""What training tells those who watch it: the order log, the progress bar, or a class of your own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds
from reshuffle.data.types import Array
from reshuffle.training.checkpoints import Progress

Scores = dict[str, float]


@dataclass(frozen=True)
class Epoch:
    """An epoch that has ended. A listener may add to `entries` and `warnings`, which those after it see."""

    number: int
    train: Scores
    validation: Scores | None
    learning_rate: float
    seconds: float
    """Spent training."""
    whole: bool
    """False where a callback stopped it before its last step."""
    entries: dict[str, Any] = field(default_factory=dict)
    """More for this epoch's entry in `metrics.json`."""
    warnings: list[str] = field(default_factory=list)


class Listener:
    """Override what you need. Only the worker that writes the run has listeners."""

    def start(self, state: Mapping[str, Array]) -> None:
        """Training begins. On a resume, `state` is what `state()` gave for the checkpoint; otherwise it is empty."""

    def start_epoch(self, order: Order) -> None:
        """An epoch begins, or is resumed."""

    def add_steps(self, batches: BatchIds, progress: Progress) -> None:
        """These batches have been trained on."""

    def end_epoch(self, epoch: Epoch) -> None:
        """After a kill, the epochs since the last checkpoint are told again."""

    def state(self) -> dict[str, Array]:
        """Return what a checkpoint must hold for this listener to carry on. It is stored under the class's name."""
        return {}

    def close(self) -> None:
        """Training is over, for whatever reason."""
