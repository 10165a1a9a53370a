"""Train a model: `python train.py --config configs/penguins.yaml`. The same as `reshuffle train`."""

import sys

from reshuffle.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
