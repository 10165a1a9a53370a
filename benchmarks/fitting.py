"""Times an epoch of `train`, as the command runs it."""

import tempfile
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Any

import reshuffle
from benchmarks.measuring import apart
from reshuffle.cli.process import set_up_training
from reshuffle.training.listener import Epoch, Listener

MODELS: dict[str, dict[str, Any]] = {
    "mlp": {"name": "mlp", "units": [128, 64]},
    "lstm": {"name": "lstm", "units": [64]},
    "cnn": {"name": "cnn", "units": [16, 32]},
}


class _Clock(Listener):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def end_epoch(self, epoch: Epoch) -> None:
        self.ends.append(perf_counter())


def our_epoch(data: dict[str, Any], model: dict[str, Any], train: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """Return examples a second, and metrics.json.

    The time is from the end of one epoch to the end of the next: logging and saving count, and compiling does not.
    """
    data, clock = {"label": "y", "split": {"validation": 0}, "batch_size": 64} | data, _Clock()
    config = {"data": data, "model": model, "train": {"epochs": 4} | train}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        run = reshuffle.train(config, run_dir=folder, listeners=[clock], quiet=True, set_up=set_up_training)
        metrics = run.metrics
    return metrics["examples"]["train"] / median(end - start for start, end in pairwise(clock.ends)), metrics


def our_epoch_apart(data: dict[str, Any], model: dict[str, Any], **train: Any) -> tuple[float, dict[str, Any]]:
    """The same in a process of its own, since Keras's backend, its threads and XLA's flags are set for good."""
    speed, metrics = apart("fitting:our_epoch", data, model, train)
    return speed, metrics
