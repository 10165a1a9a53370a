"""`--run-dir`: the folder to train in, whether the user names it or not."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from reshuffle.config import Config, ConfigSource
from reshuffle.data.frames import naming_frames
from reshuffle.errors import UserError
from reshuffle.training.backends import Cluster
from reshuffle.training.run_folder import RunFolder
from reshuffle.training.signals import Interrupted


@contextmanager
def open_run(path: str | os.PathLike[str] | None, config: Config, named_after: ConfigSource) -> Iterator[RunFolder]:
    """Yield the folder to train in, with other processes kept out. With no `path`, it is a new one in `runs/`."""
    cluster = Cluster.find(config.train)
    if cluster.workers > 1 and path is None:
        raise UserError("--run-dir: is required with several workers. Give all the same folder, on a shared disk.")
    folder = RunFolder(new_folder(name_of(named_after)) if path is None else Path(path))
    is_ours = path is None or not folder.path.exists()
    try:
        with folder.writing() if cluster.rank == 0 else nullcontext(), naming_frames(config.data):
            try:
                yield folder
            finally:
                if is_ours and cluster.rank == 0:
                    folder.remove_if_unused()
    except Interrupted as interruption:
        interruption.add_note(f"Run the same command with --run-dir {shlex.quote(str(folder.path))} to carry on.")
        raise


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
