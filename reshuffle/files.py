"""Paths as a user means them, and writes that a kill or a full disk cannot leave half done."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


@contextmanager
def atomic_write(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` only if the block finishes.

    `durable` waits for the disk first, so that the new file outlasts a power cut too.
    """
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with atomic_write(path, durable=durable) as scratch:
        scratch.write_bytes(content)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def absolute(path: str | Path, folder: Path = Path()) -> Path:
    """Return what a user means by `path` in `folder`."""
    return (folder / os.path.expanduser(path)).resolve()  # noqa: PTH111  (Path's raises for an unknown ~user)


def cache_folder(name: str) -> Path:
    """Return a folder of the user's cache, made if need be. No one else may read it, since it holds their data."""
    folder = Path(os.environ.get("RESHUFFLE_CACHE_DIR") or user_cache_path("reshuffle"), name).expanduser().absolute()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder
