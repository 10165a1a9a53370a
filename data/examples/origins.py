"""Finds where the history of each series ends, in a file that goes on with the known values of its future."""

from collections.abc import Collection

import numpy as np

from reshuffle.data.columns.category import MISSING
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.number import Numbers
from reshuffle.data.examples.series import Series
from reshuffle.data.store.reader import Store
from reshuffle.data.types import Array, Ids

_PIECE_VALUES = 1 << 22


def history_ends(store: Store, series: Series) -> Ids:
    """Return, for each sequence, the position after its last row with a label.

    Where no label is a feature, that is its last row with any number that is not known in advance.
    """
    schema = store.schema
    numbers = {name for field in schema.with_role("input") if isinstance(field, Numbers) for name in field.columns}
    filled = have_any(store, schema.histories or numbers - set(schema.known), np.arange(len(store)))
    if not filled.any():
        return series.bounds[1:]
    return np.maximum.reduceat(series.arranged(filled, False) * np.arange(1, len(series) + 1), series.bounds[:-1])


def have_any(store: Store, columns: Collection[str], rows: Ids) -> Array:
    """Return whether each of `rows` has a value in any of those `columns` that are numbers, dates or categories."""
    filled = np.zeros(len(rows), bool)
    for field in store.schema.with_role("input"):
        if len(field.shape) == 1 and (places := Field.channels(field, columns)) and field.dtype.kind in "fi":
            empty = [words.index(MISSING) if MISSING in words else -1 for words in store.spellings(field.name)]
            step = max(1, _PIECE_VALUES // field.shape[0])
            for start in range(0, len(rows), step):
                values = store.take(rows[start : start + step], field).array
                present: Array = values != empty if empty else ~np.isnan(values)
                filled[start : start + step] |= present[:, places].any(axis=1)
    return filled
