"""Training: an epoch through `train`, with its order logged and its model saved, beside a stock `fit`."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from benchmarks import peers, samples
from benchmarks.fitting import MODELS, our_epoch_apart, stock_epoch, stock_model
from benchmarks.measuring import Row, against_best
from reshuffle.data.types import Array


def tuned(name: str, x: Array, y: Array, batch: int) -> dict[str, float]:
    """Try batches gathered from RAM, 64 steps an execution, with XLA and without."""
    steps = min(64, len(x) // batch)
    size = len(x) // (batch * steps) * batch * steps  # so that no short batch is compiled for
    inputs = {"x": peers.permuted(x[:size], y[:size], batch).prefetch(peers.AUTO), "shuffle": False}
    choices = [True] if keras.backend.backend() == "jax" else [True, False]
    return {
        f"hand-tuned, {'with' if xla else 'no'} XLA": stock_epoch(
            stock_model(name, x.shape[1:]), size, inputs, steps_per_execution=steps, jit_compile=xla
        )
        for xla in choices
    } | (
        {"hand-tuned, a step a call": stock_epoch(stock_model(name, x.shape[1:]), size, inputs)}
        if name == "cnn"
        else {}
    )


def compared(name: str, work: str, x: Array, y: Array, targets: tuple[float, float], part: int) -> Iterator[Row]:
    """Slower peers are timed on the first `part` examples."""
    keys = samples.arrays(x, y)
    speed, _ = our_epoch_apart(keys, MODELS[name])
    yield against_best(work, speed, tuned(name, x[:part], y[:part], 64), targets[0])
    paths = samples.module(**keys).stores["train"].record_paths
    steps = min(1000, part // 64)
    dataset = peers.textbook(paths, peers.parser(x.shape[1:], pixels=x.dtype == "uint8"), 64).take(steps)
    yield Row(
        work,
        speed,
        "textbook",
        stock_epoch(stock_model(name, x.shape[1:]), steps * 64, {"x": dataset, "shuffle": False}),
        "/s",
        targets[1],
    )


def mlp() -> Iterator[Row]:
    """MLP 128-64."""
    yield from compared("mlp", "1,000,000 x 32, batch 64", *samples.floats(1_000_000, 32), (3, 15), 1_000_000)
    for rows, columns, batch in [
        (300, 32, 32),
        (300_000, 3, 64),
        (20_000, 2000, 64),
        (50_000, 32, 8),
        (1_000_000, 32, 1000),
    ]:
        x, y = samples.floats(rows, columns)
        speed, _ = our_epoch_apart(samples.arrays(x, y) | {"batch_size": batch}, MODELS["mlp"])
        yield against_best(f"{rows:,} x {columns:,}, batch {batch:,}", speed, tuned("mlp", x, y, batch), 1)


def lstm() -> Iterator[Row]:
    """LSTM(64) on 32 steps x 8, batch 64."""
    yield from compared("lstm", "65,536 sequences", *samples.floats(65_536, 32, 8), (1.15, 2.5), 32_768)


def cnn() -> Iterator[Row]:
    """CNN 16-32 on 28 x 28, batch 64."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 256, (65_536, 28, 28, 1), np.uint8), rng.integers(0, 10, 65_536, np.int32)
    yield from compared("cnn", "65,536 images", x, y, (1.1, 2), 8192)


def text() -> Iterator[Row]:
    """banking77, from RESHUFFLE_REAL_DATA: a bidirectional GRU(64), 10 epochs, batch 32, three seeds."""
    if not (folder := os.environ.get("RESHUFFLE_REAL_DATA")):
        return
    paths = [Path(folder, "text", f"banking77-{split}.csv") for split in ("train", "test")]
    keys: dict[str, Any] = {
        "path": paths[0],
        "test_path": paths[1],
        "label": "category",
        "text": "text",
        "batch_size": 32,
    }
    model = {"name": "gru", "units": [64], "bidirectional": True, "dropout": 0.3}

    def ours(seed: int) -> tuple[float, float]:
        speed, metrics = our_epoch_apart(keys, model, seed=seed, epochs=10, learning_rate=0.003)
        return speed, 100 * (1 - metrics["test"]["accuracy"])

    tables = [list(csv.reader(path.read_text(encoding="utf-8").splitlines(True)))[1:] for path in paths]
    vectorise = layers.TextVectorization()
    vectorise.adapt([row[0] for row in tables[0]])
    classes = sorted({row[1] for row in tables[0]})
    train, test = (
        (np.asarray(vectorise([row[0] for row in rows])), np.array([classes.index(row[1]) for row in rows]))
        for rows in tables
    )

    def padded(seed: int) -> tuple[float, float]:
        keras.utils.set_random_seed(seed)
        embedding = layers.Embedding(vectorise.vocabulary_size(), 64, mask_zero=True)
        reader = [layers.Dropout(0.3), layers.Bidirectional(layers.GRU(64)), layers.Dropout(0.3)]
        stock = keras.Sequential([embedding, *reader, layers.Dense(77, "softmax")])
        inputs = {"x": train[0], "y": train[1]}
        speed = stock_epoch(stock, len(train[1]), inputs, 10, optimizer=keras.optimizers.Adam(0.003))
        return speed, 100 * (1 - stock.evaluate(*test, verbose=0)[1])

    (speed, errors), theirs = (np.mean([run(seed) for seed in range(3)], axis=0).tolist() for run in (ours, padded))
    yield Row("an epoch", speed, "padded to the longest", theirs[0], "/s", 2)
    yield Row("test errors", errors, "padded to the longest", theirs[1], "%", 1)
