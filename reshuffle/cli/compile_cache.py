"""Keeps what XLA compiles, for the user's later commands.

The backends trust every file in their cache, and never trim it without slowing down. So each process gives them a
scratch folder of links to the kept files, and at its exit adds what is new. A kill, a full disk or another process
then cannot leave half a file, or fail a run.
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
from tempfile import mkdtemp

from platformdirs import user_cache_path

from reshuffle.data.threads import count_cores
from reshuffle.files import digest_of
from reshuffle.training.backends import gpu_is_present

MOST_BYTES = 500_000_000
MOST_FILES = 1000
_SETTINGS = ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS", "NPROC")


@cache  # a process has one backend, which reads these settings once
def keep_compiled_code(backend: str) -> None:
    """Call this once `backend` is imported, before it compiles. A cache that the user has set up is left alone."""
    place = os.environ.get("RESHUFFLE_CACHE_DIR", str(user_cache_path("reshuffle")))
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if backend == "jax":
        unwanted = bool(os.environ.get("JAX_COMPILATION_CACHE_DIR"))
    else:  # TensorFlow's keys do not say which GPU the code is for
        unwanted = "persistent_cache" in flags or gpu_is_present()
    if unwanted or not place:
        return
    try:
        scratch = _open(Path(place).expanduser().absolute() / "compiled", _machine(backend))
    except OSError:  # such as a home folder that is read-only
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


def _open(root: Path, name: str) -> Path:
    """Return a scratch folder that shows the files of `root / name`."""
    root.mkdir(0o700, parents=True, exist_ok=True)  # the files are programs, and hold constants from the user's data
    (kept := root / name).mkdir(exist_ok=True)
    scratch = Path(mkdtemp(prefix="reshuffle-compiled-"))
    atexit.register(_close, scratch, kept)
    for path in kept.iterdir():
        (scratch / path.name).symlink_to(path)
    return scratch


def _close(scratch: Path, kept: Path) -> None:
    with suppress(OSError):
        new = [path for path in scratch.iterdir() if not path.is_symlink()]
        for path in new:
            partial = kept / f".{scratch.name}"  # no other process has this name
            with partial.open("wb") as file:
                file.write(path.read_bytes())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(kept / path.name)
        if new:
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
