"""`cross-validate` and `tune` beside the usual ways, as whole processes, on a table of the suite.

`python -m benchmarks.experiments` prints the rows. RESHUFFLE_REAL_DATA names the folder of data sets.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measuring import ROOT, Row, process_seconds

LABEL, EPOCHS, BATCH, FOLDS, TRIALS = "Attrition", 10, 32, 5, 20
RATES, WIDTHS = (1e-4, 1e-2), (32, 64, 128)


def rows(table: Path) -> Iterator[Row]:
    rates = {"low": RATES[0], "high": RATES[1], "log": True}
    config = {
        "data": {"path": str(table), "label": LABEL, "batch_size": BATCH},
        "model": {"name": "mlp", "units": [64, 64]},
        "train": {"epochs": EPOCHS},
        "tune": {"space": {"train.learning_rate": rates, "model.units": [[width, width] for width in WIDTHS]}},
    }
    Path("c.yaml").write_text(yaml.safe_dump(config))

    def command(name: str, *more: object) -> float:
        return process_seconds("-m", "reshuffle", name, "--config", "c.yaml", *more)

    command("prepare")
    one_fold = ["--set", f"data.split.folds={FOLDS}", "--set"]
    theirs = sum(command("train", *one_fold, f"data.split.fold={fold}") for fold in range(FOLDS))
    ours = command("cross-validate", "--folds", FOLDS)
    yield Row(f"{FOLDS} folds of an MLP, {EPOCHS} epochs", ours, f"{FOLDS} train commands", theirs, "s", 3)
    ours, theirs = (
        command("tune", "--trials", TRIALS, "--no-prune"),
        process_seconds("-m", "benchmarks.experiments", table),
    )
    yield Row(f"{TRIALS} trials of an MLP, {EPOCHS} epochs", ours, "KerasTuner's RandomSearch", theirs, "s", 3)


def search_with_keras_tuner(table: str) -> None:
    """The same space, epochs and batches, on arrays that are encoded once."""
    import keras
    import keras_tuner
    import pandas as pd

    frame = pd.read_csv(table)
    y = pd.factorize(frame.pop(LABEL))[0]
    x = pd.get_dummies(frame).astype("float32")

    def build(space: Any) -> Any:
        width = space.Choice("units", list(WIDTHS))
        hidden = [keras.layers.Dense(width, "relu") for _ in range(2)]
        model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, keras.layers.Dense(2, "softmax")])
        optimizer = keras.optimizers.Adam(space.Float("rate", *RATES, sampling="log"))
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    tuner = keras_tuner.RandomSearch(build, "val_loss", TRIALS, seed=0)
    tuner.search(
        ((x - x.mean()) / x.std()).to_numpy(), y, batch_size=BATCH, epochs=EPOCHS, validation_split=0.2, verbose=0
    )


def main() -> None:
    table = Path(os.environ["RESHUFFLE_REAL_DATA"], "suite", "attrition-train.csv.gz").absolute()
    os.environ |= {"PYTHONPATH": str(ROOT), "TF_ENABLE_ONEDNN_OPTS": "1"}  # as `train` sets it, for the peer too
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch, chdir(scratch):
        for row in rows(table):
            print(row, flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        search_with_keras_tuner(sys.argv[1])
    else:
        main()
