"""The first visible sheet of an Excel workbook. A formula counts as the value that was last saved for it."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pyarrow as pa
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from reshuffle.buckets import Url
from reshuffle.data.sources.batch import BATCH_BYTES, Request, SourceBatch
from reshuffle.data.sources.table.header import HEAD_RECORDS, Record, filled_width, find_header
from reshuffle.data.sources.table.values import column_of, spell
from reshuffle.errors import UserError, listed

Row = tuple[int, list[Any]]
Area = tuple[int, int, int, int]
"""The first column and row, and the last, from 1."""

_MOST_CELL_BYTES = 1 << 20  # Excel itself stops at 32,767 characters
_MOST_SHARED_BYTES = 1 << 29  # all but the sheets is held in memory
_MERGED = re.compile(rb'mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')


def read(path: Path, request: Request) -> Iterator[SourceBatch]:
    try:
        saved = io.BytesIO(path.read_bytes()) if isinstance(path, Url) else path
        with ZipFile(saved) as archive:
            merged = {member: _scan(archive, member, path) for member in archive.namelist() if member.endswith(".xml")}
        reader = ExcelReader(saved, read_only=True, data_only=True)
        with reader.archive:
            with warnings.catch_warnings(action="ignore"):  # about styles and the like, which are not read
                reader.read()
            stored = request.config.workbook == "stored"
            sheet, *others = (sheet for sheet in reader.wb.worksheets if stored or sheet.sheet_state == "visible")
            if unread := [each.title for each in others if (each.max_row or 2) > 1]:
                request.notes.append(f'{path.name}: only the sheet "{sheet.title}" is read, and not {listed(unread)}.')
            sheet.reset_dimensions()  # some programs state too small a size, which would hide rows
            member = next(link.target for each, link in reader.parser.find_sheets() if each.name == sheet.title)
            rows = ((number, list(row)) for number, row in enumerate(sheet.iter_rows(values_only=True), 1))
            yield from _batches(rows, set() if stored else merged[member], path, request)
    except UserError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise UserError(f"{path}: cannot be read as a workbook: {error}.") from error


def _scan(archive: ZipFile, member: str, path: Path) -> set[Area]:
    """Return the merged areas, which openpyxl gives only for a sheet held whole. Refuse what it could not hold."""
    if "worksheets/" not in member and archive.getinfo(member).file_size > _MOST_SHARED_BYTES:
        raise UserError(f"{path}: its texts are past the limit of {_MOST_SHARED_BYTES >> 20} MiB. Save it as CSV.")
    areas, tail = set(), b""
    with archive.open(member) as file:
        while block := file.read(_MOST_CELL_BYTES):
            if len(block) == _MOST_CELL_BYTES and b"<" not in block:
                raise UserError(f"{path}: a cell is past the limit of {_MOST_CELL_BYTES >> 20} MiB.")
            areas |= {range_boundaries(area.decode()) for area in _MERGED.findall(tail + block)}
            tail = block[-64:]
    return areas


def _batches(rows: Iterator[Row], merged: set[Area], path: Path, request: Request) -> Iterator[SourceBatch]:
    seen: list[Row] = []
    head: dict[int, list[str]] = {}
    for number, row in rows:
        if width := filled_width(cells := list(map(spell, row))):
            head[number] = cells[:width]
            seen.append((number, row))
        if len(head) == HEAD_RECORDS:
            break
    if not head:
        return
    width = max(map(len, head.values()))
    records = [Record(cells + [""] * (width - len(cells)), number, number + 1) for number, cells in head.items()]
    header = find_header(records, path, request, "Only the first visible sheet is read.")
    named, selected = len(header.names.names), set(request.select(header.names))
    body = (row for row in chain(seen, rows) if row[0] >= header.first_line)
    filled = _unmerged(body, [area for area in merged if area[1] >= header.first_line], named)
    while batch := list(islice(filled, max(16, BATCH_BYTES // (32 * named)))):
        problems = {place: header.misfit(len(row)) for place, (_, row) in enumerate(batch) if len(row) > named}
        columns = {
            name: column_of([None if len(row) > named else row[place] for _, row in batch], request.config.decimal)
            for place, name in enumerate(header.names.names)
            if name in selected
        }
        place = partial(_place, path, [number for number, _ in batch])
        yield SourceBatch(pa.record_batch(columns), header.names, [path], place, problems=problems)


def _unmerged(rows: Iterable[Row], merged: list[Area], width: int) -> Iterator[Row]:
    """Yield the rows that hold something, at least `width` wide, with a merged area's value in each of its cells."""
    waiting = sorted(merged, key=lambda area: -area[1])
    current: dict[Area, Any] = {}
    for number, row in rows:
        used = filled_width([spell(value) for value in row])
        row = [*row[:used], *[None] * (width - used)]
        while waiting and waiting[-1][1] <= number:
            area = waiting.pop()
            current[area] = row[area[0] - 1] if area[0] <= width else None
        current = {area: value for area, value in current.items() if area[3] >= number}
        for (first, _, last, _), value in current.items() if used else ():
            row[first - 1 : min(last, width)] = [value] * (min(last, width) - first + 1)
        if used:
            yield number, row


def _place(path: Path, numbers: list[int], row: int) -> str:
    return f"{path}, row {numbers[row]}"
