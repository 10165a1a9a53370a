"""JSON Lines: an object on each line, whose keys are the columns. An absent key is a missing cell."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from reshuffle.data.sources.batch import BATCH_BYTES, Request, SourceBatch
from reshuffle.data.sources.names import ColumnNames, refuse_too_many
from reshuffle.data.sources.table.blocks import read_blocks
from reshuffle.data.sources.table.values import column_of
from reshuffle.errors import UserError

_MOST_CELLS = 1 << 22
_FIRST_LINES = 256
_WIDE = 1000


def read(path: Path, request: Request) -> Iterator[SourceBatch]:
    """Arrow reads the lines whose keys and types have come before. Python's parser reads the rest, and learns them.

    Left to infer them, Arrow would make a full column for every key before any limit could be checked.
    """
    types: dict[str, pa.DataType] = {}
    for block in read_blocks(path, request.config.encoding, BATCH_BYTES):
        lines = [(number, line) for number, line in enumerate(block.utf8.split(b"\n"), block.line) if line.strip()]
        if lines and not types and lines[0][1].lstrip().startswith(b"["):
            raise UserError(
                f"{path}: is a JSON array. Save one object per line, as "
                'pandas does with to_json(orient="records", lines=True).'
            )
        done = 0
        while done < len(lines):
            part = lines[done : done + (_MOST_CELLS // len(types) if types else _FIRST_LINES)]
            problems: dict[int, str] = {}
            columns = _of_known_types([line for _, line in part], types) if types else None
            if columns is None:
                columns, count = _of_any_types(part, types, problems, path, request)
                part = part[:count]
            done += len(part)
            names = ColumnNames(list(types), path, complete=False)
            cells = {name: columns.get(name, pa.nulls(len(part))) for name in request.select(names)}
            table = pa.record_batch(cells or {"": pa.nulls(len(part))})
            yield SourceBatch(table, names, [path], partial(_place, path, part), problems=problems)


def _place(path: Path, lines: list[tuple[int, bytes]], row: int) -> str:
    return f"{path}, line {lines[row][0]}"


def _of_known_types(lines: list[bytes], types: dict[str, pa.DataType]) -> dict[str, pa.Array] | None:
    text = b"\n".join([*lines, b""])
    with suppress(pa.ArrowException):
        options = arrow_json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="error")
        table = arrow_json.read_json(pa.BufferReader(text), parse_options=options)
        if len(table) == len(lines) == text.count(b"}\n"):
            return {name: table[name].combine_chunks() for name in types}
    return None


def _of_any_types(
    lines: list[tuple[int, bytes]],
    types: dict[str, pa.DataType],
    problems: dict[int, str],
    path: Path,
    request: Request,
) -> tuple[dict[str, pa.Array], int]:
    """Return the columns of as many of `lines` as make a bounded table, and how many that is."""
    rows = [_object(line, problems, row) for row, (_, line) in enumerate(lines)]
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(types) <= _WIDE < len(types.keys() | keys.keys()):
        _count_keys(path, request)
    rows = rows[: max(1, _MOST_CELLS // max(1, len(keys)))]
    for row in [row for row in problems if row >= len(rows)]:
        del problems[row]
    columns = {key: column_of([row.get(key) for row in rows], request.config.decimal) for key in keys}
    types |= {key: cells.type for key, cells in columns.items() if key not in types or cells.type != pa.null()}
    return columns, len(rows)


def _count_keys(path: Path, request: Request) -> None:
    """Refuse a file with too many keys, before a column is made for each."""
    keys: set[str] = set()
    for block in read_blocks(path, request.config.encoding, BATCH_BYTES):
        keys.update(*(_object(line, {}, 0) for line in block.utf8.splitlines()))
        refuse_too_many(len(keys), path)


def _object(line: bytes, problems: dict[int, str], row: int) -> dict[str, Any]:
    try:
        found = json.loads(line)
        problem = "" if isinstance(found, dict) else "is not an object"
    except (ValueError, RecursionError) as error:
        problem = f"is not JSON ({getattr(error, 'msg', 'too long or too deeply nested')})"
    if problem:
        problems[row] = f"{problem}. Each line must be one JSON object."
    return {} if problem else dict(found)
