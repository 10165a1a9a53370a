"""What every kind of table file offers: column names, and chunks of cells that know where they came from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from reshuffle.data.sources.columns import ColumnNames
from reshuffle.errors import UserError

CHUNK_BYTES = 4 << 20
"""About how much of a file is converted at once."""


class EmptyTable(UserError):
    """A file has not even a header. Among other files, it is passed over."""


@dataclass(frozen=True)
class Wanted:
    """What to read of a file."""

    columns: list[str]
    size: int
    """Bytes a chunk, roughly."""
    numbers: frozenset[str] = frozenset()
    """Columns that may be parsed as numbers at once, where that works, since their spelling is not needed."""
    decimal: str | None = None
    """The mark to parse them with."""


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one file."""

    path: Path
    rows: int
    place: Callable[[int], str]
    """Gives "line 12" or "row 12" for one of these rows. May be slow."""
    opens_file: bool


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source, from one file or several."""

    table: pa.Table
    spans: list[Span]
    separator: str


Piece = tuple[pa.Table, Callable[[int], str]]


class TableFile(Protocol):
    path: Path
    columns: ColumnNames
    notes: list[str]
    separator: str
    """Empty unless the file is delimited text."""

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        """Yield the wanted columns in their order, as text or as typed in the file, with `Span.place`."""


def joined(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """Join small chunks, so that many small files cost little more than one large one."""
    held: list[Chunk] = []
    cells = 0

    def release() -> Chunk:
        spans = [span for part in held for span in part.spans]
        return Chunk(pa.concat_tables(part.table for part in held), spans, held[0].separator)

    for chunk in chunks:
        if held and (chunk.table.schema, chunk.separator) != (held[0].table.schema, held[0].separator):
            yield release()
            held, cells = [], 0
        held.append(chunk)
        cells += chunk.table.get_total_buffer_size()
        if cells >= size // 2:
            yield release()
            held, cells = [], 0
    if held:
        yield release()


def spell(value: object, decimal: str | None) -> str:
    """Return a value from JSON or a sheet as a clean CSV file would hold it."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value).replace(".", decimal or ".")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).encode(errors="replace").decode()


def column_of(values: list[Any], decimal: str | None) -> pa.Array:
    """Return values from JSON or a sheet as numbers if all are, and otherwise as text."""
    kinds = set(map(type, values))
    if kinds & {list, dict}:
        return pa.nulls(len(values), pa.list_(pa.null()))
    if kinds <= {int, float, type(None)}:
        with suppress(pa.ArrowInvalid, OverflowError):  # integers too large to hold exactly
            return pa.array(values)
    return pa.array([spell(value, decimal) for value in values], pa.string())


def plain_table(columns: dict[str, pa.Array | pa.ChunkedArray], path: Path) -> pa.Table:
    """Return a table of numbers and text alone."""
    plain = {}
    for name, column in columns.items():
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if pa.types.is_float16(kind) or (pa.types.is_decimal(kind) and kind.scale > 0):
            column, kind = column.cast(pa.string()), pa.float64()
        try:
            plain[name] = column.cast(kind if is_numeric(kind) else pa.string())
        except pa.ArrowException as error:
            raise UserError(
                f'{path}: column "{name}" holds lists, objects or bytes, not one number or text a row. '
                "List the other columns in data.features."
            ) from error
    return pa.table(plain)


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))
