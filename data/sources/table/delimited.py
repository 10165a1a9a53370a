"""CSV and its relatives. Arrow parses them; ours are the separator, the header and the rows that are not data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.sources.batch import BATCH_BYTES, CutInsideCell, Request, Segment, SourceBatch
from reshuffle.data.sources.names import refuse_too_many
from reshuffle.data.sources.table.blocks import Block, read_blocks
from reshuffle.data.sources.table.header import HEAD_RECORDS, Header, Record, find_header, locate_header, usual_width
from reshuffle.data.sources.table.quotes import Records
from reshuffle.data.types import MOST_COLUMNS, Array, Ids
from reshuffle.errors import UserError

_SEPARATORS = "\t;|, "  # rarest inside cells first
_HEAD_CHARACTERS = 1 << 16
_LONG_LINE = 1 << 20
_NARROW = 32  # each column costs a little in every batch, so a wider table gets larger batches
_STAND_IN = "\x1f"  # Arrow takes only a separator of one byte
_IN_NUMBER = re.compile(r"[^\w,;|]*[\d\s.]*(,[\d\s.]+)+([eE][-+]?\d+)?[^\w,;|]*")


def read(path: Path, request: Request) -> Iterator[SourceBatch]:
    given = request.config.separator or ""
    odd = b"" if given.isascii() else given.encode()

    def blocks(size: int, segment: Segment | None = None) -> Iterator[Block]:
        for block in read_blocks(path, request.config.encoding, size, segment):
            yield block._replace(utf8=block.utf8.replace(odd, _STAND_IN.encode())) if odd else block

    head = b""
    for block in blocks(_HEAD_CHARACTERS):
        if (head := head + block.utf8).strip().count(b"\n") >= 8 or len(head) > 8 * BATCH_BYTES:
            break
    separator, first_records = _choose_separator(head, _STAND_IN if odd else given, path, request)
    if not first_records:
        return
    header = find_header(first_records, path, request)
    selected, rest, segment = request.select(header.names), b"", request.segment or Segment(0, 1, 1)
    for utf8, line, last in blocks(BATCH_BYTES * min(8, 1 + header.width // _NARROW), request.segment):
        line -= rest.count(b"\n")
        above = 0 if segment.start else max(0, header.first_line - line)
        utf8 = (rest + utf8).split(b"\n", above)[-1]
        records = Records(
            utf8, separator, line + above, width=header.width, last=last and segment.stop == segment.count
        )
        if (rest := records.rest) and last:
            raise CutInsideCell
        if records.utf8:
            _note_swallowed_rows(records, separator, path, request)
            columns, rows, problems = _rows(records, header, path, request)
            if odd:
                columns = {name: pc.replace_substring(cells, _STAND_IN, given) for name, cells in columns.items()}
            table = pa.record_batch({name: columns[name] for name in selected})
            yield SourceBatch(table, header.names, [path], partial(_place, path, records, rows), separator, problems)


def _place(path: Path, records: Records, rows: Ids, row: int) -> str:
    return f"{path}, line {records.lines[rows[row]]}"


def _rows(
    records: Records, header: Header, path: Path, request: Request
) -> tuple[dict[str, pa.Array], Ids, dict[int, str]]:
    """Return the columns of the records that are rows, which records those are, and the rows that do not fit."""
    named = len(header.names.names)
    columns, uneven = _columns(records, header)
    empty = _equal(columns, [""] * len(columns)) & ~uneven
    if named == 1:  # there, "" is how programs write a missing value
        empty &= ~np.asarray(pc.equal(columns[0], "").fill_null(False))
    if empty.any() and (between := np.flatnonzero(np.logical_or.accumulate(~empty[::-1])[::-1] & empty)).size:
        if named == 1:
            request.notes.append(f"{path.name}: skipped empty lines. Write NA for a missing value.")
        elif (request.config.sequence or request.optional) and (records.widths[between] > 1).any():
            request.notes.append(f"{path.name}: skipped empty rows, which get no id. To keep one, write NA in it.")
    repeated = _equal(columns, header.repeated) if header.repeated else np.zeros_like(empty)
    if repeated.any():
        request.notes.append(f"{path.name}: skipped rows that repeat the header.")
    if spare := columns[named:]:
        uneven |= ~_equal(spare, [""] * len(spare))
    rows = np.flatnonzero(~empty & ~repeated)
    problems = {row: header.misfit(records.widths[rows[row]]) for row in np.flatnonzero(uneven[rows]).tolist()}
    if problems or len(rows) < len(empty):
        columns = [cells.take(pa.array(rows, mask=uneven[rows])) for cells in columns[:named]]
    return dict(zip(header.names.names, columns, strict=False)), rows, problems


def _columns(records: Records, header: Header) -> tuple[list[pa.Array], Array]:
    """Return a cell of each column for each record, and which records hold something in too few or many cells."""
    with suppress(pa.ArrowInvalid):
        table = records.table(header.width)
        return [column.combine_chunks() for column in table.columns], np.zeros(len(table), bool)
    cells, widths = records.cells(), records.widths
    starts = np.cumsum(widths) - widths
    filled = np.logical_or.reduceat(~_equal([cells], [""]), starts)
    columns = [cells.take(pa.array(starts + place, mask=widths <= place)) for place in range(header.width)]
    return columns, filled & ((widths < len(header.names.names)) | (widths > header.width))


def _equal(columns: Sequence[pa.Array], cells: Sequence[str]) -> Array:
    """Return which rows begin with `cells`, spaces aside."""
    equal = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=False):
        equal &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), cell).fill_null(not cell))
        if not equal.any():
            break
    return equal


def _note_swallowed_rows(records: Records, separator: str, path: Path, request: Request) -> None:
    """Two stray quotes can pass for one cell. That is no doubt where the file's writer plainly quotes its cells."""
    utf8, mark = records.utf8, separator.encode()
    if b'"' not in utf8 or re.search(b'(?:^|[\\n%b])"[^"\\n]*[^"\\n%b]"' % ((re.escape(mark),) * 2), utf8):
        return
    for row in np.flatnonzero(np.diff(records.lines) > 1).tolist():
        lines = utf8[records.starts[row] : records.starts[row + 1]].splitlines()
        if all(line.count(mark) == records.widths[row] - 1 > 0 for line in lines):
            request.notes.append(
                f"{path.name}, line {records.lines[row]}: a quoted cell takes in {len(lines) - 1} "
                "more line(s) that look like rows. If they are, remove the quote."
            )


