"""`model.keras`, with a record inside that says which epoch it is, so that no other file is needed to know."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.files import atomic_write
from reshuffle.spec import DataSpec, unwrapped

_RECORD = "reshuffle.json"
_PROBE_ROWS = 6
_MOST_PROBED = 64
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError)


@dataclass(frozen=True)
class ModelRecord:
    epoch: int
    validation: dict[str, float] | None
    probe: list[list[float]] | None = None
    """Of the user's own model: what `probe` gave, to tell whether a later build is the same model."""


def save_model(model: Any, path: Path, record: ModelRecord) -> None:
    from reshuffle.models.registry import write_model  # needs Keras, which reading a record does not

    with atomic_write(path, durable=True) as scratch:
        write_model(model, scratch)
        add_record(scratch, record)


def add_record(path: Path, record: ModelRecord) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(_RECORD, json.dumps(asdict(record)))


def read_record(path: Path) -> ModelRecord | None:
    """Return the record, if the file has one. A file that is missing or damaged is refused."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return ModelRecord(**json.loads(archive.read(_RECORD))) if _RECORD in archive.namelist() else None
    except ZIP_ERRORS:
        pass
    raise UserError(f"{path}: is {'damaged' if path.exists() else 'missing'}.")


def probe(model: Any, spec: DataSpec) -> list[list[float]] | None:
    """Return the model's outputs for some made-up inputs, or None if they would not repeat.

    Stored runs hold these outputs, so the inputs must never change.
    """
    import keras

    if spec.stateful_rows:
        return None
    inputs: dict[str, Array] = {}
    for part in spec.inputs:
        shape = (_PROBE_ROWS, *(length or 8 for length in part.shape))
        wave = np.sin(1.7 * np.arange(np.prod(shape)) ** 1.1).reshape(shape)
        wave[-1] = wave[0]
        forms = {"pixels": abs(wave), "mask": wave < 2, "categories": 1 + abs(wave) * (part.vocabulary - 2)}
        inputs[part.name] = forms.get(part.kind, wave).astype(part.dtype)
    try:
        outputs = keras.tree.flatten(model(unwrapped(inputs), training=False))
    except Exception:  # it may need longer sequences, say, and that is no reason to stop training
        return None
    arrays = [keras.ops.convert_to_numpy(keras.ops.cast(each, "float32")).reshape(_PROBE_ROWS, -1) for each in outputs]
    rows = np.hstack(arrays)[:, :_MOST_PROBED]
    return rows.tolist() if np.allclose(rows[0], rows[-1], 1e-4, 1e-6) and np.isfinite(rows).all() else None


def passes_probe(model: Any, spec: DataSpec, recorded: list[list[float]], *, mixed_precision: bool) -> bool:
    """Whether `model` gives the `recorded` outputs, as nearly as another device or backend would."""
    then, now = np.array(recorded), np.array(probe(model, spec) or np.nan)
    spread = np.ptp(then, axis=0).max()
    relative, share = (0.03, 0.2) if mixed_precision else (1e-3, 0.02)
    return np.allclose(now, then, relative, share * spread + 1e-6)
