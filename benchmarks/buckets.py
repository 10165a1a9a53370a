"""An epoch from an S3 server on loopback, beside just downloading it, beside LitData, and beside a local store."""

import gc
import os
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks import samples, servers
from benchmarks.measuring import Row, against_best, drain, peer, rate, scaled, seconds


def _compared(rows: int, columns: int) -> Iterator[Row]:
    work, url = f"{rows:,} x {columns:,}", f"s3://{servers.BUCKET}"
    keys = samples.arrays(*samples.floats(rows, columns)) | {"shuffle": "blocks", "batch_size": 256}
    remote = keys | {"records_dir": f"{url}/records"}

    def cold_rate(**more: object) -> float:
        def epoch() -> None:
            drain(samples.module(**remote, **more).batches())

        def once() -> float:
            gc.collect()
            shutil.rmtree("cache", ignore_errors=True)
            return seconds(epoch, 1, warm=False)

        return rows / sorted(once() for _ in range(3))[1]

    def download_seconds() -> float:
        shutil.rmtree("copy", ignore_errors=True)
        return seconds(lambda: files.get(folder, "copy", recursive=True), 1, warm=False)

    Path("server").mkdir()
    with servers.s3_server(Path("server").absolute()) as port:
        os.environ.update(servers.s3_environment(port), RESHUFFLE_CACHE_DIR="cache")
        first, files = samples.module(**remote), servers.s3_client(port)
        drain(first.batches())
        folder, size = str(first.stores["train"].folder), first.stores["train"].record_bytes
        del first
        download = rows / sorted(download_seconds() for _ in range(3))[1]
        streamed, cached = cold_rate(cache_size=size // 4), cold_rate()
        notes = f"{size / 1e6:,.0f} MB"
        yield Row(f"{work}, cold", cached, "downloading it", download, "/s", 0.8, notes=notes)
        yield Row(f"{work}, streamed", streamed, "downloading it", download, "/s", 0.8, notes=notes)
        warm, local = (rate(rows, samples.module(**each).batches) for each in (remote, keys))
        yield Row(f"{work}, warm", warm, "a local store", local, "/s", 0.95)
        if find_spec("litdata"):
            theirs = peer("lit_data:rates", keys["path"], f"{url}/lit", 256)
            yield against_best(f"{work}, cold", cached, theirs["cold"], 2)
            yield against_best(f"{work}, warm", warm, theirs["warm"])


def narrow() -> Iterator[Row]:
    return _compared(scaled(4_000_000), 32)


def wide() -> Iterator[Row]:
    return _compared(scaled(250_000), 1024)
