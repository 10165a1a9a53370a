"""Finds the row of totals that a spreadsheet or a report puts under its data."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from reshuffle.data.sources.batch import SourceBatch

_TOTAL = re.compile(r"(?i)\W*((grand )?totals?|sum|summe|gesamt|totale|totaal|total général|итого|合计|合計|합계)\W*")
_FEWEST_TERMS = 3
_LEADING_COLUMNS = 4


def without_totals(batch: SourceBatch, notes: list[str]) -> SourceBatch:
    """Return `batch` without its last row, if that is headed "Total" and has the sum of the numbers above it.

    The number may be larger than that sum, since the batch may be only the end of its file.
    """
    leading = (batch.table.column(place) for place in range(min(_LEADING_COLUMNS, batch.table.num_columns)))
    texts = (column[-1].as_py() for column in leading if column.type in (pa.string(), pa.large_string()))
    if not any(_TOTAL.fullmatch(text or "") for text in texts):
        return batch
    for column in batch.table.columns:
        *terms, total = map(_magnitude, column.to_pylist())
        if np.count_nonzero(terms) >= _FEWEST_TERMS and total >= 0.99 * sum(terms):
            notes.append(f"{batch.origins[0].name}: the last row holds totals, and is skipped.")
            return batch.take(np.arange(len(terms)))
    return batch


def _magnitude(cell: Any) -> float:
    """Return how large the number in a cell is, or 0 if there is none. Its last mark is decimal, but for 1,234."""
    text = re.sub(r"[,.'\s](?=\d{3}[,.])|(?<=\d)[,'\s](?=\d{3}\b)", "", str(cell))
    found = re.fullmatch(r"[^\w.]*(\d+(?:[.,]\d+)?)\D*", text)
    return float(found[1].replace(",", ".")) if found else 0
