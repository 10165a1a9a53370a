"""A run folder: everything that a run leaves, and all that using its model needs."""

import json
import logging
import re
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from reshuffle.backbone import without_place
from reshuffle.config import (
    PLACE_KEYS,
    Config,
    flattened,
    given_values,
    load_config,
    with_backbone,
    with_values,
)
from reshuffle.data.examples.folders import with_split_folders
from reshuffle.data.examples.seen import Seen
from reshuffle.data.examples.shares import held_out_shares
from reshuffle.data.hashing import derive_key
from reshuffle.data.migration import migrated_fingerprints
from reshuffle.data.module import DataModule
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.types import Stored
from reshuffle.errors import UserError, listed
from reshuffle.files import digest_of, write_atomically
from reshuffle.models.config import WITH_RECIPES
from reshuffle.models.recipes import RECIPE_KEYS
from reshuffle.spec import DataSpec
from reshuffle.training import migration
from reshuffle.training.model_file import ModelRecord, read_record
from reshuffle.training.own_code import gather, with_copies
from reshuffle.training.seen_files import read_seen, write_seen
from reshuffle.yaml_text import format_yaml, parse_yaml

log = logging.getLogger(__name__)
RUN_VERSION = 2
_JOURNAL = ".migration.json"
_METRICS_START = b'{\n "examples": {\n  "train": '
_PREPROCESSING = "preprocessing.json"
# Keys that say where and how a run executes. The files that they name are compared by content.
_CODE_KEYS = {"model.name", "data.transform"}
_FREE = {*PLACE_KEYS, *_CODE_KEYS, "train.epochs", "train.strategy", "train.checkpoint_every", "train.jit"}
_FREE |= {"tune.space"}  # which no run reads
START_ANEW = "A new --run-dir can start from its best weights, with this run as train.init_from."
_RESTORE = "The command that trained the run, with the same --run-dir, restores what it can."


class Identity(Stored):
    """`run.json`: what makes a folder a run, and this run in particular."""

    version: int
    data: dict[str, str]
    """The fingerprint of each source."""
    schedule_epochs: int
    """`train.epochs` when the run began."""
    functions: dict[str, str]
    """The run's copy of each function of the user's, by config key."""
    files: dict[str, str]
    """A digest of each file that never changes: the preprocessing, and the user's code."""
    config: dict[str, Any]
    """What `config.yaml` is checked against, and restored from."""
    earlier_runs: int = 0
    """How many led to its first weights, through `train.init_from`."""


