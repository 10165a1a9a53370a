"""From the `shuffle` key to an epoch's order: arithmetic on positions, and a pure function of the seed and epoch."""

from typing import Protocol

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.base import Key, Order, batch_order, example_order
from reshuffle.data.orders.blocks import block_order
from reshuffle.data.orders.buckets import by_length
from reshuffle.data.orders.buffer import shuffled
from reshuffle.data.orders.stateful import stateful_order
from reshuffle.data.orders.weighted import balanced_order
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError

RANGE_BLOCK = 1024


class Orderable(Protocol):
    """What the orders need to know of a split. Each reads only what it uses."""

    def __len__(self) -> int: ...
    def labels_at(self, index: Ids) -> Array: ...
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
            return stateful_order(examples.runs, config.batch_size, key)
        case "balanced":
            return balanced_order(size, examples.labels_at, config, key)
        case "blocks":
            return block_order(size, examples.block, config, key)
    order = _by_size_alone(size, config, key)
    if pool > 1 and examples.lengths is not None:
        return by_length(order, size, examples.lengths, pool, key)
    return order


def held_out_order(examples: Orderable, config: OrderConfig) -> Order:
    """Return source order, with nothing dropped, as validation, test and prediction read it."""
    if config.shuffle == "stateful":
        return stateful_order(examples.runs, config.batch_size, None)
    return _by_size_alone(len(examples), OrderConfig(shuffle="none", batch_size=config.batch_size), (0, 0))


def range_order(size: int, config: OrderConfig, seed: int, epoch: int) -> Order:
    """Return an epoch of the numbers from 0 to `size - 1`, taken as one series under `stateful`."""
    match config.shuffle:
        case "stateful":
            return stateful_order(np.array([size]), config.batch_size, (seed, epoch))
        case "balanced":
            raise UserError("data.shuffle: balanced needs classes, and --range has none.")
        case "blocks":
            return block_order(size, RANGE_BLOCK, config, (seed, epoch))
    return _by_size_alone(size, config, (seed, epoch))


def _by_size_alone(size: int, config: OrderConfig, key: Key) -> Order:
    if config.shuffle == "batches":
        return batch_order(size, config, key)
    if config.shuffle == "none":
        return example_order(size, config, lambda positions: positions)
    return example_order(size, config, shuffled(size, config.buffer_size, *key, "examples"))
