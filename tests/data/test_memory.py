import tracemalloc

import numpy as np
import pytest

from reshuffle.monitoring.audit.replay import Replay
from reshuffle.summary import summarise
from tests.tools import module


def most_bytes(rows, task, shuffle):
    """Return the peak while the data is opened, split, fitted and summarised, and an epoch is read and audited."""
    rng, paths = np.random.default_rng(0), [f"{rows}-{half}.npz" for half in range(2)]
    for path in paths:
        x, y = rng.random((rows // 2, 2), np.float32), rng.integers(0, 5, rows // 2)
        x[::200], y[::200] = x[1::200], y[1::200]
        np.savez(path, x=x, y=y if task == "classification" else y / 3)
    module(format="arrays", path=paths, task=task, split={"validation": 0})  # builds the records
    tracemalloc.start()
    try:
        data = module(format="arrays", path=paths, task=task, shuffle=shuffle, split={"test": 0.1})
        assert any("repeat earlier ones" in line for line in summarise(data))
        for split in data.splits:
            data.loader(split).load(data.order(split).slots(0, 1))
        assert Replay.of_split(data).audit(0, None).audit.coverage() == "each once"
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("keys", [("classification", "examples"), ("regression", "batches")])
def test_a_plain_row_takes_at_most_8_bytes_of_memory(keys):
    assert 4 < (most_bytes(900_000, *keys) - most_bytes(300_000, *keys)) / 600_000 <= 8
