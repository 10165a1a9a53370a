import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from reshuffle.data.orders.buffer import shuffled
from reshuffle.data.orders.permutation import Permutation


def chi_square(counts):
    """Return how many standard deviations the statistic lies above what even chances give."""
    counts = np.ravel(counts)
    free = len(counts) - 1
    return (((counts - counts.mean()) ** 2 / counts.mean()).sum() - free) / (2 * free) ** 0.5


@pytest.mark.parametrize("size", [1, 2, 5, 4096, 4097, 65_536, 65_537, 262_145, 1_048_577])
def test_every_size_is_a_true_permutation(size):
    assert np.array_equal(np.sort(Permutation(size, 3, 1).whole()), np.arange(size))


def test_all_120_orders_of_five_are_equally_likely():
    counts = Counter(tuple(Permutation(5, seed, 0).whole()) for seed in range(12_000))
    assert len(counts) == 120
    assert abs(chi_square(list(counts.values()))) < 4


@pytest.mark.parametrize("gap", [1, 71, 2500])
def test_neighbours_in_the_source_land_independently(gap):
    places = np.array([Permutation(5000, seed)(np.array([0, gap])) for seed in range(2500)]) * 8 // 5000
    assert abs(chi_square(np.bincount(places[:, 0] * 8 + places[:, 1], minlength=64))) < 4


def test_an_epoch_shows_no_trace_of_source_order():
    ids = Permutation(1_000_000, 0, 0).whole()
    coarse = ids * 64 // len(ids)
    for pairs in (coarse[:-1] * 64 + coarse[1:], ids[:-1] % 64 * 64 + ids[1:] % 64):
        assert abs(chi_square(np.bincount(pairs))) < 4


def test_a_slice_is_that_part_of_the_whole():
    whole = Permutation(100_003, 9).whole()
    assert np.array_equal(Permutation(100_003, 9)(np.arange(50_000, 50_007)), whole[50_000:50_007])


def test_the_key_is_the_tuple_and_not_its_sum():
    assert not np.array_equal(Permutation(50, 0, 1).whole(), Permutation(50, 1, 0).whole())


def test_orders_are_pinned_so_that_no_release_or_process_changes_them():
    code = (
        "import numpy as np; from reshuffle.data.orders.permutation import Permutation as P;"
        "print([P(n, 0, 0, 'examples')(np.arange(5)).tolist() for n in (10, 10**9)])"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == "[[2, 0, 6, 9, 7], [420711208, 323171222, 489111760, 83077000, 784333642]]"


@pytest.mark.parametrize("seed", range(30))
def test_a_buffer_of_three_lets_no_number_come_more_than_two_places_early(seed):
    order = shuffled(10, 3, seed)(np.arange(10))
    assert sorted(order) == list(range(10))
    assert (order - np.arange(10)).max() <= 2
    assert order[0] in (0, 1, 2)


def test_every_order_that_a_buffer_can_give_is_equally_likely():
    counts = Counter(tuple(shuffled(5, 3, seed)(np.arange(5))) for seed in range(4000))
    assert len(counts) == 3 * 3 * 3 * 2
    assert abs(chi_square(list(counts.values()))) < 4


def test_a_buffer_of_one_is_source_order():
    assert shuffled(6, 1, 0)(np.arange(6)).tolist() == list(range(6))
