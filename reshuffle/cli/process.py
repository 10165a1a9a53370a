"""All that changes the process as a whole. Only the command line calls it, since a library call must not."""

import gc
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from reshuffle.cli.compile_cache import keep_compiled_code
from reshuffle.data.threads import count_cores
from reshuffle.training.backends import Cluster, cpu_parts, gpu_is_present, load_keras, usable_backend
from reshuffle.training.own_code import names_own_code

if TYPE_CHECKING:
    from reshuffle.config import Config

# Keras and TensorFlow import each of these if it is installed, for features that only the user's own code can reach.
# pandas cannot be hidden, since Arrow takes the None in sys.modules for it.
_EXTRAS = ("IPython", "matplotlib", "scipy.signal", "sklearn")
_UNUSED = {"tensorflow": (*_EXTRAS, "jax", "scipy"), "jax": (*_EXTRAS, "tensorflow")}
_IMPORT_THREAD = "importing Keras"
_SWITCH_SECONDS = 0.0002  # after each call of NumPy or Arrow, the data would otherwise wait 5 ms for the GIL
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
    if alone and cpu_parts(config) > 1 and not gpu_is_present():
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # each core has a part of the batch to itself
    _load(config.train.backend)
    if config.train.backend == "jax" and not gpu_is_present():
        _set_up_jax_cores(config)


def _set_up_jax_cores(config: "Config") -> None:
    """Make each core a device, which can take a part of a batch. JAX reads both settings when it is first used."""
    import jax

    flags = os.environ["XLA_FLAGS"]
    if cpu_parts(config) > 1 and "backend_extra_options" not in flags:  # a short loop, once unrolled, is not vectorised
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_extra_options=xla_cpu_disable_loop_unrolling=true"
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "platform_device_count" not in flags:
        with suppress(RuntimeError):  # an earlier run has fixed them
            jax.config.update("jax_num_cpu_devices", count_cores())  # type: ignore[no-untyped-call]


def set_up_inference(backend: str = "tensorflow", *, gpu: bool = True) -> None:
    """Load Keras on `backend` or, where that is not installed, on the other."""
    if not gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    _load(usable_backend(backend))


@contextmanager
def importing_keras(config: "Config") -> Iterator[None]:
    """Import Keras in another thread while the block runs. No device is started, so `set_up_*` can still follow.

    If the block fails, that thread is left running: see `abandon_import`.
    """
    backend = config.train.backend
    if "keras" in sys.modules or usable_backend(backend) != backend:
        yield
        return
    _set_environment()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    with quiet_start(), _hiding(() if names_own_code(config) else _UNUSED[backend]):
        pool = ThreadPoolExecutor(1, _IMPORT_THREAD)
        importing = pool.submit(_import_keras, backend)
        yield
        importing.result()
        pool.shutdown()
    sys.setswitchinterval(interval)


@contextmanager
def starting_inference(config: "Config") -> Iterator[None]:
    """Load Keras for a run while the block reads its data, or before that if reading runs a backbone."""
    if config.model.backbone:
        set_up_inference(config.train.backend)
    with importing_keras(config):
        yield
    set_up_inference(config.train.backend)


def abandon_import(code: int) -> None:
    """If Keras is still being imported, exit at once. Python would wait for that, and cannot stop it safely."""
    if any(thread.name.startswith(_IMPORT_THREAD) for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _load(backend: str) -> None:
    _set_environment()
    if count_cores() < (os.cpu_count() or 1):  # neither backend sees a container's quota. XLA reads NPROC
        for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "NPROC"):
            os.environ.setdefault(name, str(count_cores()))
    if "keras" not in sys.modules:
        with quiet_start():
            _import_keras(backend)
    load_keras(backend)
    keep_compiled_code(backend)


def _set_environment() -> None:
    if "prefer_vector_width" not in os.environ.get("XLA_FLAGS", ""):  # XLA stops at 256 bits where the CPU has more
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_prefer_vector_width=512"
    if platform.machine() == "x86_64":  # TensorFlow takes oneDNN only on the newest CPUs, but older ones gain as much
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # take GPU memory as it is needed
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _import_keras(backend: str) -> None:
    # The import makes a million lasting objects. Searching them for garbage takes a fifth of a short run.
    gc.disable()
    load_keras(backend)
    # Keras looks for TensorFlow once, on JAX too. It is to do so now: quietly, or while that is hidden.
    import_module("reshuffle.keras_compat").has_tensorflow()
    gc.freeze()
    gc.enable()


@contextmanager
def _hiding(packages: Sequence[str]) -> Iterator[None]:
    """Within it, those of `packages` that are not loaded yet seem not to be installed."""
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    yield
    for name in hidden:
        del sys.modules[name]


@contextmanager
def quiet_start() -> Iterator[None]:
    """Hold back TensorFlow's greetings, some of which no setting turns off. All else is passed on.

    Another process does the filtering, so that the last words of this one get through if it aborts.
    """
    # Level 3 hides C++ logs of errors that reach Python as exceptions anyway. With a GPU, they say why it fails.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1" if gpu_is_present() else "3")
    sys.stderr.flush()
    command = [sys.executable, "-I", "-S", "-c", _FILTER]
    passing = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    assert passing.stdin
    real = os.dup(2)
    os.dup2(passing.stdin.fileno(), 2)
    passing.stdin.close()
    try:
        yield
    except BaseException:  # the command is ending, but TensorFlow may still be loading
        sys.stderr = os.fdopen(real, "w", 1, errors="backslashreplace")
        raise
    sys.stderr.flush()
    os.dup2(real, 2)
    os.close(real)
    with suppress(subprocess.TimeoutExpired):  # a process that was started meanwhile may still have the pipe
        passing.wait(0.2)
