"""What differs between backends: the compiled call, and the devices that it runs on."""

import gc
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import Array
from reshuffle.data.threads import count_cores
from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec
from reshuffle.training.config import TrainConfig

_LEAST_PART = 16


class Steps(NamedTuple):
    """The arrays of several steps. Each begins with the axes (steps, rows)."""

    inputs: Any
    keep: Any
    """0 for a row whose carried state is reset first, and otherwise 1."""
    labels: Any
    weights: Any


Train = Callable[[Any, int, int], dict[str, Any]]
"""Runs the staged steps from `start` to `stop`, and returns the running metrics."""
Forward = Callable[[Any, Array], Array]
"""Returns the model's outputs for the `inputs` and `keep` of some steps."""


@dataclass(frozen=True)
class Cluster:
    """This process's place among the workers. Known before TensorFlow loads."""

    workers: int = 1
    rank: int = 0

    @classmethod
    def find(cls, config: TrainConfig) -> "Cluster":
        text = os.environ.get("TF_CONFIG")
        if config.strategy == "multi_worker" and not text:
            raise UserError("train.strategy: multi_worker reads its cluster from TF_CONFIG, which is not set.")
        if not text or config.strategy in ("single", "mirrored"):
            return cls()
        try:
            found = json.loads(text)
            tasks = [(role, n) for role in ("chief", "worker") for n in range(len(found["cluster"].get(role, ())))]
            cluster = cls(len(tasks), tasks.index((found["task"]["type"], int(found["task"]["index"]))))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                'TF_CONFIG: must name this worker, as in {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
                '"task": {"type": "worker", "index": 0}}.'
            ) from None
        if cluster.workers > 1 and config.backend == "jax":
            raise UserError("TF_CONFIG names several workers, but train.backend: jax runs on one device.")
        return cluster


class Engine:
    """One device. Backends add the compiled calls, and may spread over more."""

    cluster = Cluster()
    replicas = 1
    """Over all workers."""
    parts = 1
    """Into how many a CPU cuts each batch."""
    devices = ""
    """In words."""
    has_gpu = False

    def scope(self) -> AbstractContextManager[Any]:
        """The training model's variables are made within this."""
        return nullcontext()

    def tune(self, model: Any, config: ModelConfig, spec: DataSpec) -> None:
        """Swap in quicker kernels for a built-in model. It computes, and is saved, as before."""

    def stage(self, steps: Steps) -> Any:
        """Copy arrays to the devices. Called from another thread while the last ones are in use."""
        raise NotImplementedError

    def trainer(self, model: Any, *, varying: bool) -> Train:
        raise NotImplementedError

    def forward(self, model: Any, *, varying: bool) -> Forward:
        raise NotImplementedError

    def read(self, model: Any, variables: list[Any]) -> list[Array]:
        return [variable.numpy() for variable in variables]

    def write(self, model: Any, variables: list[Any], values: list[Array]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def anyone(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on any worker. All must call this together."""
        return list(flags)


def start_engine(config: TrainConfig, cluster: Cluster = Cluster(), parts: int = 1) -> Engine:
    """Load Keras on the configured backend, and find the devices. `parts` is from `cpu_parts`."""
    if find_spec(config.backend) is None:
        extra = ' Run pip install ".[jax]" in the checkout.' if config.backend == "jax" else ""
        raise UserError(f"train.backend: {config.backend} is not installed.{extra}")
    os.environ["KERAS_BACKEND"] = config.backend
    if config.deterministic and "deterministic_ops" not in os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"
    if "prefer_vector_width" not in os.environ.get("XLA_FLAGS", ""):  # XLA stops at 256 bits where the CPU has more
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_prefer_vector_width=512"
    if platform.machine() == "x86_64":  # TensorFlow takes oneDNN only on the newest CPUs, but older ones gain as much
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX takes GPU memory as it needs it
    with quiet_start(), _without_collecting():
        import keras

        if keras.backend.backend() != config.backend:
            raise UserError(f"train.backend: is {config.backend}, but Keras is already loaded on another here.")
        engine: Engine
        if config.backend == "jax":
            from reshuffle.training.on_jax import JaxEngine

            engine = JaxEngine()
        else:
            from reshuffle.training.on_replicas import choose_engine

            engine = choose_engine(config, cluster, parts)
    if not engine.has_gpu and gpu_is_present():
        extra = '"jax[cuda13]"' if config.backend == "jax" else '".[gpu]"'
        print(
            f"Warning: this machine has an NVIDIA GPU that {config.backend} cannot use, so the CPU does the "
            f"work. Check the driver with nvidia-smi, and install CUDA with pip install {extra}.",
            file=sys.stderr,
        )
    return engine


def cpu_parts(model: ModelConfig, data: DataConfig) -> int:
    """Return into how many parts, one a core, a CPU should cut each batch. With 1, the cores share each operation."""
    cores = count_cores()
    suited = model.name in ("cnn", "lstm") and not model.bidirectional and data.shuffle != "stateful"
    return cores if suited and data.batch_size >= _LEAST_PART * cores else 1


def gpu_is_present() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path("/dev").glob("nvidia[0-9]*"))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Keras's import makes a million lasting objects. Searching them for garbage takes a fifth of a short run."""
    if "keras" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


_NOISE = re.compile(r"I\d{4} |WARNING: All log messages before absl|.*oneDNN custom operations")


@contextmanager
def quiet_start() -> Iterator[None]:
    """Hold back TensorFlow's greetings, some of which no setting turns off. All else is passed on."""
    # Level 3 hides C++ logs of errors that reach Python as exceptions anyway. With a GPU, they say why it fails.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1" if gpu_is_present() else "3")
    sys.stderr.flush()
    real = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real, 2)
            os.close(real)
            held.seek(0)
            sys.stderr.writelines(line for line in held if not _NOISE.match(line))
