"""Reading: an epoch of shuffled, scaled batches in a Python loop."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks import peers, samples
from benchmarks.measuring import Row, against_best, rate
from reshuffle import DataModule
from reshuffle.data.types import Array

MILLION = 1_000_000


def ours(data: DataModule) -> tuple[float, float]:
    dataset = data.dataset("train")
    return rate(data.size(), data.batches), rate(data.size(), lambda: dataset)


def rates(size: int, datasets: Mapping[str, Any]) -> dict[str, float]:
    return {name: rate(size, lambda dataset=dataset: dataset) for name, dataset in datasets.items()}  # type: ignore[misc]


def both(
    work: str, data: DataModule, found: Mapping[str, float], targets: tuple[float, float] = (2, 1)
) -> Iterator[Row]:
    for interface, speed, target in zip(("NumPy", "tf.data"), ours(data), targets, strict=True):
        yield against_best(f"{work}, as {interface}", speed, found, target)


def in_ram(x: Array, y: Array, batch: int) -> dict[str, float]:
    found = {"RAM, one permutation": peers.permuted(x, y, batch)}
    return rates(len(x), found | ({"RAM, shuffled ids": peers.gathered(x, y, batch)} if len(x) <= MILLION else {}))


def grain_rate(x: Array, y: Array) -> float:
    import grain

    shuffled = grain.MapDataset.source(list(zip(x, y, strict=True))).shuffle(0).batch(256)
    epochs = shuffled.repeat().to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return rate(256 * 200, lambda: islice(epochs, 200))


def headline() -> Iterator[Row]:
    """1 million rows of 32 floats, in batches of 256."""
    x, y = samples.floats(MILLION, 32)
    data = samples.module(**samples.arrays(x, y), batch_size=256)
    paths, parse = data.stores["train"].record_paths, peers.parser([32])
    tuned = {
        "batched parse, buffer of 10,000": peers.batched_parse(paths, parse, 256, 10_000),
        "batched parse, full buffer": peers.batched_parse(paths, parse, 256, MILLION),
        "RAM, shuffled ids": peers.gathered(x, y, 256),
    }
    found, (numpy, dataset) = rates(MILLION, tuned), ours(data)
    fastest = rates(MILLION, {"RAM, one permutation": peers.permuted(x, y, 256)})
    for peer in (found, fastest):
        yield against_best("as NumPy", numpy, peer, 10)
        yield against_best("as tf.data", dataset, peer, 4)
    yield against_best(
        "as NumPy", numpy, rates(256 * 400, {"textbook": peers.textbook(paths, parse, 256).take(400)}), None
    )
    yield against_best("as NumPy", numpy, {"Grain, from RAM": grain_rate(x, y)}, None)
    for shuffle in ("batches", "blocks", "balanced", "none"):
        yield from both(
            f"shuffle: {shuffle}", samples.module(**samples.arrays(x, y), batch_size=256, shuffle=shuffle), fastest
        )


def shapes() -> Iterator[Row]:
    """Other shapes, beside tensors in RAM that are scaled already."""
    cases = [
        (300, 32, 32),
        (10 * MILLION, 32, 256),
        (MILLION, 3, 256),
        (20_000, 2000, 256),
        (100_000, 32, 8),
        (MILLION, 32, 1000),
    ]
    for rows, columns, batch in cases:
        x, y = samples.floats(rows, columns)
        data = samples.module(**samples.arrays(x, y), batch_size=batch)
        yield from both(f"{rows:,} x {columns:,}, batch {batch:,}", data, in_ram(x, y, batch))
    codes, (x, y) = np.random.default_rng(0).integers(0, 50, (300_000, 40), np.int32), samples.floats(300_000, 2)
    words = {f"c{number}": np.char.add("v", column.astype(str)) for number, column in enumerate(codes.T)}
    data = samples.module(path=samples.table("words.parquet", x, **words, y=y), batch_size=256)
    yield from both("300,000 x 40 categories and 2 numbers", data, in_ram(np.c_[codes, x].astype(np.float32), y, 256))


def sequences() -> Iterator[Row]:
    """Windows of 64 x 8 over 1 million rows, and whole sequences, in batches of 64."""
    x, y = samples.floats(MILLION, 8)
    path = samples.table("series.parquet", x, y=y)
    data = samples.module(path=path, sequence={"window": 64}, batch_size=64)
    stock = keras.utils.timeseries_dataset_from_array(x, y[63:], 64, batch_size=64, shuffle=True, seed=0).take(1500)
    speed = rate(data.size(), data.batches)
    yield against_best("windows, as NumPy", speed, rates(64 * 1500, {"timeseries_dataset_from_array": stock}), 10)
    rows, labels = tf.constant(x), tf.constant(y)
    starts = peers.permuted(np.arange(MILLION - 63, dtype=np.int32), y[63:], 64)
    tuned = rates(
        data.size(),
        {
            "RAM, one permutation": starts.map(
                lambda first, label: (tf.gather(rows, first[:, None] + tf.range(64)), label)
            )
        },
    )
    yield from both("windows", data, tuned)
    yield from both(
        "stateful windows", samples.module(path=path, sequence={"window": 64}, batch_size=64, shuffle="stateful"), tuned
    )

    lengths = np.random.default_rng(0).lognormal(2.5, 1, 45_000).astype(int).clip(1, 2000)
    ids = np.repeat(np.arange(len(lengths)), lengths)
    data = samples.module(
        path=samples.table("ragged.parquet", x[: len(ids)], id=ids, y=y[ids]), sequence={"id": "id"}, batch_size=64
    )
    ragged = tf.RaggedTensor.from_row_lengths(rows[: len(ids)], lengths)
    order = tf.data.Dataset.range(len(lengths)).shuffle(len(lengths))
    singly = order.map(lambda n: (ragged[n], labels[n])).cache().shuffle(len(lengths))
    stock = {
        "RAM, ragged gather": order.batch(64).map(
            lambda n: (tf.gather(ragged, n).to_tensor(), tf.gather(labels, n)), peers.AUTO
        ),
        "bucket_by_sequence_length": singly.bucket_by_sequence_length(
            lambda x, _: tf.shape(x)[0], [8, 16, 32, 64, 128], [64] * 6
        ),
    }
    yield from both("sequences of 1 to 2,000 steps", data, rates(len(lengths), stock))


def tfrecords() -> Iterator[Row]:
    """1 million records of 32 floats that TensorFlow wrote, in batches of 256."""
    x, y = samples.floats(MILLION, 32)
    for shards in (1, 1000):
        paths, parse = samples.foreign_records(f"foreign-{shards}", x, y, shards), peers.parser([32], foreign=True)
        speeds = ours(samples.module(format="tfrecord", path=f"foreign-{shards}", batch_size=256))
        for name, buffer, target in (("full buffer", MILLION, 4), ("buffer of 10,000", 10_000, 2)):
            found = rates(MILLION, {f"batched parse, {name}": peers.batched_parse(paths, parse, 256, buffer)})
            for interface, speed in zip(("NumPy", "tf.data"), speeds, strict=True):
                yield against_best(f"{shards:,} shard(s), as {interface}", speed, found, target)


def images() -> Iterator[Row]:
    """2,000 JPEGs of 400 x 300, in batches of 32, after `prepare`."""
    folder = samples.photographs(2000, (400, 300), "jpg")
    for side in (64, 224):
        data = samples.module(format="images", path=folder, label=None, image_size=[side, side])
        stock = keras.utils.image_dataset_from_directory(folder, image_size=(side, side), verbose=False)
        single = keras.utils.image_dataset_from_directory(
            folder, image_size=(side, side), batch_size=None, verbose=False
        )
        cached = single.map(lambda x, y: (x / 255, y)).cache().shuffle(2000).batch(32).prefetch(peers.AUTO)
        found = rates(2000, {"image_dataset_from_directory": stock})
        yield against_best(f"{side} x {side}, as NumPy", rate(2000, data.batches), found, 10)
        yield from both(f"{side} x {side}", data, rates(2000, {"the same, cached and shuffled": cached}))