class RunFolder:
    """Reading one changes nothing in it, and runs none of its code."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._migrated: dict[str, str] = {}
        """Files of an earlier version as they are today, where that is not on the disk yet."""

    @property
    def identity_path(self) -> Path:
        return self.path / "run.json"

    @property
    def model_path(self) -> Path:
        return self.path / "model.keras"

    @property
    def backbone_path(self) -> Path:
        return self.path / "backbone"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def begun(self) -> bool:
        return self.identity_path.exists()

    @cached_property
    def identity(self) -> Identity:
        if not self.begun and self.checkpoints.is_dir():
            raise UserError(f"{self.path}: is not a run folder, or its run.json is missing. {_RESTORE}")
        if not self.begun:
            raise UserError(f"{self.path}: is not a run folder. Give one that `reshuffle train` made.")
        try:
            found = json.loads(self._read("run.json"))
            if "schedule_epochs" in found and found["version"] > RUN_VERSION:
                raise UserError(f"{self.path}: has format version {found['version']}. Upgrade reshuffle to open it.")
            if found["version"] == 1:
                journal = self._read(_JOURNAL)  # of a migration that was killed
                self._migrated = json.loads(journal) if journal else migration.migrate_run(self.path, found)
                found = json.loads(self._read("run.json"))
            return Identity.model_validate(found)
        except UserError:
            raise
        except (ValueError, TypeError, KeyError):
            raise UserError(f"{self.path}: is not a run folder, or its run.json is damaged. {_RESTORE}") from None

    @cached_property
    def config(self) -> Config:
        """What the run was trained with. `config.yaml` has its say on the keys that may change, such as paths."""
        return with_backbone(self._written_config(), self.backbone_path)

    def _written_config(self) -> Config:
        recorded, path = load_config(self.identity.config), self.path / "config.yaml"
        text, whole = self._read(path.name), format_yaml(self.identity.config).encode()
        if text == whole:
            return recorded
        if whole.startswith(text):  # what is left may be a valid config, of another run
            log.warning("%s is missing or cut short, so the settings in run.json are used.", path)
            return recorded
        values = parse_yaml(text, str(path))
        if not (isinstance(values, dict) and flattened(self.identity.config).keys() <= flattened(values).keys()):
            raise _not_ours(path)
        written = load_config(path)
        if changes := _config_changes(recorded, written):
            raise UserError(f"{path}: has changed since the run was trained. Undo this, or delete it.\n{changes}")
        return written

    @cached_property
    def inference_config(self) -> Config:
        """`config`, with the run's own copies in place of the user's model, loss and metrics."""
        for name in self.identity.files:
            self._read_intact(name)
        return with_copies(self.config, self.identity.functions, self.path.absolute())

    @cached_property
    def preprocessing(self) -> Preprocessing:
        try:
            return Preprocessing.model_validate_json(self._read_intact(_PREPROCESSING))
        except ValidationError:
            raise UserError(f"{self.path / _PREPROCESSING}: is damaged.") from None

    def model_record(self) -> ModelRecord:
        """Return what `model.keras` says of itself. One that is missing or damaged is refused."""
        if not self.model_path.exists() and not self.sound_metrics().get("epochs", True):
            raise UserError(f"{self.path}: has no model yet, since no epoch has finished.")
        try:
            return read_record(self.model_path) or ModelRecord(self.sound_metrics().get("best_epoch") or 0, None)
        except UserError as error:
            raise UserError(f"{error} {_RESTORE}") from None

    def thresholds(self, spec: DataSpec) -> dict[str, float]:
        """Return, by target, the probability from which the best model predicts the positive class."""
        wanted, binary = self.config.train.threshold, [target for target in spec.targets if target.is_binary]
        if not isinstance(wanted, str):
            return {target.name: wanted for target in binary if wanted}
        chosen = self.model_record().validation or {}
        return {target.name: chosen.get(f"{spec.prefix(target)}threshold", 0.5) for target in binary}

    def anchored(self) -> Self:
        """Return the same run by its absolute path, which outlasts a change of the working folder."""
        folder = copy(self)
        folder.path = self.path.absolute()
        return folder

    def open_data(self) -> DataModule:
        """Return the data that the run was trained on, and refuse any other."""
        config = self.config
        data = DataModule(config.data, config.seed, preprocessing=self.preprocessing, seen=self.seen_before(config))
        if changes := self._data_changes(data):
            raise UserError(f"{self.path}: its data has changed since it was trained. {START_ANEW}\n{changes}")
        return data

    def read_metrics(self) -> dict[str, Any]:
        """Return what `metrics.json` holds."""
        if not (metrics := self.sound_metrics()):
            raise UserError(f"{self.path / 'metrics.json'}: is missing or damaged. {_RESTORE}")
        return metrics

    def sound_metrics(self) -> dict[str, Any]:
        """Return what `metrics.json` holds, or nothing if it is missing or damaged."""
        with suppress(ValueError, TypeError, KeyError):
            metrics: dict[str, Any] = json.loads(self._read("metrics.json"))
            if all(entry["epoch"] == number for number, entry in enumerate(metrics["epochs"])):
                return metrics
        return {}

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_atomically(self.path / "metrics.json", json.dumps(metrics, indent=1).encode(), durable=False)

    def continued_by(self, config: Config) -> Config:
        """Return `config`, with the run's own value for each key that it leaves unset. Another run's is refused."""
        if not self.begun:
            return _with_earlier_split(config)
        free = {key: value for key, value in _given(config).items() if key in _FREE}
        this_machine = {
            "data.records_dir": config.data.records_dir,
            "data.cache_size": config.data.cache_size,
            "train.strategy": config.train.strategy,
        }
        settled = with_values(self.config, free | this_machine)
        changes = [_config_changes(self.config, config)]
        if (epochs := settled.train.epochs) < len(self.sound_metrics().get("epochs", ())):
            changes.append(f"  train.epochs: was {self.config.train.epochs}, is {epochs}, which it has passed")
        self._refuse("\n".join(filter(None, changes)))
        own, default = (flattened(each.model_dump(mode="json")) for each in (settled, config))
        chosen = (
            "data.batch_size",
            *(RECIPE_KEYS if settled.model.name in WITH_RECIPES or settled.model.backbone else ()),
        )
        own = {key: value for key, value in own.items() if not key.startswith(chosen)}
        if kept := [f"{key}: {value}" for key, value in own.items() if value != default.get(key)]:
            log.warning("Note: the run keeps these values, which the config does not set: %s.", listed(kept))
        return settled

    def fitted_preprocessing(self, config: Config) -> Preprocessing | None:
        """Return this run's or, failing that, the one that the weights of `train.init_from` expect."""
        if self.begun:
            with suppress(UserError):  # it is fitted again, and `begin` checks the result
                return self.preprocessing
        return RunFolder(config.train.init_from).preprocessing if config.train.init_from else None

    def seen_before(self, config: Config) -> Seen:
        """Return the examples that this run's first weights, those of `train.init_from`, have been trained on."""
        if self.begun and (records := read_seen(self.path, range(self.identity.earlier_runs))) is not None:
            return Seen(records)
        return RunFolder(config.train.init_from).seen(config) if config.train.init_from else Seen()

    def seen(self, later: Config) -> Seen:
        """Return the examples that this run's weights have been trained on, for a `later` run that starts from them."""
        if (records := read_seen(self.path, range(self.identity.earlier_runs + 1))) is not None:
            return Seen(records)
        try:
            data = self.open_data()
        except UserError as error:
            problem = f"train.init_from: {self.path} has no record of its examples, and its data cannot be opened"
            if held_out_shares(with_split_folders(later.data, [])):
                raise UserError(
                    f"{problem}, so validation might hold some. Resume it once on its own data, which writes the "
                    f"record, or hold out only data.validation_path and test_path. {str(error).replace(START_ANEW, '')}"
                ) from None
            log.warning("%s, so the held-out files are not checked against them.", problem)
            return Seen()
        return Seen((*data.seen.records, np.concatenate([np.empty(0, np.uint64), *data.newly_seen()])))

    def schedule_epochs(self, config: Config) -> int:
        """Return how many epochs the learning rate's schedule spans. More epochs later do not stretch it."""
        return self.identity.schedule_epochs if self.begun else config.train.epochs

    def check_data(self, data: DataModule) -> None:
        """Refuse data that this run did not begin on, or that has nothing to teach."""
        if self.begun:
            self._refuse(self._data_changes(data))
        if data.classes and len(data.classes) < 2:
            advice = "Give data.path the folder that holds a folder for each class." if not data.config.label else ""
            raise UserError(
                f'Every example has the label "{data.classes[0]}", so there is nothing to learn. '
                + (advice or "Check data.label.")
            )

    def begin(self, config: Config, data: DataModule, *, writes: bool = True) -> None:
        """Write all that describes the run, or restore what is lost of it. Code that has changed is refused."""
        code = gather(config)
        files = code.files | {_PREPROCESSING: data.preprocessing.model_dump_json().encode()}
        if self.begun:
            with suppress(UserError):
                files[_PREPROCESSING] = self._read_intact(_PREPROCESSING)
        digests = {name: digest_of(content) for name, content in files.items()}
        if self.begun:
            old = self.identity.files
            self._refuse(differences(old, {name: digests.get(name) for name in old}, "the digest of "))
            if not self.sound_metrics():
                self._refuse_overwriting("metrics.json", _METRICS_START, len(_METRICS_START))
            for name, content in files.items():
                self._refuse_overwriting(name, content)
        identity = Identity(
            version=RUN_VERSION,
            data=fingerprints(data),
            schedule_epochs=self.schedule_epochs(config),
            functions=code.functions,
            files=digests,
            config=config.model_dump(mode="json"),
            earlier_runs=len(data.seen.records),
        )
        if writes:
            self._write_migration()
            files = {"run.json": identity.model_dump_json(indent=1).encode(), **files}
            for name, content in (files | {"config.yaml": config.as_yaml().encode()}).items():
                if self._read(name) != content:
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(self.path / name, content)
            write_seen(self.path, data)
            if config.data.backbone:
                config.data.backbone.copy_to(self.backbone_path)
        self.identity, self.preprocessing = identity, data.preprocessing
        self.config = with_backbone(config, self.backbone_path)

    def _data_changes(self, data: DataModule) -> str:
        recorded = self.identity.data
        now = fingerprints(data) if "(" in recorded["train"] else migrated_fingerprints(data)
        return differences(recorded, now, "the data for ")

    def _write_migration(self) -> None:
        """Until `run.json` is replaced, which comes last, readers take all the new files from the journal."""
        if self._migrated:
            migration.migrate_model(self.model_path, self.sound_metrics())
            write_atomically(self.path / _JOURNAL, json.dumps(self._migrated).encode())
            for name in sorted(self._migrated, key=lambda name: name == "run.json"):
                write_atomically(self.path / name, self._migrated[name].encode())
            self._migrated = {}
        (self.path / _JOURNAL).unlink(missing_ok=True)

    def _refuse_overwriting(self, name: str, ours: bytes, compared: int | None = None) -> None:
        """Only a file that is missing or cut short is restored. Any other may be the user's."""
        if not ours.startswith(self._read(name)[:compared]):
            raise _not_ours(self.path / name)

    def _refuse(self, changes: str) -> None:
        if changes:
            raise UserError(f"{self.path}: holds a different run. Undo these changes. {START_ANEW}\n{changes}")

    def _read(self, name: str) -> bytes:
        """Return the file's content, which is nothing if it is missing."""
        if name in self._migrated:
            return self._migrated[name].encode()
        return (self.path / name).read_bytes() if (self.path / name).is_file() else b""

    def _read_intact(self, name: str) -> bytes:
        expected = self.identity.files[name]
        if digest_of(content := self._read(name)) != expected:
            raise UserError(f"{self.path / name}: is missing, damaged or edited. {_RESTORE}")
        return content


