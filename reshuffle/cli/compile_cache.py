"""Keeps what XLA compiles, for the user's later commands.

The backends trust every file in their cache, and never trim it without slowing down. So each process gives them a
scratch folder of links to the kept files, and at its exit adds what is new. A kept file's name ends in the digest of
its content, so one that a kill, a full disk or another process has left half written is never used.
"""

import atexit
import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir, mkdtemp

from reshuffle.data.threads import count_cores
from reshuffle.files import cache_folder, digest_of
from reshuffle.training.backends import gpu_is_present

MOST_BYTES = 200_000_000
MOST_FILES = 1000
_LEAST_FREE_BYTES = 500_000_000  # TensorFlow fails a step whose code it cannot write
_SETTINGS = ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS", "NPROC")


@cache  # a process has one backend, which reads these settings once
def keep_compiled_code(backend: str) -> None:
    """Call this once `backend` is imported, before it compiles. A cache that the user has set up is left alone."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if backend == "jax":
        unwanted = bool(os.environ.get("JAX_COMPILATION_CACHE_DIR"))
    else:  # TensorFlow's keys do not say which GPU the code is for
        unwanted = "persistent_cache" in flags or gpu_is_present()
    if unwanted or os.environ.get("RESHUFFLE_CACHE_DIR") == "":
        return
    try:
        scratch = _open(cache_folder("compiled"), _machine(backend))
    except (OSError, RuntimeError):  # the home folder is read-only, or there is none
        return
    if not scratch:
        return
    if backend == "jax":
        update = sys.modules["jax"].config.update
        update("jax_compilation_cache_dir", str(scratch))
        update("jax_persistent_cache_min_compile_time_secs", 0)
        update("jax_persistent_cache_enable_xla_caches", "none")  # or the scratch folder's name would be in each key
    else:
        os.environ["TF_XLA_FLAGS"] = f"{flags} --tf_xla_persistent_cache_directory='{scratch}'"


def _machine(backend: str) -> str:
    """Return a name for all that the code depends on besides the computation. Machines may share a home folder."""
    processor = platform.node()
    with suppress(OSError):
        lines = re.findall("^(?:model name|flags|Features|CPU part).*", Path("/proc/cpuinfo").read_text(), re.M)
        processor = str(sorted(set(lines)) or processor)
    facts = (processor, count_cores(), sys.modules[backend].__version__, [os.environ.get(name) for name in _SETTINGS])
    return f"{backend}-{digest_of(repr(facts).encode())}"


def _open(root: Path, name: str) -> Path | None:
    """Return a scratch folder that shows the sound files of `root / name`, unless a cache would not be safe."""
    status = root.stat()  # the files are programs
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        return None
    if shutil.disk_usage(gettempdir()).free < _LEAST_FREE_BYTES:
        return None
    (kept := root / name).mkdir(exist_ok=True)
    scratch = Path(mkdtemp(prefix="reshuffle-compiled-"))
    atexit.register(_close, scratch, kept)
    for path in kept.iterdir():
        with suppress(OSError):  # another process has deleted it, or kept the same code
            if path.suffix == f".{digest_of(_peek(path))}":
                (scratch / path.stem).symlink_to(path)
            else:
                path.unlink()
    return scratch


def _peek(path: Path) -> bytes:
    """Return the file's content. On Linux, `trim` does not take that for a use."""
    with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_NOATIME", 0)), "rb") as file:
        return file.read()


def _close(scratch: Path, kept: Path) -> None:
    new = [path for path in scratch.glob("*") if not path.is_symlink()]
    for path in new:
        with suppress(OSError):
            content = path.read_bytes()
            with (kept / f"{path.name}.{digest_of(content)}").open("xb") as file:  # never over one that is in use
                file.write(content)
    if new:
        with suppress(OSError):
            trim(kept.parent)
    shutil.rmtree(scratch, ignore_errors=True)


def trim(root: Path) -> None:
    """Delete the files that have gone unused for longest, until the rest are within both bounds."""
    files, size = {path: path.stat() for path in root.glob("*/*")}, 0
    latest_first = sorted(files, key=lambda path: -max(files[path].st_atime, files[path].st_mtime))
    for count, path in enumerate(latest_first, 1):
        size += files[path].st_size
        if count > MOST_FILES or size > MOST_BYTES:
            path.unlink(missing_ok=True)
