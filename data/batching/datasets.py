"""The batches as `tf.data`, and through a stock `fit`. Nothing before this needs TensorFlow."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from reshuffle.data.batching.batches import needs_weights
from reshuffle.data.batching.iterating import QuickDataset
from reshuffle.data.batching.loader import Chunk, Padded
from reshuffle.data.schema import Array, Ids
from reshuffle.errors import UserError
from reshuffle.spec import unwrapped

if TYPE_CHECKING:
    from reshuffle.data.module import DataModule

# Each crossing from Python into tf.data costs as much as reading thousands of rows, so chunks are large.
_CHUNK_BYTES = 16 << 20
_SMALL_BYTES = 4 << 20


def as_dataset(data: "DataModule", split: str, choose_epoch: Callable[[], int]) -> Any:
    """Return a dataset of one epoch, which calls `choose_epoch` at the start of each pass."""
    config, spec, loader, first = data.config, data.spec, data.loader(split), data.order(split)
    stateful, varying = config.shuffle == "stateful", loader.examples.lengths is not None
    rows = first.width if stateful or (config.drop_remainder and split == "train") else None
    label_shape = spec.inputs[0].shape[:1] if spec.labels_each else ()
    parts = [(part.shape, part.dtype) for part in spec.inputs]
    parts += [(label_shape, "float32" if spec.classes is None else "int32")]
    parts += [(label_shape, "float32")] if needs_weights(config) else []

    def cut(chunk: Chunk[Any]) -> list[list[Array]]:
        found = [*chunk.inputs.values(), *chunk.targets.values(), *chunk.masks.values()][: len(parts)]
        sizes = (chunk.ids.slots.filled | stateful).sum(axis=1)
        return [_flat(found, sizes)] if varying else _runs(found, sizes)

    def pieces() -> Iterator[tuple[Array, ...]]:
        order = data.order(split, choose_epoch())
        for found in loader.stream(order, 0, loader.steps_in(_CHUNK_BYTES, order.width), then=cut):
            yield from map(tuple, found)

    def structured(*flat: Any) -> tuple[Any, ...]:
        inputs = unwrapped({part.name: x for part, x in zip(spec.inputs, flat, strict=False)})
        return (inputs, *flat[len(spec.inputs) :])

    def unpack(*piece: Any) -> Any:
        if not varying:
            typed = (tf.cast(x, dtype) for x, (_, dtype) in zip(piece, parts, strict=True))
            return tf.data.Dataset.from_tensor_slices(structured(*typed))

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
    dataset = tf.data.Dataset.from_generator(pieces, output_signature=tuple(signature)).flat_map(unpack)
    if not (stateful and split == "train"):  # there, the number of steps depends on the dealing
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(first.steps))
    options = tf.data.Options()
    options.dataset_name = f"reshuffle.{config.shuffle}"  # tells `check` that these are batches, as shapes cannot
    # There is nothing here to tune or rewrite, and trying costs time at the start of every pass.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    dataset = dataset.with_options(options)

    def held_whole() -> Any:
        """Return one pass with no function in it: setting those up takes longer than a small epoch does."""
        return reduce(tf.data.Dataset.concatenate, starmap(unpack, pieces())).with_options(options)

    small = not varying and first.steps <= loader.steps_in(_SMALL_BYTES, first.width)
    return QuickDataset(dataset, held_whole if small else lambda: dataset)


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


def fit(data: "DataModule", model: Any, arguments: dict[str, Any]) -> Any:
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
    defaults = {"validation_data": data.dataset("validation")} if data.size("validation") else {}
    callbacks = [follow, *(arguments.get("callbacks") or ())]
    train = as_dataset(data, "train", lambda: current[-1])
    return model.fit(train, **(defaults | arguments | {"callbacks": callbacks, "shuffle": False}))
