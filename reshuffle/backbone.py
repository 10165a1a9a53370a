"""`model.backbone`: a pretrained network, as a folder on this machine. `data/` and `models/` share it.

Keras loads only once the network itself is needed, so features that are stored already need no KerasHub.
"""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import BaseModel, ValidationError

from reshuffle.buckets import Url
from reshuffle.errors import UserError
from reshuffle.files import cache_folder, digest_of

if TYPE_CHECKING:
    from reshuffle.presets import Preset

log = logging.getLogger(__name__)
_DESCRIPTION = "reshuffle.json"
_INSTALL = 'Run pip install -e ".[pretrained]" in the checkout.'
_SECONDS_BETWEEN_REPORTS = 5
_LOADING = Lock()


class Description(BaseModel, frozen=True):
    """What the data module must know of a backbone."""

    reads: Literal["images", "text"]
    digest: str
    """Of its weights and its preprocessing."""
    checksum: str
    """Of the files that hold them."""
    width: int
    """How many features it gives."""
    image_size: tuple[int, int] = (0, 0)
    crop: bool = False
    interpolation: str = "bilinear"
    vocabulary: int = 0
    """One more than the largest index of a token."""


@dataclass
class _Work:
    """The loaded network, and how much it has done."""

    preset: Any = None
    examples: int = 0
    seconds: float = 0
    reported: float = 0

    def __deepcopy__(self, _: object) -> "_Work":
        return self  # a config is copied to be changed, and a network must not be

    def __reduce__(self) -> tuple[type["_Work"], tuple[()]]:
        return _Work, ()  # a Dask worker loads its own


@dataclass(frozen=True)
class Backbone:
    name: str
    """The preset or folder that the config names."""
    frozen: bool
    image_size: tuple[int, int] | None
    """In place of the preset's own."""
    records_dir: Path
    copy: Path | None = None
    """A run's own copy. With one, nothing is ever downloaded."""
    _work: _Work = field(default_factory=_Work, compare=False, repr=False)

    @cached_property
    def folder(self) -> Path:
        """A KerasHub preset. Unless a run holds it, it is fetched once, and kept beside the records."""
        if self.copy:
            return self.copy
        files = sorted(Path(self.name).rglob("*")) if Path(self.name).is_absolute() else []
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.is_file()]
        parent = cache_folder("backbones") if isinstance(self.records_dir, Url) else self.records_dir
        folder = parent / f"backbone-{digest_of(repr((self.name, stamps)).encode())}"
        if not folder.exists():
            _make_folder(folder, self._fetch)
        return folder

    @cached_property
    def description(self) -> Description:
        try:
            return Description.model_validate_json((self.folder / _DESCRIPTION).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise self._damaged() from None

    @property
    def size(self) -> tuple[int, int]:
        """Of the images that the network is given."""
        return self.image_size or self.description.image_size

    @property
    def preset(self) -> "Preset":
        """The copy that computes features and tokens, which is never trained. Threads share it."""
        with _LOADING:
            self._work.preset = self._work.preset or self.new_preset("float32")
        return cast("Preset", self._work.preset)

    def new_preset(self, precision: str) -> "Preset":
        """Return a copy to train."""
        if _checksum(self.folder) != self.description.checksum:
            raise self._damaged()
        preset: Preset = _presets().Preset(self.folder, precision)
        return preset

    def copy_to(self, folder: Path) -> None:
        if not folder.exists():
            _make_folder(folder, lambda scratch: shutil.copytree(self.folder, scratch))

    def features(self, batch: Any) -> Any:
        """Return the features of a batch of the model's inputs, and now and then say how many there have been."""
        preset, progress = self.preset, self._work
        with preset.lock:
            began = perf_counter()
            features = preset.extractor(batch.shape[1:], self.size).predict_on_batch(batch)
            first = not (progress.examples or self.copy)
            progress.examples += len(batch)
            progress.seconds += perf_counter() - began
            if first or progress.seconds > progress.reported + _SECONDS_BETWEEN_REPORTS:
                progress.reported = progress.seconds
                log.warning("Computing features: %s so far, in %.0f s.", f"{progress.examples:,}", progress.seconds)
        return features

    def _fetch(self, folder: Path) -> None:
        presets = _presets()
        log.warning("Loading %s.", self.name)
        try:
            preset = presets.Preset(self.name, "float32")
        except Exception as error:  # each hub's client has types of its own
            raise UserError(
                f"model.backbone: {self.name} cannot be used: {' '.join(str(error).split()):.500}"
            ) from None
        preset.save(folder)
        self._work.preset = preset
        description = Description(digest=preset.digest(), checksum=_checksum(folder), **preset.describe())
        (folder / _DESCRIPTION).write_text(description.model_dump_json(indent=1), encoding="utf-8")

    def _damaged(self) -> UserError:
        advice = "Delete it, and run the command that trained the run again" if self.copy else "Delete it, and retry"
        return UserError(f"{self.folder}: the backbone is missing or damaged. {advice}.")


def without_place(name: str | None) -> str | None:
    """Return what is compared of two configs' backbones. A folder may move or go, since a run has its own copy."""
    return Path(name).name if name and Path(name).is_absolute() else name


def _presets() -> Any:
    if find_spec("keras_hub") is None:
        raise UserError(f"model.backbone: needs KerasHub, which is not installed. {_INSTALL}")
    try:
        return import_module("reshuffle.presets")
    except (ImportError, AttributeError) as error:
        raise UserError(f"model.backbone: KerasHub does not load with this Keras: {error}. {_INSTALL}") from None


def _checksum(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file() and path.name != _DESCRIPTION)
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _make_folder(folder: Path, fill: Callable[[Path], object]) -> None:
    """Make `folder` whole or not at all. Another process may make the same one meanwhile."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        fill(made := Path(scratch, "backbone"))
        try:
            made.rename(folder)
        except OSError:
            if not folder.exists():
                raise
