"""Trains variants of one config, one after another, with the `train` of train.py."""

import json
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import reshuffle
from reshuffle.buckets import local_only
from reshuffle.config import Config, ConfigSource, load_config, with_values
from reshuffle.data.frames import naming_frames
from reshuffle.data.module import DataModule
from reshuffle.errors import UserError
from reshuffle.files import write_atomically
from reshuffle.loading import GivenFunction
from reshuffle.summary import summarise
from reshuffle.terminal import format_scores, print_line, status_line
from reshuffle.training.backends import Cluster, load_keras
from reshuffle.training.compiled import CompiledSteps
from reshuffle.training.listener import Epoch, Listener
from reshuffle.training.run_dir import name_of, new_folder
from reshuffle.training.run_folder import RunFolder
from reshuffle.training.signals import Interrupted


@dataclass
class Runner:
    """Each run is an ordinary one, which resumes where it stopped. They share their compiled steps."""

    set_up: Callable[[Config], None] = lambda _: None
    quiet: bool = False
    compiled: CompiledSteps = field(default_factory=CompiledSteps)

    def load_keras(self, config: Config) -> None:
        self.set_up(config)
        load_keras(config.train.backend)

    def prepare(self, config: Config) -> DataModule:
        """Open the data and summarise it, which the runs then do not."""
        if config.model.backbone:  # reading runs it
            self.load_keras(config)
        with naming_frames(config.data):
            earlier = RunFolder(config.train.init_from) if config.train.init_from else None
            fitted, seen = (earlier.preprocessing, earlier.seen(config)) if earlier and earlier.begun else (None, None)
            data = DataModule(config.data, config.seed, preprocessing=fitted, seen=seen)
        self.print("\n".join([*summarise(data), ""]))
        return data

    def train(
        self, config: Config, folder: Path, listeners: Sequence[Listener] = (), *, score_test: bool = False
    ) -> dict[str, Any]:
        """Train or resume one run, and return what its `metrics.json` holds."""
        with status_line(f"{folder}: starting", hidden=self.quiet) as show:
            try:
                return reshuffle.train(  # type: ignore[no-any-return]
                    config,
                    run_dir=folder,
                    listeners=[*listeners, _Status(folder, show)],
                    quiet=True,
                    score_test=score_test,
                    compiled=self.compiled,
                    set_up=self.set_up,
                ).metrics
            except Interrupted as interruption:
                interruption.__notes__ = []  # they say how to resume this run alone
                raise

    def print(self, text: str) -> None:
        if not self.quiet:
            print_line(text)


class _Status(Listener):
    def __init__(self, folder: Path, show: Callable[[str], None]) -> None:
        self._folder, self._show = folder, show

    def end_epoch(self, epoch: Epoch) -> None:
        self._show(f"{self._folder}: epoch {epoch.number}  {format_scores(epoch.train)}")


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    """Return `config` with `values`, by dotted key, checked. A key that neither sets stays unset."""
    found = load_config(config, [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()])
    is_given = isinstance(config.model.name, GivenFunction) and found.model.name == config.model.name
    return with_values(found, {"model.name": config.model.name}) if is_given else found


@contextmanager
def open_experiment(
    command: str, path: str | os.PathLike[str] | None, config: Config, named_after: ConfigSource
) -> Iterator[Path]:
    """Yield a folder that is new, empty or made by this `command`. With no `path`, it is a new one in `runs/`."""
    if Cluster.find(config.train).workers > 1:
        raise UserError(f"{command} trains on one machine, but TF_CONFIG names several workers.")
    folder = new_folder(f"{command}-{name_of(named_after)}") if path is None else local_only(path, "--run-dir")
    mark = folder / f".{command}"
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())) and not mark.exists():
        raise UserError(f"{folder}: exists, and {command} did not make it. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    mark.touch()
    try:
        yield folder
    except Interrupted as interruption:
        interruption.add_note(f"Run the same command with --run-dir {shlex.quote(str(folder))} to carry on.")
        raise


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1).encode())
