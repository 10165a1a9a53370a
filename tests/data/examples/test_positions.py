import numpy as np
import pytest

from reshuffle.data.examples.positions import Positions


@pytest.mark.parametrize("case", range(12))
def test_positions_read_back_as_the_array_that_they_were_made_of(case):
    rng = np.random.default_rng(case)
    steps = rng.integers(1, 4, rng.choice([1, 64, 1000, 70_000]))
    steps[rng.integers(len(steps))] = rng.choice([1, 300, 70_000, 2**40])
    array, marks = np.cumsum(steps), rng.integers(0, 3, len(steps))
    for packed, whole in (Positions.of(array), array), (Positions.below(len(array)), np.arange(len(array))):
        index = rng.integers(0, len(whole), (3, 5))
        np.testing.assert_array_equal(packed[index], whole[index], strict=True)
        np.testing.assert_array_equal(packed.where(marks, 2)[1:], whole[marks == 2][1:], strict=True)
        np.testing.assert_array_equal(packed.count_below(whole[index[0]]), index[0])
