"""JSON Lines: an object a line, whose keys are the columns. An absent key is a missing cell."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from reshuffle.data.config import DataConfig
from reshuffle.data.sources.columns import ColumnNames
from reshuffle.data.sources.table.files import CHUNK_BYTES, EmptyTable, Piece, Wanted, column_of, plain_table
from reshuffle.data.sources.table.lines import Block, read_blocks
from reshuffle.errors import UserError


class JsonLinesFile:
    separator = ""

    def __init__(self, path: Path, config: DataConfig) -> None:
        self.path, self._config = path, config
        self.notes: list[str] = []
        # A key may first come on the last line, so the names cost a pass of their own.
        names: dict[str, None] = {}
        for block in read_blocks(path, config.encoding, CHUNK_BYTES):
            names |= dict.fromkeys(self._parse(block))
            self.columns = ColumnNames(list(names), path)
        if not names:
            raise EmptyTable(f"{path}: holds no rows.")

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        for block in read_blocks(self.path, self._config.encoding, wanted.size):
            columns, absent = self._parse(block), pa.nulls(sum(1 for _ in _lines(block)))
            table = plain_table({name: columns.get(name, absent) for name in wanted.columns}, self.path)
            yield table, partial(_place, block)

    def _parse(self, block: Block) -> dict[str, pa.Array | pa.ChunkedArray]:
        # Arrow refuses a column of mixed types, and its errors give no line.
        with suppress(pa.ArrowException):
            table = _read_json(block, None)
            if dates := [(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)]:
                table = _read_json(block, pa.schema(dates)).select(table.column_names)  # as they are spelt
            if table.num_rows == block.utf8.count(b"}\n") == block.utf8.count(b"\n"):
                return dict(zip(table.column_names, table.columns, strict=True))
        rows = [self._object(number, line) for number, line in _lines(block)]
        names = list(dict.fromkeys(name for row in rows for name in row))
        ColumnNames(names, self.path)  # refuses too many before they are built
        return {name: column_of([row.get(name) for row in rows], self._config.decimal) for name in names}

    def _object(self, number: int, line: str) -> dict[str, Any]:
        rule = "Each line must be one JSON object."
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "too long or too deeply nested")
            raise UserError(f"{self.path}, line {number}: is not JSON ({problem}). {rule}") from error
        if not isinstance(row, dict):
            raise UserError(f"{self.path}, line {number}: is not an object. {rule}")
        return row


def _read_json(block: Block, schema: pa.Schema | None) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(block.utf8), parse_options=arrow_json.ParseOptions(explicit_schema=schema)
    )


def _lines(block: Block) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(block.text.split("\n"), block.line) if line.strip())


def _place(block: Block, row: int) -> str:
    return f"line {next(islice(_lines(block), row, None))[0]}"
