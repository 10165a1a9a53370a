"""What a run prints: the data's summary, a progress bar, a line for each epoch, and the result."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from rich import progress as bars
from rich.console import Console

from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds
from reshuffle.data.types import Array
from reshuffle.loading import GivenFunction
from reshuffle.spec import TargetSpec
from reshuffle.summary import summarise
from reshuffle.terminal import format_scores, plain, print_line
from reshuffle.training.backends import Cluster
from reshuffle.training.checkpoints import Progress
from reshuffle.training.listener import Epoch, Listener
from reshuffle.training.run_folder import START_ANEW, RunFolder

_REFRESHES_PER_SECOND = 4


class Display(Listener):
    """Of several workers, only the first prints."""

    def __init__(self, config: Config, *, quiet: bool = False) -> None:
        self._config = config
        self._quiet = quiet or Cluster.find(config.train).rank > 0
        self._warned: set[str] = set()
        self._binary: dict[str, TargetSpec] = {}
        console = Console()
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=_REFRESHES_PER_SECOND,
        )
        self._task = self._bar.add_task("compiling", total=None)
        # In a notebook, rich's bar would need ipywidgets. A line that is written over needs nothing.
        self._in_notebook = console.is_jupyter and not self._quiet
        self._in_terminal = console.is_terminal and not (console.is_jupyter or self._quiet)
        self._steps, self._line, self._next_refresh = 0, "", 0.0

    def summarise(self, data: DataModule) -> None:
        self._binary = {data.spec.prefix(target): target for target in data.spec.targets if target.is_binary}
        for line in () if self._quiet else summarise(data):
            print_line(line)
        if folds := data.config.split.folds:
            fold = data.config.split.fold
            self._print(f"Note: this trains only fold {fold} of {folds}. `reshuffle cross-validate` trains them all.")

    def show_recipe(self, config: Config) -> None:
        """Take the config that `with_recipe` completed, and say what was chosen."""
        asked, self._config, train = self._config.model.name, config, config.train
        if asked == "auto":
            length = f"{train.epochs:,} epoch{'s' * (train.epochs > 1)}"
            length = f"up to {length}, or {train.patience} with no new best" if train.patience else length
            self._print(
                f"Model: auto chose {config.model.name}, with {train.optimizer.name} at {train.learning_rate:g} in "
                f"batches of {config.data.batch_size:,}, for {length}."
            )

    def introduce(self, model: Any, devices: str, progress: Progress, schedule_epochs: int) -> None:
        name, train = self._config.model.name, self._config.train
        name = "your model" if isinstance(name, GivenFunction) else name
        if backbone := self._config.model.backbone:
            name = f"{name} on the features of {backbone}" if self._config.model.freeze else f"{backbone} under {name}"
        self._print(f"\nTraining {name} ({model.count_params():,} weights) with {devices}.")
        if progress.steps_taken:
            self._print(f"Resuming at epoch {progress.epoch}, step {progress.step}.")
        elif train.init_from:
            self._print(f"Starting from the best weights of {train.init_from}.")
        if progress.stopped:
            self._print(f"Note: this run stopped early, so it cannot train on, whatever train.epochs is. {START_ANEW}")
        elif train.schedule.name == "cosine" and train.epochs > schedule_epochs:
            self._print(f"Note: from epoch {schedule_epochs} on, the rate stays at train.schedule.floor. {START_ANEW}")

    def start(self, state: Mapping[str, Array]) -> None:
        if self._in_terminal:
            self._bar.start()

    def start_epoch(self, order: Order) -> None:
        self._steps, self._next_refresh = order.steps, 0

    def add_steps(self, batches: BatchIds, progress: Progress) -> None:
        if (self._in_terminal or self._in_notebook) and monotonic() > self._next_refresh:
            self._next_refresh = monotonic() + 1 / _REFRESHES_PER_SECOND
            description = plain(f"epoch {progress.epoch}  {format_scores(progress.scores)}")
            self._bar.update(self._task, description=description, completed=progress.step, total=self._steps)
            self._overwrite(f"{description}  step {progress.step:,} of {self._steps:,}")

    def end_epoch(self, epoch: Epoch) -> None:
        self._overwrite("")
        line = f"epoch {epoch.number:>{len(str(self._config.train.epochs - 1))}}  {format_scores(epoch.train)}"
        scores = epoch.validation or {}
        validation = {name: scores[name] for name in (*epoch.train, self._config.train.monitor) if name in scores}
        line += f"  |  validation {format_scores(validation)}" if validation else ""
        self._print(f"{line}  |  {epoch.seconds:.3f} s")
        for warning in epoch.warnings:
            # The figures in a warning vary from epoch to epoch, but it is the same warning.
            if (kind := "".join(filter(str.isalpha, warning))) not in self._warned:
                self._warned.add(kind)
                self._print(f"Warning: {warning}")
        self._bar.reset(self._task)

    def close(self) -> None:
        self._overwrite("")
        if self._in_terminal:
            self._bar.stop()

    def report(self, folder: RunFolder, *, stopped_early: bool) -> None:
        if self._quiet:
            return
        metrics = folder.read_metrics()
        print_line(f"\nStopped early, after epoch {len(metrics['epochs']) - 1}." if stopped_early else "")
        which = "Best" if metrics["validation"] else "Last"
        print_line(f"{which} epoch: {metrics['best_epoch']}, saved as {folder.model_path}")
        for split in ("validation", "test"):
            if metrics[split]:
                print_line(f"  {split:<10}  {format_scores(metrics[split])}")
        for prefix, target in self._binary.items() if metrics["validation"] or metrics["test"] else ():
            scores = metrics["validation"] or metrics["test"]
            missed = (scores.get(f"{prefix}recall") or 0) < 0.5 and (scores.get(f"{prefix}auc") or 0) > 0.7
            advice = " Most are missed: try train.threshold: f1." * (missed and not self._config.train.threshold)
            if (threshold := scores.get(f"{prefix}threshold")) is not None:
                advice = f" It is predicted from a probability of {threshold:.3g} (train.threshold)."
            print_line(f'  The positive class of {target.name} is "{target.classes[target.positive]}".{advice}')
        logs = shlex.quote(str(folder.path.parent if folder.path.parent.name == "runs" else folder.path))
        print_line(f"See the curves and each epoch's label order:  {_program('tensorboard')} --logdir {logs}")

    def _print(self, line: str) -> None:
        if not self._quiet:
            print_line(line)

    def _overwrite(self, line: str) -> None:
        if self._in_notebook and (line or self._line):
            print(f"\r{line:<{len(self._line)}}", end="" if line else "\r", flush=True)
            self._line = line


def _program(name: str) -> str:
    """Return a way to call a program of this environment, which need not be activated."""
    beside = Path(sys.executable).with_name(name)
    if shutil.which(name) == str(beside) or not beside.exists():
        return name
    return shlex.quote(str(beside.relative_to(Path.cwd()) if beside.is_relative_to(Path.cwd()) else beside))
