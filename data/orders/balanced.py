"""`shuffle: balanced`: every class comes equally often."""

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.base import Key, Order, example_order
from reshuffle.data.orders.permutation import Permutation
from reshuffle.data.types import Array, Ids


def balanced_order(labels: Array, config: OrderConfig, key: Key) -> Order:
    """Return an epoch of `len(labels)` examples in which the classes' counts differ by at most one.

    Within a class, no example comes again before its fellows have all come as often.
    """
    classes = labels.astype(np.uint16)
    mixed = Permutation(len(labels), *key, "members").whole()
    members = mixed[np.argsort(classes[mixed], kind="stable")]
    counts = np.bincount(classes)
    starts = np.cumsum(counts) - counts
    present = np.flatnonzero(counts)
    present = present[Permutation(len(present), *key, "classes").whole()]  # the first few get the odd places
    place_at = Permutation(len(labels), *key, "balanced")

    def index_at(positions: Ids) -> Ids:
        rank, turn = np.divmod(place_at(positions), len(present))
        chosen = present[turn]
        index: Ids = members[starts[chosen] + rank % counts[chosen]]
        return index

    return example_order(len(labels), config, index_at)
