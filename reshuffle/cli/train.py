"""`reshuffle train`."""

import shlex
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from reshuffle.cli.prepare import prepare
from reshuffle.cli.process import set_up_training
from reshuffle.config import Config
from reshuffle.errors import UserError
from reshuffle.terminal import format_scores, print_line
from reshuffle.training.backends import Cluster, cpu_parts, start_engine
from reshuffle.training.display import Display
from reshuffle.training.run_folder import RunFolder
from reshuffle.training.signals import Interrupted, deferring_signals


def train(
    config: Config, run_dir: Path | None = None, name: str = "run", *, silent: bool = False
) -> dict[str, Any] | None:
    """Train, or resume in `run_dir`. Return what `metrics.json` holds, unless another worker writes it."""
    cluster = Cluster.find(config.train)
    if cluster.workers > 1 and run_dir is None:
        raise UserError("--run-dir: is required with several workers. Give all the same folder, on a shared disk.")
    silent = silent or cluster.rank > 0
    data = prepare(config, silent=silent)
    if data.classes and len(data.classes) < 2:
        advice = "Give data.path the folder that holds a folder for each class." if not config.data.label else ""
        raise UserError(
            f'Every example has the label "{data.classes[0]}", so there is nothing to learn. '
            + (advice or "Check data.label.")
        )
    folder = RunFolder(run_dir) if run_dir else RunFolder.new(name)
    with folder.writing() if cluster.rank == 0 else nullcontext():
        identity = folder.identify(config, data)
        set_up_training(config)
        engine = start_engine(config.train, cluster, cpu_parts(config.model, config.data))
        from reshuffle.training.loop import Training  # needs Keras, whose backend is now chosen

        training = Training(config, data, engine, folder, identity)
        progress = training.progress
        if not silent:
            weights = training.learner.model.count_params()
            print_line(f"\nTraining {config.model.name} ({weights:,} weights) with {engine.devices}.")
            if progress.steps_taken:
                print_line(f"Resuming at epoch {progress.epoch}, step {progress.step}.")
            if config.train.schedule.name == "cosine" and config.train.epochs > identity.schedule_epochs:
                print_line(f"Note: from epoch {identity.schedule_epochs} on, the rate stays at train.schedule.floor.")
        display = Display(config.train.epochs, silent=silent)
        try:
            with deferring_signals() as stop, display.showing():
                metrics = training.run(display, stop)
        except Interrupted as interruption:
            interruption.add_note(f"Run the same command with --run-dir {shlex.quote(str(folder.path))} to carry on.")
            raise
    if metrics and not silent:
        _close(metrics, folder, stopped=training.progress.stopped)
    return metrics


def _close(metrics: dict[str, Any], folder: RunFolder, *, stopped: bool) -> None:
    print_line(f"\nStopped early, after epoch {len(metrics['epochs']) - 1}." if stopped else "")
    print_line(
        f"{'Best' if metrics['validation'] else 'Last'} epoch: {metrics['best_epoch']}, saved as {folder.model_path}"
    )
    for split in ("validation", "test"):
        if metrics[split]:
            print_line(f"  {split:<10}  {format_scores(metrics[split])}")
    logs = folder.path.parent if folder.path.parent.name == "runs" else folder.path
    print_line(
        f"See the curves and each epoch's label order:  {_program('tensorboard')} --logdir {shlex.quote(str(logs))}"
    )


def _program(name: str) -> str:
    """Return a way to call a program of this environment, which need not be activated."""
    beside = Path(sys.executable).with_name(name)
    if shutil.which(name) == str(beside) or not beside.exists():
        return name
    return shlex.quote(str(beside.relative_to(Path.cwd()) if beside.is_relative_to(Path.cwd()) else beside))
