"""Each feature through each interface, at two sizes. A ratio under 1 is growth that is worse than linear."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from benchmarks import samples
from benchmarks.measuring import Row, drain, process_seconds, scaled, seconds, spelled
from benchmarks.peers.tf_data import consumed_seconds
from reshuffle import DataModule

_LINEAR = 0.8  # leaves room for noise, and for data that outgrows the CPU's caches
_TRANSFORM = """
def jitter(batch, rng):
    return batch._replace(inputs=batch.inputs + 0.1 * rng.standard_normal(batch.inputs.shape, "float32"))
"""


def _frame_seconds(frame: Any, keys: dict[str, Any]) -> float:
    def prepare() -> None:
        shutil.rmtree("framed", ignore_errors=True)
        _ = DataModule.from_config({"data": keys | {"records_dir": "framed"}}, data=frame).spec

    return seconds(prepare, 2, warm=False)


def _interfaces(frame: pd.DataFrame, keys: dict[str, Any]) -> dict[str, float]:
    """Return the seconds that each takes. The frame is written as a CSV file, or as one for each share of a mix."""
    shutil.rmtree("records", ignore_errors=True)
    paths = [f"part-{number}.csv" for number in range(len(keys.get("mix", [1])))]
    for number, path in enumerate(paths):
        pl.from_pandas(frame[number :: len(paths)]).write_csv(path)
    config = samples.config({"data": keys | {"path": paths}, "train": {"epochs": 1}})
    times = {
        "the prepare command": process_seconds("-m", "reshuffle", "prepare", "--config", config),
        "the train command, one epoch": process_seconds("-m", "reshuffle", "train", "--config", config),
    }
    if len(paths) == 1:
        times["preparing a frame"] = _frame_seconds(frame, keys)
    data = DataModule.from_config(config)
    times["an epoch as NumPy"] = seconds(lambda: drain(data.batches()))
    return times | {"an epoch as tf.data under fit": consumed_seconds(data.dataset())}


def _growth(work: str, rows: int, times_of: Callable[[int], dict[str, float]]) -> Iterator[Row]:
    rows = scaled(rows, 1000)
    small, large = times_of(rows), times_of(10 * rows)
    for name, ours in large.items():
        peer, notes = f"ten times {rows:,} rows", f"{rows:,} rows: {spelled(small[name], 's')}"
        yield Row(f"{work}, {10 * rows:,} rows: {name}", ours, peer, 10 * small[name], "s", _LINEAR, notes=notes)


def _feature(work: str, make: Callable[[int], pd.DataFrame], rows: int = 20_000, **keys: Any) -> Iterator[Row]:
    return _growth(work, rows, lambda count: _interfaces(make(count), {"label": "y"} | keys))


def _numbers(rows: int, columns: int = 16) -> pd.DataFrame:
    x, y = samples.floats(rows, columns)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def forecasts() -> Iterator[Row]:
    def shops(rows: int) -> pd.DataFrame:
        shop, day = np.divmod(np.arange(rows), 500)
        frame = _numbers(rows, 3).assign(shop=[f"s{n}" for n in shop], date=np.datetime64("2020-01-01") + day)
        return frame.assign(y=np.sin(day * 2 * np.pi / 7) + frame.x1)

    sequence = {"id": "shop", "time": "date", "window": 56, "horizon": 1, "steps": 14, "known": ["x1"]}
    return _feature("forecasts", shops, sequence=sequence)


def text() -> Iterator[Row]:
    def sentences(rows: int) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        words = rng.zipf(1.3, (rows, 30))  # so that the vocabulary keeps growing, as a language's does
        lines = [
            " ".join(f"w{n:x}" for n in row[:count])
            for row, count in zip(words, rng.integers(3, 30, rows), strict=True)
        ]
        return pd.DataFrame({"text": lines, "y": words[:, 0] % 5})

    return _feature("text", sentences, 4000, text="text")


def dates() -> Iterator[Row]:
    def events(rows: int) -> pd.DataFrame:
        times = pd.to_datetime(np.random.default_rng(0).integers(15 * 10**8, 17 * 10**8, rows), unit="s")
        return _numbers(rows, 4).assign(at=times, day=times.strftime("%d/%m/%Y"))

    return _feature("dates", events)


def targets() -> Iterator[Row]:
    def labelled(rows: int) -> pd.DataFrame:
        frame = _numbers(rows)
        return frame.assign(price=frame.x1 * frame.x2, sold=np.where(frame.x3 > 1, "yes", "no"))

    return _feature("three targets", labelled, label=["y", "price", "sold"])


def transform() -> Iterator[Row]:
    Path("noise.py").write_text(_TRANSFORM, encoding="utf-8")
    return _feature("data.transform", _numbers, transform="noise.py:jitter")


def mix() -> Iterator[Row]:
    return _feature("data.mix", _numbers, mix=[6, 3, 1])


def frames() -> Iterator[Row]:
    def times_of(rows: int) -> dict[str, float]:
        frame = _numbers(rows).assign(**samples.categories(np.random.default_rng(0).integers(0, 50, (rows, 4))))
        kinds = {"pandas": frame, "Polars": pl.from_pandas(frame), "Arrow": pa.Table.from_pandas(frame)}
        return {f"preparing from {name}": _frame_seconds(each, {"label": "y"}) for name, each in kinds.items()}

    return _growth("frames", 50_000, times_of)
