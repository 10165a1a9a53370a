"""A strip: an epoch of any length, as a small grid of labels that can be drawn.

A strip is read down each column, then left to right. A column holds consecutive examples, so batches of
one class show as solid bars however long the epoch is, where single samples would look well mixed.
"""

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.types import Ids

Codes = NDArray[np.int32]
"""A class index or a quantile for each example, or one of the two values below."""
Strip = Codes
"""Codes in the shape (columns, depth)."""

EMPTY = -1
UNLABELLED = -2

COLUMNS = 256
DEPTH = 8


def strip_positions(length: int) -> Ids:
    """Return the ascending positions that a strip shows of `length`: all of them, up to 2,048.

    The last column may reach past `length`.
    """
    depth = 1 if length <= 2 * COLUMNS else min(DEPTH, -(-length // COLUMNS))
    runs = -(-length // depth)
    starts = np.arange(runs) if depth == 1 or runs <= COLUMNS else np.arange(COLUMNS) * runs // COLUMNS
    return starts[:, None] * depth + np.arange(depth)


def flattened(strip: Strip, depth: int) -> Strip:
    """Return `strip` at most `depth` deep. Fewer runs are kept, each whole and on its side."""
    across = strip.shape[1] // depth
    return strip[::across, : across * depth].reshape(-1, depth) if across else strip
