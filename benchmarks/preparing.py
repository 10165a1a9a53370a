"""Preparing: from the user's files to a store that is ready to read."""

import shutil
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks import samples
from benchmarks.measuring import Row, drain, seconds
from reshuffle.data.config import DataConfig
from reshuffle.data.store.prepare import open_store

MILLION = 1_000_000


def building(**keys: Any) -> float:
    config = DataConfig.model_validate({"label": "y"} | keys)

    def build() -> None:
        shutil.rmtree(config.records_dir, ignore_errors=True)
        open_store(config, config.path)

    return seconds(build)


def sources() -> Iterator[Row]:
    x, y = samples.floats(MILLION, 32)
    loop = seconds(lambda: samples.foreign_records("foreign", x, y), 1, warm=False)
    yield Row("arrays, 1,000,000 x 32", building(**samples.arrays(x, y)), "a TFRecordWriter loop", loop, "s", 8)

    plain = tf.data.TFRecordDataset("foreign/0000.tfrecord")
    passes = 2 * seconds(lambda: drain(plain.batch(4096)))
    indexing = building(format="tfrecord", path="foreign")
    yield Row("indexing the same as TFRecords", indexing, "two batched tf.data passes", passes, "s", 1)

    words = {f"c{n}": np.char.add("v", (np.abs(x[:300_000, n % 32]) * 20).astype(int).astype(str)) for n in range(40)}
    tables = {
        "1,000,000 x 32": samples.table("long.csv", x, y=y),
        "5,000 x 2,000": samples.table("wide.csv", samples.floats(5000, 2000)[0], y=y[:5000]),
        "300,000 x 40 categories": samples.table("words.csv", x[:300_000, :1], **words, y=y[:300_000]),
    }
    for name, path in tables.items():
        reading = seconds(lambda path=path: pd.read_csv(path))  # type: ignore[misc]
        ours = building(path=path)
        yield Row(f"CSV, {name}", ours, "pandas.read_csv, which writes nothing", reading, "s")
        if path == "long.csv":
            yield Row(f"CSV, {name}", ours, "pandas.read_csv and a TFRecordWriter loop", reading + loop, "s", 1)

    for count, size, suffix, side in [
        (2000, (400, 300), "jpg", 64),
        (2000, (400, 300), "jpg", 224),
        (10_000, (28, 28), "png", 28),
    ]:
        folder = samples.photographs(count, size, suffix)

        def epoch(folder: str = folder, side: int = side) -> None:
            drain(keras.utils.image_dataset_from_directory(folder, image_size=(side, side), verbose=False))

        ours = building(format="images", path=folder, label=None, image_size=[side, side])
        work = f"{count:,} {suffix.upper()}s of {size[0]} x {size[1]}, to {side} x {side}"
        yield Row(work, ours, "an epoch of image_dataset_from_directory", seconds(epoch), "s", 1)
