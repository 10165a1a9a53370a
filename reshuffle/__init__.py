"""Keras training in an explicit, seeded order that changes every epoch."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if not (Path(__file__).parent / "data").is_dir():
    # A checkout without symlinks: data/, models/ and configs/ lie beside this folder.
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from reshuffle.config import Config as Config
    from reshuffle.config import ConfigSource as ConfigSource
    from reshuffle.config import load_config as load_config
    from reshuffle.data.module import DataModule as DataModule
    from reshuffle.errors import UserError as UserError
    from reshuffle.experiments.cross_validation import cross_validate as cross_validate
    from reshuffle.experiments.tuning import tune as tune
    from reshuffle.inference.predictor import Predictor as Predictor
    from reshuffle.job.train import train as train
    from reshuffle.monitoring.checker.check import check as check
    from reshuffle.monitoring.listener import OrderLog as OrderLog
    from reshuffle.training.auto import with_recipe as with_recipe
    from reshuffle.training.backends import engine_for as engine_for
    from reshuffle.training.compiled import CompiledSteps as CompiledSteps
    from reshuffle.training.display import Display as Display
    from reshuffle.training.learner import Learner as Learner
    from reshuffle.training.listener import Listener as Listener
    from reshuffle.training.loop import Training as Training
    from reshuffle.training.pretrained import open_backbone as open_backbone
    from reshuffle.training.run_dir import open_run as open_run

# The rest are the parts of train.py. `import *` leaves them out, since some load Keras and so fix its backend.
__all__ = ["DataModule", "Predictor", "UserError", "check", "cross_validate", "train", "tune"]

_MODULES = {
    "CompiledSteps": "training.compiled",
    "Config": "config",
    "ConfigSource": "config",
    "DataModule": "data.module",
    "Display": "training.display",
    "Learner": "training.learner",
    "Listener": "training.listener",
    "OrderLog": "monitoring.listener",
    "Predictor": "inference.predictor",
    "Training": "training.loop",
    "UserError": "errors",
    "check": "monitoring.checker.check",
    "cross_validate": "experiments.cross_validation",
    "engine_for": "training.backends",
    "load_config": "config",
    "open_backbone": "training.pretrained",
    "open_run": "training.run_dir",
    "train": "job.train",
    "tune": "experiments.tuning",
    "with_recipe": "training.auto",
}


def __getattr__(name: str) -> Any:
    """Import public names on first use, so that `--help` loads neither NumPy nor TensorFlow."""
    if name not in _MODULES:
        raise AttributeError(f"module 'reshuffle' has no attribute {name!r}")
    return getattr(import_module(f"reshuffle.{_MODULES[name]}"), name)
