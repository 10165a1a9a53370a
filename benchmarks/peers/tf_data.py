"""tf.data pipelines as an expert writes them, and the time of any dataset as `fit` consumes it."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.measuring import drain, seconds
from benchmarks.peers import Array
from benchmarks.peers.keras_fit import STEPS_PER_EXECUTION, epoch_seconds

AUTO = tf.data.AUTOTUNE


class _Idle(keras.Model):
    """Takes each batch, and computes nothing."""

    def call(self, inputs: Any) -> Any:
        return inputs

    def train_step(self, data: Any) -> dict[str, Any]:
        return {"rows": tf.shape(tf.nest.flatten(data)[0])[0]}


def consumed_seconds(dataset: Any) -> float:
    """Return the time of an epoch of `fit`, which pulls batches inside its graph and not through Python."""
    model = _Idle()
    model.compile(jit_compile=False, steps_per_execution=STEPS_PER_EXECUTION)
    return epoch_seconds(model, dataset)


def permuted(x: Array, y: Array, batch: int, *, scale: bool = True, parallel: bool = False) -> Any:
    """One `tf.random.shuffle` an epoch, and a gather for each batch from tensors in RAM. It drops the short batch."""
    inputs, labels, steps = tf.constant(x), tf.constant(y), len(x) // batch

    def epoch(_: Any) -> Any:
        ids = tf.random.shuffle(tf.range(len(x)))[: steps * batch]
        return tf.data.Dataset.from_tensor_slices(tf.reshape(ids, (steps, batch)))

    def gather(ids: Any) -> tuple[Any, Any]:
        found = tf.gather(inputs, ids)
        return tf.cast(found, tf.float32) / 255 if scale and x.dtype == np.uint8 else found, tf.gather(labels, ids)

    ids = tf.data.Dataset.range(1).flat_map(epoch).apply(tf.data.experimental.assert_cardinality(steps))
    if parallel:
        return ids.map(gather, num_parallel_calls=AUTO).prefetch(AUTO)
    options = tf.data.Options()  # as ours: with nothing to tune or rewrite, trying only slows the start of each pass
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    return ids.map(gather).with_options(options)


def rows(path: str, batch: int) -> dict[str, float]:
    x, y = (np.load(path)[key] for key in "xy")
    floats, count = x * np.float32(1 / 255) if x.dtype == np.uint8 else x, len(x) // batch * batch
    datasets = {
        "tf.data from RAM": permuted(floats, y, batch),
        "tf.data from RAM, in parallel": permuted(floats, y, batch, parallel=True),
    }
    if floats is not x:
        datasets["tf.data from RAM, as bytes"] = permuted(x, y, batch, parallel=True)
    return {name: count / consumed_seconds(dataset) for name, dataset in datasets.items()}


def records(paths: list[str], count: int, columns: int, batch: int) -> dict[str, float]:
    """Shuffle, then batch, then one `parse_example` for each batch, in parallel."""
    spec = {"x": tf.io.FixedLenFeature([columns], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}

    def parse(serialised: Any) -> tuple[Any, Any]:
        found = tf.io.parse_example(serialised, spec)
        return (found["x"] - 0.1) * 0.9, found["y"]

    def rate(buffer: int) -> float:
        batches = tf.data.TFRecordDataset(paths, buffer_size=1 << 20).shuffle(buffer).batch(batch)
        return count / consumed_seconds(batches.map(parse, num_parallel_calls=AUTO).prefetch(AUTO))

    return {"tf.data, buffer of 10,000": rate(10_000), "tf.data, full buffer": rate(count)}


def image_folder_seconds(folder: str, sides: list[int]) -> list[float]:
    """Return the time of listing the folder and reading it once, for each size of image."""

    def epoch(side: int) -> None:
        drain(keras.utils.image_dataset_from_directory(folder, image_size=(side, side), verbose=False))

    return [seconds(lambda side=side: epoch(side), 2) for side in sides]  # type: ignore[misc]
