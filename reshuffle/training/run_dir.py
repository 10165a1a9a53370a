"""`--run-dir`: the folder to train in, whether the user names it or not."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from reshuffle.buckets import local_only
from reshuffle.config import Config, ConfigSource
from reshuffle.data.frames import naming_frames
from reshuffle.errors import UserError
from reshuffle.files import write_atomically
from reshuffle.training.backends import Cluster
from reshuffle.training.checkpoints import Checkpoints
from reshuffle.training.run_folder import RunFolder
from reshuffle.training.signals import Interrupted

log = logging.getLogger(__name__)
_LOCK = ".lock"


@contextmanager
def open_run(path: str | os.PathLike[str] | None, config: Config, named_after: ConfigSource) -> Iterator[RunFolder]:
    """Yield the folder to train in, with other processes kept out. With no `path`, it is a new one in `runs/`."""
    cluster = Cluster.find(config.train)
    if cluster.workers > 1 and path is None:
        raise UserError("--run-dir: is required with several workers. Give all the same folder, on a shared disk.")
    folder = RunFolder(new_folder(name_of(named_after)) if path is None else local_only(path, "--run-dir"))
    is_ours = path is None or not folder.path.exists()
    try:
        with _writing(folder) if cluster.rank == 0 else nullcontext(), naming_frames(config.data):
            try:
                yield folder
            finally:
                if is_ours and cluster.rank == 0 and not folder.begun:
                    with suppress(OSError):
                        (folder.path / _LOCK).unlink(missing_ok=True)
                        folder.path.rmdir()
    except Interrupted as interruption:
        interruption.add_note(f"Run the same command with --run-dir {shlex.quote(str(folder.path))} to carry on.")
        raise


@contextmanager
def _writing(folder: RunFolder) -> Iterator[None]:
    """Keep other processes out. A folder that holds anything but a run is refused, untouched."""
    path, lost = folder.path, _lost_identity(folder)
    if not lost and path.exists():
        spare = (_LOCK, ".partial-run.json")
        if folder.begun:
            _ = RunFolder(path).identity
        elif not (path.is_dir() and all(each.name in spare for each in path.iterdir())):
            raise UserError(f"{path}: exists and is not a run folder. Choose a new or empty one.")
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"{path}: another process is training in this folder.") from None
    try:
        if lost:
            log.warning("%s is missing or cut short, and is restored from the checkpoint.", folder.identity_path)
            write_atomically(folder.identity_path, lost)
        yield
    finally:
        lock.release()


def _lost_identity(folder: RunFolder) -> bytes:
    """Return the last checkpoint's copy of `run.json`, if the file is missing or is only the start of it."""
    left = folder.identity_path.read_bytes() if folder.identity_path.is_file() else b""
    if left.endswith(b"\n}") or not (saved := Checkpoints(folder.checkpoints).load()):
        return b""
    copy = saved.groups.get("results", {}).get("identity")
    return copy.tobytes() if copy is not None and copy.tobytes().startswith(left) else b""


def name_of(source: ConfigSource) -> str:
    return "run" if isinstance(source, Mapping | Config) else Path(source).stem


def new_folder(name: str) -> Path:
    """Make a folder under `runs/` that no other process has."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        with suppress(FileExistsError):
            (path := Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")).mkdir()
            break
    return path
