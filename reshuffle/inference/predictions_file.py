"""Writes predictions as CSV."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from reshuffle.data.types import Array
from reshuffle.files import atomic_write

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def write_predictions(path: Path, parts: Iterable[dict[str, Array]]) -> int:
    """Write the columns of each part in turn, whole or not at all, and return the number of rows."""
    count = 0
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        for columns in parts:
            table = pa.table([*map(_as_texts, columns.values())], [*map(as_text, columns)])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not count))
            count += len(table)
    return count


def _as_texts(column: Array) -> Any:
    cells = pa.array(column)
    if not pa.types.is_string(cells.type):
        return cells
    coded = cells.dictionary_encode()
    return pa.array(map(as_text, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def as_text(cell: str) -> str:
    """Return `cell` so that a spreadsheet shows it rather than running it as a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not (_NUMBER.fullmatch(cell) or cell in ("+", "-")) else cell
