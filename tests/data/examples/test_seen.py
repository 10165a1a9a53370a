import numpy as np
import pytest

from reshuffle import DataModule, UserError, load_config
from reshuffle.data.examples.seen import Seen
from tests.tools import flat, ids_of, write_csv

NOISE = np.random.default_rng(0).normal(size=1000).round(6)


def opened(rows, earlier=None, *, x=NOISE, **data):
    """Return a module of those rows of one endless table, for the weights that trained on `earlier`."""
    rows = np.asarray(rows)
    path = write_csv(f"{rows[0]}-{len(rows)}.csv", x=x[rows], g=rows // 10, y=rows // 10 % 2)
    config = load_config({"data": {"path": path, "label": "y", "features": "x"} | data}).data
    if earlier is None:
        return DataModule(config)
    seen = Seen((*earlier.seen.records, np.concatenate(list(earlier.newly_seen()))))
    return DataModule(config, preprocessing=earlier.preprocessing, seen=seen)


def rows_of(data, split, first=0):
    return {first + row for row in flat(ids_of(data, split))}


METHODS = {
    "rows": {},
    "groups": {"split": {"group": "g", "test": 0.1}},
    "batches": {"shuffle": "batches", "batch_size": 4},
    "sequences": {"sequence": {"id": "g"}},
    "windows by id": {"sequence": {"id": "g", "window": 3}},
}


@pytest.mark.parametrize("data", METHODS.values(), ids=METHODS)
def test_a_chain_of_runs_on_a_changing_source_holds_out_nothing_that_any_trained_on(data):
    earlier = opened(range(100, 500), **data)
    assert ids_of(opened(range(100, 500), earlier, **data), "validation") == ids_of(earlier, "validation")
    trained = rows_of(earlier, "train", 100)
    for rows in (range(200, 700), range(1000)):  # the last has rows that only the first trained on
        later = opened(rows, earlier, **data)
        for split in later.splits.keys() - {"train"}:
            assert not rows_of(later, split, rows[0]) & trained
        assert later.size("validation") / sum(map(later.size, later.splits)) == pytest.approx(0.2, abs=0.02)
        assert "are not held out, since train.init_from was trained on them" in " ".join(later.notes)
        earlier, trained = later, trained | rows_of(later, "train", rows[0])


def test_folds_share_out_the_unseen_examples_and_agree_on_the_test_split():
    first = opened(range(400))
    folds = [opened(range(600), first, split={"folds": 3, "fold": fold, "test": 0.1}) for fold in range(3)]
    [tested] = {frozenset(rows_of(fold, "test")) for fold in folds}
    validated = flat(rows_of(fold, "validation") for fold in folds)
    assert sorted([*validated, *tested]) == sorted(set(range(600)) - rows_of(first, "train"))


def test_a_split_by_time_leaves_out_what_was_seen_and_does_not_train_on_it():
    data = {"split": {"method": "time"}}
    first = opened(range(500), **data)
    later = opened(range(450), first, **data)
    assert (rows_of(later, "train"), rows_of(later, "validation")) == (set(range(360)), set(range(400, 450)))
    with pytest.raises(UserError, match=r"train\.init_from: .* leaves none for validation"):
        opened(range(400), first, **data)


def test_the_users_own_validation_file_is_kept_whole_and_its_seen_examples_are_counted():
    first = opened(range(100), split={"validation": 0})
    opened(range(70, 120))
    later = opened(range(200, 300), first, validation_path="70-50.csv")
    assert later.size("validation") == 50
    assert "trained on 30 of the 50 examples of data.validation_path" in " ".join(later.notes)


def test_natural_duplicates_are_still_held_out():
    first = opened(range(400), x=np.sign(NOISE))
    assert opened(range(600), first, x=np.sign(NOISE)).size("validation") == 120
