"""Using a run on a CSV file: whole processes, from start to exit."""

from collections.abc import Iterator

from benchmarks import samples
from benchmarks.measuring import TUNED, Row, process_seconds, python, scaled


def _compared(command: str, *more: str) -> Iterator[Row]:
    x, y = samples.floats(scaled(1_000_000, 1000), 32)
    data = {"path": samples.table("train.csv", x[:5000], y=y[:5000]), "label": "y"}
    config = samples.config({"data": data, "model": {"name": "mlp"}, "train": {"epochs": 1}})
    python("-m", "reshuffle", "train", "--config", config, "--run-dir", "run")
    for rows in (300, len(x)):
        path = samples.table("new.csv", x[:rows], y=y[:rows])
        ours = process_seconds("-m", "reshuffle", command, "--run", "run", "--data", path, *more)
        theirs = process_seconds("-m", "benchmarks.peers.keras_predict", command, environment=TUNED)
        yield Row(f"{command}, {rows:,} x 32", ours, "pandas and model.predict", theirs, "s", 1)


def predict() -> Iterator[Row]:
    return _compared("predict", "--output", "out.csv", "--overwrite")


def evaluate() -> Iterator[Row]:
    return _compared("evaluate")
