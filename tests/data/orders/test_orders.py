import numpy as np
import pytest

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders import range_order
from reshuffle.data.orders.base import widened
from reshuffle.data.orders.blocks import block_order
from reshuffle.data.orders.buckets import by_length, choose_pool
from reshuffle.data.orders.stateful import stateful_order
from tests.tools import flat


def batches(order):
    slots = order.slots(0, order.steps)
    return [index[filled].tolist() for index, filled in zip(slots.index, slots.filled, strict=True)]


def numbers(size=10, epoch=0, seed=0, **keys):
    return batches(range_order(size, OrderConfig(**keys), seed, epoch))


IN_THREES = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9]]


def test_ten_numbers_in_threes_end_in_a_short_batch_unless_it_is_dropped():
    assert numbers(shuffle="none", batch_size=3) == IN_THREES
    assert numbers(shuffle="none", batch_size=3, drop_remainder=True) == IN_THREES[:3]


@pytest.mark.parametrize("buffer_size", [None, 2])
def test_batches_move_whole_the_short_one_too(buffer_size):
    epochs = [numbers(epoch=n, shuffle="batches", batch_size=3, buffer_size=buffer_size) for n in range(20)]
    assert all(sorted(epoch) == IN_THREES for epoch in epochs)
    assert len({epoch.index([9]) for epoch in epochs}) > 1


def test_two_epochs_in_twos_are_ten_batches_and_none_straddles():
    first, second = (numbers(epoch=epoch, batch_size=2) for epoch in (0, 1))
    assert len(first + second) == 10
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(10))
    assert first != second


def test_a_dropped_remainder_is_not_the_same_examples_every_epoch():
    dropped = {45 - sum(flat(numbers(epoch=epoch, batch_size=3, drop_remainder=True))) for epoch in range(10)}
    assert len(dropped) > 3


@pytest.mark.parametrize("shuffle", ["examples", "batches", "blocks", "stateful", "none"])
@pytest.mark.parametrize("case", range(12))
def test_every_example_comes_once_however_the_epoch_is_sliced(shuffle, case):
    rng = np.random.default_rng(case)
    size, batch_size = int(rng.integers(1, 10 ** rng.integers(1, 5))), int(rng.integers(1, 70))
    order = range_order(size, OrderConfig(shuffle=shuffle, batch_size=batch_size), case, 2)
    assert sorted(flat(batches(order))) == list(range(size))
    whole, cut = order.slots(0, order.steps), int(rng.integers(order.steps))
    assert np.array_equal(order.slots(cut, order.steps).index, whole.index[cut:])
    assert 0 <= whole.index.min() <= whole.index.max() < size
    assert batches(widened(order, 4)) == batches(order)


@pytest.mark.parametrize("shuffle", ["examples", "batches", "blocks", "stateful"])
def test_any_step_of_a_trillion_examples_is_had_without_the_rest(shuffle):
    order = range_order(10**12, OrderConfig(shuffle=shuffle), 0, 0)
    assert len(set(order.slots(order.steps // 2, order.steps // 2 + 1).index.ravel())) == 32


@pytest.mark.parametrize("epoch", range(3))
def test_blocks_mix_a_bounded_number_at_a_time_and_announce_them(epoch):
    size = 1000 * 10 + 7
    order = block_order(size, 10, OrderConfig(shuffle="blocks", batch_size=50), (0, epoch))
    ids = np.array(flat(batches(order)))
    assert sorted(ids) == list(range(size))
    place = np.argsort(ids)
    assert max(np.ptp(place[start : start + 10]) for start in range(0, size, 10)) < 256 * 10
    assert len(set(ids[:1280] // 10)) >= 128
    assert np.mean([len(set(np.array(batch) // 1001)) for batch in batches(order)[:-1]]) > 9.5
    for step in (0, 77, order.steps - 1):
        assert set(batches(order)[step]) <= set(flat(order.upcoming(step)))


@pytest.mark.parametrize("case", range(20))
def test_a_stateful_row_continues_itself_or_is_marked_fresh(case):
    rng = np.random.default_rng(case)
    runs, width = rng.integers(1, rng.choice([4, 90]), rng.integers(1, 20)), int(rng.integers(1, 12))
    order = stateful_order(runs, width, (case, 0))
    slots, firsts = order.slots(0, order.steps), np.cumsum(runs) - runs
    assert sorted(slots.index[slots.filled]) == list(range(runs.sum()))
    assert slots.fresh[0].all()
    carried = ~slots.fresh[1:]
    assert (slots.index[1:] == slots.index[:-1] + 1)[carried].all()
    assert slots.filled[:-1][carried].all()
    assert slots.fresh[np.isin(slots.index, firsts)].all()
    if len(runs) >= width:
        assert (slots.fresh & slots.filled).sum() == len(runs)


def test_one_long_series_is_cut_at_fresh_places_into_about_a_stretch_a_row():
    cuts = set()
    for epoch in range(6):
        order = stateful_order(np.array([800]), 8, (0, epoch))
        slots = order.slots(0, order.steps)
        assert order.steps == 100
        assert slots.fresh.sum() <= 9
        cuts.add(frozenset(slots.index[slots.fresh].tolist()))
    assert len(cuts) == 6


def test_length_batches_pad_little_and_still_change_every_epoch():
    rng = np.random.default_rng(0)
    lengths, classes = rng.integers(1, 100, 5003), rng.integers(0, 5, 5003)
    pool = choose_pool(lengths, classes, 16)
    orders = [
        by_length(range_order(5003, OrderConfig(batch_size=16), 0, n), 5003, lengths, pool, (0, n)) for n in (0, 1)
    ]
    first, second = map(batches, orders)
    assert sorted(flat(first)) == list(range(5003))
    assert sum(lengths[batch].max() * len(batch) for batch in first) < 1.05 * lengths.sum()
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    assert orders[0].slots(70, 71).index.tolist() == [first[70]]
    longest = [lengths[batch].max() for batch in first]
    assert abs(np.corrcoef(longest[:-1], longest[1:])[0, 1]) < 0.2


def test_lengths_that_follow_the_class_are_not_sorted_by():
    classes = np.arange(5000) % 2
    assert choose_pool(np.random.default_rng(0).integers(5, 15, 5000) + 8 * classes, classes, 32) == 1
