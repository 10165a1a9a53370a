"""Python's values, from JSON or a sheet, as Arrow columns."""

from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from typing import Any

import pyarrow as pa

_MOST_DEPTH = 16


def spell(value: object, decimal: str | None = None) -> str:
    """Return a value as a clean CSV file would hold it."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value).replace(".", decimal or ".")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).encode(errors="replace").decode()


def column_of(values: list[Any], decimal: str | None, depth: int = 0) -> pa.Array:
    """Return numbers if all the values are, lists if any is, and otherwise text."""
    kinds = set(map(type, values)) - {type(None)}
    if dict in kinds or depth > _MOST_DEPTH:
        return pa.nulls(len(values), pa.struct([]))  # refused, if the column is used
    if list in kinds:
        lists = [value if isinstance(value, list) else [] if value is None else [value] for value in values]
        items = column_of([item for each in lists for item in each], decimal, depth + 1)
        return pa.ListArray.from_arrays([0, *accumulate(map(len, lists))], items)
    if kinds <= {int, float} or kinds == {bool}:
        with suppress(pa.ArrowInvalid, OverflowError):  # integers too large to hold exactly
            return pa.array(values)
    return pa.array([spell(value, decimal) for value in values], pa.string())
