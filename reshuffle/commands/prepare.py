"""`reshuffle prepare`."""

from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.summary import summarise
from reshuffle.terminal import say


def prepare(config: Config, *, silent: bool = False) -> DataModule:
    data = DataModule(config.data, config.seed)
    for line in () if silent else summarise(data):
        say(line)
    return data
