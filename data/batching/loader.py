"""Reads the steps of an order: gathers, encodes and pads many batches at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reshuffle.data.batching.feed_reader import FeedReader, positions_of
from reshuffle.data.batching.read_ahead import announcer
from reshuffle.data.columns.category import UNKNOWN
from reshuffle.data.examples import Examples
from reshuffle.data.feeds import feeds_of
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds, Slots
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.threads import prefetch
from reshuffle.data.types import Array, Ids, Values
from reshuffle.spec import TargetSpec, mask_name

Part = TypeVar("Part", bound="Array | Padded")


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
    """By name: int32 classes or float32 values, after the axis of `DataSpec.label_steps`. 0 where there is none."""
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

    def __init__(
        self, examples: Examples, preprocessing: Preprocessing, *, rounded: bool = False, as_bytes: bool = False
    ) -> None:
        """With `rounded`, varying lengths are padded as `round_length` says, and not just to the longest.

        With `as_bytes`, pixels stay uint8, and are still to be divided by 255.
        """
        self.examples, self._rounded, self._targets = examples, rounded, preprocessing.targets
        self._fields = preprocessing.source.with_role("input")
        feeds = feeds_of(preprocessing, examples.config)
        self._readers = [FeedReader(feed, examples, preprocessing.timing, as_bytes=as_bytes) for feed in feeds]
        self._mean_weight = 1.0 if examples.weights is None else examples.weights.mean(dtype=np.float64)

    def steps_in(self, size: int, width: int) -> int:
        """Return how many steps of `width` slots come to about `size` bytes of inputs and targets."""
        lengths = self.examples.lengths
        steps = (self.examples.window or 1) if lengths is None else float(lengths[:: 1 + len(lengths) // 4096].mean())
        values = sum(prod(field.shape) for field in self._fields) * steps
        ahead = steps if self.examples.config.labels_each else self.examples.config.steps
        values += ahead * sum(x.feed.row.shape[0] or 0 for x in self._readers if x.feed.row.when == "future")
        values += sum(self.examples.config.steps * prod(target.shape) - 1 for target in self._targets)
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
        announce = announcer(self.examples, order)

        def read(first: int) -> Any:
            announce(max(start, first - (threads + 1) * steps))  # no earlier step is still being read
            return then(self.load(order.slots(first, min(first + steps, order.steps)), first, rows))

        return prefetch(read, range(start, order.steps, steps), threads)

    def load(self, slots: Slots, first_step: int = 0, rows: slice = slice(None)) -> Chunk[Any]:
        """Return the given `rows` of each step. `ids` covers whole batches, whatever `rows`."""
        examples, index = self.examples, slots.index[:, rows]
        ids = BatchIds(first_step, slots, examples.ids(slots.index), examples.labels_at(slots.index))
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
        examples, flat = self.examples, index.ravel()
        first, count = examples.input_range(flat)
        ranges = {"past": (first, count), "constant": (first, 1)}
        parts: dict[str, list[Values]] = {}
        for reader in self._readers:
            row = reader.feed.row
            rows = ranges.get(row.when) or examples.target_range(flat)
            parts.setdefault(row.name, []).append(self._filled(reader.read, *rows))
        inputs: dict[str, Array | Padded] = {}
        for name, row in {reader.feed.row.name: reader.feed.row for reader in self._readers}.items():
            (array, lengths, _), *others = parts[name]
            array = np.concatenate([array, *(part.array for part in others)], -1) if others else array
            if lengths is None:
                timed = row.when == "future" or (row.when == "past" and examples.window)
                inputs[name] = array.reshape(*index.shape, *[-1] * bool(timed), *array.shape[1:])
                continue
            inputs[name] = self._padded(array, lengths, index.shape, UNKNOWN if array.dtype.kind == "i" else 0)
            if array.dtype.kind != "i":
                inputs[mask_name(name)] = self._padded(np.ones(len(array), bool), lengths, index.shape, True)
        return inputs

    def _filled(self, read: Callable[[Ids, Ids | int], Values], first: Ids, count: Ids | int) -> Values:
        """Return what `read` gives, but with zeros after each window that is cut short, up to its full length."""
        window = self.examples.window
        if isinstance(count, int) or not window:
            return read(first, count)
        if not (short := count < window).any():
            return read(first, window)
        ends = read(first[short], count[short]).array
        if short.all():
            values = np.empty((len(first) * window, *ends.shape[1:]), ends.dtype)
        else:
            values = read(np.where(short, first[short.argmin()], first), window).array
        values[np.repeat(short, window)] = 0
        values[positions_of(np.flatnonzero(short) * window, count[short])] = ends
        return Values(values)

    def _labels(
        self, target: TargetSpec, index: Ids, filled: Array, summary: Array
    ) -> tuple[Array | Padded, Array | Padded]:
        """Return a target's labels and their mask. `summary` is the first target's, which is at hand already."""
        examples, labels = self.examples, self.examples.targets.get(target.name)
        stepped = examples.config.labels_each or examples.config.steps > 1
        if labels is examples.first_target and labels and labels.is_plain and not stepped:
            values, known = labels.encoded(summary, target)
            return values, known & filled
        first, count = examples.target_range(index.ravel())
        if labels and labels.is_plain and stepped and isinstance(count, int):  # each example's are one copy
            runs = sliding_window_view(labels.summary, count)[first.reshape(index.shape)]
            values, known = labels.encoded(runs, target)
            return values, known & filled[..., None]

        def read_values(first: Ids, count: Ids | int) -> Values:
            positions = positions_of(first, count)
            found = (
                labels.take(positions, target)[0] if labels else np.zeros((len(positions), *target.shape), target.dtype)
            )
            return Values(found, None if isinstance(count, int) else count)

        def read_known(first: Ids, count: Ids | int) -> Values:
            positions = positions_of(first, count)
            return Values(labels.known_at(positions) if labels else np.zeros(len(positions), bool))

        rows = first, count
        (values, lengths, _), known = self._filled(read_values, *rows), self._filled(read_known, *rows).array
        known &= np.repeat(filled.ravel(), len(known) // index.size if lengths is None else lengths)
        if lengths is not None:
            return self._padded(values, lengths, index.shape, 0), self._padded(known, lengths, index.shape, 0)
        shape = (*index.shape, *[-1] * stepped)
        return values.reshape(*shape, *target.shape), known.reshape(shape)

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
