"""The shuffle of `tf.data.Dataset.shuffle(buffer_size)`, for those who want to see what it costs."""

from collections.abc import Callable

import numpy as np

from reshuffle.data.orders.permutation import Permutation, draws
from reshuffle.data.types import Ids


def shuffled(size: int, buffer_size: int | None, *key: int | str) -> Callable[[Ids], Ids]:
    """Return the map from positions to ids of an exact shuffle, or of one through a buffer.

    A buffer's order is replayed whole, in memory, since each draw depends on all before it.
    """
    if buffer_size is None or buffer_size >= size:
        return Permutation(size, *key)
    # Item i enters the slot that was drawn to make room for it. It leaves when that slot is next drawn.
    entered = np.concatenate([np.arange(buffer_size), draws(size - buffer_size, buffer_size, *key, "slot")])
    by_slot = np.argsort(entered.astype(np.min_scalar_type(buffer_size)), kind="stable")
    last = np.cumsum(np.bincount(entered)) - 1
    order = entered  # no longer needed, and of the right size
    evicted = np.ones(size - 1, bool)
    evicted[last[:-1]] = False
    order[by_slot[1:][evicted] - buffer_size] = by_slot[:-1][evicted]
    order[size - buffer_size :] = by_slot[last][Permutation(buffer_size, *key, "drain").whole()]
    return order.take
