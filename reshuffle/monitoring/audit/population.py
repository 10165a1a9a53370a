"""The examples that every epoch of a run is drawn from."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.types import Array, Ids
from reshuffle.monitoring.audit.strips import EMPTY, UNLABELLED, Codes, Strip, strip_positions
from reshuffle.terminal import quoted

if TYPE_CHECKING:  # Every TensorBoard imports this file as it starts, and most never need the data module.
    from reshuffle.data.examples.mix import Mix

Labels = NDArray[np.float32]

QUANTILES = 8
_MOST_SHOWN_SINGLY = 12
_QUANTILE_SAMPLE = 1 << 16


class Population:
    """A split's labels in source order. Building one reads a bounded sample of them, and copies none.

    `labels_at` gives class indices, or values where `classes` is None, and NaN for no label. `shuffle`, `mix` and
    `buffer_size` are the config's: the audit allows what they do on purpose, and names them in its advice.
    `origin` is what has been taken off values that are too large for float32 to tell apart.
    """

    def __init__(
        self,
        size: int,
        labels_at: Callable[[Ids], Labels],
        classes: Sequence[str] | None,
        shuffle: str,
        buffer_size: int | None = None,
        origin: float = 0,
        mix: "Mix | None" = None,
    ) -> None:
        self._size, self.labels_at, self.origin = size, labels_at, origin
        self.shuffle, self.buffer_size, self.mix = shuffle, buffer_size, mix
        self.regression = classes is None
        self._edges, ranges = np.empty(0, np.float32), list[str]()
        if classes is None:
            sample = self.labels_at(np.arange(0, len(self), len(self) // _QUANTILE_SAMPLE | 1))
            self._edges, ranges = _quantiles(sample, self.values)
        self.names = ranges if classes is None else list(classes)
        """What each code stands for: a class, or a range of values."""
        self.words = np.array([*map(quoted, [*self.names, None, None])], object)
        """The same, fit for a list. The negative codes, for no label, index the last two."""

    def __len__(self) -> int:
        return self._size

    def values(self, labels: Labels) -> Array:
        """Return the labels in their own units, for showing."""
        return labels.astype(str).astype(np.float64) + self.origin if self.origin else labels

    def codes(self, labels: Labels) -> Codes:
        """Return the place in `names` of each label."""
        codes = np.searchsorted(self._edges, labels, "right") if self.regression else labels
        return np.where(np.isnan(labels), UNLABELLED, codes).astype(np.int32)

    def strips(self, length: int = 0) -> tuple[Strip, Strip | None]:
        """Return the source order, padded so that it lines up with an epoch of `length` slots."""
        positions = strip_positions(max(length, len(self)))
        return self.strips_of(np.minimum(positions, len(self) - 1), positions < len(self))

    def strips_of(self, index: Ids, filled: Array) -> tuple[Strip, Strip | None]:
        """Return the codes of these examples' labels and, under a mix, their sources."""
        labels = np.where(filled, self.codes(self.labels_at(index)), EMPTY)
        return labels, np.where(filled, self.mix.source_of(index), EMPTY).astype(np.int32) if self.mix else None


def _quantiles(labels: Labels, shown: Callable[[Labels], Array]) -> tuple[Labels, list[str]]:
    """Return the values that part the quantiles, and a name for each quantile."""
    sample = np.sort(labels)
    sample = sample[~np.isnan(sample)]
    if not len(sample):
        return sample, []
    distinct = np.unique(sample)
    if len(distinct) <= _MOST_SHOWN_SINGLY:
        return distinct[1:], [np.format_float_positional(value, trim="-") for value in shown(distinct)]
    edges = np.unique(sample[np.arange(1, QUANTILES) * len(sample) // QUANTILES])
    edges = edges[edges > distinct[0]] if edges[-1] > distinct[0] else distinct[1:2]
    for digits in range(4, 16):
        texts = [np.format_float_positional(edge, digits, fractional=False, trim="-") for edge in shown(edges)]
        if len(set(texts)) == len(texts):
            break
    between = [f"{low} to {high}" for low, high in pairwise(texts)]
    return edges, [f"under {texts[0]}", *between, f"{texts[-1]} and over"]
