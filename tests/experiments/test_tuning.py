import json
from pathlib import Path

import pytest

import reshuffle as library
from reshuffle.config import load_config
from reshuffle.errors import UserError
from reshuffle.experiments.config import Range
from reshuffle.experiments.search import Search
from reshuffle.experiments.space import space_of, trial_config
from reshuffle.experiments.study import Study, Trial
from tests.tools import blobs, metrics, write_config


def test_a_search_outlives_a_kill_and_bad_trials_and_tests_only_its_winner(reshuffle):
    space = {"train.learning_rate": [0.1, 0.03, 1e-6, 1e30, -1]}
    data = {"path": blobs(), "label": "y", "split": {"test": 0.2}}
    write_config(data=data, model={"units": [8]}, train={"epochs": 5, "jit": False}, tune={"space": space})
    command = ["tune", "--config", "config.yaml", "--trials", "12", "--run-dir", "search"]
    reshuffle(*command, fault=("SIGKILL", 8), code=-9)
    assert "trial 0 " not in reshuffle(*command)

    summary = json.loads(Path("search/summary.json").read_text())
    trials = summary["trials"]
    assert trials[0]["settings"] == {"train.learning_rate": 0.001}
    assert [trial["number"] for trial in trials] == list(range(12))
    assert {trial["state"] for trial in trials} == {"complete", "pruned", "diverged", "failed"}
    pruned = next(trial["number"] for trial in trials if trial["state"] == "pruned")
    assert len(metrics(f"search/trial-{pruned}")["epochs"]) == 4
    assert {metrics(run)["test"] for run in Path("search").glob("trial-*")} == {None}

    best = min((trial for trial in trials if trial["validation"]), key=lambda trial: trial["validation"]["loss"])
    reshuffle.train("search/best.yaml")
    assert (summary["best"], metrics()["validation"]) == (best["number"], best["validation"])
    assert summary["test"] == pytest.approx(metrics()["test"])


def test_processes_share_out_the_trials_and_take_up_one_that_was_left():
    first, second = (Study(Path(), {"seed": 0}) for _ in range(2))
    with pytest.raises(KeyboardInterrupt), first.claiming(2, lambda _: {"a": 1}):
        raise KeyboardInterrupt
    with first.claiming(2, lambda _: {"a": 2}) as (one, _), second.claiming(2, lambda _: {"a": 3}) as (other, _):
        assert (one.settings, other.settings) == ({"a": 1}, {"a": 3})
        with second.claiming(2, lambda _: {}) as (third, _):
            assert third is None
    with pytest.raises(UserError, match="seed: was 0, is 1"):
        Study(Path(), {"seed": 1})


def test_settings_follow_from_the_seed_and_close_in_on_the_best():
    space = {"x": Range(low=0.0, high=1.0), "n": Range(low=1, high=9), "units": [[8], [4, 4]]}

    def searched(seed):
        trials = [Trial(number=0, settings={"x": 7, "n": None, "units": [3]}, state="diverged")]
        for number in range(1, 25):
            settings = Search(space, trials, seed, number).suggest()
            trials.append(Trial(number=number, settings=settings, state="complete", cost=abs(settings["x"] - 0.9)))
        return trials[1:]

    trials = searched(0)
    assert trials == searched(0) != searched(1)
    assert sum(trial.cost for trial in trials[-10:]) < 2  # random ones would come to 4.1
    assert all(type(trial.settings["n"]) is int and trial.settings["units"] in space["units"] for trial in trials)


@pytest.mark.parametrize(
    ("key", "message"),
    [("train.learning_rat", "Did you mean"), ("data.split.seed", "what is scored"), ("train.loss", "train.monitor")],
)
def test_a_key_that_cannot_be_tuned_is_refused(key, message):
    config = load_config({"data": {"path": "x", "label": "y"}, "tune": {"space": {key: [1]}}})
    with pytest.raises(UserError, match=message):
        space_of(config, config)


def test_a_trial_of_auto_keeps_the_recipes_network_and_optimizer():
    config = load_config({"data": {"path": blobs(), "label": "y"}})
    data = library.DataModule.from_config(config)
    resolved = library.with_recipe(config, data)
    assert resolved.model.units in map(tuple, space_of(config, resolved)["model.units"])
    trial = trial_config(config, resolved, {"model.units": [4], "train.optimizer.weight_decay": 0.5})
    found = library.with_recipe(trial, data)
    assert (found.model.name, found.model.units) == (resolved.model.name, (4,))
    assert found.train.optimizer.arguments == resolved.train.optimizer.arguments | {"weight_decay": 0.5}
