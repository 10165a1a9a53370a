"""A run folder: everything that a run leaves, and all that using its model needs."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from reshuffle.config import PLACE_KEYS, Config, load_config
from reshuffle.data.module import DataModule
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.schema import Stored
from reshuffle.errors import UserError
from reshuffle.files import atomic_write
from reshuffle.models.config import ModelConfig

RUN_VERSION = 1
_LOCK = ".lock"
# Keys that say where and how a run executes. The files that they name are compared by content.
_FREE = {*PLACE_KEYS, "model.name", "train.epochs", "train.strategy", "train.checkpoint_every"}


class Identity(Stored):
    """`run.json`: what makes a folder a run, and this run in particular."""

    version: int = RUN_VERSION
    data: dict[str, str]
    """The fingerprint of each source."""
    model: str
    """The model's name, with a digest of its file in place of the path."""
    schedule_epochs: int
    """`train.epochs` when the run began."""


class RunFolder:
    def __init__(self, path: Path, *, ours: bool = False) -> None:
        self.path = path
        self._ours = ours
        self.model_path = path / "model.keras"
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"

    @classmethod
    def new(cls, name: str) -> "RunFolder":
        """Make a folder under `runs/` that no other process has. `writing` removes it if no run begins."""
        stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
        for attempt in count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                if not path.exists():
                    raise
            else:
                break
        return cls(path, ours=True)

    @property
    def begun(self) -> bool:
        return (self.path / "run.json").exists() and (self.path / "config.yaml").exists()

    @cached_property
    def identity(self) -> Identity:
        if not self.begun:
            raise UserError(f"{self.path}: is not a run folder. Give one that `reshuffle train` made.")
        found = self._read_json("run.json")
        if found.get("version") != RUN_VERSION:
            raise UserError(f"{self.path}: has format version {found.get('version')}. Upgrade reshuffle to open it.")
        return Identity.model_validate(found)

    @cached_property
    def config(self) -> Config:
        _ = self.identity  # checks the version first
        return load_config(self.path / "config.yaml")

    @property
    def model_config(self) -> ModelConfig:
        """The `model` section, with the run's own copy in place of the user's file."""
        model = self.config.model
        name = f"{self.path / 'model.py'}:{model.name.rpartition(':')[2]}"
        return model.model_copy(update={"name": name}) if model.file else model

    @cached_property
    def preprocessing(self) -> Preprocessing:
        try:
            return Preprocessing.model_validate(self._read_json("preprocessing.json"))
        except ValidationError:
            raise UserError(f"{self.path / 'preprocessing.json'}: is damaged.") from None

    def open_data(self) -> DataModule:
        """Return the data that the run was trained on, and refuse any other."""
        data = DataModule(self.config.data, self.config.seed)
        if changes := _differences(self.identity.data, _fingerprints(data), "the data for "):
            raise UserError(f"{self.path}: its data has changed since it was trained.\n" + "\n".join(changes))
        return data

    def read_metrics(self) -> dict[str, Any]:
        return self._read_json("metrics.json") if (self.path / "metrics.json").exists() else {}

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        self._write("metrics.json", json.dumps(metrics, indent=1).encode())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other processes out. A folder that holds anything but a run is refused."""
        if self.path.exists() and not (self.path / "run.json").exists():
            spare = (_LOCK, ".partial-run.json")
            if not (self.path.is_dir() and all(path.name in spare for path in self.path.iterdir())):
                raise UserError(f"{self.path}: exists and is not a run folder. Choose a new or empty one.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"{self.path}: another process is training in this folder.") from None
        try:
            yield
        finally:
            lock.release()
            if self._ours and not self.begun:
                shutil.rmtree(self.path)

    def identify(self, config: Config, data: DataModule) -> Identity:
        """Return the identity of the run that `config` begins here or continues. Any other is refused."""
        model = config.model
        if model.file and not model.file.is_file():
            raise UserError(f"model.name: {model.file}: no such file.")
        code = model.file and f"file {hashlib.sha256(model.file.read_bytes()).hexdigest()[:16]}"
        name = f"{code}:{model.name.rpartition(':')[2]}" if code else model.name
        now = Identity(data=_fingerprints(data), model=name, schedule_epochs=config.train.epochs)
        if not self.begun:
            return now
        old, new = (flattened(each.model_dump(mode="json")) for each in (self.config, config))
        changes = _differences(old | {key: new.get(key) for key in _FREE}, new)
        changes += _differences({"model.name": self.identity.model}, {"model.name": now.model})
        changes += _differences(self.identity.data, now.data, "the data for ")
        if config.train.epochs < len(self.read_metrics().get("epochs", ())):
            changes.append(
                f"  train.epochs: was {self.config.train.epochs}, is {config.train.epochs}, which it has passed"
            )
        if changes:
            raise UserError(
                f"{self.path}: holds a different run. Undo these changes, or use a new --run-dir.\n"
                + "\n".join(changes)
            )
        return self.identity

    def begin(self, identity: Identity, config: Config, preprocessing: Preprocessing) -> None:
        self._write("run.json", identity.model_dump_json(indent=1).encode())
        self._write("preprocessing.json", preprocessing.model_dump_json().encode())
        if config.model.file:
            self._write("model.py", config.model.file.read_bytes())
        self._write("config.yaml", config.as_yaml().encode())

    def _write(self, name: str, content: bytes) -> None:
        with atomic_write(self.path / name) as scratch:
            scratch.write_bytes(content)

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{self.path / name}: is damaged.") from None


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested sections as one dict with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _fingerprints(data: DataModule) -> dict[str, str]:
    return {name: f"{len(store):,} rows ({store.fingerprint})" for name, store in data.stores.items()}


def _differences(old: dict[str, Any], new: dict[str, Any], what: str = "") -> list[str]:
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return [f"  {what}{key}: was {old.get(key)}, is {new.get(key)}" for key in changed]
