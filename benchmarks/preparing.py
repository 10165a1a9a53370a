"""From the user's files to a store that is ready to read, beside peers that only read them. Imports do not count."""

import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import samples
from benchmarks.measuring import Row, peer, scaled, seconds, spelled
from reshuffle.data.config import DataConfig
from reshuffle.data.store.prepare import open_store


def _building_seconds(**keys: Any) -> float:
    config = DataConfig.model_validate({"label": "y"} | keys)

    def build() -> None:
        shutil.rmtree(config.records_dir, ignore_errors=True)
        open_store(config, config.path)

    return seconds(build)


def csv() -> Iterator[Row]:
    x, y = samples.floats(long := scaled(1_000_000), 32)
    wide, words = scaled(5000, 20), scaled(300_000)
    categories = samples.categories(np.random.default_rng(0).integers(0, 50, (words, 40)))
    tables = {
        f"{long:,} x 32": samples.table("long.csv", x, y=y),
        f"{wide:,} x 2,000": samples.table("wide.csv", samples.floats(wide, 2000)[0], y=y[:wide]),
        f"{words:,} x 40 categories": samples.table("words.csv", x[:words, :1], **categories, y=y[:words]),
    }
    for name, path in tables.items():
        ours, theirs = _building_seconds(path=path), peer("pandas_read:csv_seconds", path)
        notes = f'with engine="pyarrow": {spelled(theirs["pyarrow"], "s")}'
        yield Row(f"CSV, {name}", ours, "pandas.read_csv", theirs["c"], "s", 0.7, 1, notes)


def images() -> Iterator[Row]:
    for count, size, suffix, sides in [(1000, (400, 300), "jpg", [64, 224]), (5000, (28, 28), "png", [28])]:
        folder = samples.photographs(count := scaled(count, 20), size, suffix)
        for side, theirs in zip(sides, peer("tf_data:image_folder_seconds", folder, sides), strict=True):
            ours = _building_seconds(format="images", path=folder, label=None, image_size=[side, side])
            work = f"{count:,} {suffix.upper()}s of {size[0]} x {size[1]}, to {side} x {side}"
            yield Row(work, ours, "an epoch of image_dataset_from_directory", theirs, "s", 1, 2)
