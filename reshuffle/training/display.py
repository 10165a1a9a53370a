"""The progress bar, and a line for each epoch."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.terminal import format_scores, print_line
from reshuffle.training.checkpoints import Progress


class Display:
    def __init__(self, epochs: int, *, silent: bool) -> None:
        self._epochs, self._silent = epochs, silent
        self._said: set[str] = set()
        console = Console()
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
        )
        self._live = console.is_terminal and not silent
        self._task = self._bar.add_task("compiling", total=None)

    @contextmanager
    def showing(self) -> Iterator[None]:
        if not self._live:
            yield
            return
        with self._bar:
            yield

    def advance(self, progress: Progress, steps: int) -> None:
        if self._live:
            description = f"epoch {progress.epoch}  {format_scores(progress.scores)}"
            self._bar.update(self._task, description=description, completed=progress.step, total=steps)

    def epoch(self, progress: Progress, validation: dict[str, float] | None, order: EpochOrder, seconds: float) -> None:
        if self._silent:
            return
        line = f"epoch {progress.epoch:>{len(str(self._epochs - 1))}}  {format_scores(progress.scores)}"
        line += f"  |  validation {format_scores(validation)}" if validation else ""
        print_line(f"{line}  |  {seconds:.3f} s")
        for problem in order.audit.problems:
            # The figures in a problem vary from epoch to epoch, but it is the same problem.
            if (kind := "".join(filter(str.isalpha, problem))) not in self._said:
                self._said.add(kind)
                print_line(f"Warning: {problem}")
        self._bar.reset(self._task)
