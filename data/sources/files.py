"""Turns the files, folders and globs of a config into files."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import fsspec
from fsspec.utils import glob_translate

from reshuffle.errors import UserError

_FILES = fsspec.filesystem("file")
_STORE = re.compile(r"[a-z]+-[0-9a-f]{16}")
_NOT_DATA = ("__MACOSX", "__pycache__", "_temporary", "_delta_log", "_spark_metadata", "@eaDir")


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
        status = path.stat()
        return cls(path, root or path.parent, status.st_size, _stamp(status))

    def is_unchanged(self) -> bool:
        try:
            return _stamp(self.path.stat()) == self.stamp
        except OSError:
            return False

    @property
    def folders(self) -> tuple[str, ...]:
        """Those between `root` and the file."""
        return self.path.parts[len(self.root.parts) : -1]


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def find_files(
    paths: Sequence[Path], wanted: Callable[[Path], bool], what: str, *, sift_globs: bool = True
) -> list[SourceFile]:
    """Return each file once, sorted, part-2 before part-10. Folders are searched for files that are `wanted`.

    A file named outright is always taken. Without `sift_globs`, so is any that a glob matches.
    """
    files: dict[Path, SourceFile] = {}
    for path in paths:
        if path.is_file():
            found = [SourceFile.at(path)]
        elif path.is_dir():
            found = [file for file in _walk(path, path) if wanted(file.path)]
        else:
            found = [file for file, named in _glob(path) if (named and not sift_globs) or wanted(file.path)]
        if not found:
            raise UserError(f"{path}: {'holds' if path.exists() else 'matches'} no {what}.")
        files |= {file.path: file for file in found}
    return [files[path] for path in sorted(files, key=lambda path: [*map(_naturally, path.parts)])]


@lru_cache(maxsize=256)
def _naturally(name: str) -> tuple[list[Any], str]:
    return [int(run) if place % 2 else run for place, run in enumerate(re.split(r"([0-9]+)", name))], name


def _glob(path: Path) -> list[tuple[SourceFile, bool]]:
    """Return the files that match, or lie in a folder that does, and whether each matches itself."""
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
    real = folder.resolve()
    for info in () if real in above else _FILES.ls(folder, detail=True):
        path = folder / info["name"].rpartition("/")[2]
        if path.name.startswith((".", "~$")) or path.name in _NOT_DATA or (info["islink"] and not path.exists()):
            continue
        info = _FILES.info(path) if info["islink"] else info
        if info["type"] == "file":
            yield SourceFile.at(path, root)
        elif info["type"] == "directory" and enter(path) and not _is_ours(path):
            yield from _walk(path, root, enter, above | {real})


def _is_ours(folder: Path) -> bool:
    """Whether `folder` is a store or a run, whose files look like data."""
    return bool(_STORE.fullmatch(folder.name)) or all((folder / name).exists() for name in ("run.json", "checkpoints"))
