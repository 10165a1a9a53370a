"""Makes `reshuffle.job.train` the train.py at the top of a checkout. A wheel has that file here instead of this one."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2])]
