"""LitData, streaming shuffled batches from a bucket."""

import shutil
from functools import partial

import numpy as np
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache
from s3fs import S3FileSystem

from benchmarks.measuring import drain, seconds

_MOST_ROWS = 100_000  # it takes as long over each row, and millions would take minutes


def rates(path: str, url: str, batch: int) -> dict[str, dict[str, float]]:
    x, y = (np.load(path)[key][:_MOST_ROWS] for key in "xy")
    writer = Cache("lit", chunk_bytes="64MB")
    for number, (row, label) in enumerate(zip(x, y.tolist(), strict=True)):
        writer[number] = row, label
    writer.done()
    writer.merge()
    S3FileSystem().put("lit", url, recursive=True)

    found: dict[str, dict[str, float]] = {"cold": {}, "warm": {}}
    for workers in (2, 0):
        shutil.rmtree("lit-cache", ignore_errors=True)
        for cache in found:
            loader = StreamingDataLoader(
                StreamingDataset(url, cache_dir="lit-cache", shuffle=True), batch_size=batch, num_workers=workers
            )
            found[cache][f"LitData, {workers} workers"] = len(y) / seconds(partial(drain, loader), 1, warm=False)
    return found
