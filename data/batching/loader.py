"""Reads the steps of an order: gathers, encodes and pads many batches at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, Generic, TypeVar, cast

import numpy as np
import pyarrow as pa

from reshuffle.data.columns.category import UNKNOWN
from reshuffle.data.columns.field import Field
from reshuffle.data.examples import Examples
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds, Slots
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.schema import Array, Ids, Values, spread, steps_within
from reshuffle.data.threads import prefetch
from reshuffle.spec import TargetSpec, mask_name

Part = TypeVar("Part", bound="Array | Padded")


_PIECE_BYTES = 2 << 20  # raw values are encoded while they are still in the cache


@dataclass(frozen=True)
class Padded:
    """Batches that each have a length of their own, end to end."""

    flat: Array
    width: int
    lengths: Ids

    def __iter__(self) -> Iterator[Array]:
        ends, inner = np.cumsum(self.lengths * self.width).tolist(), self.flat.shape[1:]
        return (self.flat[start:end].reshape(self.width, -1, *inner) for start, end in pairwise([0, *ends]))


@dataclass(frozen=True)
class Chunk(Generic[Part]):
    """Consecutive steps. An array begins with the axes (steps, batch size). Iterating gives a batch a step."""

    inputs: dict[str, Part]
    targets: dict[str, Part]
    """By name: int32 classes or float32 values, with a time axis under `labels: each`. 0 where there is none."""
    masks: dict[str, Part]
    """By target, with no axis for a label's own shape: false for padding, and for a missing label."""
    weights: Array | None
    """The user's sample weights, one for each example."""
    ids: BatchIds

    def __len__(self) -> int:
        return len(self.ids.slots)

    def of_one_shape(self) -> list["Chunk[Array]"]:
        """Return this chunk or, where lengths vary, one for each step."""
        groups = (self.inputs, self.targets, self.masks)
        if not any(isinstance(part, Padded) for group in groups for part in group.values()):
            return [cast("Chunk[Array]", self)]
        inputs, targets, masks = (
            [dict(zip(group, (x[None] for x in step), strict=True)) for step in zip(*group.values(), strict=True)]
            for group in groups
        )
        weights = [None] * len(self) if self.weights is None else self.weights[:, None]
        return [Chunk(inputs[n], targets[n], masks[n], weights[n], self.ids.part(n, n + 1)) for n in range(len(self))]


