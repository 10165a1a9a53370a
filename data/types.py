"""The types and limits that every stage of the data module shares."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.int64]

MOST_COLUMNS = 20_000
MOST_CLASSES = 50_000
MOST_RECORD_BYTES = 256 << 20


class Stored(BaseModel):
    """A part of a JSON file that we write."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64"
    )


class Values(NamedTuple):
    """Some rows of one field."""

    array: Array
    """An item for each row or, where rows vary in length, for each of their steps, end to end."""
    lengths: Ids | None = None
    """How many steps each row has, where that varies."""
    spellings: Sequence[Sequence[str]] = ()
    """For codes that no store has numbered yet: what each stands for, column by column."""


def steps_within(lengths: Ids) -> Ids:
    """Return 0, 1, 2... afresh for each length, end to end: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def spread(starts: Ids, count: int) -> Ids:
    """Return `count` consecutive numbers from each start, end to end."""
    return (starts[:, None] + np.arange(count)).ravel()
