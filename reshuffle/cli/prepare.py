"""`reshuffle prepare`."""

from reshuffle.cli.process import set_up_training
from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.summary import summarise
from reshuffle.terminal import print_line


def prepare(config: Config) -> DataModule:
    if config.model.backbone:  # reading runs it
        set_up_training(config)
    data = DataModule(config.data, config.seed)
    for line in summarise(data):
        print_line(line)
    return data
