import numpy as np
import pytest

from reshuffle.data.examples.duplicates import join
from reshuffle.data.examples.shares import SPLITS
from reshuffle.errors import UserError
from tests.tools import blobs, flat, ids_of, module, walks, write_csv


def splits(data):
    return {name: set(flat(ids_of(data, name))) for name in data.splits}


@pytest.mark.parametrize("case", range(15))
def test_validation_rows_never_reach_a_training_batch(case):
    rng = np.random.default_rng(case)
    count = int(rng.integers(60, 400))
    options = {"validation": 0.25, "test": 0.1, "seed": case, "method": [None, "random", "time"][case % 3]}
    keys = {"path": blobs(count=count, classes=int(rng.integers(2, 6))), "split": options, "batch_size": 4}
    found = splits(module(shuffle=["examples", "batches"][case % 2], **keys))
    assert sorted(flat(found.values())) == list(range(count))
    assert abs(len(found["validation"]) - count / 4) <= 4
    assert splits(module(seed=5, shuffle=["examples", "batches"][case % 2], **keys)) == found


def test_only_the_splits_own_seed_changes_it():
    assert splits(module(path=blobs())) != splits(module(path="blobs.csv", split={"seed": 1}))


def test_each_class_gives_its_share_and_a_lone_example_stays_in_training():
    y = np.repeat(["a", "b", "c"], [80, 20, 1])
    write_csv("t.csv", x=np.random.default_rng(0).normal(size=101), y=y)
    assert np.unique(y[list(splits(module(path="t.csv"))["validation"])], return_counts=True)[1].tolist() == [16, 4]


@pytest.mark.parametrize("copies", [2, 3, 8])
def test_identical_examples_stay_in_one_split(copies):
    kinds = np.random.default_rng(0).permutation(np.arange(100).repeat(copies))
    data = module(path=write_csv("t.csv", x=np.sin(kinds), y=kinds % 2), split={"test": 0.2})
    found = [set(kinds[list(ids)]) for ids in splits(data).values()]
    assert sorted(flat(found)) == list(range(100))
    assert all(len(each) >= 18 for each in found)


def test_natural_duplicates_fall_in_any_split_and_are_named():
    x, y = np.random.default_rng(0).integers(0, 2, (2, 500))
    data = module(path=write_csv("t.csv", x=x, y=y))
    assert data.size("validation") == 100
    assert "Only 4 of the 500 examples are distinct" in data.notes[-1]


