"""The batches as `tf.data`, and through a stock `fit`. Nothing before this needs TensorFlow."""

from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from reshuffle.data.batching.batches import parts_of
from reshuffle.data.batching.loader import Chunk, Loader, Padded
from reshuffle.data.config import DataConfig
from reshuffle.data.orders.base import Order
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, unwrapped


class Batched(Protocol):
    """What is needed of a `DataModule`."""

    config: DataConfig

    @property
    def spec(self) -> DataSpec: ...
    @property
    def weighted(self) -> bool: ...
    def loader(self, split: str) -> Loader: ...
    def order(self, split: str = ..., epoch: int = ...) -> Order: ...
    def transforming(self, split: str, epoch: int) -> Callable[[Chunk[Any]], Chunk[Any]]: ...
    def size(self, split: str = ...) -> int: ...


# Each crossing from Python into tf.data costs as much as reading thousands of rows, so chunks are large.
_CHUNK_BYTES = 16 << 20
_MOST_PASSES = 3


def as_dataset(data: Batched, split: str, choose_epoch: Callable[[], int]) -> Any:
    """Return a dataset of one epoch, which calls `choose_epoch` at the start of each pass."""
    config, spec, loader, first = data.config, data.spec, data.loader(split), data.order(split)
    stateful, varying = config.shuffle == "stateful", loader.examples.lengths is not None
    rows = first.width if stateful or (config.drop_remainder and split == "train") else None
    steps = spec.label_steps
    groups = [
        {part.name: (part.shape, part.dtype) for part in spec.inputs},
        {x.name: ((*steps, *x.shape), "float64" if any(x.offset) else x.dtype) for x in spec.targets},
        {x.name: (steps, "float32") for x in spec.targets},
    ][: 2 + data.weighted]
    parts = [part for group in groups for part in group.values()]

    def cut(chunk: Chunk[Any]) -> list[list[Array]]:
        named = zip(groups, parts_of(chunk, spec, weighted=data.weighted), strict=True)
        found: list[Any] = [arrays[name] for group, arrays in named for name in group]
        sizes = (chunk.ids.slots.filled | stateful).sum(axis=1)
        return [_flat(found, sizes)] if varying else _runs(found, sizes)

    def pieces(epoch: int) -> Iterator[tuple[Array, ...]]:
        order, transform = data.order(split, epoch), data.transforming(split, epoch)
        steps = loader.steps_in(_CHUNK_BYTES, order.width)
        for found in loader.stream(order, 0, steps, then=lambda chunk: cut(transform(chunk))):
            yield from map(tuple, found)

    def structured(*flat: Any) -> tuple[Any, ...]:
        tensors = iter(flat)
        return tuple(unwrapped({name: next(tensors) for name in group}) for group in groups)

    def unpack(*piece: Any) -> Any:
        if not varying:
            return tf.data.Dataset.from_tensor_slices(structured(*piece))

        def batch(*bounds: Any) -> tuple[Any, ...]:
            found = [
                tf.reshape(tf.slice(x, start, size), sizes)
                for x, (start, size, sizes) in zip(piece[::4], bounds, strict=True)
            ]
            for x, (shape, _) in zip(found, parts, strict=True):
                x.set_shape((rows, *shape))
            return structured(*found)

        return tf.data.Dataset.from_tensor_slices(tuple(zip(piece[1::4], piece[2::4], piece[3::4], strict=True))).map(
            batch
        )

    signature = []
    for shape, dtype in parts:
        bounds = [tf.TensorSpec((None, size), "int64") for size in (1, 1, 1 + len(shape))]
        signature += (
            [tf.TensorSpec((None,), dtype), *bounds] if varying else [tf.TensorSpec((None, rows, *shape), dtype)]
        )
    dataset = _from_arrays(choose_epoch, pieces, signature).flat_map(lambda _, piece: unpack(*piece))
    if not (stateful and split == "train"):  # there, the number of steps depends on the dealing
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(first.steps))
    options = tf.data.Options()
    # This tells `check` that these are batches, as shapes cannot, and what their order promises.
    options.dataset_name = f"reshuffle.{'mix' if config.mix else config.shuffle}"
    # There is nothing here to tune or rewrite, and trying costs time at the start of every pass.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)


