"""`reshuffle prepare`."""

from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.summary import summarise
from reshuffle.terminal import print_line


def prepare(config: Config) -> DataModule:
    data = DataModule(config.data, config.seed)
    for line in summarise(data):
        print_line(line)
    return data
