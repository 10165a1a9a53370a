"""What every benchmark shares: timing, and the row that it reports."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    unit: str
    """Higher is better for "/s", and lower for any other."""
    target: float | None = None
    """The least `ratio` that is wanted."""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.unit == "/s" else self.theirs / self.ours

    def __str__(self) -> str:
        """Return a line of a Markdown table."""
        target = "" if self.target is None else f"{self.target:g}x" + " **missed**" * (self.ratio < self.target)
        ratio = f"{_rounded(self.ratio)}x"
        cells = [self.work, self._spell(self.ours), self.peer, self._spell(self.theirs), ratio, target]
        return f"| {' | '.join(cells)} |"

    def _spell(self, value: float) -> str:
        if self.unit != "/s":
            return f"{_rounded(value)} {self.unit}"
        return f"{value / 1e6:.3g} M/s" if value >= 999_500 else f"{value / 1e3:.3g} k/s"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def seconds(work: Callable[[], object], repeats: int = 3, *, warm: bool = True) -> float:
    """Return the median time of `work`. Quick work is repeated for longer, and slow work less often."""
    if warm:
        work()
    times: list[float] = []
    while (len(times) < repeats and sum(times) < 6) or (warm and sum(times) < 0.5):
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
    return median(times)


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def rate(count: int, epoch: Callable[[], Iterable[Any]]) -> float:
    """Return examples a second, for a Python loop over the batches of `count` examples."""
    next(iter(epoch()))
    return count / seconds(lambda: drain(epoch()), warm=count < 2_000_000)


def against_best(work: str, ours: float, peers: Mapping[str, float], target: float | None) -> Row:
    best = max(peers, key=lambda name: peers[name])
    return Row(work, ours, best, peers[best], "/s", target)


def python(*arguments: object, codes: tuple[int, ...] = (0,)) -> str:
    """Run a fresh interpreter, and return its output."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode not in codes:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout
