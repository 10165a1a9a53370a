import numpy as np

from tests.tools import flat, ids_of, module, write_csv


def recording(path="t.csv", seed=0):
    a, b, c = np.random.default_rng(seed).normal(size=(3, 500)).cumsum(axis=1)
    return write_csv(path, a=a, b=b, c=c, y=np.arange(500) // 250)


def held_out(data, split="validation"):
    return flat(ids_of(data, split))


def stretches(rows):
    return 1 + np.count_nonzero(np.diff(rows) > 1)


def test_a_recording_holds_out_unbroken_stretches_of_each_class_and_says_so():
    data = module(path=recording(), split={"test": 0.1})
    for split, share in {"validation": 50, "test": 25}.items():
        assert np.bincount(np.array(held_out(data, split)) // 250).tolist() == [share, share]
        assert stretches(held_out(data, split)) <= 4
    assert "as in a recording" in " ".join(data.notes)
    folds = [held_out(module(path="t.csv", label="c", split={"folds": 5, "fold": fold})) for fold in range(5)]
    assert sorted(folds) == np.arange(500).reshape(5, 100).tolist()


def test_a_method_that_is_named_keeps_its_meaning():
    data = module(path=recording(), split={"method": "stratified"})
    assert (data.split_method, data.notes) == ("at random within each class", [])
    assert stretches(held_out(data)) > 50


def test_each_source_of_a_mix_holds_out_its_own_stretch():
    data = module(path=[recording(), recording("u.csv", 1)], mix=[1, 1], label="c", exclude="y")
    assert np.bincount(np.array(held_out(data)) // 500).tolist() == [100, 100]
    assert stretches(held_out(data)) == 2


def test_a_table_that_is_only_sorted_is_split_at_random():
    rng, y = np.random.default_rng(0), np.arange(500) // 250
    size = np.sort(rng.normal(size=500))
    by_class = write_csv("t.csv", a=size, b=rng.normal(9 * y), c=rng.normal(-9 * y), y=y)
    by_size = write_csv("u.csv", a=size, b=rng.normal(size, 0.1), c=rng.normal(size, 0.1), y=rng.permutation(y))
    assert {module(path=path).split_method for path in (by_class, by_size)} == {"at random within each class"}
