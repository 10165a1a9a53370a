"""`reshuffle prepare`."""

from contextlib import nullcontext

from reshuffle.cli.process import set_up_training
from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.data.store.cluster import dask_executor
from reshuffle.summary import summarise
from reshuffle.terminal import print_line


def prepare(config: Config, scheduler: str | None = None) -> DataModule:
    if config.model.backbone:  # reading runs it
        set_up_training(config)
    with dask_executor(scheduler) if scheduler else nullcontext() as executor:
        data = DataModule(config.data, config.seed, executor=executor)
    for line in summarise(data):
        print_line(line)
    return data
