"""What is done to the files of a store, on a disk or in a bucket. A reader never sees half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from reshuffle.buckets import Url
from reshuffle.data.sources.files import list_folder
from reshuffle.files import cache_folder, write_atomically


def is_writable(folder: Path) -> bool:
    """Root may write anywhere, but a folder that was made read-only is left alone. A bucket tells only when tried."""
    return isinstance(folder, Url) or (os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222))


def locked(folder: Path) -> AbstractContextManager[object]:
    """A bucket has no locks, and needs none: no file there is ever changed but the manifest, or removed."""
    return nullcontext() if isinstance(folder, Url) else FileLock(folder.with_suffix(".lock"), is_singleton=True)


def sizes_in(folder: Path) -> dict[Path, int]:
    try:
        return {file.path: file.size for file in list_folder(folder, folder)[0]}
    except FileNotFoundError:
        return {}


@contextmanager
def scratch_for(folder: Path) -> Iterator[Path]:
    """Yield an empty local folder, from which files can be published to `folder`."""
    parent = cache_folder("scratch") if isinstance(folder, Url) else folder
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def publish(written: Path, path: Path) -> None:
    """Move a finished file to `path`. A process that has an older one there mapped is not disturbed."""
    if isinstance(path, Url):
        path.upload(written)
        written.unlink()
    else:
        written.replace(path)


def write_whole(path: Path, content: bytes) -> None:
    if isinstance(path, Url):
        path.write_bytes(content)
    else:
        write_atomically(path, content, durable=False)


def link(other: Path, path: Path) -> None:
    """Put a file of another store at `path` too, without reading it."""
    if isinstance(path, Url) and isinstance(other, Url):
        path.copy_from(other)
    else:
        path.unlink(missing_ok=True)
        os.link(other, path)


def keep_only(paths: set[Path], folder: Path) -> None:
    """Remove all else from a local folder, and the folder if that is all."""
    if not paths:
        shutil.rmtree(folder)
        return
    for path in set(folder.iterdir()) - paths:
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
