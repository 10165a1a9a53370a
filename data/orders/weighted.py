"""Orders in which groups of examples take turns: the classes under `balanced`, and the sources under `mix`."""

from collections.abc import Callable, Sequence
from math import fsum

import numpy as np

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.base import Key, Order, count_fed, example_order
from reshuffle.data.orders.permutation import Permutation, draws, permuted_passes
from reshuffle.data.types import Array, Ids, counting

_PHASES = 1 << 20


def _in_turns(
    config: OrderConfig, counts: Ids, turn_at: Callable[[Ids], tuple[Ids, Ids]], member_at: Callable[[Ids], Array]
) -> Order:
    """Return an epoch as long as all the groups together, which have `counts` examples each.

    `turn_at` gives the group that each position draws on, and which of its members, round and round. `member_at`
    gives the examples at some places in the groups laid end to end.
    """
    starts = np.cumsum(counts) - counts

    def index_at(positions: Ids) -> Ids:
        groups, members = turn_at(positions)
        return member_at(starts.take(groups) + members % counts.take(groups)).astype(np.int64, copy=False)

    return example_order(int(counts.sum()), config, index_at)


def balanced_order(size: int, labels_at: Callable[[Ids], Array], config: OrderConfig, key: Key) -> Order:
    """Return an epoch of `size` examples in which the classes' counts differ by at most one.

    Within a class, no example comes again before its fellows have all come as often.
    """
    counts = np.zeros(1 << 16, np.int64)
    for index in counting(size):
        found = np.bincount(labels_at(index).astype(np.uint16))
        counts[: len(found)] += found
    present = np.flatnonzero(counts)
    counts = counts[: present[-1] + 1]
    # A counting sort by class of one permutation, a piece at a time.
    members, ends = np.empty(size, np.min_scalar_type(size)), np.cumsum(counts) - counts
    for index in map(Permutation(size, *key, "members"), counting(size)):
        classes = labels_at(index).astype(np.uint16)
        found = np.bincount(classes, minlength=len(counts))
        ends += found
        places = np.repeat(ends - np.cumsum(found), found) + np.arange(len(index))
        members[places] = index[np.argsort(classes, kind="stable")]
    present = present[Permutation(len(present), *key, "classes").whole()]  # the first few get the odd places
    place_at = Permutation(size, *key, "balanced")

    def turn_at(positions: Ids) -> tuple[Ids, Ids]:
        rank, turn = np.divmod(place_at(positions), len(present))
        return present[turn], rank

    return _in_turns(config, counts, turn_at, members.take)


def mixed_order(
    counts: Ids, weights: Sequence[float], member_at: Callable[[Ids], Ids], config: OrderConfig, key: Key
) -> Order:
    """Return an epoch of `counts.sum()` examples, of which any stretch has each source in proportion to its weight.

    The epochs are consecutive cuts of one endless stream. In it a source is gone through whole, then whole again in
    another order, so none of its examples comes twice before all have come once.
    """
    seed, epoch = key
    before = epoch * count_fed(int(counts.sum()), config)
    sources = [source for source, weight in enumerate(weights) if weight]
    passes = [permuted_passes(count, seed, "mix", source) for source, count in enumerate(counts.tolist())]
    phases = (draws(len(weights), _PHASES, seed, "turns") / _PHASES).tolist()

    def deal(ranks: Ids, among: list[int]) -> tuple[Ids, Ids]:
        """Part consecutive turns between two halves of the sources, evenly spaced, and so on within each half.

        Each halving is off by less than one example over any stretch.
        """
        if len(among) == 1:
            return np.full(len(ranks), among[0]), passes[among[0]](ranks)
        middle = len(among) // 2
        lighter, heavier = sorted([among[:middle], among[middle:]], key=total)
        # With a share of at most a half, no rounding can give one turn two draws.
        share, phase = total(lighter) / total(among), phases[among[middle]]
        taken, after = ((each * share + phase).astype(np.int64) for each in (ranks, ranks + 1))
        found, light = np.empty((2, len(ranks)), np.int64), after > taken
        for half, half_ranks, turns in ((lighter, taken, light), (heavier, ranks - taken, ~light)):
            if len(places := np.flatnonzero(turns)):
                found[0, places], found[1, places] = deal(half_ranks[places], half)
        return found[0], found[1]

    def total(among: list[int]) -> float:
        return fsum(weights[source] for source in among)

    return _in_turns(config, counts, lambda positions: deal(before + positions, sources), member_at)
