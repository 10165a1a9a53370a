from pathlib import Path

import numpy as np
from PIL import Image

from tests.tools import CONFIGS, metrics


def test_compare_shows_what_a_poor_order_costs_on_sorted_digits(reshuffle):
    settings = [
        "model.name=mlp",
        "model.units=[64]",
        "model.augment=[]",
        "train.epochs=2",
        "train.learning_rate=0.02",
    ]
    overrides = [word for setting in settings for word in ("--set", setting)]
    output = reshuffle("compare", "--config", CONFIGS / "digits.yaml", "--seeds", "1", "--output", "out", *overrides)
    runs = {path.parent.name: metrics(path) for path in Path("out").glob("*/seed-0")}
    accuracy = {name: found["validation"]["accuracy"] for name, found in runs.items()}
    assert set(runs) == {"no-shuffle", "buffer-of-100", "buffer-of-640", "whole-batches", "every-example"}
    assert len({str(found["examples"]) for found in runs.values()}) == 1
    assert accuracy["no-shuffle"] < accuracy["buffer-of-640"] < accuracy["every-example"]
    assert all(f"{score:.2%}" in output for score in accuracy.values())
    assert np.asarray(Image.open("out/compare.png").convert("RGB")).std() > 20
