"""`shuffle: blocks` from a cold disk, beside a sequential read of the same files. Linux only, with 5 GB of disk."""

import gc
import os
import resource
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import samples
from benchmarks.measuring import Row, drain, scaled, seconds


def _cold_seconds(work: Callable[[], None], paths: list[Path]) -> float:
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    elapsed = seconds(work, 1, warm=False)
    read = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) * 512
    if read < 0.95 * sum(path.stat().st_size for path in paths):
        raise RuntimeError(f"the cache was not cold: only {read:,} bytes came from the disk")
    return elapsed


def blocks() -> Iterator[Row]:
    rows = scaled(20, 1) * 100_000
    Path("big").mkdir()
    x = np.lib.format.open_memmap("big/x.npy", "w+", np.float32, (rows, 256))
    for start in range(0, rows, 100_000):
        x[start : start + 100_000] = np.random.default_rng(start).random((100_000, 256), np.float32)
    del x
    np.save("big/y.npy", np.arange(rows) * 10 // rows)
    keys = {"format": "arrays", "path": "big", "shuffle": "blocks", "batch_size": 256}
    first = samples.module(**keys)
    learnt, paths = first.preprocessing, first.stores["train"].record_paths
    del first

    def read_ours() -> float:
        gc.collect()  # the last module's pages are mapped, and so cannot be evicted
        data = samples.module(**keys)
        data.preprocessing = learnt
        return _cold_seconds(lambda: drain(data.batches()), paths)

    def read_in_sequence() -> None:
        buffer = bytearray(1 << 20)
        for path in paths:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    ours = median(read_ours() for _ in range(3))
    gc.collect()
    sequential = median(_cold_seconds(read_in_sequence, paths) for _ in range(3))
    size = f"{sum(path.stat().st_size for path in paths) / 1e9:.1f} GB"
    yield Row(
        f"blocks over {size} of 1 kB records, cold",
        rows / ours,
        "reading the files in sequence",
        rows / sequential,
        "/s",
        0.6,
        0.9,
    )
