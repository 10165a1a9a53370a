"""What every benchmark shares: timing, fresh processes, and the row that it reports."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

ROOT = Path(__file__).parent.parent
SCALE = "RESHUFFLE_BENCHMARK_SCALE"
BACKENDS = {"tensorflow": "TensorFlow", "jax": "JAX"}
HEADING = "| Work | Ours | Peer | Its figure | Ratio | Reach | Goal | Notes |\n" + "| --- " * 8 + "|"
TUNED = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # with these two, glibc keeps freed memory and saves the page faults
    "MALLOC_TRIM_THRESHOLD_": str(4 << 30),
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "XLA_FLAGS": "--xla_cpu_prefer_vector_width=512",
}
"""The environment of a peer's process. Ours gets only what it sets for itself."""


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    """Infinite for a time that never came."""
    peer: str
    """Empty for a figure that stands alone."""
    theirs: float
    unit: str
    """Higher is better for "/s", and lower for any other."""
    reach: float | None = None
    """The least `ratio` that is wanted."""
    goal: float | None = None
    notes: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.unit == "/s" else self.theirs / self.ours

    def __str__(self) -> str:
        """Return a line of a Markdown table."""
        cells = [self.work, spelled(self.ours, self.unit), self.peer, "", "", "", "", self.notes]
        if self.peer:
            cells[3:5] = spelled(self.theirs, self.unit), f"{_rounded(self.ratio)}x" if self.ratio else ""
            cells[5:7] = (f"{x:g}x" + " **missed**" * (self.ratio < x) if x else "" for x in (self.reach, self.goal))
        return f"| {' | '.join(cells)} |"


def spelled(value: float, unit: str) -> str:
    if math.isinf(value):
        return "not reached"
    if unit != "/s":
        return f"{_rounded(value)} {unit}"
    return f"{value / 1e6:.3g} M/s" if value >= 999_500 else f"{value / 1e3:.3g} k/s"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def against_best(work: str, ours: float, rates: Mapping[str, float], *targets: float) -> Row:
    """Return the row for the fastest of the peers, with the others in its notes. `targets` are its reach and goal."""
    best, *others = sorted(rates, key=lambda name: -rates[name])
    reach, goal, *_ = *targets, None, None
    notes = "; ".join(f"{name}: {spelled(rates[name], '/s')}" for name in others)
    return Row(work, ours, best, rates[best], "/s", reach, goal, notes)


def scaled(count: int, least: int = 256) -> int:
    """Return a number of examples, multiplied by `--scale`."""
    return max(least, round(count * float(os.environ.get(SCALE, 1))))


def real_data(name: str) -> Path:
    if not (folder := os.environ.get("RESHUFFLE_REAL_DATA")):
        sys.exit(f"This needs {name}. Set RESHUFFLE_REAL_DATA to the folder that holds it.")
    return Path(folder, name).absolute()


def seconds(work: Callable[[], object], repeats: int = 3, *, warm: bool = True) -> float:
    """Return the median time of `work`. Quick work is repeated for longer, and slow work less often."""
    if warm:
        work()
    times: list[float] = []
    while (len(times) < repeats and sum(times) < 6) or (warm and sum(times) < 0.3):
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
    return median(times)


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def rate(count: int, epoch: Callable[[], Iterable[Any]]) -> float:
    """Return examples a second, for a Python loop over the batches of `count` examples."""
    return count / seconds(lambda: drain(epoch()))


def python(*arguments: object, environment: Mapping[str, str] | None = None) -> str:
    """Run a fresh interpreter, with more in its `environment`, and return its output."""
    command, whole = [sys.executable, *map(str, arguments)], {**os.environ, **(environment or {})}
    done = subprocess.run(command, env=whole, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def process_seconds(*arguments: object, environment: Mapping[str, str] | None = None, repeats: int = 1) -> float:
    """Return the time of a fresh interpreter, from its start to its exit."""
    return seconds(lambda: python(*arguments, environment=environment), repeats, warm=False)


def apart(function: str, *arguments: Any, environment: Mapping[str, str] | None = None) -> Any:
    """Call `module:function` of this package in a fresh process. Its arguments and result travel as JSON."""
    module, name = function.split(":")
    code = f"import json, sys, benchmarks.{module} as m; print(json.dumps(m.{name}(*json.loads(sys.argv[1]))))"
    return json.loads(python("-c", code, json.dumps(arguments, default=str), environment=environment).splitlines()[-1])


def peer(function: str, *arguments: Any, backend: str = "tensorflow", **environment: str) -> Any:
    """The same for a function in `peers/`, in the tuned environment."""
    return apart(f"peers.{function}", *arguments, environment=TUNED | {"KERAS_BACKEND": backend} | environment)
