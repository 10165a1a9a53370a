"""`shuffle: blocks`: reads long runs from the disk, and mixes many of them at a time."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.base import Key, Order, example_order
from reshuffle.data.orders.permutation import Permutation, draws
from reshuffle.data.types import Ids

BLOCK_BYTES = 1 << 20
BLOCKS_AT_A_TIME = 128
"""At least this many are mixed together, and fewer than twice as many."""


def block_order(size: int, block: int, config: OrderConfig, key: Key) -> Order:
    """Return the order that permutes blocks of `block` examples, then the examples of each group of them."""
    whole, tail = divmod(size, block)
    groups = max(1, whole // BLOCKS_AT_A_TIME)
    block_at = Permutation(whole, *key, "blocks")
    # The short last block joins a group drawn for it, so that every group's start is plain arithmetic.
    tail_group = int(draws(1, groups, *key, "tail")[0])

    def start_of(group: int) -> int:
        return group * whole // groups * block + (tail if group > tail_group else 0)

    def group_at(position: int) -> int:
        group = position * groups // size
        while start_of(group) > position:
            group -= 1
        while start_of(group + 1) <= position:
            group += 1
        return group

    @lru_cache(maxsize=4)
    def contents(group: int) -> tuple[Ids, Permutation]:
        blocks = block_at(np.arange(group * whole // groups, (group + 1) * whole // groups))
        if tail and group == tail_group:
            blocks = np.append(blocks, whole)
        return blocks * block, Permutation(start_of(group + 1) - start_of(group), *key, "group", group)

    def index_at(positions: Ids) -> Ids:
        first, parts = int(positions[0]), []
        for group in range(group_at(first), group_at(int(positions[-1])) + 1):
            starts, within = contents(group)
            mixed = within(positions[max(0, start_of(group) - first) : start_of(group + 1) - first] - start_of(group))
            number = mixed // block
            parts.append(starts.take(number) + mixed - number * block)
        return np.concatenate(parts)

    @lru_cache(maxsize=4)
    def runs(group: int) -> list[range]:
        starts = [start for near in range(group, min(group + 2, groups)) for start in contents(near)[0].tolist()]
        return [range(start, min(start + block, size)) for start in starts]

    order = example_order(size, config, index_at)
    return replace(order, upcoming=lambda step: runs(group_at(step * order.width)))
