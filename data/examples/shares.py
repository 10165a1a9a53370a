"""The splits, and the share of the data that each is to have."""

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.config import DataConfig
from reshuffle.data.types import Ids

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, NEITHER = range(4)
Assignment = NDArray[np.int8]


def shares_of(config: DataConfig, *, forward: bool = False) -> dict[int, tuple[float, float]]:
    """Return where validation and test lie along a line of all examples. Test is last, as time requires.

    With `forward`, one more part comes before the first fold, so that it too has a past to train on.
    """
    options = config.split
    rest = 1 - options.test
    if options.folds:
        fold, parts = options.fold + forward, options.folds + forward
        validation = (rest * fold / parts, rest * (fold + 1) / parts)
    else:
        validation = (rest - (0 if config.validation_path else options.validation), rest)
    return {VALIDATION: validation, TEST: (rest, 1)}


def held_out_shares(config: DataConfig) -> list[int]:
    """Return the splits that are to be cut from the examples of `path`."""
    return [split for split, (first, end) in shares_of(config).items() if first < end]


def common_split(row_splits: Assignment, first: Ids, count: Ids | int) -> Assignment:
    """Return the split of each range of positions that are all in one, and `NEITHER` for the others."""
    changes = np.concatenate([[0], np.cumsum(row_splits[1:] != row_splits[:-1])])
    return np.where(changes[first] == changes[first + count - 1], row_splits[first], np.int8(NEITHER))
