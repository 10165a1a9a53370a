"""The batches as `tf.data`, and through a stock `fit`. Only this file of the data module needs TensorFlow."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from reshuffle.data.batches import needs_weights
from reshuffle.data.loader import Chunk
from reshuffle.data.schema import Array
from reshuffle.errors import UserError
from reshuffle.spec import unwrapped

if TYPE_CHECKING:
    from reshuffle.data.module import DataModule

# Each crossing from Python into tf.data costs as much as reading thousands of rows, so chunks are large.
_CHUNK_BYTES = 16 << 20


def as_dataset(data: "DataModule", split: str, choose_epoch: Callable[[], int]) -> Any:
    """Return a dataset of one epoch, which calls `choose_epoch` at the start of each pass."""
    config, spec, loader, first = data.config, data.spec, data.loader(split), data.order(split)
    stateful, varying = config.shuffle == "stateful", loader.examples.lengths is not None
    rows = first.width if stateful or (config.drop_remainder and split == "train") else None
    label_shape = spec.inputs[0].shape[:1] if spec.labels_each else ()
    parts = [(part.shape, part.dtype) for part in spec.inputs]
    parts += [(label_shape, "float32" if spec.classes is None else "int32")]
    parts += [(label_shape, "float32")] if needs_weights(config) else []

    def arrays(chunk: Chunk) -> list[Array]:
        found = [*chunk.inputs.values(), chunk.labels]
        return [*found, chunk.counted.astype(np.float32)] if needs_weights(config) else found

    def pieces() -> Iterator[tuple[Array, ...]]:
        """Yield runs of equal batches: flat arrays, and the size of each batch along each varying axis."""
        order = data.order(split, choose_epoch())
        steps = loader.steps_in(_CHUNK_BYTES, order.width)
        for chunks in loader.stream(order, 0, steps):
            if varying:
                yield _packed([(arrays(chunk), int(chunk.fed.slots.filled.sum())) for chunk in chunks])
                continue
            whole, sizes = arrays(chunks[0]), chunks[0].fed.slots.filled.sum(axis=1)
            short = [] if stateful else np.flatnonzero(sizes < order.width).tolist()
            start = 0
            for step in [*short, len(sizes)]:
                if step > start:
                    yield tuple(x[start:step] for x in whole)
                if step < len(sizes):
                    yield tuple(x[step : step + 1, : sizes[step]] for x in whole)
                start = step + 1

    def structured(*flat: Any) -> tuple[Any, ...]:
        inputs = unwrapped({part.name: x for part, x in zip(spec.inputs, flat, strict=False)})
        return (inputs, *flat[len(spec.inputs) :])

    def unpack(table: Any, *flat: Any) -> Any:
        def batch(line: Any) -> tuple[Any, ...]:
            found = []
            for number, (x, (shape, _)) in enumerate(zip(flat, parts, strict=True)):
                start, stop = line[1 + 2 * number], line[2 + 2 * number]
                sizes = [rows or line[0], *(size or -1 for size in shape)]
                found.append(tf.reshape(x[start:stop], sizes))
            return structured(*found)

        return tf.data.Dataset.from_tensor_slices(table).map(batch)

    if varying:
        signature = [tf.TensorSpec((None, 1 + 2 * len(parts)), "int64")]
        signature += [tf.TensorSpec((None,), dtype) for _, dtype in parts]
        dataset = tf.data.Dataset.from_generator(pieces, output_signature=tuple(signature)).prefetch(1).flat_map(unpack)
    else:
        signature = [tf.TensorSpec((None, rows, *shape), dtype) for shape, dtype in parts]
        dataset = tf.data.Dataset.from_generator(pieces, output_signature=tuple(signature))
        dataset = dataset.map(structured).prefetch(1).unbatch()
    if not (stateful and split == "train"):  # there, the number of steps depends on the dealing
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(first.steps))
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False  # a hand-off between threads for each batch
    return dataset.with_options(options)


def _packed(batches: list[tuple[list[Array], int]]) -> tuple[Array, ...]:
    """Return a table of each batch's size and bounds, then each part of the batches, flat and end to end."""
    parts = list(zip(*([x[0, :size].ravel() for x in arrays] for arrays, size in batches), strict=True))
    table = [[size for _, size in batches]]
    for part in parts:
        bounds = np.cumsum([0, *map(len, part)]).tolist()
        table += [bounds[:-1], bounds[1:]]
    return (np.array(table).T, *map(np.concatenate, parts))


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
