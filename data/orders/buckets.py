"""`bucket_by_length`: batches of similar length, as far as that leaves their labels mixed."""

import numpy as np

from reshuffle.data.orders.base import Key, Order
from reshuffle.data.orders.permutation import Permutation
from reshuffle.data.orders.slots import Slots
from reshuffle.data.types import Array, Ids

_POOLS = (64, 32, 16, 8, 4, 2)
_MIXING_KEPT = 0.97
_TRIAL_EXAMPLES = 1 << 16


def by_length(order: Order, size: int, lengths: Ids, pool: int, key: Key) -> Order:
    """Return `order` with each `pool` consecutive batches sorted by length, cut anew, and permuted."""
    full = size // order.width  # the short batch stays last, as it is

    def slots(start: int, stop: int) -> Slots:
        first, end = start // pool * pool, min(-(-stop // pool) * pool, order.steps)
        found = order.slots(first, end)
        for step in range(first, min(end, full), pool):
            batches = found.index[step - first : min(step + pool, full) - first]
            batches[:] = _sorted(batches, lengths)[Permutation(len(batches), *key, "pool", step).whole()]
        return found[start - first : stop - first]

    return Order(order.steps, order.width, slots)


def choose_pool(lengths: Ids, classes: Array, batch_size: int) -> int:
    """Return how many batches may be sorted together. With 1, none are.

    Where length follows the class, sorting gathers a class into a batch, which is the very fault that
    a shuffle is there to prevent. So this takes the largest pool under which two examples of a batch are
    still about as likely to differ in class as without sorting. It depends on the data alone.
    """
    # A pool of most of the data would give the same batches every epoch.
    pools = [pool for pool in _POOLS if pool * 4 <= len(lengths) // batch_size]
    if not pools:
        return 1
    count = max(1, _TRIAL_EXAMPLES // (batch_size * pools[0])) * batch_size * pools[0]
    taken = min(count, len(lengths))
    rounds = [Permutation(len(lengths), "trial", turn)(np.arange(taken)) for turn in range(-(-count // taken))]
    trial = np.concatenate(rounds)[:count].reshape(-1, batch_size)
    unsorted = _unlike_pairs(classes[trial])
    for pool in pools:
        batches = np.concatenate([_sorted(part, lengths) for part in trial.reshape(-1, pool, batch_size)])
        if _unlike_pairs(classes[batches]) >= _MIXING_KEPT * unsorted:
            return pool
    return 1


def _sorted(batches: Ids, lengths: Ids) -> Ids:
    index = batches.ravel()
    return index[np.argsort(lengths[index], kind="stable")].reshape(batches.shape)


def _unlike_pairs(classes: Array) -> int:
    """Count the ordered pairs of examples that share a batch but not a class."""
    steps, width = classes.shape
    cells = np.arange(steps)[:, None] * (int(classes.max()) + 1) + classes
    return int(steps * width**2 - (np.unique(cells, return_counts=True)[1] ** 2).sum())
