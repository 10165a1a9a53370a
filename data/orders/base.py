"""One epoch's order, and the orders that need to know only how many examples there are."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.buffer import shuffled
from reshuffle.data.orders.slots import Slots
from reshuffle.data.types import Ids

Key = tuple[int, int]
"""The seed and the epoch."""


@dataclass(frozen=True)
class Order:
    """One epoch. It has no state: any steps can be asked for, in any order, from any thread."""

    steps: int
    width: int
    """Slots in a step: the batch size, unless there are fewer examples than that."""
    slots: Callable[[int, int], Slots]
    """Gives the steps from `start` up to `stop`."""
    upcoming: Callable[[int], list[range]] | None = None
    """Where reading must be planned: gives the runs of examples wanted at a step, and soon after."""


def widened(order: Order, multiple: int) -> Order:
    """Return `order` with padded slots added, so that each step can be shared among `multiple` replicas."""
    width = -(-order.width // multiple) * multiple
    real = np.arange(width) < order.width
    columns = np.arange(width) % order.width

    def slots(start: int, stop: int) -> Slots:
        found = order.slots(start, stop)
        fresh = None if found.fresh is None else found.fresh[:, columns] | ~real
        return Slots(found.index[:, columns], found.filled[:, columns] & real, fresh)

    return order if width == order.width else replace(order, width=width, slots=slots)


def _count_steps(size: int, config: OrderConfig) -> int:
    return size // config.batch_size if config.drop_remainder else -(-size // config.batch_size)


def count_fed(size: int, config: OrderConfig) -> int:
    """Return how many of `size` positions an epoch reaches."""
    return min(size, _count_steps(size, config) * config.batch_size)


def example_order(size: int, config: OrderConfig, index_at: Callable[[Ids], Ids]) -> Order:
    """Return the order that cuts batches from the examples at positions 0, 1, 2..."""
    width = min(config.batch_size, size)

    def slots(start: int, stop: int) -> Slots:
        index = index_at(np.arange(start * width, min(stop * width, size)))
        filled = np.ones((stop - start) * width, bool)
        if short := len(index) % width:
            filled[len(index) :] = False
            index = np.concatenate([index[:-short], np.resize(index[-short:], width)])
        return Slots(index.reshape(-1, width), filled.reshape(-1, width))

    return Order(_count_steps(size, config), width, slots)


def batch_order(size: int, config: OrderConfig, key: Key) -> Order:
    """Return the order that cuts batches in source order and moves them whole, the short one too."""
    width, steps = min(config.batch_size, size), _count_steps(size, config)
    batch_at = shuffled(steps, config.buffer_size, *key, "batches")

    def slots(start: int, stop: int) -> Slots:
        index = batch_at(np.arange(start, stop))[:, None] * width + np.arange(width)
        filled = index < size
        if not filled.all():
            short = size % width
            index[~filled] = size - short + np.arange(width - short) % short
        return Slots(index, filled)

    return Order(steps, width, slots)
