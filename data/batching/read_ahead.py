"""Tells the store which rows an order will want, so that a disk or a bucket is read in long runs."""

import threading
from collections.abc import Callable, Mapping

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.orders.base import Order
from reshuffle.data.store.cache import Cache
from reshuffle.data.types import Ids
from reshuffle.errors import UserError

_MOST_BYTES = 2 << 30  # that a stream may hold in memory


def announcer(examples: Examples, order: Order) -> Callable[[int], None]:
    """Return a function to call, from any thread, with the earliest step that may still be read."""
    lock, latest, announced = threading.Lock(), -1, list[range]()

    def announce(step: int) -> None:
        nonlocal latest, announced
        with lock:
            if not (order.upcoming and step > latest) or (runs := order.upcoming(latest := step)) == announced:
                return
            announced = runs
        examples.store.read_ahead(*_row_ranges(examples, runs))  # the other threads read on meanwhile

    return announce


def plan_streaming(splits: Mapping[str, Examples], first_epoch: Order, cache: Cache) -> None:
    """See to it that records which are larger than the cache are fetched once in an epoch, or else raise."""
    train = splits["train"]
    store, config = train.store, train.config
    fetched_often = "records, which are larger than data.cache_size, so they would be fetched again and again."
    if not first_epoch.upcoming and config.shuffle != "none":
        cause = "data.mix:" if config.mix else f"data.shuffle: {config.shuffle}"
        raise UserError(
            f"{cause} reads all over the {fetched_often} Set data.shuffle: blocks{' with no mix' * bool(config.mix)}, "
            f"or raise data.cache_size to {cache.size_for_all}."
        )
    runs = first_epoch.upcoming(0) if first_epoch.upcoming else [range(min(len(train), train.block))]
    firsts, lasts = _row_ranges(train, runs)
    if train.series.row_at is not None and (lasts - firsts).sum() * store.record_bytes / len(store) > _MOST_BYTES:
        raise UserError(
            f"data.sequence: each series is scattered over the {fetched_often} Sort the files by id and time, or "
            f"raise data.cache_size to {cache.size_for_all}."
        )
    if held_out := [x.input_rows()[:] for x in splits.values() if x is not train and x.store is store]:
        store.keep(np.unique(np.concatenate(held_out)))


def _row_ranges(examples: Examples, runs: list[range]) -> tuple[Ids, Ids]:
    """Return the first and the last row that the inputs of each run of examples lie between."""
    series, ranges = examples.series, []
    for run in runs:
        index = np.array([run[0], run[-1]]) if series.row_at is None else np.arange(run.start, run.stop)
        first, count = examples.input_range(index)
        rows = series.rows(np.concatenate([first, first + count - 1]))
        ranges.append((rows.min(), rows.max()))
    firsts, lasts = np.array(ranges, np.int64).T
    return firsts, lasts
