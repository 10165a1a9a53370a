"""Whole processes, from start to exit."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import samples
from benchmarks.measuring import ROOT, Row, python, seconds

BACKEND = f"train.backend={os.environ.get('KERAS_BACKEND', 'tensorflow')}"


def in_turn(ours: list[object], theirs: list[object], code: int = 0) -> tuple[float, float]:
    """Return the median seconds of each of two commands. Ours builds its records every time."""
    times = []
    for _ in range(3):
        shutil.rmtree("records", ignore_errors=True)
        first = seconds(lambda: python("-m", "reshuffle", *ours, codes=(code,)), 1, warm=False)
        times.append((first, seconds(lambda: python(*theirs), 1, warm=False)))
    return median(pair[0] for pair in times), median(pair[1] for pair in times)


def starting() -> Iterator[Row]:
    Path("bad.yaml").write_text("data: {shufle: none}")
    for work, arguments, code in [("--help", ["--help"], 0), ("a config error", ["train", "--config", "bad.yaml"], 2)]:
        ours, theirs = in_turn([*arguments], ["-c", "import tensorflow"], code)
        yield Row(work, ours, "import tensorflow", theirs, "s", 4)


def bundled() -> Iterator[Row]:
    for config in sorted((ROOT / "configs").glob("*.yaml")):
        ours, theirs = in_turn(["train", "--config", config, "--set", BACKEND], ["-m", "benchmarks.plain", config.stem])
        yield Row(config.name, ours, "a plain Keras script", theirs, "s", 1)


def using() -> Iterator[Row]:
    x, y = samples.floats(1_000_000, 32)
    Path("c.yaml").write_text(
        f"data: {{path: {samples.table('t.csv', x[:5000], y=y[:5000])}, label: y}}\nmodel: {{name: mlp}}"
    )
    python("-m", "reshuffle", "train", "--config", "c.yaml", "--run-dir", "run", "--set", BACKEND)
    for rows in (300, 1_000_000):
        given = ["--run", "run", "--data", samples.table("new.csv", x[:rows], y=y[:rows])]
        for name, more, target in [
            ("predict", ["--output", "out.csv", "--overwrite"], 2 if rows > 300 else 1),
            ("evaluate", [], 1),
        ]:
            ours, theirs = in_turn([name, *given, *more], ["-m", "benchmarks.plain", name])
            yield Row(f"{name}, {rows:,} x 32", ours, "pandas and model.predict", theirs, "s", target)
