"""The types and limits that every stage of the data module shares."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.int64]

MOST_COLUMNS = 20_000
MOST_CLASSES = 50_000
MOST_RECORD_BYTES = 256 << 20
PIECE = 1 << 15
"""How many rows a pass over all of them takes at a time. That bounds its memory, and fits the processor's cache."""


class Stored(BaseModel):
    """A part of one of our JSON files: frozen, and strict about keys."""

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


def slices(count: int) -> Iterator[slice]:
    """Yield consecutive pieces of `count` things."""
    return (slice(start, min(start + PIECE, count)) for start in range(0, count, PIECE))


def counting(count: int) -> Iterator[Ids]:
    """Yield the numbers below `count`, in the same pieces."""
    return (np.arange(piece.start, piece.stop) for piece in slices(count))


def steps_within(lengths: Ids) -> Ids:
    """Return 0, 1, 2... afresh for each length, end to end: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def spread(starts: Ids, count: int) -> Ids:
    """Return `count` consecutive numbers from each start, end to end."""
    return (starts[:, None] + np.arange(count)).ravel()
