import numpy as np
import pytest

from reshuffle.data.batching.loader import Loader
from reshuffle.inference.importance import importances
from tests.tools import module, write_csv


@pytest.mark.parametrize("sequence", [None, {"window": 3}], ids=["rows", "windows"])
def test_each_source_column_is_shuffled_alone_with_all_that_is_made_of_it(sequence):
    rng = np.random.default_rng(0)
    a = [f"{value:.3f}" if value > -1 else "" for value in rng.normal(size=90)]
    days = np.datetime64("2020-01-01") + rng.integers(0, 900, 90)
    kinds = {name: rng.choice(["p", "q", "r"], 90) for name in ("c", "d")}
    dated = {} if sequence else {"day": days}  # in a sequence it would be the time, and no input
    write_csv("t.csv", a=a, b=rng.normal(size=90).round(3), **dated, **kinds, y=np.arange(90) % 2)
    data = module(path="t.csv", sequence=sequence, split={"validation": 0})
    slots = data.order("train").slots(0, data.order("train").steps)

    def channels(examples):
        inputs = Loader(examples, data.preprocessing).load(slots).inputs.values()
        return np.hstack([values.reshape(-1, values.shape[-1]) for values in inputs])

    whole = channels(data.splits["train"])
    found = importances(data.splits["train"], lambda some: (channels(some) != whole).any(axis=0).sum(), 0)
    moved = {name: rise["mean"] for name, rise in found.items()}
    assert list(moved.values()) == sorted(moved.values(), reverse=True)
    calendar = dict.fromkeys(dated, whole.shape[1] - 5)
    assert moved == calendar | {"a": 2, "b": 1, "c": 1, "d": 1}  # `a` has a flag for missing
