"""Keras's own `fit`, tuned, on whichever backend Keras is loaded."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Any

import keras
import numpy as np
from keras import layers

from benchmarks.measuring import BACKENDS
from benchmarks.peers import Array, fastest

BATCH, STEPS_PER_EXECUTION = 64, 64


def epoch_seconds(model: keras.Model, data: Any, epochs: int = 4, **arguments: Any) -> float:
    """Return the median time from the end of one epoch to the end of the next, so that compiling does not count."""
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(perf_counter()))
    model.fit(data, epochs=epochs, shuffle=False, verbose=0, callbacks=[clock], **arguments)
    return median(end - start for start, end in pairwise(ends))


def network(name: str, x: Array, *, unroll: bool = False) -> keras.Model:
    """Return the same network as ours, with the same savings: bytes in, no unused pixels, and ReLU after the pool."""
    if name == "mlp":
        body = [layers.Dense(128, "relu"), layers.Dense(64, "relu")]
    elif name == "lstm":
        body = [layers.LSTM(64, unroll=unroll)]
    else:
        body = [layers.Cropping2D(((0, 2), (0, 2))), layers.Rescaling(1 / 255 if x.dtype == np.uint8 else 1)]
        for filters in (16, 32):
            body += [layers.Conv2D(filters, 3), layers.MaxPooling2D(), layers.ReLU()]
        body.append(layers.Flatten())
    return keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *body, layers.Dense(10)])


def _endless(x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    rng = np.random.default_rng(0)
    while True:
        for ids in rng.permutation(len(x))[: len(x) // BATCH * BATCH].reshape(-1, BATCH):
            yield x.take(ids, 0), y.take(ids)


def fit_rate(name: str, x: Array, y: Array, *, jit: bool = True, unroll: bool = False, epochs: int = 4) -> float:
    """Return examples a second. JAX is fed by NumPy, and TensorFlow by tf.data, which is the quicker for each."""
    model, loss = network(name, x, unroll=unroll), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], jit_compile=jit, steps_per_execution=STEPS_PER_EXECUTION)
    steps = len(x) // BATCH
    if keras.backend.backend() == "jax":
        return steps * BATCH / epoch_seconds(model, _endless(x, y), epochs, steps_per_epoch=steps)
    from benchmarks.peers.tf_data import permuted

    dataset = permuted(x, y, BATCH, scale=False).repeat().prefetch(STEPS_PER_EXECUTION)
    return steps * BATCH / epoch_seconds(model, dataset, epochs, steps_per_epoch=steps)


def rates(name: str, path: str, to_beat: float) -> dict[str, float]:
    x, y = (np.load(path)[key] for key in "xy")
    backend, call = keras.backend.backend(), BATCH * STEPS_PER_EXECUTION
    choices: dict[str, dict[str, bool]] = {"": {}}
    if backend == "tensorflow":
        choices = {", XLA": {}, ", no XLA": {"jit": False}}
    elif len(keras.distribution.list_devices()) > 1:
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        choices = {", a device for each core": {}}
    elif name == "lstm":
        choices[", unrolled"] = {"unroll": True}

    def variant(whole: bool, **options: bool) -> float:
        count = len(x) if whole else max(1, len(x) // call // 8) * call
        return fit_rate(name, x[:count], y[:count], **options, epochs=3)

    title = f"Keras fit on {BACKENDS[backend]}"
    return fastest({title + suffix: partial(variant, **options) for suffix, options in choices.items()}, to_beat)
