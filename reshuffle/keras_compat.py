"""Every private name of Keras's or TensorFlow's that is needed. tests/test_keras_compat.py holds each to its use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.module_utils import tensorflow
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED


def all_layers(model: keras.Model) -> list[Any]:
    """Return the model and every layer in it. `model.layers` stops at wrappers and nested models."""
    return list(model._flatten_layers())


def cached_logits(probabilities: Any) -> Any:
    """Return what went into a softmax or sigmoid, or None. Keras keeps it only on TensorFlow."""
    return getattr(probabilities, "_keras_logits", None)


def direction(metric: keras.metrics.Metric) -> str | None:
    """Return "up" or "down", whichever is better, if the metric says."""
    return getattr(metric, "_direction", None)


def has_tensorflow() -> bool:
    """Whether Keras can import TensorFlow. It tries once, and remembers."""
    return bool(tensorflow.available)


def without_summing(optimizer: type) -> type:
    """Return a subclass for gradients that are summed over the replicas already.

    Keras sums them last: after it has clipped them, and looked for an overflow on the first replica alone.
    """
    return type(optimizer.__name__, (optimizer,), {"_all_reduce_sum_gradients": lambda _, pairs: list(pairs)})


class Isolation:
    """Within it, the global seed, dtype policy and determinism are one run's. It can be entered many times.

    The public setters have no getters, and determinism cannot be turned off with them.
    """

    def __init__(self, seed: int, precision: str = "float32", *, deterministic: bool = False) -> None:
        self._keras = {GLOBAL_RANDOM_SEED: seed, GLOBAL_SEED_GENERATOR: keras.random.SeedGenerator(seed)}
        self._policy = keras.DTypePolicy(precision)
        self._tensorflow = (seed, random.Random(seed), deterministic)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        for name, value in self._keras.items():
            self._keras[name] = global_state.get_global_attribute(name)
            global_state.set_global_attribute(name, value)
        policy, self._policy = self._policy, keras.config.dtype_policy()
        keras.config.set_dtype_policy(policy)
        if has_tensorflow():
            from tensorflow.python.eager.context import context
            from tensorflow.python.framework import config

            now = context()
            theirs: Any = (now._seed, getattr(now, "_rng", None), config.is_op_determinism_enabled())
            now._seed, now._rng, deterministic = self._tensorflow
            (config.enable_op_determinism if deterministic else config.disable_op_determinism)()
            self._tensorflow = theirs


@contextmanager
def seeded(seed: int, precision: str = "float32") -> Iterator[None]:
    """Make layers the same way every time, and leave the caller's generators and dtype policy as they were."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with Isolation(seed, precision):
            keras.utils.set_random_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
