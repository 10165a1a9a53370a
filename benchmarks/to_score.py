"""From the command and the user's files to a peer's final score, with default settings. Both are whole processes."""

import json
import math
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from pathlib import Path
from statistics import mean
from time import perf_counter, sleep
from typing import Any

import pandas as pd

from benchmarks import samples
from benchmarks.measuring import BACKENDS, TUNED, Row, python, real_data

MOST_SECONDS = 45
Score = Callable[[Mapping[str, float]], float]


def _train_until(config: dict[str, Any], reaches: Callable[[Mapping[str, float]], bool]) -> tuple[float, list[Any]]:
    """Run `train` from nothing, and stop it as Ctrl-C does once an epoch `reaches` the score, or the time is up.

    Return its seconds from start to exit, and the validation scores of each epoch.
    """
    for folder in ("records", "run"):
        shutil.rmtree(folder, ignore_errors=True)
    path, log = Path("run/metrics.json"), Path("output")

    def scores() -> list[Any]:
        return [epoch["validation"] for epoch in json.loads(path.read_bytes())["epochs"]] if path.exists() else []

    command = [sys.executable, "-m", "reshuffle", "train", "--config", samples.config(config), "--run-dir", "run"]
    began = perf_counter()
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as child:
        while child.poll() is None and not any(map(reaches, scores())) and perf_counter() - began < MOST_SECONDS:
            sleep(0.02)
        child.terminate()
    elapsed = perf_counter() - began
    if child.returncode not in (0, 143, -15):
        raise RuntimeError(log.read_text())
    return elapsed, scores()


def _compared(kind: str, work: str, data: dict[str, Any], score: Score, *, higher: bool = False) -> Iterator[Row]:
    python("-c", "import torch")  # so that the libraries of both sides come from the page cache
    began = perf_counter()
    output = python(
        "-m", "benchmarks.peers.torch_scripts", kind, data["path"], data["validation_path"], environment=TUNED
    )
    theirs, wanted = perf_counter() - began, float(output.splitlines()[-1])

    def reaches(scores: Mapping[str, float]) -> bool:
        return score(scores) >= wanted if higher else score(scores) <= wanted

    for backend, title in BACKENDS.items():
        python("-c", "import keras", environment={"KERAS_BACKEND": backend})
        elapsed, epochs = _train_until({"data": data, "train": {"backend": backend}}, reaches)
        best = (max if higher else min)(map(score, epochs), default=math.nan)
        notes = f"the peer ends at {wanted:.4f}; ours has {best:.4f} after {len(epochs)} epoch(s) and {elapsed:.1f} s"
        ours = elapsed if any(map(reaches, epochs)) else math.inf
        yield Row(f"{work}, on {title}", ours, "a PyTorch script", theirs, "s", 2, 5, notes)


def _files(train: str, held_out: str) -> dict[str, Any]:
    return {"path": real_data(train), "validation_path": real_data(held_out)}


def table() -> Iterator[Row]:
    data = _files("tables/adult-train.csv", "tables/adult-test.csv") | {"header": False, "label": -1}
    return _compared("table", "Adult, log loss", data, itemgetter("loss"))


def series() -> Iterator[Row]:
    """The first year trains, and the papers' four test months are held out."""
    frame = pd.read_csv(real_data("series/ETTh1.csv"))
    frame[:8640].to_csv("train.csv", index=False)
    frame[11_520 - 336 : 14_400].to_csv("held-out.csv", index=False)
    deviations = frame[:8640].drop(columns="date").std(ddof=0)
    data = {"path": "train.csv", "validation_path": "held-out.csv", "label": list(deviations.index)}
    sequence = {"time": "date", "window": 336, "horizon": 1, "steps": 96}

    def error(scores: Mapping[str, float]) -> float:
        return float(mean((scores[f"{name}/rmse"] / deviation) ** 2 for name, deviation in deviations.items()))

    work = "ETTh1, 336 hours to 96, standardised MSE"
    return _compared("series", work, data | {"task": "regression", "sequence": sequence}, error)


def text() -> Iterator[Row]:
    data = _files("text/banking77-train.csv", "text/banking77-test.csv") | {"label": "category", "text": "text"}
    return _compared("text", "banking77, accuracy", data, itemgetter("accuracy"), higher=True)


def images() -> Iterator[Row]:
    data = _files("arrays/mnist-5k-sorted.npz", "arrays/mnist-test.npz") | {"format": "arrays", "label": "y"}
    return _compared("images", "5,000 MNIST digits, accuracy", data, itemgetter("accuracy"), higher=True)
