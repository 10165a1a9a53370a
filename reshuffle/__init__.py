"""Keras training in an explicit, seeded order that changes every epoch."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if not (Path(__file__).parent / "data").is_dir():
    # A checkout without symlinks: data/, models/ and configs/ lie beside this folder.
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from reshuffle.data.module import DataModule
    from reshuffle.errors import UserError
    from reshuffle.inference.predictor import Predictor
    from reshuffle.monitoring.checker.check import check

__all__ = ["DataModule", "Predictor", "UserError", "check"]

_HOMES = {
    "DataModule": "reshuffle.data.module",
    "Predictor": "reshuffle.inference.predictor",
    "UserError": "reshuffle.errors",
    "check": "reshuffle.monitoring.checker.check",
}


def __getattr__(name: str) -> Any:
    """Import public names on first use, so that `--help` loads neither NumPy nor TensorFlow."""
    if name not in _HOMES:
        raise AttributeError(f"module 'reshuffle' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