def _with_earlier_split(config: Config) -> Config:
    """On the files of `train.init_from`, take that run's split by default: its weights have seen the training part."""
    if not config.train.init_from or any(f"{key}.".startswith("data.split.") for key in given_values(config)):
        return config
    earlier, files = RunFolder(config.train.init_from).config.data, {"path", "validation_path", "test_path"}
    same = earlier.model_dump(include=files) == config.data.model_dump(include=files)
    return with_values(config, {"data.split": earlier.split}) if same else config


def _not_ours(path: Path) -> UserError:
    return UserError(f"{path}: is not what this run wrote. Move it out of the folder, or use a new --run-dir.")


def _given(config: Config) -> dict[str, Any]:
    """Return the values that `config` sets. Where it asks for no model or method in particular, any run's will do."""
    open_choices = ("model.name", "auto"), ("data.split.method", None)
    return {key: value for key, value in given_values(config).items() if (key, value) not in open_choices}


def _config_changes(run: Config, other: Config) -> str:
    """List the keys that `other` sets to something else, but for those that may change."""
    old, new = (flattened(each.model_dump(mode="json")) for each in (run, other))
    for values in (old, new):
        values |= {key: re.sub(r".*\.py:", "FILE.py:", values[key]) for key in _CODE_KEYS if values[key]}  # it may move
        values["model.backbone"] = without_place(values["model.backbone"])
    given = tuple(f"{key}." for key in _given(other) if key not in _FREE - _CODE_KEYS)
    keys = [key for key in old | new if f"{key}.".startswith(given)]
    return differences({key: old.get(key) for key in keys}, {key: new.get(key) for key in keys})


def fingerprints(data: DataModule) -> dict[str, str]:
    found = {name: f"{len(store):,} rows ({store.fingerprint})" for name, store in data.stores.items()}
    if mix := data.mix:  # the same files in another order of `data.path` would get each other's weights
        found["mix"] = (
            f"{listed(f'{count:,}' for count in mix.counts)} examples ({derive_key(*mix.owners, *mix.bounds):016x})"
        )
    return found


def differences(old: dict[str, Any], new: dict[str, Any], what: str = "") -> str:
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return "\n".join(f"  {what}{key}: was {old.get(key)}, is {new.get(key)}" for key in changed)
