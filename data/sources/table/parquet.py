"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from reshuffle.data.sources.columns import ColumnNames
from reshuffle.data.sources.table.files import Piece, Wanted, plain_table
from reshuffle.errors import UserError


class ParquetFile:
    separator = ""

    def __init__(self, path: Path, *, positional: bool) -> None:
        self.path = path
        self.notes: list[str] = []
        with self._opened() as file:
            self.columns = ColumnNames(file.schema_arrow.names, path, positional=positional)

    @contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        try:
            with parquet.ParquetFile(
                self.path, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{self.path}: cannot be read as Parquet: {error}") from error

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        first = 1
        with self._opened() as file:
            for batch in file.iter_batches(max(16, wanted.size // (8 * len(wanted.columns))), columns=wanted.columns):
                table = plain_table({name: batch[name] for name in wanted.columns}, self.path)
                yield table, partial(_place, first)
                first += batch.num_rows


def _place(first: int, row: int) -> str:
    return f"row {first + row}"
