"""`format: table`: delimited text, Parquet, JSON Lines and .xlsx.

A file gives chunks of cells (`files`). A `survey` of them settles a `plan`, under which `convert` makes
rows. `reading` joins these.
"""

from collections.abc import Sequence
from pathlib import Path

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import Schema
from reshuffle.data.sources import Request
from reshuffle.data.sources.finding import find_files
from reshuffle.data.sources.table.suffixes import is_table
from reshuffle.data.store import StoreWriter


def find(paths: Sequence[Path], config: DataConfig) -> list[Path]:
    return find_files(paths, is_table, "tables", sift_globs=False)  # text tables have any suffix


def read(request: Request, writer: StoreWriter) -> Schema:
    from reshuffle.data.sources.table.reading import read_tables  # loads pyarrow

    return read_tables(request, writer)
