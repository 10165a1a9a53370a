"""Turns the files, folders and globs of a config into files."""

import glob
from collections.abc import Callable, Sequence
from pathlib import Path

from reshuffle.errors import UserError


def is_hidden(name: str) -> bool:
    """Whether `name` is a system's or an editor's own file or folder."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__")


def expand(path: Path) -> list[Path]:
    """Return `path` if it exists, and otherwise what it matches as a glob."""
    if path.exists():
        return [path]
    # The folders that exist are literal, whatever brackets their names hold.
    base = next(parent for parent in path.parents if parent.exists())
    matches = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207
    if not matches:
        raise UserError(f"{path}: no such file or folder.")
    return [base / match for match in matches]


def find_files(paths: Sequence[Path], wanted: Callable[[Path], bool], what: str) -> list[Path]:
    """Return each file once, sorted. Folders are searched at any depth for files that are `wanted`."""
    files: set[Path] = set()
    for path in paths:
        found: list[Path] = []
        for match in expand(path):
            found += _search(match, wanted, frozenset()) if match.is_dir() else [match]
        if not found:
            raise UserError(f"{path}: holds no {what}.")
        files.update(found)
    return sorted(files)


def _search(folder: Path, wanted: Callable[[Path], bool], above: frozenset[Path]) -> list[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return []
    found = []
    for path in folder.iterdir():
        if is_hidden(path.name):
            continue
        if path.is_dir():
            found += _search(path, wanted, above | {real})
        elif wanted(path):
            found.append(path)
    return found
