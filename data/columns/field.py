"""What every kind of column does, from a source's cells to a model's input."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from math import prod
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from reshuffle.data.columns.cells import Cells
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import Hashes, hash_rows
from reshuffle.data.types import Array, Stored, Values
from reshuffle.spec import InputSpec

Role = Literal["input", "target", "weight", "id", "time", "group", "kept"]
Spellings = Sequence[Sequence[str]]
"""For each column of a field of codes, what each code stands for."""
Encoder = Callable[[Array, Array | None], Array]
"""From stored values, which it may overwrite, to a model's input. The second argument is as `out` is for NumPy."""


class TrainingValues(Protocol):
    """One field in the training split. Each array has a column for each place on the last axis."""

    config: DataConfig
    spellings: Spellings

    def __iter__(self) -> Iterator[Array]: ...

    def sample(self) -> Array:
        """Return a few thousand evenly spaced rows."""


class Exported(NamedTuple):
    """A field's preprocessing as TensorFlow operations."""

    raw: dict[str, tuple[tuple[int | None, ...], str]]
    """The shape and dtype of what is given for each column, in one row or step."""
    encode: Callable[[Sequence[Any]], Any]
    """From those tensors to the model's input."""
    tables: Sequence[Any] = ()
    """The lookup tables and variables that `encode` uses."""


class Field(Stored):
    """Columns of one kind and role, side by side on the last axis."""

    name: str
    """Letters, digits and underscores: its key in the records and, for an input, in a batch."""
    role: Role = "input"
    columns: dict[str, tuple[int, ...]]
    """By the source's name, the shape of each in one row or, when `varying`, in one step."""
    varying: bool = False
    """Whether each row holds any number of steps."""

    @property
    def shape(self) -> tuple[int, ...]:
        first, *others = self.columns.values()
        return first if first and not others else (sum(map(prod, self.columns.values())),)

    @property
    def column(self) -> str:
        return next(iter(self.columns))

    @property
    def column_at(self) -> list[str]:
        """The column of each place on the last axis of the stored values."""
        return [name for name, shape in self.columns.items() for _ in range(shape[-1] if shape else 1)]

    def places(self, columns: Collection[str]) -> list[int]:
        """Return the places on the last axis of the stored values that come from any of `columns`."""
        return [place for place, name in enumerate(self.column_at) if name in columns]

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """Of the stored values."""

    @property
    def precise(self) -> bool:
        """Whether the encoder needs float64 values as they are, and not rounded to float32."""
        return False

    @property
    def raw(self) -> "Field":
        """The field that reads the cells: this one, unless its values are computed from another's."""
        return self

    @abstractmethod
    def store(self, columns: Sequence[Cells]) -> Values:
        """Return the raw values of a batch. They depend on its cells and this field alone."""

    def hashes(self, values: Values) -> Hashes:
        """Return 64 bits for each row that `store` gave, equal for equal rows of any batch."""
        return hash_rows(values.array, values.lengths)

    def tally(self, values: Values) -> Counter[str]:
        """Count the cells of a batch that the user should hear of, by `STATE:COLUMN`, such as `missing:age`."""
        return Counter()

    def fit(self, training: TrainingValues) -> Self:
        """Return this field with what it learns from the training split, as its attribute `fitted`."""
        return self

    def describe(self) -> str:
        """Say in a few words what the field is, once it is fitted."""
        return f"{self.input_spec().kind}, {' x '.join(map(str, ['varying'] * self.varying + list(self.shape)))}"

    def input_spec(self) -> InputSpec:
        """Describe the encoded values of one row or step. Fields that give one name are joined on the last axis."""
        raise NotImplementedError

    def channels(self, columns: Collection[str]) -> list[int]:
        """Return the places on the last axis of the encoded values that come from any of `columns`."""
        return self.places(columns)

    def encoder(self, spellings: Spellings) -> Encoder:
        """`spellings` are those of the store whose values it will be given."""
        raise NotImplementedError

    def exported(self) -> Exported:
        """Return the same from raw values, in TensorFlow."""
        raise NotImplementedError

    def exported_with(self, config: DataConfig) -> Exported:
        """The same, for a kind that needs more than it holds itself."""
        return self.exported()

    def is_required(self, config: DataConfig) -> bool:
        """Whether a row that lacks this field is a mistake."""
        if self.role == "target":
            return config.sequence is None and len(config.labels) == 1
        return self.role not in ("input", "kept")

    def side_by_side(self, parts: Sequence[Array]) -> Array:
        """Return the flat values of each column as this field's rows or steps."""
        if len(parts) == 1:
            return parts[0].reshape(-1, *self.shape)
        shaped = [part.reshape(-1, prod(shape)).T for part, shape in zip(parts, self.columns.values(), strict=True)]
        return np.concatenate(shaped).T.copy()

    def exported_side_by_side(self, parts: Sequence[Any]) -> Any:
        import tensorflow as tf

        shapes = self.columns.values()
        return tf.concat(
            [x if shape or not self.shape else x[..., None] for x, shape in zip(parts, shapes, strict=True)], -1
        )
