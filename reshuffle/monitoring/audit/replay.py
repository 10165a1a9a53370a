"""Recomputes any part of any epoch from the seed, so that no order needs to be stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.examples import Examples
from reshuffle.data.module import DataModule
from reshuffle.data.orders import range_order
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.slots import BatchIds
from reshuffle.data.types import Ids
from reshuffle.errors import UserError
from reshuffle.monitoring.audit.digest import OrderDigest
from reshuffle.monitoring.audit.population import Labels, Population
from reshuffle.monitoring.audit.recorder import OrderRecorder
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.monitoring.audit.strips import Strip, strip_positions

_CHUNK = 1 << 15
_MOST_MARKS = 512
_MOST_READ_WHOLE = 1 << 18


@dataclass(frozen=True)
class StripDetail:
    """A strip, and what stands in each of its cells. All have the shape (columns, depth)."""

    positions: Ids
    codes: Strip
    mix_codes: Strip | None
    ids: Ids
    labels: Labels


@dataclass(frozen=True)
class Mark:
    """How many examples of one label stand close together, and the slot and id of one of them."""

    count: int
    position: int
    id: int


class Replay:
    """The orders of one split, or of a range of numbers. It reads ids and labels, and never makes a batch of inputs."""

    def __init__(self, population: Population, order: Callable[[int], Order], examples: Examples | None = None) -> None:
        self.population = population
        source = range_order(len(population), OrderConfig(shuffle="none"), 0, 0)
        self.order = lru_cache(maxsize=2)(lambda epoch: source if epoch is None else order(epoch))
        """Gives an epoch's order or, for None, the source's."""
        self.examples = examples
        """None for a range."""

    @classmethod
    def of_split(cls, data: DataModule, split: str = "train") -> Self:
        data.order(split)  # Refuses a split that is not there.
        examples, shuffle = data.splits[split], data.config.shuffle
        shuffle = shuffle if split == "train" or shuffle == "stateful" else "none"
        origin = examples.first_target.origin if examples.first_target else 0
        settings = shuffle, data.config.buffer_size, origin, data.mix if split == "train" else None
        population = Population(len(examples), examples.labels_at, data.classes, *settings)
        return cls(population, partial(data.order, split), examples)

    @classmethod
    def of_range(cls, size: int, config: OrderConfig, seed: int) -> Self:
        """The numbers from 0 to `size - 1`, each its own label. They take no memory."""
        population = Population(size, lambda index: index.astype(np.float32), None, config.shuffle, config.buffer_size)
        return cls(population, partial(range_order, size, config, seed))

    def batches(self, epoch: int | None, start: int = 0, stop: int | None = None) -> Iterator[BatchIds]:
        """Yield the steps from `start` up to `stop`, in chunks."""
        order = self.order(epoch)
        stop = order.steps if stop is None else min(stop, order.steps)
        steps = max(1, _CHUNK // order.width)
        for first in range(start, stop, steps):
            slots = order.slots(first, min(first + steps, stop))
            yield BatchIds(first, slots, self._ids(slots.index), self.population.labels_at(slots.index))

    def audit(self, epoch: int, previous: EpochOrder | None) -> EpochOrder:
        order = self.order(epoch)
        recorder = OrderRecorder(self.population, order.width, order.steps)
        for batches in self.batches(epoch):
            recorder.add(batches)
        return recorder.finish(previous)

    def digest(self, epoch: int) -> str:
        """Return the digest that `audit` would, without the audit."""
        digest = OrderDigest()
        for batches in self.batches(epoch):
            digest.add(batches)
        return digest.hex()

    def verify(self, epoch: int, recorded: str, found: str | None = None) -> None:
        """Refuse an epoch whose digest, `found` if it is already known, is not the one recorded."""
        found = found or self.digest(epoch)
        if found != recorded:
            raise UserError(
                f"Epoch {epoch} was fed in an order with the digest {recorded}, but the run's config and "
                f"data now give {found}. One of them has changed."
            )

    def cells(self, epoch: int | None, start: int, stop: int) -> StripDetail:
        """Return a strip of the slots from `start` up to `stop`."""
        order, positions = self.order(epoch), start + strip_positions(stop - start)
        index, filled = np.zeros(positions.shape, np.int64), np.zeros(positions.shape, bool)
        steps = np.where(positions < min(stop, order.steps * order.width), positions // order.width, -1)
        wanted = np.unique(steps[steps >= 0]).tolist()
        whole = wanted and stop - start <= _MOST_READ_WHOLE
        for first, last in [(wanted[0], wanted[-1])] if whole else zip(wanted, wanted, strict=True):
            slots, here = order.slots(first, last + 1), (steps >= first) & (steps <= last)
            places = positions[here] - first * order.width
            index[here], filled[here] = slots.index.take(places), slots.filled.take(places)
        population = self.population
        return StripDetail(
            positions, *population.strips_of(index, filled), self._ids(index), population.labels_at(index)
        )

    def find(self, epoch: int | None, start: int, stop: int, code: int) -> list[Mark]:
        """Return where all the examples with the label `code` stand, among the same slots as `cells` takes."""
        bins, width = min(stop - start, _MOST_MARKS), self.order(epoch).width
        marks = np.zeros((bins, 3), np.int64)
        for batches in self.batches(epoch, start // width, -(-stop // width)):
            here = np.flatnonzero(batches.slots.filled & (self.population.codes(batches.labels) == code))
            positions = batches.first_step * width + here
            inside = (start <= positions) & (positions < stop)
            where = (positions[inside] - start) * bins // (stop - start)
            marks[:, 0] += np.bincount(where, minlength=bins)
            marks[where, 1], marks[where, 2] = positions[inside], batches.ids.take(here[inside])
        return [Mark(*mark) for mark in marks.tolist() if mark[0]]

    def _ids(self, index: Ids) -> Ids:
        return index if self.examples is None else self.examples.ids(index)
