"""Reading, for other shapes of data, orders and sources."""

from collections.abc import Iterator

import numpy as np

from benchmarks import samples
from benchmarks.measuring import Row, against_best, peer, rate, scaled
from benchmarks.peers.tf_data import consumed_seconds
from benchmarks.reading import TARGETS, compared, numbers


def tables() -> Iterator[Row]:
    for rows, columns, batch in [(300, 32, 32), (scaled(1_000_000), 3, 256), (scaled(50_000), 32, 8)]:
        yield from numbers(rows, columns, batch)
    rows = scaled(300_000)
    codes, (x, y) = np.random.default_rng(0).integers(0, 50, (rows, 40), np.int32), samples.floats(rows, 2)
    data = samples.module(path=samples.table("words.parquet", x, **samples.categories(codes), y=y), batch_size=256)
    path = samples.arrays(np.c_[codes, x].astype(np.float32), y)["path"]
    yield from compared(f"{rows:,} x 40 categories and 2 numbers, batch 256", data, path)


def orders() -> Iterator[Row]:
    keys = samples.arrays(*samples.floats(scaled(1_000_000), 32))
    theirs = peer("numpy_gather:rows", keys["path"], 256)
    for shuffle in ("batches", "blocks", "balanced"):
        data = samples.module(**keys, batch_size=256, shuffle=shuffle)
        work = f"{data.size():,} x 32, shuffle: {shuffle}, as NumPy"
        yield against_best(work, rate(data.size(), data.batches), theirs, *TARGETS)


def windows() -> Iterator[Row]:
    x, y = samples.floats(scaled(500_000), 8)
    data = samples.module(path=samples.table("series.parquet", x, y=y), sequence={"window": 64}, batch_size=64)
    theirs = peer("numpy_gather:windows", samples.arrays(x, y)["path"], 64, 64)
    work = f"{data.size():,} windows of 64 x 8, batch 64, as NumPy"
    yield against_best(work, rate(data.size(), data.batches), theirs, *TARGETS)


def sequences() -> Iterator[Row]:
    lengths = np.random.default_rng(0).lognormal(2.5, 1, scaled(45_000)).astype(int).clip(1, 2000)
    np.save("lengths.npy", lengths)
    ids = np.repeat(np.arange(len(lengths)), lengths)
    x, y = samples.floats(len(ids), 8)
    path = samples.table("ragged.parquet", x, id=ids, y=y[ids])
    data = samples.module(path=path, sequence={"id": "id"}, batch_size=64)
    theirs = peer("numpy_gather:sequences", samples.arrays(x, y)["path"], 64, "lengths.npy")
    work = f"{data.size():,} sequences of 1 to {lengths.max():,} steps, batch 64, as NumPy"
    yield against_best(work, rate(data.size(), data.batches), theirs, *TARGETS)


def tfrecords() -> Iterator[Row]:
    """Records that TensorFlow wrote, read where they lie."""
    x, y = samples.floats(rows := scaled(200_000), 32)
    theirs = peer("tf_data:records", samples.foreign_records("foreign", x, y, 100), rows, 32, 256)
    data = samples.module(format="tfrecord", path="foreign", batch_size=256)
    work = f"{rows:,} TFRecords of 32 floats in 100 shards, as tf.data under fit"
    yield against_best(work, rows / consumed_seconds(data.dataset()), theirs, *TARGETS)
