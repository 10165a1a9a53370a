"""An epoch of shuffled, scaled batches from the page cache, beside arrays in RAM that are scaled already."""

from collections.abc import Iterator

from benchmarks import samples
from benchmarks.measuring import Row, against_best, peer, rate, scaled
from benchmarks.peers.tf_data import consumed_seconds
from reshuffle import DataModule

TARGETS = (1, 2)


def compared(work: str, data: DataModule, path: str) -> Iterator[Row]:
    """Yield a row for `batches` and one for `dataset`. The peers read the arrays at `path`."""
    count, batch = data.size(), data.config.batch_size
    speed = rate(count, data.batches)
    yield against_best(f"{work}, as NumPy", speed, peer("numpy_gather:rows", path, batch), *TARGETS)
    speed = count / consumed_seconds(data.dataset())
    yield against_best(f"{work}, as tf.data under fit", speed, peer("tf_data:rows", path, batch), *TARGETS)


def numbers(rows: int, columns: int, batch: int) -> Iterator[Row]:
    keys = samples.arrays(*samples.floats(rows, columns))
    return compared(f"{rows:,} x {columns:,}, batch {batch:,}", samples.module(**keys, batch_size=batch), keys["path"])


def columns() -> Iterator[Row]:
    return numbers(scaled(1_000_000), 32, 256)


def wide() -> Iterator[Row]:
    return numbers(scaled(20_000), 2000, 256)


def images() -> Iterator[Row]:
    """JPEGs after `prepare`. The peers get arrays of the same shape."""
    for side, count in ((64, scaled(4000, 64)), (224, scaled(600, 64))):
        folder = samples.photographs(count, (side, side), "jpg")
        data = samples.module(format="images", path=folder, label=None, image_size=[side, side], batch_size=32)
        path = samples.arrays(*samples.pixels(count, side, side, 3))["path"]
        yield from compared(f"{count:,} images of {side} x {side}, batch 32", data, path)
