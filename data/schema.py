"""What a store's rows hold, whatever their source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.int64]

MISSING = ""
"""The spelling of a missing category."""

MOST_COLUMNS = 20_000
MOST_CLASSES = 50_000
MOST_RECORD_BYTES = 256 << 20


class Stored(BaseModel):
    """A part of a JSON file that we write."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Field(Stored):
    """One input of the model, made of one or more columns of the source.

    Plain columns are gathered into the fields "numbers" and "categories", and a text is "tokens".
    """

    name: str
    """Letters, digits and underscores: its key in the records and in `batch.inputs`."""
    kind: Literal["numbers", "pixels", "categories"]
    """float32, NaN where missing, standardised along the last axis; uint8, divided by 255; int32 codes."""
    shape: tuple[int, ...]
    """Of one row or, when `varying`, of one step. Only a varying list of categories has shape ()."""
    columns: tuple[str, ...]
    """The source's names: one for each place on the last axis, or one for the whole field."""
    varying: bool = False
    """Each row holds any number of steps, and the values are a `Ragged`."""
    text: bool = False
    """The steps are the tokens of a text."""
    spellings: tuple[tuple[str, ...], ...] = ()
    """For each column of categories, what each code stands for."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({"numbers": "<f4", "pixels": "u1", "categories": "<i4"}[self.kind])


class Schema(Stored):
    """The fields of a source, and what reading it found."""

    fields: tuple[Field, ...]
    labels: tuple[str, ...] = ()
    """For classification, what each label code stands for, as the source spells it."""
    left_out: dict[str, str] = {}
    """The reason, for each column that is no feature although the config does not say so."""
    notes: tuple[str, ...] = ()
    """Whole sentences for the user: anything that was skipped, assumed or inferred."""
    reading: dict[str, Any] = {}
    """The source's own JSON: what it needs to read other files in the same way."""


@dataclass(frozen=True)
class Ragged:
    """Rows of varying length: their steps end to end, and how many each row has."""

    values: Array
    lengths: Ids

    def __len__(self) -> int:
        return len(self.lengths)


Values: TypeAlias = dict[str, Array | Ragged]


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a source."""

    values: Values
    """By field name, in the same order in every call."""
    label: NDArray[np.float32]
    """A code into `Schema.labels` or, for regression, the value. NaN where a row has none."""
    keys: dict[str, Ids] = field(default_factory=dict)
    """By role in `DataConfig.key_columns`. Equal ids and groups get equal numbers; times keep their order."""


def steps_within(lengths: Ids) -> Ids:
    """Return 0, 1, 2... afresh for each length, end to end: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def spread(starts: Ids, count: int) -> Ids:
    """Return `count` consecutive numbers from each start, end to end."""
    return (starts[:, None] + np.arange(count)).ravel()


class Codebook:
    """Numbers spellings as they first come. Begun from another's spellings, it keeps their codes."""

    def __init__(self, known: Sequence[str] = ()) -> None:
        self._codes = {spelling: code for code, spelling in enumerate(known)}

    def __len__(self) -> int:
        return len(self._codes)

    def codes(self, spellings: Sequence[str]) -> NDArray[np.int32]:
        codes = self._codes
        return np.array([codes.setdefault(spelling, len(codes)) for spelling in spellings], np.int32)

    @property
    def spellings(self) -> tuple[str, ...]:
        return tuple(self._codes)
