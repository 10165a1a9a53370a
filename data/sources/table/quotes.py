"""Makes untidy delimited text into what Arrow's parser reads rightly.

After a stray quote, any CSV parser swallows rows. Here a quote counts only where it encloses a whole cell.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from reshuffle.data.threads import cached
from reshuffle.data.types import Array, Ids

MOST_CELL_CHARACTERS = 16 << 20
"""A quote that is still open after this many is taken for a stray one."""
_QUOTE, _LINE_FEED = b'"\n'


class Records:
    """The whole records of a block, with every quote in its place."""

    def __init__(self, utf8: bytes, separator: str, line: int, *, width: int = 0, last: bool = True) -> None:
        self.rest = b""
        """The text from a record on whose quote the next block may close."""
        if b'"' in utf8 and not _is_plainly_quoted(utf8, separator):
            text, rest = _requoted(utf8.decode(), separator, width, last=last)
            utf8, self.rest = text.encode(), rest.encode()
        self.utf8 = _single_spaced(utf8) if separator == " " else utf8
        self._separator, self._line = separator, line

    @cached
    def _cuts(self) -> tuple[Ids, Ids]:
        """Where the separators stand, and where the records end."""
        raw = np.frombuffer(self.utf8, np.uint8)
        outside = _outside_quotes(raw)
        return np.flatnonzero((raw == ord(self._separator)) & outside), np.flatnonzero((raw == _LINE_FEED) & outside)

    @cached
    def widths(self) -> Ids:
        return np.diff(np.searchsorted(*self._cuts), prepend=0) + 1

    @cached
    def starts(self) -> Ids:
        """Where each record begins, and then where the last one ends."""
        return np.concatenate([[0], self._cuts[1] + 1])

    @cached
    def lines(self) -> Ids:
        """The line that each record begins on, and then the one after the last."""
        return self._line + np.searchsorted(
            np.flatnonzero(np.frombuffer(self.utf8, np.uint8) == _LINE_FEED), self.starts
        )

    def table(self, width: int) -> pa.Table:
        """Return a row of text for each record, null where empty. Raise ArrowInvalid unless all are `width` wide."""
        return _parse(self.utf8, self._separator, width, max(1 << 20, width << 13))

    def cells(self) -> pa.Array:
        """Return the cells of all the records, end to end, however many each has."""
        raw = np.frombuffer(self.utf8, np.uint8).copy()
        raw[self._cuts[0]] = _LINE_FEED
        if not len(raw):
            return pa.array([], pa.string())
        return _parse(raw, self._separator, 1, len(raw) + 1)[0].combine_chunks()


def _parse(utf8: bytes | Array, separator: str, width: int, block_size: int) -> pa.Table:
    names = [str(place) for place in range(width)]
    return csv.read_csv(
        pa.BufferReader(pa.py_buffer(utf8)),
        csv.ReadOptions(column_names=names, block_size=block_size),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=not isinstance(utf8, bytes) or b'"' in utf8,
            ignore_empty_lines=False,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )


def _outside_quotes(raw: Array) -> Array:
    outside: Array = ~np.logical_xor.accumulate(raw == _QUOTE)
    return outside


def _is_plainly_quoted(utf8: bytes, separator: str) -> bool:
    """Whether every quote encloses a whole cell, or is doubled inside such a cell."""
    between = r" \t" if separator == " " else rf"\x{ord(separator):02x}"
    inside = r'[^"\t]' if separator == "\t" else '[^"]'
    pattern = rf'\A(?:(?:"(?:{inside}|"")*"|[^"{between}\n]*)[{between}\n])*\z'
    return bool(pc.match_substring_regex(pa.scalar(utf8, pa.large_binary()), pattern).as_py())


def _requoted(text: str, separator: str, width: int, *, last: bool) -> tuple[str, str]:
    """Return `text` with no spaces round quoted cells and with stray quotes escaped, and its unfinished end."""
    ends = r" \t\n" if separator == " " else rf"{re.escape(separator)}\n"
    pad = {" ": "", "\t": " *+"}.get(separator, r"[ \t]*+")
    end_of_cell = re.compile(rf"[{ends}]")
    quoted = rf'{pad}(?P<quoted>"(?:[^"]++|"")*+(?:"(?={pad}[{ends}])|(?P<open>\Z))){pad}'
    with_quote = re.compile(rf'(?<![^{ends}])(?:{quoted}|[^{ends}"]*+")')
    pieces, done, record = [], 0, 0
    while cell := with_quote.search(text, done):
        record = text.rfind("\n", done, cell.start()) + 1 or record
        if cell["open"] is not None and not last and len(cell[0]) < MOST_CELL_CHARACTERS:
            return _requoted(text[:record], separator, width, last=True)[0], text[record:]
        sound = cell["quoted"] and cell["open"] is None
        if sound and separator == "\t" and "\t" in cell["quoted"]:
            # Cells seldom hold tabs, so a line with a full set of them is a row, whatever its quotes.
            sound = text.count("\t", record, text.index("\n", cell.start())) != width - 1
        literal = "" if sound else text[cell.start() : next(end_of_cell.finditer(text, cell.start())).start()]
        pieces += [text[done : cell.start()], cell["quoted"] if sound else '"' + literal.replace('"', '""') + '"']
        done = cell.end() if sound else cell.start() + len(literal)
    return "".join([*pieces, text[done:]]), ""


def _single_spaced(utf8: bytes) -> bytes:
    """Return the text with one space for each run of spaces and tabs between cells, and none at a line's ends."""
    raw = np.frombuffer(utf8, np.uint8)
    blank = ((raw == ord(" ")) | (raw == ord("\t"))) & _outside_quotes(raw)
    kept = ~blank | np.append(False, ~blank & (raw != _LINE_FEED))[:-1]
    raw, blank = np.where(blank, np.uint8(ord(" ")), raw)[kept], blank[kept]
    return bytes(raw[~(blank & np.append(raw == _LINE_FEED, False)[1:])].data)
