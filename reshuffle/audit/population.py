"""The examples that every epoch of a run is drawn from."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reshuffle.audit.strips import EMPTY, UNLABELLED, Codes, Strip, strip_positions

Labels = NDArray[np.float32]

QUANTILES = 8
_QUANTILE_SAMPLE = 1 << 16


class Population:
    """A split's labels in source order. Building one reads a bounded sample of them, and copies none.

    `labels` holds class indices, or values where `classes` is None, and NaN for no label.
    """

    def __init__(self, labels: Labels, classes: Sequence[str] | None, shuffle: str) -> None:
        self.labels = labels
        self.shuffle = shuffle
        self.regression = classes is None
        self._edges, ranges = _quantiles(labels) if classes is None else (np.empty(0, np.float32), [])
        self.names = ranges if classes is None else list(classes)
        """What each code stands for: a class, or a range of values."""

    def __len__(self) -> int:
        return len(self.labels)

    def codes(self, labels: Labels) -> Codes:
        """Return the place in `names` of each label."""
        codes = np.searchsorted(self._edges, labels, "right") if self.regression else labels
        return np.where(np.isnan(labels), UNLABELLED, codes).astype(np.int32)

    def spell(self, labels: Labels) -> list[str | None]:
        """Return each label as the source spells it, or None where there is none."""
        if self.regression:
            return [None if np.isnan(value) else str(value) for value in labels]
        return [None if code < 0 else self.names[code] for code in self.codes(labels).tolist()]

    def strip(self, length: int = 0) -> Strip:
        """Return the source order, padded so that it lines up with an epoch of `length` slots."""
        return self.codes_at(strip_positions(max(length, len(self))))

    def codes_at(self, positions: NDArray[np.int64]) -> Codes:
        """Return the codes at `positions` of the source order, which may reach past its end."""
        codes = np.full(positions.shape, EMPTY, np.int32)
        inside = positions < len(self)
        codes[inside] = self.codes(self.labels[positions[inside]])
        return codes


def _quantiles(labels: Labels) -> tuple[Labels, list[str]]:
    """Return the values that part the quantiles, and a name for each quantile."""
    sample = np.sort(labels[:: len(labels) // _QUANTILE_SAMPLE | 1])
    sample = sample[~np.isnan(sample)]
    if not len(sample):
        return sample, []
    distinct = np.unique(sample)
    if len(distinct) <= QUANTILES:
        return distinct[1:], [str(value) for value in distinct]
    edges = np.unique(sample[np.arange(1, QUANTILES) * len(sample) // QUANTILES])
    edges = edges[edges > distinct[0]] if edges[-1] > distinct[0] else distinct[1:2]
    for digits in range(4, 10):
        spelled = [np.format_float_positional(edge, digits, fractional=False, trim="-") for edge in edges]
        if len(set(spelled)) == len(spelled):
            break
    between = [f"{low} to {high}" for low, high in pairwise(spelled)]
    return edges, [f"under {spelled[0]}", *between, f"{spelled[-1]} and over"]
