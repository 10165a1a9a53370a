"""All that changes the process as a whole. Only the command line calls it, since a library call must not."""

import gc
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from reshuffle.data.threads import count_cores
from reshuffle.training.backends import Cluster, cpu_parts, gpu_is_present, load_keras, usable_backend

if TYPE_CHECKING:
    from reshuffle.config import Config

_FILTER = r"""
import re, sys
for line in sys.stdin.buffer:
    if not re.match(rb"I\d{4} |WARNING: All log messages before absl|.*oneDNN custom operations", line):
        sys.stderr.buffer.write(line)
        sys.stderr.flush()
"""


def set_up_training(config: "Config") -> None:
    """Load Keras, with the settings under which this config trains fastest."""
    alone = (
        Cluster.find(config.train).workers == 1 and config.train.strategy != "mirrored" and config.train.jit is not True
    )
    if alone and cpu_parts(config.model, config.data) > 1 and not gpu_is_present():
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # each core has a part of the batch to itself
    _load(config.train.backend)


def set_up_inference(backend: str = "tensorflow", *, gpu: bool = True) -> None:
    """Load Keras on `backend` or, where that is not installed, on the other."""
    if not gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    _load(usable_backend(backend))


def _load(backend: str) -> None:
    if "prefer_vector_width" not in os.environ.get("XLA_FLAGS", ""):  # XLA stops at 256 bits where the CPU has more
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_prefer_vector_width=512"
    if platform.machine() == "x86_64":  # TensorFlow takes oneDNN only on the newest CPUs, but older ones gain as much
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # take GPU memory as it is needed
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if count_cores() < (os.cpu_count() or 1):  # neither backend sees a container's quota. XLA reads NPROC
        for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "NPROC"):
            os.environ.setdefault(name, str(count_cores()))
    if "keras" in sys.modules:
        load_keras(backend)
        return
    # The import makes a million lasting objects. Searching them for garbage takes a fifth of a short run.
    gc.disable()
    with quiet_start():
        load_keras(backend)
        with suppress(ImportError):
            import_module("tensorflow")  # Keras soon would, on JAX too
    gc.freeze()
    gc.enable()


@contextmanager
def quiet_start() -> Iterator[None]:
    """Hold back TensorFlow's greetings, some of which no setting turns off. All else is passed on.

    Another process does the filtering, so that the last words of this one get through if it aborts.
    """
    # Level 3 hides C++ logs of errors that reach Python as exceptions anyway. With a GPU, they say why it fails.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1" if gpu_is_present() else "3")
    sys.stderr.flush()
    command = [sys.executable, "-I", "-S", "-c", _FILTER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as passing:
        assert passing.stdin
        real = os.dup(2)
        os.dup2(passing.stdin.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real, 2)
            os.close(real)
