"""Text files as blocks of whole lines, and lines as records of cells."""

import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from reshuffle.data.sources.table.suffixes import COMPRESSORS
from reshuffle.errors import UserError

MOST_CELL_CHARACTERS = 16 << 20
"""A quote that is still open after this many is taken for a stray one."""


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in a line feed."""

    text: str
    utf8: bytes
    line: int
    """The number of the first, from 1."""
    last: bool


def read_blocks(path: Path, encoding: str, size: int) -> Iterator[Block]:
    """Yield the text of `path`, about `size` characters at a time."""
    opener = import_module(COMPRESSORS.get(path.suffix.lower(), "io")).open
    advice = "Set data.encoding to the file's encoding, such as cp1252 or utf-16."
    try:
        # Undecodable bytes are let through as surrogates, which gives their place when encoding fails.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape") as file:
            line, ahead = 1, file.read(2).removeprefix("\ufeff")
            while ahead:
                text = "".join((ahead, file.read(size), file.readline()))
                ahead = file.read(1)
                text = text if text.endswith("\n") else text + "\n"
                try:
                    utf8, bad = text.encode(), text.find("\0")
                except UnicodeEncodeError as error:
                    bad = error.start
                if bad >= 0:
                    line += text.count("\n", 0, bad)
                    problem = "holds a NUL byte, so it is not" if text[bad] == "\0" else "is not"
                    raise UserError(f"{path}, line {line}: {problem} {encoding} text. {advice}")
                yield Block(text, utf8, line, not ahead)
                line += utf8.count(b"\n")
    except UnicodeError as error:
        raise UserError(f"{path}: is not {encoding} text. {advice}") from error
    except LookupError as error:
        raise UserError(f'data.encoding: "{encoding}" is not a text encoding that Python knows.') from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path}: cannot be read: {error}.") from error


@dataclass(frozen=True)
class Record:
    line: int
    cells: list[str]
    text: str
    """As it stands in the file, without its last line feed."""


def split_at_spaces(line: str) -> list[str]:
    """Return the cells between runs of spaces and tabs. Unlike `str.split`, a no-break space is not one."""
    return list(filter(None, line.replace("\t", " ").split(" ")))


class Splitter:
    """Cuts text into records. A quote counts only where it encloses a whole cell; any other is a character.

    The `csv` module cannot do this: after a stray quote it swallows rows or gives up.
    """

    def __init__(self, separator: str, width: int | None = None) -> None:
        self._separator, self._width = separator, width
        between = r" \t" if separator == " " else re.escape(separator)
        pad = "[ ]*" if separator == "\t" else r"[ \t]*"
        end = rf"(?:{pad}(\n)|[ \t]+)" if separator == " " else rf"{pad}(?:(\n)|{between})"
        inside = r'(?:[^"]++|"")*+'
        self._cell = re.compile(rf'{pad}(?:"({inside})"|([^{between}\n]*+)){end}')
        self._open = re.compile(rf'{pad}"{inside}\Z')
        self.rest = ""
        """After `records`: the text from a record on whose quote the next block may close."""

    def records(self, text: str, line: int, *, last: bool = True) -> Iterator[Record]:
        """Yield the records of `text`, which begins at `line`, except those with nothing in them."""
        start, self.rest = 0, ""
        while start < len(text):
            end = text.index("\n", start) + 1
            plain = text[start : end - 1]
            cells = split_at_spaces(plain) if self._separator == " " else plain.split(self._separator)
            if '"' in plain:
                quoted = self._quoted(text, start, len(text), last)
                if quoted is None:
                    self.rest = text[start:]
                    return
                # Cells seldom hold tabs, so a line with a full set of them is a row, whatever its quotes.
                whole = self._separator == "\t" and len(cells) == self._width
                if whole and "\t" in text[end : quoted[1]]:
                    quoted = self._quoted(text, start, end, True) or quoted
                if not whole or len(quoted[0]) == self._width:
                    cells, end = quoted
                plain = text[start : end - 1]
            if any(map(str.strip, cells)) or (plain == '""' and self._width == 1):
                yield Record(line, cells, plain)
            line += plain.count("\n") + 1
            start = end

    def _quoted(self, text: str, at: int, end: int, last: bool) -> tuple[list[str], int] | None:
        cells = []
        while match := self._cell.match(text, at, end):
            if match[1] is None and not last and end - at < MOST_CELL_CHARACTERS and self._open.match(text, at):
                return None
            cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
            at = match.end()
            if match[3]:
                break
        return cells, at
