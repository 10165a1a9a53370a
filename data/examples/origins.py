"""Finds where the history of each series ends, in a file that goes on with the known values of its future."""

import numpy as np

from reshuffle.data.columns.category import MISSING, Categories
from reshuffle.data.columns.number import Numbers
from reshuffle.data.examples.series import Series
from reshuffle.data.schema import Array, Ids
from reshuffle.data.store.reader import Store

_PIECE_VALUES = 1 << 22


def history_ends(store: Store, series: Series) -> Ids:
    """Return, for each sequence, the position after its last row with a label.

    Where no label is a feature, that is its last row with any number that is not known in advance.
    """
    schema = store.schema
    fields = [x for x in schema.with_role("input") if isinstance(x, Numbers | Categories) and len(x.shape) == 1]
    numbers = {name for field in fields if isinstance(field, Numbers) for name in field.columns}
    telling, filled = set(schema.histories) or numbers - set(schema.known), np.zeros(len(store), bool)
    for field in (field for field in fields if telling.intersection(field.columns)):
        places, step = field.channels(telling), max(1, _PIECE_VALUES // field.shape[0])
        empty = [words.index(MISSING) if MISSING in words else -1 for words in store.spellings(field.name)]
        for start in range(0, len(store), step):
            values = store.take(np.arange(start, min(start + step, len(store))), field).array
            present: Array = values != empty if empty else ~np.isnan(values)
            filled[start : start + step] |= present[:, places].any(axis=1)
    if not filled.any():
        return series.bounds[1:]
    return np.maximum.reduceat(series.arranged(filled, False) * np.arange(1, len(series) + 1), series.bounds[:-1])
