"""tf.data pipelines, as a textbook and as an expert write them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from reshuffle.data.types import Array

AUTO = tf.data.AUTOTUNE


def parser(shape: Sequence[int], *, foreign: bool = False, pixels: bool = False) -> Callable[[Any], Any]:
    """Return the function that parses and scales records, ours unless `foreign`, singly or in batches."""
    x, y = ("x", "y") if foreign else ("pixels" if pixels else "numbers", "label")
    spec = {
        x: tf.io.FixedLenFeature([], tf.string) if pixels else tf.io.FixedLenFeature(shape, tf.float32),
        y: tf.io.FixedLenFeature([], tf.int64 if foreign else tf.float32),
    }

    def parse(records: Any) -> Any:
        found = (tf.io.parse_example if records.shape.rank else tf.io.parse_single_example)(records, spec)
        if pixels:
            values = tf.reshape(tf.io.decode_raw(found[x], tf.uint8), [-1] * records.shape.rank + list(shape))
            return tf.cast(values, tf.float32) / 255, tf.cast(found[y], tf.int32)
        return (found[x] - 0.1) * 0.9, tf.cast(found[y], tf.int32)

    return parse


def textbook(paths: Sequence[Path | str], parse: Callable[[Any], Any], batch: int) -> Any:
    return tf.data.TFRecordDataset(list(map(str, paths))).map(parse).shuffle(10_000).batch(batch).prefetch(AUTO)


def batched_parse(paths: Sequence[Path | str], parse: Callable[[Any], Any], batch: int, buffer: int) -> Any:
    records = tf.data.TFRecordDataset(list(map(str, paths)), buffer_size=1 << 20)
    return records.shuffle(buffer).batch(batch).map(parse, num_parallel_calls=AUTO).prefetch(AUTO)


def _gatherer(x: Array, y: Array) -> Callable[[Any], Any]:
    inputs, labels = tf.constant(x), tf.constant(y)
    if x.dtype == "uint8":
        return lambda ids: (tf.cast(tf.gather(inputs, ids), tf.float32) / 255, tf.gather(labels, ids))
    return lambda ids: (tf.gather(inputs, ids), tf.gather(labels, ids))


def gathered(x: Array, y: Array, batch: int) -> Any:
    """Shuffle ids, and gather each batch from tensors in RAM, which are scaled already."""
    ids = tf.data.Dataset.range(len(x)).shuffle(len(x)).batch(batch)
    return ids.map(_gatherer(x, y), num_parallel_calls=AUTO).prefetch(AUTO)


def permuted(x: Array, y: Array, batch: int) -> Any:
    """The same, with one `tf.random.shuffle` an epoch in place of the buffer. It drops the short batch."""

    def epoch(_: Any) -> Any:
        ids = tf.random.shuffle(tf.range(len(x)))[: len(x) // batch * batch]
        return tf.data.Dataset.from_tensor_slices(tf.reshape(ids, (-1, batch)))

    ids = tf.data.Dataset.range(1).flat_map(epoch).apply(tf.data.experimental.assert_cardinality(len(x) // batch))
    return ids.map(_gatherer(x, y))