def round_length(lengths: Ids) -> Ids:
    """Round up to 8, 12, 16, 24, 32...: at most two shapes to compile for each doubling of length."""
    unit = 1 << np.maximum(np.frexp(np.maximum(lengths - 1, 1))[1] - 2, 2).astype(np.int64)
    rounded: Ids = np.maximum(-(-lengths // unit) * unit, 8)
    return rounded


class Loader:
    """Turns the slots of one split into arrays. Safe to call from several threads."""

    def __init__(self, examples: Examples, preprocessing: Preprocessing, *, rounded: bool = False) -> None:
        """With `rounded`, varying lengths are padded as `round_length` says, and not just to the longest."""
        self.examples, self._rounded, self._targets = examples, rounded, preprocessing.targets
        self._fields = preprocessing.source.with_role("input")
        self._encoders = {x.name: x.encoder(examples.store.spellings(x.name)) for x in self._fields}
        self._mean_weight = 1.0 if examples.weights is None else examples.weights.mean(dtype=np.float64)
        self._announced: set[range] = set()

    def steps_in(self, size: int, width: int) -> int:
        """Return how many steps of `width` slots come to about `size` bytes of inputs and targets."""
        lengths = self.examples.lengths
        steps = (self.examples.window or 1) if lengths is None else float(lengths[:: 1 + len(lengths) // 4096].mean())
        values = sum(prod(field.shape) for field in self._fields) * steps
        values += sum(prod(target.shape) - 1 for target in self._targets)
        return max(1, int(size / (width * (4 * values + 32))))

    def stream(
        self,
        order: Order,
        start: int,
        steps: int,
        rows: slice = slice(None),
        threads: int = 2,
        then: Callable[[Chunk[Any]], Any] = lambda chunk: chunk,
    ) -> Iterator[Any]:
        """Yield the `rows` of each batch from step `start` on, `steps` at a time.

        Chunks are read, and passed through `then`, in other threads and a little ahead of use.
        """

        def read(first: int) -> Any:
            if order.upcoming:
                self._read_ahead(order.upcoming(first))
            return then(self.load(order.slots(first, min(first + steps, order.steps)), first, rows))

        return prefetch(read, range(start, order.steps, steps), threads)

    def load(self, slots: Slots, first_step: int = 0, rows: slice = slice(None)) -> Chunk[Any]:
        """Return the given `rows` of each step. `ids` covers whole batches, whatever `rows`."""
        examples, index = self.examples, slots.index[:, rows]
        ids = BatchIds(first_step, slots, examples.ids(slots.index), examples.labels.take(slots.index))
        with examples.store.reading(ids.ids):
            inputs = self._inputs(index)
        targets, masks = {}, {}
        for target in self._targets:
            targets[target.name], masks[target.name] = self._labels(
                target, index, slots.filled[:, rows], ids.labels[:, rows]
            )
        return Chunk(inputs, targets, masks, None if examples.weights is None else examples.weights.take(index), ids)

    def totals(self, slots: Slots) -> dict[str, Array]:
        """Return, by target, what each step's loss is divided by: its labels on all workers, at the mean weight.

        A step's own sum of weights would count a rare, heavy example for less than its weight.
        """
        counts = self.examples.label_counts(slots.index)
        return {name: (each * slots.filled).sum(axis=1) * self._mean_weight for name, each in counts.items()}

    def _inputs(self, index: Ids) -> dict[str, Array | Padded]:
        first, count = self.examples.input_range(index.ravel())
        joined: dict[str, Values] = {}
        for field in self._fields:
            name, values = field.input_spec().name, self._encoded(field, first, count)
            joined[name] = (
                values._replace(array=np.concatenate([joined[name].array, values.array], -1))
                if name in joined
                else values
            )
        inputs = {}
        for name, (array, lengths, _) in joined.items():
            inputs[name] = self._shaped(array, lengths, index, UNKNOWN if array.dtype.kind == "i" else 0)
            if lengths is not None and array.dtype.kind != "i":
                inputs[mask_name(name)] = self._shaped(np.ones(len(array), bool), lengths, index, True)
        return inputs

    def _labels(
        self, target: TargetSpec, index: Ids, filled: Array, summary: Array
    ) -> tuple[Array | Padded, Array | Padded]:
        """Return a target's labels and their mask. `summary` is the first target's, which is at hand already."""
        examples, labels = self.examples, self.examples.targets.get(target.name)
        if labels is examples.first_target and labels and labels.is_plain and not examples.config.labels_each:
            values, known = labels.encoded(summary, target)
            return values, known & filled
        first, count = examples.target_range(index.ravel())
        positions = _spread(first, count)
        if labels:
            values, known = labels.take(positions, target)
        else:
            values, known = np.zeros((len(positions), *target.shape), target.dtype), np.zeros(len(positions), bool)
        known &= np.repeat(filled.ravel(), count)
        if not examples.config.labels_each:
            return values.reshape(*index.shape, *target.shape), known.reshape(index.shape)
        lengths = None if isinstance(count, int) else count
        return self._shaped(values, lengths, index), self._shaped(known, lengths, index)

    def _shaped(self, values: Array, lengths: Ids | None, index: Ids, empty: float = 0) -> Array | Padded:
        """Return the rows or steps of the examples at `index`, which lie end to end, batch by batch."""
        if lengths is not None:
            return self._padded(values, lengths, index.shape, empty)
        return values.reshape(*index.shape, *filter(None, [self.examples.window]), *values.shape[1:])

    def _encoded(self, field: Field, first: Ids, count: Ids | int) -> Values:
        """Return the inputs of some ranges of rows, end to end, and their lengths where those vary."""
        encode, store, series = self._encoders[field.name], self.examples.store, self.examples.series
        if field.varying:
            raw = store.take(first, field)
            return Values(encode(raw.array, None), raw.lengths)
        first, window, lengths = (first, count, None) if isinstance(count, int) else (_spread(first, count), 1, count)
        row = field.input_spec()
        values = _empty((len(first) * window, *cast(tuple[int, ...], row.shape)), np.dtype(row.dtype))
        piece = max(
            4, 1 << (_PIECE_BYTES // (prod(field.shape) * min(4, field.dtype.itemsize) * window)).bit_length() >> 1
        )
        for start in range(0, len(first), piece):
            # Each piece is freed before the next is taken, so that the allocator hands back the same memory.
            starts, out = first[start : start + piece], values[start * window : (start + piece) * window]
            if window > 1 and series.row_at is None:
                encode(store.take_windows(starts, window, field), out)
            else:
                encode(store.take(series.rows(_spread(starts, window)), field).array, out)
        return Values(values, lengths)

    def _padded(self, values: Array, lengths: Ids, shape: tuple[int, ...], empty: float) -> Padded:
        """Pad each batch with zeros on the right, as cuDNN needs. An example with no steps gets one of `empty`."""
        width = shape[1]
        longest = np.maximum(lengths.reshape(shape).max(axis=1), 1)
        longest = round_length(longest) if self._rounded else longest
        room = np.repeat(longest, width)
        flat = np.zeros((room.sum(), *values.shape[1:]), values.dtype)
        real = np.repeat(np.tile([True, False], len(room)), np.column_stack([lengths, room - lengths]).ravel())
        step = f"V{flat[:1].nbytes}"  # whole steps are copied far more quickly than their values
        flat.reshape(-1).view(step)[real] = np.ascontiguousarray(values).reshape(-1).view(step)
        flat[(np.cumsum(room) - room)[lengths == 0]] = empty
        return Padded(flat, width, longest)

    def _read_ahead(self, runs: list[range]) -> None:
        examples = self.examples
        before, self._announced = self._announced, set(runs)
        for run in runs:
            if run not in before:
                rows = examples.series.rows(examples.starts[[run[0], run[-1]]])
                examples.store.read_ahead(int(rows.min()), int(rows.max()))


def _spread(first: Ids, count: Ids | int) -> Ids:
    """Return every position of some ranges of rows, end to end."""
    if isinstance(count, int):
        return first if count == 1 else spread(first, count)
    return np.repeat(first, count) + steps_within(count)


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Arrow's pool keeps freed memory, and fresh memory costs more to fault in than to fill. It is also aligned so
    that TensorFlow and JAX take it without a copy."""
    return np.frombuffer(pa.allocate_buffer(prod(shape) * dtype.itemsize), dtype).reshape(shape)
