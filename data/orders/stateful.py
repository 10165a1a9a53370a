"""`shuffle: stateful`: each row of a batch is a lane, along which a sequence's windows follow each other."""

import heapq

import numpy as np

from reshuffle.data.orders.base import Key, Order
from reshuffle.data.orders.permutation import Permutation, draws
from reshuffle.data.orders.slots import Slots
from reshuffle.data.types import Ids

# With several sequences, one of at most this many windows is never cut: its early rows may decide its labels.
_KEPT_WHOLE = 32


def stateful_order(runs: Ids, batch_size: int, key: Key | None) -> Order:
    """Return the order that deals `runs` of consecutive windows to the lanes.

    Where there are fewer runs than lanes, long ones are cut at fresh places. With no `key`, as in
    validation, nothing is cut or moved, so that a prediction does not depend on the batch size.
    """
    starts = np.cumsum(runs) - runs
    width = min(batch_size, len(runs))
    lanes = np.arange(width)
    if key is not None:
        width = batch_size
        starts, runs = _stretches(starts, runs, width, key)
        lanes = Permutation(width, *key, "lanes").whole()

    # Each stretch goes to the lane that is free first.
    free = [(0, turn) for turn in range(width)]
    placed = np.empty((len(runs), 2), np.int64)
    for number, length in enumerate(runs.tolist()):
        placed[number] = step, turn = free[0]
        heapq.heapreplace(free, (step + length, turn))
    steps = max(free)[0]
    # With the lanes laid end to end, the stretch in any slot is one binary search away.
    begins = lanes[placed[:, 1]] * steps + placed[:, 0]
    by_place = np.argsort(begins)
    begins, starts, runs = begins[by_place], starts[by_place], runs[by_place]

    def slots(start: int, stop: int) -> Slots:
        places = np.arange(width) * steps + np.arange(start, stop)[:, None]
        stretch = np.maximum(np.searchsorted(begins, places, side="right") - 1, 0)
        along = places - begins[stretch]
        filled = (along >= 0) & (along < runs[stretch])
        return Slots(starts[stretch] + along * filled, filled, (along == 0) | ~filled)

    return Order(steps, width, slots)


def _stretches(starts: Ids, runs: Ids, width: int, key: Key) -> tuple[Ids, Ids]:
    """Return the first window and the length of each stretch, in the order of dealing."""
    total = int(runs.sum())
    share = -(-total // width)
    if len(runs) < width:
        # Every possible place is used once before any is used again, so no two epochs in a row cut alike.
        seed, epoch = key
        shift = Permutation(share, seed, "cuts")(np.array([epoch % share]))
        phases = (draws(len(runs), share, seed, "phases") + shift) % share
        cuts = [
            np.arange(start + phase, start + length, share)
            for start, length, phase in zip(starts, runs, phases, strict=True)
            if length > share and (len(runs) == 1 or length > _KEPT_WHOLE)
        ]
        starts = np.unique(np.concatenate([starts, *cuts]))
        runs = np.diff(starts, append=total)
    mixed = Permutation(len(runs), *key, "stretches").whole()
    # A stretch that fills a lane by itself is dealt first, or the epoch would wait for it at the end.
    mixed = mixed[np.argsort(runs[mixed] < share, kind="stable")]
    return starts[mixed], runs[mixed]
