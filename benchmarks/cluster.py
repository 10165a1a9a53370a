"""`prepare` of one large CSV file on two Dask workers, beside one. Each is a process held to a core of its own."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from distributed import Client

from benchmarks import samples, servers
from benchmarks.measuring import Row, scaled, seconds, spelled
from reshuffle.data.config import DataConfig
from reshuffle.data.module import DataModule
from reshuffle.data.store.cluster import dask_executor


def csv() -> Iterator[Row]:
    x, y = samples.floats(rows := scaled(3_000_000), 32)
    config = DataConfig.model_validate({"path": samples.table("long.csv", x, y=y), "label": "y"})
    cores, times = os.sched_getaffinity(0), []

    def prepare(address: str) -> None:
        shutil.rmtree(config.records_dir, ignore_errors=True)
        with dask_executor(address) as executor:
            DataModule(config, executor=executor)

    with ExitStack() as stack:
        address = stack.enter_context(servers.dask_scheduler(Path.cwd()))
        for count, core in enumerate(sorted(cores)[:2], 1):
            os.sched_setaffinity(0, {core})  # which the worker inherits
            stack.enter_context(servers.dask_worker(address, Path.cwd()))
            os.sched_setaffinity(0, cores)
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(count)
            times.append(seconds(lambda: prepare(address)))
    shutil.rmtree(config.records_dir)
    notes = f"on local cores: {spelled(seconds(lambda: DataModule(config), 1, warm=False), 's')}"
    yield Row(f"CSV, {rows:,} x 32, on two workers", times[1], "one worker", times[0], "s", 1.6, notes=notes)
