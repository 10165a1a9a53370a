"""The first sheet of an Excel workbook. A formula counts as the value that was last saved for it."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa

from reshuffle.data.sources import Request
from reshuffle.data.sources.table.files import EmptyTable, Piece, Wanted, column_of, spell
from reshuffle.data.sources.table.header import HEAD_RECORDS, filled_width, find_header
from reshuffle.data.sources.table.lines import Record
from reshuffle.errors import UserError


class WorkbookFile:
    separator = ""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self._decimal = path, request.config.decimal
        head = [record for record, _ in islice(self._rows(0), HEAD_RECORDS)]
        if not head:
            raise EmptyTable(f"{path}: its first sheet holds no rows.")
        width = max(len(record.cells) for record in head)
        self._header = find_header([record for record, _ in islice(self._rows(width), len(head))], path, request)
        self.columns, self.notes = self._header.columns, self._header.notes

    def _rows(self, width: int) -> Iterator[tuple[Record, list[Any]]]:
        """Yield each row that holds something, at least `width` wide, as text and as typed."""
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and the like, which are not read
                book = openpyxl.load_workbook(self.path, read_only=True, data_only=True)
            with closing(book):
                sheet = book.worksheets[0]
                sheet.reset_dimensions()  # some programs state too small a size, which would hide rows
                for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                    cells = [spell(value, None) for value in row]
                    if filled := filled_width(cells):
                        padding = max(0, width - filled)
                        yield (
                            Record(number, cells[:filled] + [""] * padding, ""),
                            [*row[:filled], *[None] * padding],
                        )
        except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
            raise UserError(f"{self.path}: cannot be read as a workbook: {error}.") from error

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        header, places = self._header, {name: place for place, name in enumerate(self.columns.names)}
        rows = (row for row in self._rows(len(places)) if row[0].line >= header.first_line)
        while batch := list(islice(rows, max(16, wanted.size // (32 * len(places))))):
            for record, _ in batch:
                header.cells(record, self.path)
            columns = [column_of([row[places[name]] for _, row in batch], self._decimal) for name in wanted.columns]
            yield pa.table(columns, wanted.columns), partial(_place, [record.line for record, _ in batch])


def _place(numbers: list[int], row: int) -> str:
    return f"row {numbers[row]}"
