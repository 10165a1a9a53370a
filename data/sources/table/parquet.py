"""Parquet files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from uuid import UUID

import pyarrow as pa
from pyarrow import parquet

from reshuffle.buckets import Url
from reshuffle.data.sources.batch import BATCH_BYTES, Request, SourceBatch
from reshuffle.data.sources.names import ColumnNames
from reshuffle.errors import UserError

_SAMPLE_ROWS = 64


def read(path: Path, request: Request) -> Iterator[SourceBatch]:
    try:
        # From a bucket, each row group is fetched at once, in a few large requests.
        remote = isinstance(path, Url)
        options = {"buffer_size": 0 if remote else 1 << 16, "pre_buffer": remote, "page_checksum_verification": True}
        with parquet.ParquetFile(path.open("rb", buffering=0) if remote else path, **options) as file:
            names = ColumnNames(file.schema_arrow.names, path, positional=not request.config.header)
            start, stop = request.segment.of(file.num_row_groups) if request.segment else (0, file.num_row_groups)
            columns, first = request.select(names), 1 + sum(file.metadata.row_group(n).num_rows for n in range(start))
            for group in range(start, stop):
                for table in file.iter_batches(_batch_rows(file, group, columns), [group], columns):
                    cells = {name: _without_uuids(table[name]) for name in columns}
                    yield SourceBatch(pa.record_batch(cells), names, [path], partial(_place, path, first))
                    first += len(table)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path}: cannot be read as Parquet: {error}") from error


def _batch_rows(file: parquet.ParquetFile, group: int, columns: list[str]) -> int:
    """The stated size leaves out repeats of a text, and the first rows may be short, so the larger counts."""
    stated = file.metadata.row_group(group)
    sample = next(file.iter_batches(_SAMPLE_ROWS, [group], columns), None)
    row_bytes = max(stated.total_byte_size / max(1, stated.num_rows), sample.nbytes / len(sample) if sample else 1, 64)
    return max(1, int(BATCH_BYTES * min(8, 1 + len(columns) // 250) / row_bytes))


def _without_uuids(cells: pa.Array) -> pa.Array:
    """Return UUIDs as their usual text, and any other column as it is."""
    if cells.type not in (pa.uuid(), pa.binary(16)):
        return cells
    return pa.array([cell and str(UUID(bytes=cell)) for cell in cells.cast(pa.binary(16)).to_pylist()], pa.string())


def _place(path: Path, first: int, row: int) -> str:
    return f"{path}, row {first + row}"
