"""What every kind of table file offers: column names, and chunks of cells that know where they came from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from reshuffle.data.sources.columns import ColumnNames

CHUNK_BYTES = 4 << 20
"""About how much of a file is converted at once."""


@dataclass(frozen=True)
class Wanted:
    """What to read of a file."""

    columns: list[str]
    size: int
    """Bytes a chunk, roughly."""
    numbers: frozenset[str] = frozenset()
    """Columns that may be parsed as numbers at once, where that works, since their spelling is not needed."""
    decimal: str | None = None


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


Piece = tuple[pa.Table, Callable[[int], str]]


class TableFile(Protocol):
    path: Path
    columns: ColumnNames
    notes: list[str]
    point_is_usual: bool
    """Whether 1.234 is a fraction unless other cells say otherwise."""

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        """Yield the wanted columns in their order, as text or as typed in the file, with `Span.place`."""


def joined(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """Join small chunks, so that many small files cost little more than one large one."""
    held: list[Chunk] = []
    cells = 0

    def release() -> Chunk:
        return Chunk(pa.concat_tables(part.table for part in held), [s for part in held for s in part.spans])

    for chunk in chunks:
        if held and chunk.table.schema != held[0].table.schema:
            yield release()
            held, cells = [], 0
        held.append(chunk)
        cells += chunk.table.get_total_buffer_size()
        if cells >= size // 2:
            yield release()
            held, cells = [], 0
    if held:
        yield release()
