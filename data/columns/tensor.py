"""Tensors: cells that are lists. Their shape is found here, and their values are numbers, categories or pixels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.field import Encoder, Exported, Field, Spellings
from reshuffle.data.columns.statistics import Statistics
from reshuffle.data.hashing import mix
from reshuffle.data.types import Values
from reshuffle.errors import UserError
from reshuffle.spec import InputSpec

_MOST_LENGTHS = 8
_FEWEST_TO_STAND_OUT = 20
_MOST_ODD = 0.02


@dataclass(frozen=True)
class ListStatistics(Statistics):
    lengths: Counter[str] = field(default_factory=Counter)
    """The lists that are not empty, by "DEPTH LENGTH". A plain cell is a list of one. Rare lengths count as 0."""
    fixed: bool = False
    """Whether the format declares a shape."""
    steps: bool = False
    """Whether the format declares a sequence."""
    pattern: int = 0
    """Equal for two columns whose lists have equal lengths in every row."""

    @classmethod
    def of(cls, cells: Cells) -> Self:
        if not cells.is_list and cells.config.format != "tfrecord":
            return cls()
        levels, lengths = cells.levels[0], Counter[str]()
        for depth, level in enumerate(levels):
            found = Counter(
                dict(zip(*(x.tolist() for x in np.unique(level[level > 0], return_counts=True)), strict=True))
            )
            lengths.update({f"{depth} {length}": count for length, count in found.most_common(_MOST_LENGTHS)})
            lengths[f"{depth} 0"] = sum(count for _, count in found.most_common()[_MOST_LENGTHS:])
        pattern = int(mix(np.arange(len(cells)), 1) @ levels[0].astype(np.uint64))
        return cls(
            +lengths, isinstance(cells.array.type, pa.FixedSizeListType), cells.name in cells.batch.steps, pattern
        )

    def form(self, given: tuple[int, ...] | None, where: str, *, numbers: bool) -> tuple[tuple[int, ...], bool]:
        """Return the shape of a row or of a step, and whether rows have any number of steps.

        `given` is from `data.shapes`. Lists of other things than `numbers` are a sequence unless declared fixed.
        """
        axes: dict[str, Counter[int]] = {}
        for key, count in sorted(self.lengths.items(), key=lambda each: int(each[0].split()[0])):
            axes.setdefault(key.split()[0], Counter())[int(key.split()[1])] = count
        outer, *inner = list(axes.values()) or [Counter({1: 1})]
        if not (numbers or self.fixed):
            return (), self.steps or set(outer) != {1}
        if any(len(axis) > 1 for axis in inner) and not self.fixed:
            raise UserError(f"{where} has steps of different sizes. Pad them to one, or list it in data.exclude.")
        # A few rows of another length are damaged, and are named when they are stored. More make a sequence.
        (length, count), rows = next(iter(outer.items())) if self.fixed else outer.most_common(1)[0], outer.total()
        odd = rows - count
        even = not odd or (
            rows >= _FEWEST_TO_STAND_OUT and odd <= max(1, _MOST_ODD * rows) and given in (None, (length,))
        )
        even |= given is not None and prod(given) == length > 1 and odd < count and any(n % length for n in outer)
        varying = self.steps or not (self.fixed or (even and length))
        shape = (
            tuple(next(iter(axis)) for axis in inner) if varying else (length, *(next(iter(axis)) for axis in inner))
        )
        if given and (self.steps or not varying) and prod(given) != prod(shape):
            raise UserError(f"data.shapes: {list(given)} is {prod(given):,} values, but {where} has {prod(shape):,}.")
        return given or (() if shape == (1,) else shape), varying


class Pixels(Field):
    """A tensor of bytes, divided by 255."""

    kind: Literal["pixels"] = "pixels"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("u1")

    def store(self, columns: Sequence[Cells]) -> Values:
        items, lengths = columns[0].steps(self.shape, varying=self.varying)
        items.reject(
            np.asarray(items.array.is_null()) if items.array.null_count else np.zeros(1, bool), ". Fill it in."
        )
        if items.array.type != pa.uint8() and len(items):
            raise UserError(
                f'{items.batch.names.where}: "{items.name}" is {items.array.type}, but in the first training file it '
                "is uint8. Save them alike."
            )
        return Values(items.array.cast(pa.uint8()).to_numpy().reshape(-1, *self.shape), lengths)

    def input_spec(self) -> InputSpec:
        return InputSpec(self.name, "pixels", self.shape)

    def encoder(self, spellings: Spellings) -> Encoder:
        return lambda pixels, out: np.divide(pixels, np.float32(255), out, dtype=np.float32)

    def exported(self) -> Exported:
        import tensorflow as tf

        return Exported({self.column: (self.shape, "uint8")}, lambda parts: tf.cast(parts[0], "float32") / 255)
