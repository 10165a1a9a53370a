"""Turns the files, folders and globs of a config into files."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from reshuffle.errors import UserError

_STORE = re.compile(r"[a-z]+-[0-9a-f]{16}")


def is_hidden(name: str) -> bool:
    """Whether `name` is a system's or an editor's own file or folder."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__")


def _is_ours(folder: Path) -> bool:
    """Whether `folder` is a store or a run, whose files look like data."""
    return bool(_STORE.fullmatch(folder.name)) or all((folder / name).exists() for name in ("run.json", "checkpoints"))


def expand(path: Path) -> list[Path]:
    """Return `path` if it exists, and otherwise what it matches as a glob."""
    if path.exists():
        return [path]
    # The folders that exist are literal, whatever brackets their names hold.
    base = next(parent for parent in path.parents if parent.exists())
    matches = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207
    if not matches:
        raise UserError(f"{path}: no such file or folder.")
    folders = {folder for match in matches for folder in Path(match).parents[:-1]}
    ours = {folder for folder in folders if _is_ours(base / folder)}
    return [base / match for match in matches if not ours or ours.isdisjoint(Path(match).parents)]


def find_files(
    paths: Sequence[Path], wanted: Callable[[Path], bool], what: str, *, sift_globs: bool = True
) -> list[Path]:
    """Return each file once, sorted. Folders are searched at any depth for files that are `wanted`.

    A file named outright is always taken. Without `sift_globs`, so is any that a glob matches.
    """
    files: set[Path] = set()
    for path in paths:
        found: list[Path] = []
        for match in expand(path):
            if match.is_dir():
                found += [] if match != path and _is_ours(match) else _search(match, wanted, frozenset())
            elif match == path or (not is_hidden(match.name) and (not sift_globs or wanted(match))):
                found.append(match)
        if not found:
            raise UserError(f"{path}: {'holds' if path.exists() else 'matches'} no {what}.")
        files.update(found)
    return sorted(files, key=lambda file: file.parts)


def _search(folder: Path, wanted: Callable[[Path], bool], above: frozenset[Path]) -> list[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return []
    found = []
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not is_hidden(entry.name)]
    for entry in visible:
        path = folder / entry.name
        if entry.is_dir():
            found += [] if _is_ours(path) else _search(path, wanted, above | {real})
        elif entry.is_file() and wanted(path):
            found.append(path)
    return found
