import numpy as np
import pytest

from reshuffle.data.config import OrderConfig
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.audit.strips import EMPTY


@pytest.mark.parametrize("shuffle", ["examples", "batches", "stateful", "blocks", "none"])
@pytest.mark.parametrize("size", [7, 1_500, 300_001])
def test_recomputed_cells_are_the_strip_that_was_recorded(shuffle, size):
    replay = Replay.of_range(size, OrderConfig(shuffle=shuffle, batch_size=6), seed=1)
    recorded = replay.audit(2, None)
    cells = replay.cells(2, 0, recorded.steps * recorded.batch_size)
    assert np.array_equal(cells.codes, recorded.strip)
    ids, shown = np.concatenate([batches.ids.ravel() for batches in replay.batches(2)]), cells.codes != EMPTY
    assert np.array_equal(cells.ids[shown], ids[cells.positions[shown]])
    assert recorded.audit.coverage() == "each once"


@pytest.mark.parametrize("epoch", [None, 1])
@pytest.mark.parametrize(("start", "stop"), [(0, 70_002), (33, 400)])
def test_marks_count_every_example_of_a_label_in_a_range(epoch, start, stop):
    replay = Replay.of_range(70_000, OrderConfig(batch_size=6), seed=1)
    ids = np.concatenate([part.ids[part.slots.filled] for part in replay.batches(1)]) if epoch else np.arange(70_000)
    marks = replay.find(epoch, start, stop, 0)
    assert sum(mark.count for mark in marks) == np.count_nonzero(ids[start:stop] < 8750) > 0
    assert all(start <= mark.position < stop and ids[mark.position] == mark.id < 8750 for mark in marks)
