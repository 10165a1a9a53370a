"""Checkpoints: plain arrays in a zip file, whose own checksums show damage."""

import io
import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from reshuffle.data.types import Array, Stored
from reshuffle.errors import UserError
from reshuffle.files import atomic_write
from reshuffle.training.model_file import ZIP_ERRORS

log = logging.getLogger(__name__)
CHECKPOINT_VERSION = 2
Groups = dict[str, dict[str, Array]]


class Progress(Stored):
    """Where a run stands, and what its decisions so far depend on."""

    model_config = ConfigDict(ser_json_inf_nan="constants")  # a score may be NaN

    epoch: int = 0
    step: int = 0
    """The next step to take, within `epoch`."""
    steps_taken: int = 0
    seconds: float = 0
    """Spent training in this epoch so far."""
    scores: dict[str, float] = Field(default_factory=dict)
    """Of this epoch's training so far."""
    last_logs: dict[str, float] = Field(default_factory=dict)
    """What the callbacks were told of the last epoch."""
    best: float | None = None
    """The lowest `Objective.monitored` so far."""
    since_best: int = 0
    since_decay: int = 0
    stopped: bool = False
    """Whether the run ended early by its own rules."""


class Checkpoint(NamedTuple):
    progress: Progress
    groups: Groups
    """Named arrays, by whose they are: `variables`, `callbacks`, `results` and each listener."""
    version: int = CHECKPOINT_VERSION


class Checkpoints:
    """Keeps the newest checkpoint and the sound one before it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last: Path | None = None

    def load(self) -> Checkpoint | None:
        """Return the newest checkpoint that is whole."""
        for path in self._paths()[::-1]:
            if (arrays := _read(path)) is None:
                log.warning("%s is damaged. Training goes back to the point before it.", path)
                continue
            if (version := int(arrays.pop("version"))) > CHECKPOINT_VERSION:
                raise UserError(f"{path}: has format version {version}. Upgrade reshuffle to resume from it.")
            progress = Progress.model_validate_json(arrays.pop("progress").tobytes())
            groups: Groups = {}
            for name, values in arrays.items():
                group, _, key = name.partition("/")
                groups.setdefault(group, {})[key] = values
            self._last = path
            return Checkpoint(progress, groups, version)
        return None

    def save(self, progress: Progress, groups: Mapping[str, Mapping[str, Array]]) -> None:
        arrays = {f"{group}/{key}": values for group, named in groups.items() for key, values in named.items()}
        arrays |= {
            "count": np.array(len(arrays) + 3),
            "version": np.array(CHECKPOINT_VERSION),
            "progress": np.frombuffer(progress.model_dump_json().encode(), np.uint8),
        }
        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"epoch-{progress.epoch:06d}-step-{progress.step:010d}.npz"
        with atomic_write(path, durable=True) as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)
        if path != self._last:
            for old in {*self._paths(), *self._folder.glob(".partial-*")} - {path, self._last}:
                old.unlink()
        self._last = path

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("epoch-*.npz"))


def _read(path: Path) -> dict[str, Array] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            # Each member is read whole, and so checked, before NumPy sees it.
            members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        arrays = {name: np.load(io.BytesIO(member), allow_pickle=False) for name, member in members.items()}
    except ZIP_ERRORS:
        return None
    # A damaged directory can hide members.
    return arrays if int(arrays.pop("count", 0)) == len(members) > 0 else None