def test_the_default_split_cuts_no_holes_in_batches():
    data = module(path=blobs(count=203), shuffle="batches", batch_size=10)
    for split in ("train", "validation"):
        for batch in ids_of(data, split):
            assert batch == list(range(batch[0] // 10 * 10, min(batch[0] + 10, 203)))


def test_a_duplicate_in_two_batches_keeps_them_in_one_split():
    x = np.sin(np.arange(400.0))
    x[205::10] = x[5:200:10]
    found = splits(module(path=write_csv("t.csv", x=x, y=np.arange(400) % 2), shuffle="batches", batch_size=10))
    assert found["validation"]
    assert not set(x[list(found["train"])]) & set(x[list(found["validation"])])


def test_a_group_stays_in_one_split():
    who = np.random.default_rng(0).integers(0, 20, 300)
    write_csv("t.csv", x=np.sin(np.arange(300)), who=who, y=np.arange(300) % 2)
    data = module(path="t.csv", split={"group": "who", "test": 0.2})
    assert [len(set(who[list(ids)])) for ids in splits(data).values()] == [12, 4, 4]
    assert tuple(data.stores["train"].schema.fields[0].columns) == ("x",)


@pytest.mark.parametrize("method", ["stratified", "random", "time"])
def test_folds_validate_on_every_example_once_and_share_one_test_set(method):
    blobs(count=103)
    split = {"folds": 4, "test": 0.1, "method": method, "by_time": "blocks"}
    folds = [splits(module(path="blobs.csv", split=split | {"fold": n})) for n in range(4)]
    assert all(fold["test"] == folds[0]["test"] for fold in folds)
    assert sorted([*flat(fold["validation"] for fold in folds), *folds[0]["test"]]) == list(range(103))
    assert np.ptp([len(fold["validation"]) for fold in folds]) <= 1


@pytest.mark.parametrize(("window", "stride", "horizon"), [(5, 1, 0), (5, 1, 3), (4, 3, 1)])
def test_windows_of_one_series_are_split_by_time_with_no_row_in_two_splits(window, stride, horizon):
    sequence = {"window": window, "stride": stride, "horizon": horizon}
    found = splits(module(path=blobs(count=200), sequence=sequence, split={"test": 0.1, "by_time": "blocks"}))
    rows = [{start + step for start in found[name] for step in range(window + horizon)} for name in SPLITS]
    assert max(rows[0]) < min(rows[1]) <= max(rows[1]) < min(rows[2])


def test_windows_within_ids_are_split_by_id():
    lengths = [9] * 10
    found = splits(module(path=walks(lengths=lengths), sequence={"id": "id", "time": "t", "window": 3}))
    assert [len({start // 9 for start in ids}) for ids in found.values()] == [8, 2]


def test_a_window_over_two_groups_is_in_neither_split_unless_they_agree():
    day = np.arange(200) // 20
    write_csv("t.csv", x=np.sin(np.arange(200)), day=day, y=np.arange(200) % 2)
    found = splits(module(path="t.csv", sequence={"window": 5}, split={"group": "day"}))
    days = [{day[start + step] for start in ids for step in range(5)} for ids in found.values()]
    assert (len(days[0]), len(days[1]), days[0] & days[1]) == (8, 2, set())


def test_a_random_split_of_overlapping_windows_is_refused_with_the_reason():
    with pytest.raises(UserError, match=r"split\.method: random would put overlapping windows"):
        module(path=blobs(), sequence={"window": 4}, split={"method": "random"})


def test_a_split_that_would_be_empty_is_refused():
    with pytest.raises(UserError, match="leave none for validation"):
        module(path=blobs(count=20), shuffle="batches")


def test_links_are_followed_to_their_end():
    assert join(7, np.array([5, 4, 3, 6]), np.array([4, 3, 1, 2])).tolist() == [0, 1, 2, 1, 1, 1, 2]


def test_series_that_begin_on_one_day_are_cut_on_one_day():
    days = np.concatenate([np.arange(n) for n in (100, 100, 50)])
    write_csv("t.csv", s=np.repeat([*"abc"], [100, 100, 50]), d=np.datetime64("2024-01-01") + days, y=np.sin(days))
    sequence = {"id": "s", "time": "d", "window": 3, "horizon": 1}
    found = splits(module(path="t.csv", task="regression", sequence=sequence, split={"method": "time"}))
    assert days[list(found["train"])].max() + 1 == days[list(found["validation"])].min()


def test_copies_of_a_recording_stay_in_one_split_when_it_is_cut_into_windows():
    x = np.random.default_rng(0).normal(size=200)
    write_csv("t.csv", s=np.arange(600) // 10, x=np.tile(x, 3), y=np.arange(600) // 10 % 2)
    found = splits(module(path="t.csv", sequence={"id": "s", "window": 4}))
    assert not {row % 200 for row in found["train"]} & {row % 200 for row in found["validation"]}


def test_an_id_in_two_files_stays_in_one_split_under_whole_batches():
    paths = [walks(f"{number}.csv", [2] * 21, seed=number) for number in range(2)]
    found = splits(module(path=paths, sequence={"id": "id"}, shuffle="batches", batch_size=4))
    assert not {row % 42 for row in found["train"]} & {row % 42 for row in found["validation"]}


@pytest.mark.parametrize("path", [".", "*.csv"])
def test_a_test_file_among_the_training_files_is_not_trained_on(path):
    blobs("train.csv", 60)
    data = module(path=path, test_path=blobs("test.csv", 30), split={"validation": 0})
    assert (data.size("train"), data.size("test")) == (60, 30)
