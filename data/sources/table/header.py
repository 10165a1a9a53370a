"""Finds the column names among the first records of a text table or a sheet."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from reshuffle.data.sources.batch import Request
from reshuffle.data.sources.names import ColumnNames, folded, is_position
from reshuffle.errors import UserError

HEAD_RECORDS = 100
"""How many records are looked at."""
_NO_HEADER = "If the file has no header row, set data.header: false."
_NUMBER = re.compile(r"\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*")


@dataclass
class Record:
    cells: list[str]
    line: int
    next_line: int
    quoted: bool = False
    """Whether its first cell is."""

    filled: int = field(init=False)
    """How many cells hold something."""

    def __post_init__(self) -> None:
        self.filled = sum(map(bool, map(str.strip, self.cells)))


@dataclass(frozen=True)
class Header:
    names: ColumnNames
    width: int
    """Cells in a row: more than the names where rows end in a separator."""
    record: Record | None

    @property
    def first_line(self) -> int:
        """Rows begin here or later."""
        return self.record.next_line if self.record else 1

    @property
    def repeated(self) -> list[str]:
        """The cells of a row that is the header again, as in joined files. None where they could be data."""
        cells = [cell.strip() for cell in self.record.cells] if self.record else []
        return [] if all(map(_NUMBER.fullmatch, cells)) else cells

    def misfit(self, fields: int) -> str:
        other = "the header has" if self.record else "the table has"
        return f"{fields} field{'s' * int(fields != 1)}, but {other} {len(self.names.names)}."


def filled_width(cells: list[str]) -> int:
    """Return how many cells there are up to the last that holds something."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def usual_width(records: list[Record]) -> int:
    return Counter(len(record.cells) for record in records).most_common(1)[0][0]


def locate_header(records: list[Record], request: Request) -> int | None:
    """Return which record names the label or, where there need be none, a feature."""
    if not request.config.has_header:
        return None
    known = set(map(folded, [*request.config.labels, *request.trained_on]))
    # A title may hold the label's name too, but it fills few cells.
    fullest = max(record.filled for record in records)
    places = sorted(range(len(records)), key=lambda n: 2 * records[n].filled <= fullest)
    return next((n for n in places if not known.isdisjoint(map(folded, records[n].cells))), None)


def find_header(records: list[Record], path: Path, request: Request, hint: str = "") -> Header:
    """Return the layout of a table that begins with `records`. `hint` is for a column that is not found."""
    if not request.config.has_header:
        return _by_position(records, path, request)
    fullest = max(record.filled for record in records)
    first_full = next(n for n, record in enumerate(records) if 2 * record.filled > fullest)
    place = locate_header(records, request)
    label = request.config.labels[0]
    if place is not None and is_position(label) and (place > first_full or _is_data(records[place])):
        raise UserError(f'{path}: no header row names the column "{label}" (data.label). {_NO_HEADER}')
    place = first_full if place is None else place
    own, rows = records[place], records[place + 1 :]
    names = [" ".join(cell.split("\n")).strip() for cell in own.cells]
    if place:
        request.notes.append(f"{path.name}: the header is row {own.line}; what stands above it is skipped.")
    if place and names[0].startswith("# "):
        names[0] = names[0][2:]
    if _lacks_row_names(names, rows):
        names = ["", *names]
        request.notes.append(f"{path.name}: the header is one name short, so its first column is row names.")
    named = min(len(names), max(filled_width(cells) for cells in [names, *(row.cells for row in rows)]))
    names = [name or f"Unnamed: {number}" for number, name in enumerate(names[:named])]
    hint = hint or "If the file has several columns, set data.separator." * (named == 1)
    if is_position(label) or any(map(_NUMBER.fullmatch, names)):
        hint = f"{_NO_HEADER} {hint}"
    width = max(named, usual_width(rows) if rows else len(own.cells), len(own.cells))
    return Header(ColumnNames(names, path, hint=hint), width, own)


def _is_data(record: Record) -> bool:
    """Whether the numbers in a record are no plausible names, as 0, 1, 2 or a run of years would be."""
    numbers = [cell.strip() for cell in record.cells if _NUMBER.fullmatch(cell)]
    return not all(map(is_position, numbers)) or sorted(set(numbers), key=int) != numbers


def _lacks_row_names(names: list[str], rows: list[Record]) -> bool:
    """Whether each row begins with a name of its own that the header does not count, as R writes."""
    named = filled_width(names)
    if not (names[0] and rows and usual_width(rows) == len(rows[0].cells) == len(names) + 1):
        return False
    if max(filled_width(row.cells) for row in rows) != named + 1:
        return False
    firsts = {row.cells[0].strip() for row in rows}
    fractions = any(_NUMBER.fullmatch(first) and not first.isdigit() for first in firsts)
    telling = rows[0].quoted or (named > 1 and len(rows) > 2 and not fractions)
    return telling and len(firsts) == len(rows)


def _by_position(records: list[Record], path: Path, request: Request) -> Header:
    config, first = request.config, records[0]
    width = usual_width(records)
    filled = min(width, max(filled_width(record.cells) for record in records))
    names = list(config.columns or request.trained_on or map(str, range(filled)))
    count = len(names)
    if request.optional and width == count - len(request.optional):
        names = [name for name in names if name not in request.optional]
    elif not filled <= count <= width:
        other = "data.columns names" if config.columns else "the training files have"
        raise UserError(f"{path}: rows have {filled} fields, but {other} {count}.")
    hint = "" if config.columns else "Columns go by position, since data.header is false."
    spelt_out = config.columns and list(map(folded, first.cells[:count])) == list(map(folded, names))
    return Header(
        ColumnNames(names, path, positional=len(names) == count, hint=hint), width, first if spelt_out else None
    )
