"""CSV and its relatives. Arrow parses tidy blocks; `Splitter` reads the others, and gives line numbers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from reshuffle.data.schema import Array
from reshuffle.data.sources import Request
from reshuffle.data.sources.table.cells import MISSING_NUMBERS
from reshuffle.data.sources.table.files import EmptyTable, Piece, Wanted
from reshuffle.data.sources.table.header import (
    HEAD_RECORDS,
    find_header,
    has_header,
    locate_header,
    usual_width,
)
from reshuffle.data.sources.table.lines import Block, Record, Splitter, read_blocks, split_at_spaces
from reshuffle.errors import UserError

# Rarest inside cells first.
_SEPARATORS = "\t;|, "
_HEAD_CHARACTERS = 1 << 16
_IN_NUMBER = re.compile(r"[^\w,;|]*[\d\s.]*(,[\d\s.]+)+([eE][-+]?\d+)?[^\w,;|]*")


class DelimitedFile:
    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self._encoding = request.config.encoding
        head = self._head()
        self.separator, records = _choose_separator(head, path, request)
        self._header = find_header(records, path, request)
        self.columns, self.notes = self._header.columns, self._header.notes
        self._places_matter = request.config.sequence is not None or not request.labelled

    def _head(self) -> str:
        """Return the first lines: several, however long they are."""
        head = ""
        for block in read_blocks(self.path, self._encoding, _HEAD_CHARACTERS):
            head += block.text
            if head.strip().count("\n") >= 8:
                break
        return head

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        places = {name: place for place, name in enumerate(self.columns.names)}
        chosen = [places[name] for name in wanted.columns]
        numbers = [places[name] for name in wanted.numbers]
        splitter = Splitter(self.separator, self._header.width)
        for block in read_blocks(self.path, self._encoding, wanted.size):
            if splitter.rest or block.line < self._header.first_line:
                block = self._from_first_row(block, splitter.rest)
            if len(places) == 1 and "\n\n" in block.text.strip():
                self.notes.append(f"{self.path.name}: skipped empty lines. Write NA for a missing value.")
            table = None if splitter.rest else self._parse_tidy(block, chosen, numbers, wanted.decimal)
            if table is None:
                empty = f"\n{self.separator * (self._header.width - 1)}\n"
                if self._places_matter and len(places) > 1 and empty in block.text.strip(empty):
                    self.notes.append(
                        f"{self.path.name}: skipped empty rows, which get no id. To keep one, write NA in it."
                    )
                rows = [self._header.cells(record, self.path) for record in self._rows(block, splitter)]
                cells = list(zip(*rows, strict=True)) or [()] * len(places)
                table = pa.table([pa.array(cells[place], pa.string()) for place in chosen], wanted.columns)
            yield table, partial(self._place, block)

    def _from_first_row(self, block: Block, rest: str) -> Block:
        """Return `block` with the `rest` of the one before, and without the header."""
        line = block.line - rest.count("\n")
        above = max(0, self._header.first_line - line)
        text = (rest + block.text).split("\n", above)[-1]
        return Block(text, text.encode(), line + above, block.last)

    def _rows(self, block: Block, splitter: Splitter) -> Iterator[Record]:
        for record in splitter.records(block.text, block.line, last=block.last):
            if self._header.is_repeated_by(record):
                self.notes.append(f"{self.path.name}: skipped rows that repeat the header.")
                continue
            lines = record.text.split("\n")
            if len(lines) > 1 and all(line.count(self.separator) == len(record.cells) - 1 > 0 for line in lines):
                self.notes.append(
                    f"{self.path.name}, line {record.line}: a quoted cell takes in {len(lines) - 1} "
                    "more line(s) that look like rows. If they are, remove the quote."
                )
            yield record

    def _place(self, block: Block, row: int) -> str:
        rows = self._rows(block, Splitter(self.separator, self._header.width))
        return f"line {next(islice(rows, row, None)).line}"

    def _parse_tidy(self, block: Block, chosen: list[int], numbers: list[int], decimal: str | None) -> pa.Table | None:
        """Return the chosen columns, or None unless Arrow is sure to read the block as `Splitter` would."""
        separator, header = self.separator, self._header
        if not separator.isascii() or ('"' in block.text and not _is_plainly_quoted(block.utf8, separator)):
            return None
        utf8 = block.utf8
        if separator == " " and '"' not in block.text:
            utf8 = "\n".join(" ".join(split_at_spaces(line)) for line in block.text.split("\n")).encode()
        names = [str(place) for place in range(header.width)]
        spare = names[len(self.columns.names) :]
        read = list(dict.fromkeys([*(names[place] for place in chosen), *spare]))
        for typed in [numbers, []] if numbers else [[]]:
            types = dict.fromkeys(read, pa.string()) | {names[place]: pa.float64() for place in typed}
            with suppress(pa.ArrowInvalid):
                table = csv.read_csv(
                    pa.BufferReader(utf8),
                    csv.ReadOptions(column_names=names, block_size=max(1 << 20, len(names) << 13)),
                    csv.ParseOptions(delimiter=separator),
                    csv.ConvertOptions(
                        column_types=types,
                        include_columns=read,
                        null_values=sorted(MISSING_NUMBERS),
                        decimal_point=decimal or ".",
                    ),
                )
                if self._hides_other_lines(block, table) or not all(_blanks(table[n]).all() for n in spare):
                    return None
                return table.select(range(len(chosen)))
        return None

    def _hides_other_lines(self, block: Block, table: pa.Table) -> bool:
        """Whether some rows of `table` may be empty rows, or the header again."""
        own = self._header.record
        all_text = all(kind == pa.string() for kind in table.schema.types)
        if own and all_text and own.text + "\n" in block.text:
            return True
        empty = _blanks(table[0])
        for number in range(1, table.num_columns):
            if not empty.any():
                break
            empty = empty & _blanks(table[number])
        return bool(empty.any())


def _blanks(column: pa.ChunkedArray) -> Array:
    blank = pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else column.is_null()
    return np.asarray(blank)


def _is_plainly_quoted(utf8: bytes, separator: str) -> bool:
    """Whether every quote encloses a whole cell on one line, or is doubled inside such a cell."""
    between = rf"\x{ord(separator):02x}"
    # Runs of spaces are one separator, which Arrow does not know.
    bare = r'[^" \t\n]+' if separator == " " else rf'[^"{between}\n]*'
    inside = r'[^"\t\n]' if separator == "\t" else r'[^"\n]'
    pattern = rf'\A(?:(?:"(?:{inside}|"")*"|{bare})[{between}\n])*\z'
    return bool(pc.match_substring_regex(pa.scalar(utf8, pa.large_binary()), pattern).as_py())


def _first_records(head: str, separator: str, *, last: bool) -> list[Record]:
    return list(islice(Splitter(separator).records(head, 1, last=last), HEAD_RECORDS))


def _choose_separator(head: str, path: Path, request: Request) -> tuple[str, list[Record]]:
    """Return the separator that best gives a header and rows of one width, and the first records."""
    given = request.config.separator
    if stated := re.match(r'"?sep=(.)"?\n', head):  # Excel's own hint
        given, head = given or stated[1], head[stated.end() - 1 :]
    ranked = []
    for separator in given or [mark for mark in _SEPARATORS if mark in head or mark == "\t"]:
        # The head may end inside a quoted cell, whose lines are no records.
        records = _first_records(head, separator, last=False) or _first_records(head, separator, last=True)
        if not records:
            raise EmptyTable(f"{path}: holds no rows.")
        place = locate_header(records, request) if has_header(request) else None
        rows = records[place or 0 :]
        width = usual_width(rows)
        even = sum(len(row.cells) == width for row in rows) / len(rows)
        if place is None:
            rank = (0, width > 1 and even > 0.5, even > 0.9)
        else:
            # Spaces cut up titles and sentences too, and any absent mark leaves one even column.
            rank = (1, width - 1 <= len(rows[0].cells) > 1 and separator != " ", even == 1)
        ranked.append((rank, separator, records))
    best = max(rank for rank, *_ in ranked)
    tied = {separator: records for rank, separator, records in ranked if rank == best}
    separator = _break_tie(tied, path, request) if best[:2] == (0, True) else next(iter(tied))
    return separator, tied[separator]


def _break_tie(tied: dict[str, list[Record]], path: Path, request: Request) -> str:
    """Choose among separators that all give even rows, where no header tells."""
    known = len(request.config.columns or ()) or (request.like.reading["width"] if request.like else None)
    marks = [mark for mark, records in tied.items() if usual_width(records) == known] or list(tied)
    first, rivals = marks[0], [mark for mark in marks[1:] if mark != " "]
    cells = [cell for record in tied[first] for cell in record.cells]
    # Tabs are not found inside cells, and commas are, as decimal marks.
    rivals = [mark for mark in rivals if first != "\t" and not all(_IN_NUMBER.fullmatch(x) for x in cells if mark in x)]
    if rivals and not has_header(request):
        raise UserError(f'{path}: both "{first}" and "{rivals[0]}" cut its rows evenly. Set data.separator.')
    return first
