import itertools
import tracemalloc

import numpy as np
import pytest

from reshuffle.data.orders.slots import BatchIds, Slots
from reshuffle.data.orders.stateful import stateful_order
from reshuffle.monitoring.audit.digest import OrderDigest
from reshuffle.monitoring.audit.mixing import measure_mixing
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.recorder import OrderRecorder
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.monitoring.audit.strips import EMPTY, UNLABELLED


def sorted_labels(size, classes):
    return (np.arange(size) * classes // size).astype("float32")


def chunks(labels, index, width, at_a_time=10**9, padding=0):
    steps = -(-len(index) // width)
    filled = (np.arange(steps * width) < len(index)).reshape(steps, width)
    index = np.append(index, np.full(steps * width - len(index), padding)).reshape(steps, width)
    for first in range(0, steps, at_a_time):
        slots = Slots(index, filled)[first : first + at_a_time]
        yield BatchIds(first, slots, slots.index, labels[slots.index])


def recorder_for(labels, width, steps, shuffle="examples"):
    names = [str(code) for code in range(int(np.nanmax(labels)) + 1)]
    return OrderRecorder(Population(len(labels), labels.take, names, shuffle), width, steps)


def audited(labels, index, width=32, shuffle="examples", previous=None, **chunking):
    recorder = recorder_for(labels, width, -(-len(index) // width), shuffle)
    for batches in chunks(labels, index, width, **chunking):
        recorder.add(batches)
    return recorder.finish(previous)


def digest_of(epoch):
    digest = OrderDigest()
    for batches in epoch:
        digest.add(batches)
    return digest.hex()


def same(one, other):
    return all(np.array_equal(array, other.state()[name]) for name, array in one.state().items())


@pytest.mark.parametrize("width", [1, 2, 5])
def test_no_order_of_five_examples_is_accused(width):
    labels = np.array([0, 0, 1, 2, 2], "float32")
    for index in map(np.array, itertools.permutations(range(5))):
        assert not audited(labels, index, width, previous=audited(labels, index, width)).audit.problems


@pytest.mark.parametrize(
    ("counts", "width"),
    [((8, 8), 4), ((997, 3), 32), ((300, 2, 2, 2), 2), ((3,) * 200, 16), ((130,) * 77, 32), ((60, 60), 1)],
)
def test_true_shuffles_score_one_and_are_never_accused(counts, width):
    labels = np.repeat(np.arange(len(counts)), counts).astype("float32")
    random, previous, audits = np.random.default_rng(0), None, []
    for _ in range(200):
        previous = audited(labels, random.permutation(len(labels)), width, previous=previous)
        audits.append(previous.audit)
    assert not any(audit.problems for audit in audits)
    for measure in ("mixing", "source_distance", "previous_distance"):
        assert np.mean([getattr(audit, measure) for audit in audits[1:]]) == pytest.approx(1, abs=0.03)


def test_mixing_averages_exactly_one_over_every_arrangement():
    arrangements = set(itertools.permutations([0, 0, 0, 1, 1, 2, 2]))
    scores = [measure_mixing(np.array([*codes, EMPTY, EMPTY]).reshape(3, 3)).score for codes in arrangements]
    assert np.mean(scores) == pytest.approx(1)


def test_five_million_shuffled_examples_pass_in_a_byte_each():
    size = 5_000_000
    labels = (np.arange(size) < 500).astype("float32")
    parts = list(chunks(labels, np.random.default_rng(0).permutation(size), 64, 512))
    tracemalloc.start()
    recorder = OrderRecorder(Population(len(labels), labels.take, ["common", "rare"], "examples"), 64, size // 64)
    for batches in parts:
        recorder.add(batches)
    order, peak = recorder.finish(None), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (order.audit.coverage(), order.audit.problems) == ("each once", [])
    assert peak < size + 2_000_000
    assert sum(array.nbytes for array in recorder.state().values()) < size / 8 + 150_000
    assert sum(array.nbytes for array in order.state().values()) < 60_000


@pytest.mark.parametrize(("size", "classes"), [(128, 2), (10_240, 77), (1_024_000, 10)])
def test_whole_batches_of_sorted_rows_are_called_badly_mixed(size, classes):
    index = np.random.default_rng(0).permutation(np.arange(size).reshape(-1, 32)).ravel()
    order = audited(sorted_labels(size, classes), index, shuffle="batches")
    assert order.audit.mixing < 0.1
    (problem,) = order.audit.problems
    assert "badly mixed" in problem
    assert "shuffle: batches" in problem
    assert (order.strip == order.strip[:, :1]).all(axis=1).mean() > 0.9


def test_repeats_and_absences_are_counted():
    index = np.random.default_rng(0).permutation(100)
    index[:3] = index[3:6]
    audit = audited(np.zeros(100, "float32"), index).audit
    assert (audit.repeated, audit.missing, audit.dropped, len(audit.problems)) == (3, 3, 0, 2)
    assert not audited(np.zeros(100, "float32"), index, shuffle="balanced").audit.problems


def test_a_dropped_remainder_is_a_count_and_no_problem():
    audit = audited(np.zeros(100, "float32"), np.random.default_rng(0).permutation(100)[:96]).audit
    assert (audit.coverage(), audit.problems) == ("4 dropped", [])


def test_a_repeated_order_is_a_problem_unless_it_was_asked_for():
    labels, index = np.zeros(50, "float32"), np.arange(50)
    first = audited(labels, index)
    again = audited(labels, index, previous=first).audit
    assert (again.source_distance, again.previous_distance) == (0, 0)
    assert again.problems == ["The order is the same as in the epoch before."]
    assert not audited(labels, index, shuffle="none", previous=first).audit.problems


def test_chunking_and_what_padding_holds_change_nothing():
    labels, index = sorted_labels(20_005, 7), np.random.default_rng(0).permutation(20_005)
    whole = audited(labels, index)
    assert same(whole, audited(labels, index, at_a_time=1, padding=20_004))
    assert whole.digest == digest_of(chunks(labels, index, 32, 7))


def test_the_digest_covers_ids_labels_and_steps_and_is_pinned():
    labels, index = sorted_labels(12, 2), np.arange(12)
    variants = [(labels, index, 4), (labels, index, 3), (1 - labels, index, 4)]
    variants.append((labels, np.array([1, 0, *range(2, 12)]), 4))
    digests = [digest_of(chunks(*variant)) for variant in variants]
    assert len(set(digests)) == 4
    assert digests[0] == "7687b86e077b70b8"


def test_a_recorder_resumed_at_every_chunk_ends_the_same():
    labels, index = sorted_labels(9_001, 5), np.random.default_rng(0).permutation(9_001)
    recorder = recorder_for(labels, 32, 282)
    for batches in chunks(labels, index, 32, 50):
        recorder.add(batches)
        np.savez("state.npz", **recorder.state())
        recorder = recorder_for(labels, 32, 282)
        recorder.restore(np.load("state.npz"))
    order = recorder.finish(None)
    assert same(order, audited(labels, index))
    assert EpochOrder.from_state(order.state()).audit == order.audit


def test_steps_out_of_order_are_refused():
    labels = sorted_labels(64, 2)
    with pytest.raises(ValueError, match="expected 0, but got 1"):
        digest_of(list(chunks(labels, np.arange(64), 32, 1))[1:])


@pytest.mark.parametrize(("swapped", "breaks"), [(False, 0), (True, 4)])
def test_stateful_rows_are_followed_from_step_to_step(swapped, breaks):
    labels, order = sorted_labels(400, 2), stateful_order(np.full(4, 100), 2, (0, 0))
    slots = order.slots(0, order.steps)
    if swapped:
        slots.index[50] = slots.index[50, ::-1]
    recorder = recorder_for(labels, 2, order.steps, "stateful")
    for step in range(order.steps):
        part = slots[step : step + 1]
        recorder.add(BatchIds(step, part, part.index, labels[part.index]))
    audit = recorder.finish(None).audit
    assert (audit.breaks, len(audit.problems)) == (breaks, swapped)


def test_regression_labels_go_by_quantile():
    labels = np.append(np.arange(80), np.nan).astype("float32")
    population = Population(len(labels), labels.take, None, "examples")
    assert population.names[:2] + population.names[-1:] == ["under 10", "10 to 20", "70 and over"]
    assert population.codes(labels).tolist() == [*np.repeat(np.arange(8), 10), UNLABELLED]
