"""Goes through a dataset, within bounds, and finds its epochs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from reshuffle.data.hashing import Hashes, mix
from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.monitoring.audit.population import Labels
from reshuffle.monitoring.checker.fingerprints import fingerprinted
from reshuffle.monitoring.checker.multisets import count_distinct, cut, find_period
from reshuffle.monitoring.checker.outline import Outline, outline

MOST_EXAMPLES = 1_000_000
MOST_ELEMENTS = 100_000
"""Where a dataset's end is not known, reading stops at either of these."""

_FEWEST_STEPS = 64
_FEWEST_EXAMPLES = 2048
_AT_A_TIME = 32


@dataclass(frozen=True)
class Pass:
    """Consecutive examples."""

    hashes: Hashes
    labels: Labels

    def __len__(self) -> int:
        return len(self.hashes)

    def cut(self, length: int) -> list["Pass"]:
        return list(map(Pass, cut(self.hashes, length), cut(self.labels, length)))


@dataclass
class Reading:
    """What came out of a dataset: several whole iterations, or the start of one that did not end."""

    outline: Outline
    reader: "Reader"
    iterations: list[Pass]
    ended: bool
    """Whether the iterations were read to their ends."""
    restarts: bool
    """Whether each epoch is a new iteration, and not the next stretch of one."""
    batch_size: int
    steps_per_epoch: int | None

    @cached_property
    def period(self) -> int | None:
        """The length of the passes over the data that an endless stream is made of, where it is."""
        return None if self.restarts else find_period(self.iterations[0].hashes, self.batch_size)

    @cached_property
    def epochs(self) -> list[Pass]:
        """The passes over the data where they could be found, or else what the user calls epochs."""
        if self.restarts:
            return self.iterations
        length = self.period or (self.steps_per_epoch or 0) * self.batch_size
        return (self.iterations[0].cut(length) if length else []) or self.iterations

    @property
    def whole(self) -> bool:
        """Whether each of `epochs` is a whole pass over the data."""
        return self.ended or self.period is not None

    @property
    def labelled(self) -> bool:
        return not np.isnan(self.iterations[0].labels).all()


class Reader:
    """Iterates a dataset as hashes and labels."""

    def __init__(self, dataset: Any, *, batched: bool, name: str) -> None:
        self._name = name
        self._batched = batched
        self.batch_size = 1
        """The commonest one, once something has been read."""
        # Crossing into Python costs more than a small batch does, so many cross together.
        self._chunks = fingerprinted(dataset, batched=batched).padded_batch(_AT_A_TIME)

    def read(
        self,
        steps: int | None = None,
        enough: Callable[[Hashes], bool] | None = None,
        *,
        bounded: bool = False,
    ) -> tuple[Pass, bool]:
        """Return a new iteration, and whether it ended before `steps`, the bounds, or there was `enough`."""
        hashes: list[Array] = []
        labels: list[Array] = []
        sizes: list[Array] = []
        total, calls, next_look, ended = 0, 0, 1, True
        for chunk in self._chunks:
            padded_hashes, padded_labels, size = (tensor.numpy() for tensor in chunk)
            real = np.arange(padded_hashes.shape[1]) < size[:, None]
            hashes.append(padded_hashes[real])
            labels.append(padded_labels[real])
            sizes.append(size)
            total, calls = total + len(hashes[-1]), calls + len(sizes[-1])
            elements = calls if self._batched else total
            stop = steps is not None and elements > steps
            stop |= bounded and (total >= MOST_EXAMPLES or elements >= MOST_ELEMENTS)
            if enough and total >= next_look and elements >= _FEWEST_STEPS:
                self._note_sizes(sizes)
                stop, next_look = stop or enough(mix(np.concatenate(hashes))), total * 3 // 2
            if stop:
                ended = False
                break
        if not total:
            raise UserError(f"check: the {self._name} dataset is empty.")
        self._note_sizes(sizes)
        return Pass(mix(np.concatenate(hashes)), np.concatenate(labels)), ended

    def _note_sizes(self, sizes: list[Array]) -> None:
        if self._batched:
            distinct, counts = np.unique(np.concatenate(sizes), return_counts=True)
            self.batch_size = int(distinct[np.argmax(distinct * counts)])


def read(dataset: Any, name: str, epochs: int, steps_per_epoch: int | None, batched: bool | None) -> Reading:
    """Read `epochs` epochs of `dataset`, as Keras's `fit` would."""
    stages = outline(dataset)
    if batched is not None:
        stages = replace(stages, batched=batched)
    reader = Reader(dataset, batched=bool(stages.batched), name=name)
    length = int(dataset.cardinality())
    endless = length == tf.data.INFINITE_CARDINALITY or (length < 0 and stages.repeats is None)
    steps = steps_per_epoch and max(epochs * steps_per_epoch, _FEWEST_STEPS)

    def enough(stream: Hashes) -> bool:
        rounds = len(stream) / count_distinct(stream)
        if rounds < epochs + 1:
            return False
        if period := find_period(stream, reader.batch_size):
            return period > 1 and len(stream) >= max(epochs * period, _FEWEST_EXAMPLES)
        # Where rows are often duplicates, a pass can be far longer than the number of distinct ones.
        explained = stages.shuffled_after_repeat or stages.cut_after_reshuffle
        return endless and (explained or (rounds >= 16 and len(stream) >= 16 * _FEWEST_EXAMPLES))

    # `fit` carries one iterator on through an endless dataset, and starts a finite one again.
    restarts = length >= 0 or not (endless or stages.generated)
    if steps and length > steps:
        steps = steps_per_epoch
    bounded = length < 0 and not steps
    first, ended = reader.read(steps, enough if bounded and not restarts else None, bounded=bounded)
    restarts |= ended
    iterations = [first, *(reader.read(steps, bounded=bounded)[0] for _ in range(epochs - 1) if restarts)]
    return Reading(stages, reader, iterations, ended, restarts, reader.batch_size, steps_per_epoch)