def _from_arrays(
    choose_epoch: Callable[[], int], generate: Callable[[int], Iterator[tuple[Array, ...]]], signature: list[Any]
) -> Any:
    """`from_generator` would copy every array and, on Python 3.11, turn off malloc's reuse of large blocks."""
    under_way: dict[tuple[int, int], Iterator[tuple[Array, ...]]] = {}
    nothing = [np.zeros([size or 0 for size in spec.shape], spec.dtype.name) for spec in signature]

    def fetch(epoch: int, number: int) -> tuple[Any, ...]:
        epoch = int(epoch if number else choose_epoch())
        rest = under_way.pop((epoch, number), None) or islice(generate(epoch), number, None)
        if (arrays := next(rest, None)) is None:
            return np.int64(epoch), False, *nothing
        under_way[epoch, number + 1] = rest
        for oldest in list(under_way)[:-_MOST_PASSES]:  # it was abandoned, or else can find its place again
            under_way.pop(oldest, None)
        return np.int64(epoch), True, *arrays

    def advance(epoch: Any, number: Any) -> tuple[Any, ...]:
        types = [tf.int64, tf.bool, *(spec.dtype for spec in signature)]
        shapes = [(), (), *(spec.shape for spec in signature)]
        epoch, more, *found = map(tf.ensure_shape, tf.numpy_function(fetch, [epoch, number], types), shapes)
        return epoch, (more, tuple(found))

    return tf.data.Dataset.range(2**62).scan(np.int64(0), advance).take_while(lambda more, _: more)


def _runs(parts: list[Array], sizes: Ids) -> list[list[Array]]:
    """Return the runs of batches that are of one size, without their padded slots."""
    edges = [0, *(np.flatnonzero(np.diff(sizes)) + 1).tolist(), len(sizes)]
    return [[x[start:stop, : sizes[start]] for x in parts] for start, stop in pairwise(edges)]


def _flat(parts: list[Array | Padded], sizes: Ids) -> list[Array]:
    """Return, for each part in turn: its values, flat; and each batch's start, number of values and shape."""
    found = []
    for part in parts:
        if isinstance(part, Padded):
            values, width, axes = part.flat, part.width, [part.lengths, *part.flat.shape[1:]]
        else:
            values, width, axes = part, part.shape[1], list(part.shape[2:])
        shapes = np.column_stack(np.broadcast_arrays(sizes, *axes))
        each = shapes[:, 1:].prod(axis=1, keepdims=True)
        found += [values.ravel(), (np.cumsum(each, axis=0) - each) * width, each * sizes[:, None], shapes]
    return found


def fit(data: Batched, model: Any, arguments: dict[str, Any]) -> Any:
    """Run `model.fit`. Keras opens and peeks at iterators as it likes, so a callback says which epoch it is."""
    if data.config.shuffle == "stateful":
        raise UserError(
            "A stock fit cannot reset an RNN's state row by row, as shuffle: stateful needs. "
            "Use `reshuffle train`, or write a loop over DataModule.batches, which has batch.fresh."
        )
    if "steps_per_epoch" in arguments:
        raise UserError("steps_per_epoch: would make fit's epochs differ from the data's. Remove it.")
    current = [arguments.get("initial_epoch", 0)]
    follow = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: current.append(epoch))
    defaults = {"validation_data": as_dataset(data, "validation", int)} if data.size("validation") else {}
    callbacks = [follow, *(arguments.get("callbacks") or ())]
    train = as_dataset(data, "train", lambda: current[-1])
    return model.fit(train, **(defaults | arguments | {"callbacks": callbacks, "shuffle": False}))
