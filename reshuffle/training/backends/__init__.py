"""Loads Keras on a backend, and chooses the engine that runs the compiled calls there."""

import logging
import os
import shlex
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from reshuffle.config import Config
from reshuffle.data.threads import count_cores
from reshuffle.errors import UserError
from reshuffle.training.backends.engine import Cluster, Engine
from reshuffle.training.config import TrainConfig

__all__ = [
    "Cluster",
    "Engine",
    "cpu_parts",
    "engine_for",
    "gpu_is_present",
    "load_keras",
    "start_engine",
    "usable_backend",
]

log = logging.getLogger(__name__)
_LEAST_PART = 16
_CUDA = {"tensorflow": "tensorflow[and-cuda]", "jax": "jax[cuda12]"}  # CUDA 13 would overwrite TensorFlow's files


def start_engine(config: TrainConfig, cluster: Cluster | None = None, parts: int = 1) -> Engine:
    """Load Keras on the configured backend, and find the devices. `parts` is from `cpu_parts`."""
    load_keras(config.backend)
    engine: Engine
    if config.backend == "jax":
        from reshuffle.training.backends.jax import JaxEngine

        engine = JaxEngine(config, parts)
    else:
        from reshuffle.training.backends.replicas import choose_engine

        engine = choose_engine(config, cluster or Cluster(), parts)
    if not engine.has_gpu and gpu_is_present():
        log.warning(
            "Warning: this machine has an NVIDIA GPU that %s cannot use, so the CPU does the work. Check that "
            'nvidia-smi lists it, and then run: %s -m pip install "%s"',
            *(config.backend, shlex.quote(sys.executable), _CUDA[config.backend]),
        )
    return engine


def engine_for(config: Config) -> Engine:
    """Return the engine that trains this config."""
    return start_engine(config.train, Cluster.find(config.train), cpu_parts(config))


def load_keras(backend: str) -> None:
    """Import Keras on `backend`. A process can have only one."""
    if "keras" not in sys.modules:
        if find_spec(backend) is None:
            extra = ' Run pip install ".[jax]" in the checkout.' if backend == "jax" else ""
            raise UserError(f"train.backend: {backend} is not installed.{extra}")
        before = dict(os.environ)
        os.environ["KERAS_BACKEND"] = backend  # Keras has no other way to be told
        try:
            import_module("keras")
        finally:
            for name in {"KERAS_BACKEND"} | (os.environ.keys() - before.keys()):
                del os.environ[name]
            os.environ.update(before.items() - os.environ.items())
    if (loaded := usable_backend(backend)) != backend:
        raise UserError(
            f"train.backend: is {backend}, but Keras is already loaded on {loaded} here. Set train.backend: "
            f"{loaded}, or start Python again."
        )


def usable_backend(wanted: str) -> str:
    """Return the backend that Keras is on already, else `wanted`, else the one that this machine has."""
    if "keras" in sys.modules:
        return str(sys.modules["keras"].backend.backend())
    return next((name for name in (wanted, "tensorflow", "jax") if find_spec(name)), wanted)


def cpu_parts(config: Config) -> int:
    """Return into how many parts, one per core, a CPU should cut each batch. With 1, the cores share each operation."""
    cores, model, data = count_cores(), config.model, config.data
    if config.train.backend == "jax":
        suited = model.name in ("cnn", "lstm", "gru")
    else:
        suited = model.name in ("cnn", "lstm") and not model.bidirectional and data.shuffle != "stateful"
    return cores if suited and data.batch_size >= _LEAST_PART * cores else 1


def gpu_is_present() -> bool:
    """Whether this process is meant to have an NVIDIA card. Under WSL, only the driver's library shows one."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and (any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists())
