"""One target's label in every row of a store, as a model is to learn it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.columns.field import Field
from reshuffle.data.columns.label import Classes
from reshuffle.data.columns.moments import moments
from reshuffle.data.config import DataConfig, Task
from reshuffle.data.examples.classes import class_indices, find_classes, refuse_quantities
from reshuffle.data.examples.positions import Positions
from reshuffle.data.examples.series import Series
from reshuffle.data.hashing import hash_rows
from reshuffle.data.store.reader import Store
from reshuffle.data.types import MOST_CLASSES, PIECE, Array, Ids, counting, slices
from reshuffle.errors import UserError
from reshuffle.spec import TargetSpec

_LARGE_OFFSET = 2**12  # in deviations: float32 then resolves less than a two-thousandth of one


def gather_classes(stores: Mapping[str, Store], config: DataConfig, notes: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the classes of each target that has them. They come from all the splits, so each has one index."""
    found = {}
    for field in (field for field in stores["train"].schema.fields if isinstance(field, Classes)):
        spellings = {name: store.spellings(field.name)[0] for name, store in stores.items()}
        classes, merged = find_classes([word for words in spellings.values() for word in words], config)
        if not 0 < len(classes) <= MOST_CLASSES:
            raise UserError(f'data.label: "{field.column}" has {len(classes):,} classes, not 1 to {MOST_CLASSES:,}.')
        for name, words in spellings.items():
            if config.format == "images" and len(words) == 1 and words[0] not in spellings["train"]:
                folder = stores[name].source_paths[0].parent
                raise UserError(f"{folder}: is no class of the training images. Put them in a folder for each class.")
        refuse_quantities(field.column, classes, sum(map(len, stores.values())), config)
        found[field.column] = classes
        notes += merged
    return found


def _origin(store: Store, field: Field) -> float:
    """Return about the least label, if the labels are so large beside their spread that float32 would blur them."""

    def tables() -> Iterator[Array]:
        for rows in counting(len(store)):
            values = store.take(rows, field).array.reshape(len(rows), -1)
            if len(known := values[~np.isnan(values).any(axis=1), :1]):
                yield known

    if field.dtype != np.float64 or (first := next(tables(), None)) is None:
        return 0
    large = abs(first[0, 0]) > _LARGE_OFFSET * moments(tables(), 1)[1][0] > 0
    return float(np.floor(min(table.min() for table in tables()))) if large else 0


def _refuse_unknown_classes(store: Store, field: Field, indices: Array) -> None:
    [spellings] = store.spellings(field.name)
    for code in (code for code in np.flatnonzero(np.isnan(indices)).tolist() if spellings[code]):
        codes, lengths, _ = store.take(np.arange(len(store)), field)
        row = np.argmax(codes.ravel() == code, keepdims=True)
        row = row if lengths is None else np.searchsorted(np.cumsum(lengths), row, "right")
        place = store.locate(store.ids(row)[0])
        raise UserError(f'{place}: the label "{spellings[code]}" is not one of the model\'s classes.')


