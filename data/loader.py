"""Reads the steps of an order: gathers, encodes and pads many batches at once."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from reshuffle.data.encoding import encoder_for
from reshuffle.data.examples import Examples
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import Fed, Slots
from reshuffle.data.preprocessing import UNKNOWN, Preprocessing
from reshuffle.data.schema import Array, Field, Ids, Ragged, steps_within
from reshuffle.spec import mask_name

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Chunk:
    """Consecutive steps of one shape. Every array begins with the axes (steps, batch size)."""

    inputs: dict[str, Array]
    labels: Array
    """int32 classes or float32 values, with a time axis under `labels: each`. 0 where there is none."""
    counted: Array
    """Shaped like `labels`: false for padding, and for a step with no label."""
    fed: Fed

    def __len__(self) -> int:
        return len(self.labels)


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
        self._label_dtype = np.float32 if preprocessing.classes is None else np.int32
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
        then: Callable[[Chunk], Any] = lambda chunk: chunk,
    ) -> Iterator[list[Any]]:
        """Yield the `rows` of each batch from step `start` on, `steps` at a time.

        Chunks are read, and passed through `then`, in other threads and a little ahead of use.
        """

        def read(first: int) -> list[Any]:
            if order.upcoming:
                self._read_ahead(order.upcoming(first))
            return list(map(then, self.load(order.slots(first, min(first + steps, order.steps)), first, rows)))

        return ahead(read, range(start, order.steps, steps), threads)

    def load(self, slots: Slots, first_step: int = 0, rows: slice = slice(None)) -> list[Chunk]:
        """Return one chunk or, where lengths vary, one a step. `fed` covers whole batches, whatever `rows`."""
        examples = self.examples
        every_start = examples.starts.take(slots.index)
        fed = Fed(first_step, slots, examples.series.rows(every_start), examples.labels.take(slots.index))
        starts, filled = every_start[:, rows], slots.filled[:, rows]
        positions, spans = starts.ravel(), None
        if examples.spans is not None:
            spans = examples.spans.take(slots.index[:, rows]).ravel()
            positions = np.repeat(positions, spans) + steps_within(spans)
        elif examples.window:
            positions = (positions[:, None] + np.arange(examples.window)).ravel()
        outer = (*starts.shape, examples.window) if examples.window else starts.shape

        def shaped(values: Array, lengths: Ids | None, empty: float = 0, fill: float = 0) -> Array | list[Array]:
            if lengths is None:
                return values.reshape(*outer, *values.shape[1:])
            return self._padded(Ragged(values, lengths), starts.shape, empty, fill)

        inputs: dict[str, Array | list[Array]] = {}
        for field in self._fields:
            values, lengths = self._encoded(field, examples.series.rows(positions), spans)
            inputs[field.name] = shaped(values, lengths, UNKNOWN if field.kind == "categories" else 0)
            if lengths is not None and field.kind != "categories":
                inputs[mask_name(field.name)] = shaped(np.ones(len(values), bool), lengths, True)
        labels: Array | list[Array] = fed.labels[:, rows]
        if examples.config.labels_each and examples.row_labels is not None:
            # New data has no rows past its end to hold the labels, which are all NaN there anyway.
            each = examples.row_labels.take(positions + examples.config.horizon, mode="clip")
            labels = shaped(each, spans, fill=np.nan)

        if examples.lengths is None:
            return [self._chunk({name: np.asarray(x) for name, x in inputs.items()}, np.asarray(labels), filled, fed)]
        return [
            self._chunk(
                {name: x[step][None] for name, x in inputs.items()},
                labels[step][None],
                filled[step, None],
                fed.part(step, step + 1),
            )
            for step in range(len(slots))
        ]

    def _encoded(self, field: Field, rows: Ids, spans: Ids | None) -> tuple[Array, Ids | None]:
        raw = self.examples.store.reader.take(rows, field)
        values, lengths = (raw.values, raw.lengths) if isinstance(raw, Ragged) else (raw, spans)
        return self._encoders[field.name](values), lengths

    def _padded(self, ragged: Ragged, shape: tuple[int, ...], empty: float, fill: float) -> list[Array]:
        """Return a batch a step, each padded on the right to its own length, as cuDNN needs.

        An example with no steps gets one, of the value `empty`.
        """
        width, inner = shape[1], ragged.values.shape[1:]
        longest = np.maximum(ragged.lengths.reshape(shape).max(axis=1), 1)
        longest = round_length(longest) if self._rounded else longest
        room = np.repeat(longest, width)
        places = np.cumsum(room) - room
        flat = np.full((room.sum(), *inner), fill, ragged.values.dtype)
        flat[np.repeat(places, ragged.lengths) + steps_within(ragged.lengths)] = ragged.values
        flat[places[ragged.lengths == 0]] = empty
        batches = zip(places[::width].tolist(), longest.tolist(), strict=True)
        return [flat[place : place + width * length].reshape(width, length, *inner) for place, length in batches]

    def _chunk(self, inputs: dict[str, Array], labels: Array, filled: Array, fed: Fed) -> Chunk:
        known = labels == labels
        counted = known & (filled if labels.ndim == 2 else filled[..., None])
        labels = labels if known.all() else np.where(known, labels, 0)
        return Chunk(inputs, labels.astype(self._label_dtype), counted, fed)

    def _read_ahead(self, runs: list[range]) -> None:
        examples = self.examples
        before, self._announced = self._announced, set(runs)
        for run in runs:
            if run not in before:
                rows = examples.ids(np.array([run[0], run[-1]]))
                examples.store.reader.read_ahead(int(rows.min()), int(rows.max()))


def ahead(work: Callable[[T], U], items: Sequence[T], threads: int) -> Iterator[U]:
    """Yield `work(item)` in order, with a few more under way in `threads`. NumPy works without the GIL."""
    if len(items) <= 1:
        yield from map(work, items)
        return
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
