"""What the order log, checkpoints, validation and `check` cost."""

from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import keras
import tensorflow as tf

from benchmarks import peers, samples
from benchmarks.fitting import MODELS, Clock, our_epoch, stock_model
from benchmarks.measuring import Row, drain, seconds
from reshuffle import check
from reshuffle.monitoring.audit.recorder import OrderRecorder
from reshuffle.monitoring.board.log import BoardLog
from reshuffle.training.loop import Training

spent: defaultdict[str, float] = defaultdict(float)


def account(name: str, owner: Any, *methods: str) -> None:
    """Add the time of every call of these methods to `spent[name]`."""

    def timed(real: Any) -> Any:
        def call(*arguments: Any) -> Any:
            began = perf_counter()
            result = real(*arguments)
            spent[name] += perf_counter() - began
            return result

        return call

    for method in methods:
        setattr(owner, method, timed(getattr(owner, method)))


def in_training() -> Iterator[Row]:
    x, y = samples.floats(1_250_000, 32)
    account("order", OrderRecorder, "add", "finish")
    account("order", BoardLog, "write_epoch")
    account("checkpoints", Training, "_checkpoint")
    account("validation", Training, "_score")
    epochs = 100
    our_epoch(samples.arrays(x, y) | {"split": {"validation": 0.2}}, MODELS["mlp"], epochs=epochs)
    validation = spent["validation"] / epochs
    epoch = Clock.epoch_seconds() - validation
    yield Row("order log and audit, an epoch", spent["order"] / epochs * 1e3, "the epoch", epoch * 1e3, "ms", 20)
    yield Row(f"default checkpoints, {epochs} epochs", spent["checkpoints"], "the training", epoch * epochs, "s", 33)

    model, held = (
        stock_model("mlp", (32,)),
        tf.data.Dataset.from_tensor_slices((x[:250_000], y[:250_000])).batch(4096).cache(),
    )
    model.compile(keras.optimizers.Adam(), "sparse_categorical_crossentropy", metrics=["accuracy"])
    stock = seconds(lambda: model.evaluate(held, verbose=0))
    yield Row("validation, 250,000 rows", validation * 1e3, "evaluate from RAM, batch 4,096", stock * 1e3, "ms", 1)


def checking() -> Iterator[Row]:
    x, y = samples.floats(300_000, 32)
    paths = samples.module(**samples.arrays(x, y)).stores["train"].record_paths
    pipelines = {
        "records, batch 256": peers.batched_parse(paths, peers.parser([32]), 256, 10_000),
        "RAM, batch 32": tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(32),
    }
    for name, dataset in pipelines.items():
        plain = 3 * seconds(lambda dataset=dataset: drain(dataset))  # type: ignore[misc]
        ours = seconds(lambda dataset=dataset: check(dataset))  # type: ignore[misc]
        yield Row(f"check, 300,000 x 32 from {name}", ours, "three plain epochs", plain, "s", 0.67)
