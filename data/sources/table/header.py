"""Finds the column names among the first records of a text table or a sheet."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from reshuffle.data.sources import Request
from reshuffle.data.sources.columns import ColumnNames, folded, is_position
from reshuffle.data.sources.table.lines import Record
from reshuffle.data.sources.table.suffixes import WORKBOOKS, suffix
from reshuffle.errors import UserError

HEAD_RECORDS = 100
"""How many records are looked at."""

_NO_HEADER = "If the file has no header row, set data.header: false."
_NUMBER = re.compile(r"\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*")


def is_unnamed(name: str) -> bool:
    """Whether `name` is that of a first column with no name: the row names of R, readr or pandas."""
    return re.fullmatch(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1", name, re.IGNORECASE) is not None


def has_header(request: Request) -> bool:
    return request.config.header and request.config.columns is None


@dataclass(frozen=True)
class Header:
    columns: ColumnNames
    width: int
    """Cells a row: more than the names where rows end in a separator."""
    first_line: int
    """Rows begin here or later."""
    record: Record | None
    notes: list[str]

    def fits(self, cells: list[str]) -> bool:
        named = len(self.columns.names)
        return len(cells) == named or (named < len(cells) <= self.width and filled_width(cells) <= named)

    def cells(self, record: Record, path: Path) -> list[str]:
        """Return the named cells of a row, which must have them all and no others."""
        named = len(self.columns.names)
        if not self.fits(record.cells):
            count = f"{len(record.cells)} field{'s' * (len(record.cells) != 1)}"
            other = "the header has" if self.record else "the table has"
            unit = "row" if suffix(path) in WORKBOOKS else "line"
            raise UserError(f"{path}, {unit} {record.line}: {count}, but {other} {named}.")
        return record.cells[:named]

    def is_repeated_by(self, record: Record) -> bool:
        """Whether `record` is the header again, as in files that were joined end to end."""
        own = self.record
        same = own is not None and (record.cells == own.cells or record.text == "\ufeff" + own.text)
        return same and not all(map(_NUMBER.fullmatch, record.cells))


def filled_width(cells: list[str]) -> int:
    """Return how many cells there are up to the last that holds something."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def usual_width(records: list[Record]) -> int:
    return Counter(len(record.cells) for record in records).most_common(1)[0][0]


def locate_header(records: list[Record], request: Request) -> int | None:
    """Return which record names the label or, where there need be none, a feature."""
    known = {folded(request.config.label or "")}
    if request.like:
        known |= {folded(name) for field in request.like.fields for name in field.columns}
    naming = [n for n, record in enumerate(records) if not known.isdisjoint(map(folded, record.cells))]
    # A title may hold the label's name too, but it fills few cells.
    fullest = max(map(_filled, records))
    return next((n for n in naming if 2 * _filled(records[n]) > fullest), naming[0] if naming else None)


def find_header(records: list[Record], path: Path, request: Request) -> Header:
    """Return the layout of a table that begins with `records`."""
    if not has_header(request):
        return _by_position(records, path, request)
    fullest = max(map(_filled, records))
    first_full = next(n for n, record in enumerate(records) if 2 * _filled(record) > fullest)
    place = locate_header(records, request)
    label = request.config.label or ""
    if place is not None and is_position(label) and (place > first_full or _is_data(records[place])):
        raise UserError(f'{path}: no header row names the column "{label}" (data.label). {_NO_HEADER}')
    place = first_full if place is None else place
    own, rows = records[place], records[place + 1 :]
    names = [" ".join(cell.split("\n")).strip() for cell in own.cells]
    notes = [f"{path.name}: the header is row {own.line}; what stands above it is skipped."] if place else []
    if place and names[0].startswith("# "):
        names[0] = names[0][2:]
    if _lacks_row_names(names, rows):
        names = ["", *names]
        notes.append(f"{path.name}: the header is one name short, so its first column is row names.")
    named = min(len(names), max(filled_width(cells) for cells in [names, *(row.cells for row in rows)]))
    names = [name or f"Unnamed: {number}" for number, name in enumerate(names[:named])]
    hint = _NO_HEADER if is_position(label) or any(map(_NUMBER.fullmatch, names)) else ""
    if suffix(path) in WORKBOOKS:
        hint = f"{hint} Only the first sheet is read.".strip()
    elif named == 1:
        hint = f"{hint} If the file has several columns, set data.separator.".strip()
    width = max(named, usual_width(rows) if rows else len(own.cells), len(own.cells))
    return Header(ColumnNames(names, path, hint=hint), width, own.line + own.text.count("\n") + 1, own, notes)


def _filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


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
    telling = rows[0].text.startswith('"') or (named > 1 and len(rows) > 2 and not fractions)
    return telling and len(firsts) == len(rows)


def _by_position(records: list[Record], path: Path, request: Request) -> Header:
    config, like = request.config, request.like
    width = usual_width(records)
    filled = min(width, max(filled_width(record.cells) for record in records))
    count = len(config.columns) if config.columns else like.reading["width"] if like else filled
    names = list(config.columns or map(str, range(count)))
    hint = "" if config.columns else "Columns go by position, since data.header is false."
    if like and not request.labelled and width == count - 1:
        names.remove(like.reading["label"])
    elif not filled <= count <= width:
        other = "data.columns names" if config.columns else "the training files have"
        raise UserError(f"{path}: rows have {filled} fields, but {other} {count}.")
    columns = ColumnNames(names, path, positional=len(names) == count, hint=hint)
    first = records[0]
    if config.columns and list(map(folded, first.cells[:count])) == list(map(folded, names)):
        return Header(columns, width, first.line + 1, first, [])
    return Header(columns, width, 1, None, [])