@dataclass(frozen=True)
class Labels:
    """Every array has an item for each position. See `Series`."""

    store: Store
    field: Field
    series: Series
    """Gives the row that holds each position's label."""
    classes: tuple[str, ...]
    indices: Array
    """The class of each of the store's codes, or NaN."""
    summary: NDArray[np.float32]
    """The class index or the value, or the first of several. NaN for none."""
    flags: NDArray[np.bool_] | None
    """Whether there is a label, where one has several values and so `summary` cannot tell."""
    origin: float = 0
    """What is taken off `summary`, where float32 would not tell the values apart."""

    @classmethod
    def of(cls, store: Store, field: Field, series: Series, classes: Sequence[str] | None, config: DataConfig) -> Self:
        summary, flags, origin = np.empty(len(store), np.float32), None, 0.0
        if field.varying or field.shape != (1,):
            flags = np.ones(len(store), bool)  # a row with no classes is a label too
        indices: Array
        if classes is None:
            indices, origin = np.empty(0), _origin(store, field)
        else:
            indices = class_indices(store.spellings(field.name)[0], classes, config)
            _refuse_unknown_classes(store, field, indices)
        for piece in slices(len(store)):
            values, lengths, _ = store.take(np.arange(piece.start, piece.stop), field)
            if classes is None:
                summary[piece] = values.reshape(len(values), -1)[:, 0] - origin
                if flags is not None:
                    flags[piece] = ~np.isnan(values.reshape(len(values), -1)).any(axis=1)
            elif lengths is None:
                summary[piece] = indices.take(values.ravel())
            else:
                firsts = np.append(indices.take(values.ravel()), np.nan)[np.cumsum(lengths) - lengths]
                summary[piece] = np.where(lengths > 0, firsts, np.nan)
        flags = None if flags is None else series.arranged(flags, False)
        return cls(store, field, series, tuple(classes or ()), indices, series.arranged(summary, np.nan), flags, origin)

    def known_at(self, positions: Ids) -> NDArray[np.bool_]:
        """Return whether each position has a label."""
        return ~np.isnan(self.summary.take(positions)) if self.flags is None else self.flags.take(positions)

    @cached_property
    def known(self) -> NDArray[np.bool_]:
        """The same of every position."""
        return ~np.isnan(self.summary) if self.flags is None else self.flags

    @property
    def task(self) -> Task:
        return "regression" if not self.classes else "multilabel" if self.field.varying else "classification"

    @property
    def is_plain(self) -> bool:
        """Whether `summary` is the whole label."""
        return self.field.shape == (1,) and self.field.dtype.itemsize == 4

    def bits(self, summary: NDArray[np.float32]) -> Array:
        """Return 32 bits for each of some of `summary`, equal for equal labels of any store."""
        return ((summary + np.float64(self.origin)).astype(np.float32) if self.origin else summary).view(np.uint32)

    def count(self, first: Ids, count: Ids | int) -> Array:
        """Return how many labels each range of positions has."""
        if isinstance(count, int) and count == 1:
            return self.known_at(first)
        counts: Array = self._known_before[first + count] - self._known_before[first]
        return counts

    @cached_property
    def _known_before(self) -> Ids:
        return np.concatenate([[0], np.cumsum(self.known)])

    def _raw(self, positions: Ids) -> Array:
        """Return the class index, the values or, under multilabel, a 0 or 1 for each class."""
        if self.is_plain:
            return self.summary.take(positions)
        values, lengths, _ = self.store.take(self.series.rows(positions), self.field)
        if lengths is None:
            return values[:, 0] if self.field.shape == (1,) else values
        flags = np.zeros((len(positions), len(self.classes) + 1), np.float32)  # the last takes the empty cells
        flags[
            np.repeat(np.arange(len(positions)), lengths), np.nan_to_num(self.indices, nan=-1).astype(int)[values]
        ] = 1
        return flags[:, :-1]

    def take(self, positions: Ids, target: TargetSpec) -> tuple[Array, Array]:
        """Return the labels as a model learns them, 0 where there is none, and which there are."""
        return self.encoded(self._raw(positions), target)

    def encoded(self, raw: Array, target: TargetSpec) -> tuple[Array, Array]:
        known: Any = ~np.isnan(raw).any(axis=-1) if target.shape else raw == raw
        raw = raw - np.reshape(target.offset, target.shape) if any(target.offset) else raw
        values = raw if known.all() else np.where(known[..., None] if target.shape else known, raw, 0)
        return values.astype(target.dtype), known

    def describe(self, positions: Ids | Positions) -> TargetSpec:
        """Return the target as the labels at `positions` show it."""
        name, width = self.field.column, len(self.classes) or self.field.shape[0]
        step = PIECE if self.task == "classification" else max(1, min(PIECE, (1 << 18) // width))
        pieces = (positions[start : start + step] for start in range(0, len(positions), step))
        pieces = (piece[self.known_at(piece)] for piece in pieces)
        if self.task == "classification":
            found = (np.bincount(self.summary.take(piece).astype(np.intp), minlength=width) for piece in pieces)
            counts = sum(found, np.zeros(width, np.int64))
            # Over the whole source, so that every fold and split of it has the same positive class.
            first_is_rarer = len(counts) == 2 and (self.summary == 0).sum() < (self.summary == 1).sum()
            return TargetSpec(name, self.task, self.classes, tuple(counts.tolist()), positive=int(not first_is_rarer))
        tables = (self._raw(piece).reshape(-1, width) for piece in pieces if len(piece))
        if self.classes:
            counts = sum((table.sum(axis=0, dtype=np.int64) for table in tables), np.zeros(width, np.int64))
            return TargetSpec(name, self.task, self.classes, tuple(counts.tolist()), (width,), labelled=len(positions))
        mean, deviation, _ = moments(tables, width)
        large = np.abs(mean) > _LARGE_OFFSET * np.where(deviation > 0, deviation, np.inf)
        offset = np.where(large, [float(f"{value:.15g}") for value in mean], 0)
        rest, spread, taken = (
            tuple(x.tolist()) for x in (mean - offset, np.where(deviation > 0, deviation, 1), offset)
        )
        return TargetSpec(name, self.task, (), (), () if width == 1 else (width,), rest, spread, taken)

    def of_whole_sequences(self, series: Series) -> Self:
        """Return these labels with each sequence's one label on its last row, wherever it is written."""
        positions = np.flatnonzero(self.known)
        owners = series.sequence_of(positions)
        firsts = positions[np.flatnonzero(np.diff(owners, prepend=-1))]
        values = hash_rows(self._raw(positions) + 0)  # adding 0 makes -0 equal to 0
        if len(changes := positions[1:][(values[1:] != values[:-1]) & (owners[1:] == owners[:-1])]):
            raise UserError(
                f"{self.store.locate(self.store.ids(series.rows(changes[:1]))[0])}: the label changes inside a "
                "sequence. Set data.sequence.labels: each for a label a step, or data.sequence.window for windows, "
                "or check data.sequence.id."
            )
        source = np.arange(len(self.known))
        source[series.bounds[np.unique(owners) + 1] - 1] = firsts
        rows = Series(series.bounds, series.rows(source))
        return replace(self, series=rows, summary=self.summary[source], flags=self.known[source])
