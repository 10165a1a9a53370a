"""What the cells of a chunk say: as numbers, and as spellings."""

from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.schema import Array
from reshuffle.data.sources.table.files import Chunk, is_numeric
from reshuffle.data.text import MISSING_CELLS
from reshuffle.errors import UserError

MISSING_NUMBERS = MISSING_CELLS | {
    "None",
    "none",
    "na",
    "NAN",
    "-nan",
    "Null",
    "-",
    "--",
    "–",
    "—",
    ".",
    "..",
}
"""Among numbers, these too stand for no value."""

_CURRENCY = r"[\p{Sc}]\p{Zs}?"
_DRESSINGS = (
    (r"\x{2212}", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (rf"^([-+]?){_CURRENCY}|\p{{Zs}}?[%\p{{Sc}}]$", r"\1"),
)
_GAP = r"[\p{Zs}'’]"


class CellError(UserError):
    """A cell does not fit the plan, which a survey of the remaining rows may yet change."""


def matches(words: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(words, pattern))


def spelt(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a typed column as a clean CSV file would hold it: 3, not 3.0, and nothing for a null."""
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type):
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        text = pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(pa.string()), text)
        text = pc.if_else(pc.is_nan(column), "", text)
    return text.fill_null("") if text.null_count else text


class Words:
    """The distinct cells of some columns, each examined once however often it occurs."""

    def __init__(self, columns: Sequence[pa.ChunkedArray], rows: int) -> None:
        parts = [part for column in columns for part in column.chunks]
        encoded = pa.chunked_array(parts, pa.string()).combine_chunks().dictionary_encode()
        self.text = pc.utf8_trim_whitespace(encoded.dictionary)
        self.places: Array = encoded.indices.to_numpy().reshape(len(columns), rows)
        """For each column and row, the place of its cell in `text`."""

    @cached_property
    def missing(self) -> Array:
        return np.asarray(pc.is_in(self.text, pa.array(sorted(MISSING_NUMBERS))))

    @cached_property
    def readings(self) -> dict[str, Array]:
        """For each decimal mark, the numbers that the words are with it, or NaN."""
        likely = matches(self.text, r"(?i)^[-+\x{2212}(]*(inf(inity)?|[\p{Sc}\p{Zs}\-.,]*\d[^a-df-z:/]*)$")
        text = self.text.filter(likely)
        if matches(text, r"[^-+.,\w]").any():
            for pattern, replacement in _DRESSINGS:
                text = pc.replace_substring_regex(text, pattern, replacement)
        readings = {}
        for mark, other in (".", ","), (",", "."):
            grouped = rf"[1-9]\d{{0,2}}(({_GAP}\d{{3}})+|([{other}]\d{{2}})*([{other}]\d{{3}})+)"
            pattern = rf"(?i)^[-+]?(inf(inity)?|((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?)$"
            valid = matches(text, pattern)
            plain = pc.replace_substring_regex(text.filter(valid), f"{_GAP}|[{other}]", "")
            readings[mark] = np.full(len(self.text), np.nan)
            numbers = pc.replace_substring(plain, mark, ".").cast(pa.float64())
            readings[mark][np.flatnonzero(likely)[valid]] = numbers.to_numpy()
        return readings

    @cached_property
    def ambiguous(self) -> dict[str, Array]:
        """For each mark, the words in which it gives two different numbers, as in 1,234."""
        point, comma = (np.abs(self.readings[mark]) for mark in ".,")
        return {".": point < comma, ",": comma < point}

    def numbers(self, places: Array, decimal: str | None, *, only: bool = False) -> Array:
        """Return some words as numbers, or NaN. Unless `only`, the other mark serves where it must."""
        first, second = (self.readings[mark][places] for mark in (",." if decimal == "," else ".,"))
        return first if only else np.where(np.isnan(first), second, first)


class Cells:
    """A chunk, ready to be asked about."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self.rows: int = chunk.table.num_rows
        self._columns = dict(zip(chunk.table.column_names, chunk.table.columns, strict=True))
        self.typed: dict[str, Array] = {
            name: column.to_numpy() for name, column in self._columns.items() if is_numeric(column.type)
        }
        """The columns that came as numbers, with NaN for a null."""
        self._spelt: dict[str, tuple[Words, Array]] = {}

    def text(self, name: str) -> pa.ChunkedArray:
        return spelt(self._columns[name])

    def examine(self, names: Sequence[str]) -> Words:
        """Return the words of the columns `names` together, which is much cheaper than one by one."""
        words = Words([self.text(name) for name in names], self.rows)
        self._spelt.update({name: (words, places) for name, places in zip(names, words.places, strict=True)})
        return words

    def words(self, name: str) -> tuple[Words, Array]:
        """Return words that include those of a column, and the place of each of its cells among them."""
        if name not in self._spelt:
            self.examine([name])
        return self._spelt[name]

    def numbers(self, name: str) -> Array:
        """Return a column as numbers under whichever decimal mark fits each cell, and NaN for the rest."""
        if name in self.typed:
            return self.typed[name]
        words, places = self.words(name)
        return words.numbers(places, None)

    def spellings(self, name: str) -> tuple[list[str], Array]:
        """Return a column's trimmed spellings as they first come, and the place of each cell among them."""
        words, places = self.words(name)
        own = pa.array(places).dictionary_encode()
        return words.text.take(own.dictionary).to_pylist(), own.indices.to_numpy()

    def refuse(self, name: str, bad: Array, problem: str) -> NoReturn:
        """Raise about the first of the `bad` rows. `problem` follows the column's name and the cell."""
        row = int(bad.argmax())
        cell = self.text(name)[row].as_py().strip()
        shown = f'holds "{cell[:60]}"' if cell else "is empty"
        for span in self.chunk.spans:
            if row < span.rows:
                break
            row -= span.rows
        raise CellError(f'{span.path}, {span.place(row)}: column "{name}" {shown}{problem}')
