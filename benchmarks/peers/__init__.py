"""What an expert would write without Reshuffle. Each runs in a process of its own, and none imports Reshuffle."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def fastest(variants: Mapping[str, Callable[[bool], float]], to_beat: float = 0) -> dict[str, float]:
    """Return the name and rate of the fastest variant.

    Each is tried on a part of the data. The best then runs on all of it, unless it is far slower than `to_beat`.
    """
    trials = {name: variant(False) for name, variant in variants.items()}
    best = max(trials, key=lambda name: trials[name])
    return {best: max(trials[best], variants[best](True) if trials[best] > to_beat / 3 else 0)}
