"""Plain NumPy: one permutation an epoch, and a `take` for each batch from arrays in RAM that are scaled already."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.measuring import rate
from benchmarks.peers import Array

_NAME = "NumPy from RAM"
_RNG = np.random.default_rng(0)


def _rate(y: Array, batch: int, gather: Callable[[Array], object]) -> float:
    def epoch() -> Iterator[tuple[object, Array]]:
        order = _RNG.permutation(len(y))
        for start in range(0, len(y), batch):
            ids = order[start : start + batch]
            yield gather(ids), y.take(ids)

    return rate(len(y), epoch)


def rows(path: str, batch: int) -> dict[str, float]:
    """Images are tried both ways: kept as floats, and kept as bytes that each batch scales."""
    x, y = (np.load(path)[key] for key in "xy")
    if x.dtype != np.uint8:
        return {_NAME: _rate(y, batch, lambda ids: x.take(ids, 0))}
    scale = np.float32(1 / 255)
    floats = x * scale
    return {
        f"{_NAME}, as floats": _rate(y, batch, lambda ids: floats.take(ids, 0)),
        f"{_NAME}, as bytes": _rate(y, batch, lambda ids: x.take(ids, 0) * scale),
    }


def windows(path: str, batch: int, window: int) -> dict[str, float]:
    x, y = (np.load(path)[key] for key in "xy")
    view = np.lib.stride_tricks.sliding_window_view(x, (window, x.shape[1]))[:, 0]
    return {_NAME: _rate(y[window - 1 :], batch, lambda ids: view[ids])}


def sequences(path: str, batch: int, lengths_path: str) -> dict[str, float]:
    """Each batch is padded with zeros to its longest."""
    x, y, lengths = *(np.load(path)[key] for key in "xy"), np.load(lengths_path)
    starts, padded = np.cumsum(lengths) - lengths, np.vstack([x, np.zeros_like(x[:1])])

    def gather(ids: Array) -> object:
        steps = np.arange(lengths[ids].max())
        return padded.take(np.where(steps < lengths[ids, None], starts[ids, None] + steps, len(x)), 0)

    return {_NAME: _rate(y[starts], batch, gather)}
