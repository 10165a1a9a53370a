"""Reads the steps of an order: gathers, encodes and pads many batches at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, TypeVar, cast

import numpy as np

from reshuffle.data.batching.buffers import Buffers
from reshuffle.data.encoding import encoder_for
from reshuffle.data.examples import Examples
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds, Slots
from reshuffle.data.preprocessing import UNKNOWN, Preprocessing
from reshuffle.data.records import RecordReader
from reshuffle.data.schema import Array, Field, Ids, Ragged, spread
from reshuffle.data.threads import prefetch
from reshuffle.spec import mask_name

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
        self.examples = examples
        self._rounded = rounded
        self._fields = examples.store.schema.fields
        self._encoders = {field.name: encoder_for(field, preprocessing) for field in self._fields}
        self._buffers = {field.name: Buffers() for field in self._fields}
        self._label_dtype = np.float32 if preprocessing.classes is None else np.int32
        self._target = examples.config.label or "label"
        self._announced: set[range] = set()

    def steps_in(self, size: int, width: int) -> int:
        """Return how many steps of `width` slots come to about `size` bytes of inputs."""
        lengths = self.examples.lengths
        steps = (self.examples.window or 1) if lengths is None else float(lengths[:: 1 + len(lengths) // 4096].mean())
        values = sum(int(np.prod(field.shape)) for field in self._fields) * steps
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
        examples = self.examples
        every_start = examples.starts.take(slots.index)
        fed = BatchIds(first_step, slots, examples.series.rows(every_start), examples.labels.take(slots.index))
        starts, filled = every_start[:, rows], slots.filled[:, rows]
        positions, spans = starts.ravel(), None
        if examples.spans is not None:
            spans = examples.spans.take(slots.index[:, rows]).ravel()
            positions = np.repeat(positions - (np.cumsum(spans) - spans), spans) + np.arange(spans.sum())
        outer = (*starts.shape, examples.window) if examples.window else starts.shape

        def shaped(values: Array, lengths: Ids | None, empty: float = 0) -> Array | Padded:
            if lengths is None:
                return values.reshape(*outer, *values.shape[1:])
            return self._padded(Ragged(values, lengths), starts.shape, empty)

        inputs: dict[str, Array | Padded] = {}
        for field in self._fields:
            values, lengths = self._encoded(field, positions, spans)
            inputs[field.name] = shaped(values, lengths, UNKNOWN if field.kind == "categories" else 0)
            if lengths is not None and field.kind != "categories":
                inputs[mask_name(field.name)] = shaped(np.ones(len(values), bool), lengths, True)
        if not examples.config.labels_each or examples.row_labels is None:
            labels, known = self._labels(fed.labels[:, rows])
            return Chunk(inputs, {self._target: labels}, {self._target: known & filled}, None, fed)
        positions = spread(positions, examples.window) if examples.window else positions
        # New data has no rows past its end to hold the labels, which are all NaN there anyway.
        labels, known = self._labels(examples.row_labels.take(positions + examples.config.horizon, mode="clip"))
        known &= np.repeat(filled.ravel(), examples.extents if spans is None else spans)
        return Chunk(inputs, {self._target: shaped(labels, spans)}, {self._target: shaped(known, spans)}, None, fed)

    def totals(self, slots: Slots) -> dict[str, Array]:
        """Return, by target, each step's sum of mask times weight, over the rows of all workers."""
        return {self._target: (self.examples.label_counts(slots.index) * slots.filled).sum(axis=1)}

    def _labels(self, labels: Array) -> tuple[Array, Array]:
        known = labels == labels
        return (labels if known.all() else np.where(known, labels, 0)).astype(self._label_dtype), known

    def _encoded(self, field: Field, positions: Ids, spans: Ids | None) -> tuple[Array, Ids | None]:
        """Return the inputs of the rows, or of the windows, at `positions`; and their lengths where those vary."""
        encode, window = self._encoders[field.name], self.examples.window or 1
        if field.varying:
            raw = cast(Ragged, self._take(field, positions))
            return encode(raw.values, None), raw.lengths
        sample = encode(np.zeros((1, *field.shape), field.dtype), None)
        values = self._buffers[field.name].empty((len(positions) * window, *sample.shape[1:]), sample.dtype)
        count = max(4, 1 << (_PIECE_BYTES // (sample.size * field.dtype.itemsize * window)).bit_length() >> 1)
        for start in range(0, len(positions), count):
            # Each piece is freed before the next is taken, so that the allocator hands back the same memory.
            out = values[start * window : (start + count) * window]
            encode(cast(Array, self._take(field, positions[start : start + count])), out)
        return values, spans

    def _take(self, field: Field, positions: Ids) -> Array | Ragged:
        reader, series, window = self.examples.store.reader, self.examples.series, self.examples.window
        if window and series.row_at is None and isinstance(reader, RecordReader):
            return reader.take_windows(positions, window, field)
        return reader.take(series.rows(spread(positions, window) if window else positions), field)

    def _padded(self, ragged: Ragged, shape: tuple[int, ...], empty: float) -> Padded:
        """Pad each batch with zeros on the right, as cuDNN needs. An example with no steps gets one of `empty`."""
        width, values = shape[1], ragged.values
        longest = np.maximum(ragged.lengths.reshape(shape).max(axis=1), 1)
        longest = round_length(longest) if self._rounded else longest
        room = np.repeat(longest, width)
        flat = np.zeros((room.sum(), *values.shape[1:]), values.dtype)
        real = np.repeat(
            np.tile([True, False], len(room)), np.column_stack([ragged.lengths, room - ragged.lengths]).ravel()
        )
        step = f"V{flat[:1].nbytes}"  # whole steps are copied far more quickly than their values
        flat.reshape(-1).view(step)[real] = np.ascontiguousarray(values).reshape(-1).view(step)
        flat[(np.cumsum(room) - room)[ragged.lengths == 0]] = empty
        return Padded(flat, width, longest)

    def _read_ahead(self, runs: list[range]) -> None:
        examples = self.examples
        before, self._announced = self._announced, set(runs)
        for run in runs:
            if run not in before:
                rows = examples.ids(np.array([run[0], run[-1]]))
                examples.store.reader.read_ahead(int(rows.min()), int(rows.max()))