def _first_records(head: bytes, separator: str, *, last: bool) -> list[Record]:
    """Return the first records that hold something."""
    records = Records(head, separator, 1, last=last)
    cells, ends = records.cells(), [0, *np.cumsum(records.widths).tolist()]
    likely = cells[: min(ends[: HEAD_RECORDS + 1][-1], 2 * MOST_COLUMNS)].fill_null("").to_pylist()

    def between(start: int, stop: int) -> list[str]:
        if stop <= len(likely):
            return list(likely[start:stop])
        return list(cells[start : min(stop, start + 2 * MOST_COLUMNS)].fill_null("").to_pylist())

    places = zip(pairwise(ends), pairwise(records.lines.tolist()), records.starts.tolist(), strict=False)
    every = (Record(between(*own), *lines, records.utf8.startswith(b'"', start)) for own, lines, start in places)
    return list(islice((record for record in every if record.filled), HEAD_RECORDS))


def _choose_separator(head: bytes, given: str, path: Path, request: Request) -> tuple[str, list[Record]]:
    """Return the separator that best gives a header and rows of one width, and the first records."""
    if stated := re.match(rb'"?sep=([\t -~])"?\n', head):  # Excel's own hint
        given, head = given or stated[1].decode(), head[stated.end() - 1 :]
    if len(top := head.lstrip().partition(b"\n")[0]) > _LONG_LINE:  # counted before anything is made of it
        marks = given or _SEPARATORS[: None if request.config.has_header else -1]
        refuse_too_many(max(map(re.sub(b'"[^"]*"', b"", top).count, marks.encode())) + 1, path)
    ranked: list[tuple[tuple[int, bool, bool], str, list[Record]]] = []
    for separator in given or [mark for mark in _SEPARATORS if mark.encode() in head or mark == "\t"][::-1]:
        if separator.encode() not in head and any(rank[:2] == (1, True) for rank, *_ in ranked):
            continue  # it can only give one column
        # The head may end inside a quoted cell, whose lines are no records.
        records = _first_records(head, separator, last=False) or _first_records(head, separator, last=True)
        if not records:
            return separator, []
        place = locate_header(records, request)
        rows = records[place or 0 :]
        width = usual_width(rows)
        even = sum(len(row.cells) == width for row in rows) / len(rows)
        if place is None:
            rank = (0, width > 1 and even > 0.5, even > 0.9)
        else:
            # Spaces cut up titles and sentences too, and any absent mark leaves one even column.
            rank = (1, width - 1 <= len(rows[0].cells) > 1 and separator != " ", even == 1)
        ranked.insert(0, (rank, separator, records))
    best = max(rank for rank, *_ in ranked)
    tied = {separator: records for rank, separator, records in ranked if rank == best}
    separator = _break_tie(tied, path, request) if best[:2] == (0, True) else next(iter(tied))
    return separator, tied[separator]


def _break_tie(tied: dict[str, list[Record]], path: Path, request: Request) -> str:
    """Choose among separators that all give even rows, where no header tells."""
    known = len(request.config.columns or request.trained_on)
    marks = [mark for mark, records in tied.items() if usual_width(records) == known] or list(tied)
    first, rivals = marks[0], [mark for mark in marks[1:] if mark != " "]
    cells = [cell for record in tied[first] for cell in record.cells]
    # Tabs are not found inside cells, and commas are, as decimal marks.
    rivals = [mark for mark in rivals if first != "\t" and not all(_IN_NUMBER.fullmatch(x) for x in cells if mark in x)]
    if rivals and not request.config.has_header:
        raise UserError(f'{path}: both "{first}" and "{rivals[0]}" cut its rows evenly. Set data.separator.')
    return first
