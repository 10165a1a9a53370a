"""Finds the files of one format among others, such as the JSON and licences that lie beside data."""

from collections.abc import Callable, Sequence
from pathlib import Path

from reshuffle.data.sources.finding import find_files, is_hidden
from reshuffle.errors import UserError


def find_wanted(paths: Sequence[Path], wanted: Callable[[Path], bool], what: str) -> list[Path]:
    """As `find_files`, but what a glob matches must be `wanted` too. A file named outright always is."""
    files = find_files(paths, wanted, what)
    if not all(path.exists() for path in paths):
        files = [file for file in files if file in paths or (not is_hidden(file.name) and wanted(file))]
    if not files:
        raise UserError(f"{paths[0]}: matches no {what}.")
    return files
