"""From the `shuffle` key to an epoch's order."""

from typing import Protocol

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.balanced import of_classes
from reshuffle.data.orders.base import Key, Order, of_batches, of_examples
from reshuffle.data.orders.blocks import of_blocks
from reshuffle.data.orders.buckets import by_length
from reshuffle.data.orders.buffer import shuffled
from reshuffle.data.orders.stateful import of_lanes
from reshuffle.data.schema import Array, Ids
from reshuffle.errors import UserError

RANGE_BLOCK = 1024


class Orderable(Protocol):
    """What the orders need to know of a split. Each reads only what it uses."""

    def __len__(self) -> int: ...
    @property
    def labels(self) -> Array: ...
    @property
    def lengths(self) -> Ids | None: ...
    @property
    def runs(self) -> Ids: ...
    @property
    def block(self) -> int: ...


def training_order(examples: Orderable, config: OrderConfig, key: Key, pool: int = 1) -> Order:
    """Return the order of one training epoch. `pool` is from `buckets.choose_pool`."""
    size = len(examples)
    match config.shuffle:
        case "stateful":
            return of_lanes(examples.runs, config.batch_size, key)
        case "balanced":
            return of_classes(examples.labels, config, key)
        case "blocks":
            return of_blocks(size, examples.block, config, key)
    order = _by_size_alone(size, config, key)
    if pool > 1 and examples.lengths is not None:
        return by_length(order, size, examples.lengths, pool, key)
    return order


def held_out_order(examples: Orderable, config: OrderConfig) -> Order:
    """Return source order, with nothing dropped, as validation, test and prediction read it."""
    if config.shuffle == "stateful":
        return of_lanes(examples.runs, config.batch_size, None)
    return _by_size_alone(len(examples), OrderConfig(shuffle="none", batch_size=config.batch_size), (0, 0))


def range_order(size: int, config: OrderConfig, seed: int, epoch: int) -> Order:
    """Return an epoch of the numbers from 0 to `size - 1`, taken as one series under `stateful`."""
    match config.shuffle:
        case "stateful":
            return of_lanes(np.array([size]), config.batch_size, (seed, epoch))
        case "balanced":
            raise UserError("data.shuffle: balanced needs classes, and --range has none.")
        case "blocks":
            return of_blocks(size, RANGE_BLOCK, config, (seed, epoch))
    return _by_size_alone(size, config, (seed, epoch))


def _by_size_alone(size: int, config: OrderConfig, key: Key) -> Order:
    if config.shuffle == "batches":
        return of_batches(size, config, key)
    if config.shuffle == "none":
        return of_examples(size, config, lambda positions: positions)
    return of_examples(size, config, shuffled(size, config.buffer_size, *key, "examples"))
