import numpy as np
import pytest

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders.weighted import balanced_order, mixed_order


def fed(order):
    slots = order.slots(0, order.steps)
    return slots.index[slots.filled]


def mixed(counts, weights, seed=0, epoch=0, **keys):
    return mixed_order(np.array(counts), weights, lambda places: places, OrderConfig(**keys), (seed, epoch))


def test_balanced_gives_each_class_an_equal_share_and_uses_each_evenly():
    labels = np.repeat([0, 1, 3], [900, 95, 5]).astype(np.float32)
    epochs = [fed(balanced_order(1000, labels.take, OrderConfig(), (0, epoch))) for epoch in (0, 0, 1)]
    assert np.array_equal(epochs[0], epochs[1])
    assert set(epochs[0]) != set(epochs[2])
    assert sorted(np.bincount(labels[epochs[0]].astype(int))) == [0, 333, 333, 334]
    uses = np.bincount(epochs[0], minlength=1000)
    assert [np.ptp(uses[labels == label]) for label in (0, 1, 3)] == [1, 1, 1]


def test_the_orders_are_the_same_in_every_version():
    labels = (np.arange(100_000) ** 2 % 7).astype(np.float32)
    balanced = fed(balanced_order(len(labels), labels.take, OrderConfig(), (3, 1)))
    assert balanced[:6].tolist() == [91972, 2993, 80465, 3164, 47522, 59881]
    assert fed(mixed([5000, 3, 40], [2, 1, 1], 3, 1))[:8].tolist() == [5002, 1082, 5023, 4203, 5000, 4525, 5008, 4185]


@pytest.mark.parametrize("case", range(40))
def test_a_source_has_its_share_of_every_stretch_and_is_used_up_before_it_repeats(case):
    rng = np.random.default_rng(case)
    sources = int(rng.integers(1, 10))
    counts = rng.integers(1, rng.choice([4, 200, 9000], sources))
    weights = rng.choice([0, 1e-3, 1, 1, 3, rng.random()], sources) + (np.arange(sources) == case % sources)
    keys = {"batch_size": int(rng.integers(1, min(70, counts.sum()) + 1)), "drop_remainder": case % 2 == 1}
    orders = [mixed(counts, weights.tolist(), case, epoch, **keys) for epoch in range(4)]
    assert len(fed(orders[0])) == counts.sum() - counts.sum() % keys["batch_size"] * keys["drop_remainder"]
    stream, ends = np.concatenate([fed(order) for order in orders]), np.cumsum(counts)
    owners = np.searchsorted(ends, stream, "right")
    for source, (count, share) in enumerate(zip(counts, weights / weights.sum(), strict=True)):
        ahead = np.cumsum(np.append(0, (owners == source) - share))
        assert np.ptp(ahead) < (sources - 1).bit_length() + 1e-6
        own = stream[owners == source]
        assert share or not len(own)
        passes = np.arange(len(own)) // count
        assert len(np.unique(passes * ends[-1] + own)) == len(own)
    whole, step = orders[3].slots(0, orders[3].steps), int(rng.integers(orders[3].steps))
    alone = mixed(counts, weights.tolist(), case, 3, **keys).slots(step, step + 1)
    assert np.array_equal(alone.index[0], whole.index[step])


@pytest.mark.parametrize("count", [50, 5000])
def test_each_pass_each_source_and_each_seed_has_an_order_of_its_own(count):
    streams = [fed(mixed([count, count], [1, 1], seed, epoch)) for seed in (0, 1) for epoch in (0, 1)]
    passes = [stream[stream // count == source] % count for stream in streams for source in (0, 1)]
    likeness = np.corrcoef([np.arange(count), *passes]) - np.eye(9)
    assert np.abs(likeness).max() < 4 / count**0.5


def test_any_step_of_a_late_epoch_of_a_trillion_examples_is_had_without_the_rest():
    order = mixed([10**12, 1000], [3, 1], epoch=1000)
    index = order.slots(order.steps // 2, order.steps // 2 + 1).index.ravel()
    assert (len(set(index)), (index >= 10**12).sum()) == (32, 8)
