"""Turns the files, folders and globs of a config into files."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from fsspec.utils import glob_translate

from reshuffle.buckets import Url
from reshuffle.errors import UserError

_STORE = re.compile(r"[a-z]+-[0-9a-f]{16}")
_NOT_DATA = ("__MACOSX", "__pycache__", "_temporary", "_delta_log", "_spark_metadata", "@eaDir", "$RECYCLE.BIN")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    root: Path
    """The folder that it was found in: the given one, or the part of a glob that has no wildcard."""
    size: int
    stamp: str
    """Changes whenever the contents do. The change time catches an edit that restores the modification time."""
    columns: Mapping[str, str | None] = field(default_factory=dict)
    """Cells that its folders give to all its rows, such as a class or a partition."""

    @classmethod
    def at(cls, path: Path, root: Path | None = None) -> Self:
        return cls(path, root or path.parent, *_size_and_stamp(path.info() if isinstance(path, Url) else path.stat()))

    def is_unchanged(self) -> bool:
        try:
            return self.at(self.path, self.root).stamp == self.stamp
        except OSError:
            return False

    @property
    def folders(self) -> tuple[str, ...]:
        """Those between `root` and the file."""
        return self.path.parts[len(self.root.parts) : -1]


def _size_and_stamp(status: os.stat_result | Mapping[str, Any]) -> tuple[int, str]:
    """`status` is a local file's, or what fsspec says of an object."""
    if isinstance(status, os.stat_result):
        return status.st_size, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    version = next(status[key] for key in ("ETag", "crc32c", "created") if key in status)
    return status["size"], f"{status['size']} {version}".replace('"', "")


def find_files(
    paths: Sequence[Path], wanted: Callable[[SourceFile], bool], what: str, *, sift_globs: bool = True
) -> list[SourceFile]:
    """Return each file once, sorted, part-2 before part-10. Folders are searched for files that are `wanted`.

    A file named outright is always taken. Without `sift_globs`, so is any that a glob matches.
    """
    files: dict[Path, SourceFile] = {}
    for path in paths:
        if path.is_file():
            found = [SourceFile.at(path)]
        elif path.is_dir():
            found = [file for file in _walk(path, path) if wanted(file)]
        else:
            found = [file for file, named in _glob(path) if (named and not sift_globs) or wanted(file)]
        if not found:
            raise UserError(f"{path}: {'holds' if path.exists() else 'matches'} no {what}.")
        files |= {file.path: file for file in found}
    return [files[path] for path in sorted(files, key=lambda path: [*map(_naturally, path.parts)])]


@lru_cache(maxsize=256)
def _naturally(name: str) -> tuple[list[Any], str]:
    return [int(run) if place % 2 else run for place, run in enumerate(re.split(r"([0-9]+)", name))], name


def _glob(path: Path) -> list[tuple[SourceFile, bool]]:
    """Return the files that match, or lie in a folder that does, and whether each matches itself."""
    if isinstance(path, Url):
        path.mkdir()  # which refuses a bucket that is not there
    # The folders that exist are literal, whatever brackets their names hold.
    root = next(parent for parent in path.parents if parent.exists())
    steps = path.relative_to(root).parts
    patterns = [re.compile(glob_translate("/".join(steps[:count]))) for count in range(1, len(steps) + 1)]
    fixed = steps.index("**") if "**" in steps else len(steps)

    def may_hold(folder: Path) -> bool:
        names = folder.relative_to(root).parts[:fixed]
        return not names or bool(patterns[len(names) - 1].match("/".join(names)))

    found = []
    for file in _walk(root, root, may_hold) if root.is_dir() else ():
        name = file.path.relative_to(root)
        matches = [bool(patterns[-1].match(each.as_posix())) for each in (name, *name.parents[:-1])]
        found += [(file, matches[0])] if any(matches) else []
    if not found:
        raise UserError(f"{path}: no such file or folder.")
    return found


def _walk(
    folder: Path, root: Path, enter: Callable[[Path], bool] = lambda _: True, above: frozenset[Path] = frozenset()
) -> Iterator[SourceFile]:
    """Yield the files at any depth, but no system's, store's or run's. fsspec's own search skips linked folders."""
    real = folder if isinstance(folder, Url) else folder.resolve()
    files, folders = ([], []) if real in above else list_folder(folder, root)
    if folder != root and "run.json" in (x.path.name for x in files) and folder / "checkpoints" in folders:
        return
    yield from (file for file in files if _may_be_data(file.path.name))
    for path in folders:
        if _may_be_data(path.name) and not _STORE.fullmatch(path.name) and enter(path):
            yield from _walk(path, root, enter, above | {real})


def _may_be_data(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in _NOT_DATA


def list_folder(folder: Path, root: Path) -> tuple[list[SourceFile], list[Path]]:
    """Return the files in `folder`, and the folders. A broken link is neither."""
    files, folders = [], list[Path]()
    if isinstance(folder, Url):
        for url, info in folder.listing():
            if info["type"] == "file" and not info["name"].endswith("/"):
                files.append(SourceFile(url, root, *_size_and_stamp(info)))
            else:
                folders.append(url)
        return files, folders
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # it has just gone
                if entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (it never raises)
                    continue
                if entry.is_file():
                    files.append(SourceFile(folder / entry.name, root, *_size_and_stamp(entry.stat())))
                elif entry.is_dir():
                    folders.append(folder / entry.name)
    return files, folders
