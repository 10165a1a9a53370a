"""The user's own losses and metrics, the positive class, and class weights."""

from pathlib import Path

import numpy as np
import pytest

from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, TargetSpec
from reshuffle.training.config import TrainConfig
from tests.tools import classes

OWN = """
import keras
import numpy as np
from keras import ops

def weighted(y, p, pos_weight=1):
    return -(pos_weight * y * ops.log(p) + (1 - y) * ops.log(1 - p))

class Weighted(keras.losses.Loss):
    def call(self, y, p):
        return ops.mean(weighted(y, p, 5), -1)

class Renamed(keras.losses.SparseCategoricalCrossentropy):
    pass

def BinaryInNameOnly(y, p):
    return -ops.sum(y * ops.log(p), -1)

def by_index(y, p):
    return -ops.log(ops.take_along_axis(p, y[:, None], -1))[:, 0]

def hits(y, p):
    return ops.argmax(y, -1) == ops.argmax(p, -1)

def caught(y, p):
    return ops.sum(y * ops.round(p)) / ops.sum(y)

def in_numpy(y, p):
    return np.abs(np.asarray(y) - np.asarray(p)).mean(-1)

made = keras.losses.Huber(delta=2.0)

def worst(y, p):
    return ops.max(ops.abs(y - p))
"""
FRAUD = TargetSpec("y", "classification", ("fraud", "legit"), (1, 9), positive=0)
TAGS = TargetSpec("y", "multilabel", ("rare", "usual"), (1, 5), (2,), labelled=10)
ONE_STEP = {"y": np.ones(1)}
Y, P = np.array([0, 1, 0], "i4"), np.array([[0.2, 0.8], [0.3, 0.7], [0.9, 0.1]], "f4")
PLAIN = -np.log([0.2, 0.7, 0.9])


def objective(*targets, **keys):
    from reshuffle.training.objective import Objective

    Path("own.py").write_text(OWN)
    return Objective(TrainConfig(**keys), DataSpec((), targets or (FRAUD,)))


def scores(found, y=Y, p=P):
    from keras import ops

    from reshuffle.training.objective import RunningScores, as_numbers

    running, y, p = RunningScores(found), {"y": ops.array(y)}, {"y": ops.array(p)}
    running.update(y, p, found.losses(y, p), {"y": ops.ones(3)})
    return as_numbers(running.results())


@pytest.mark.parametrize("loss", ["own.py:Weighted", {"name": "own.py:weighted", "pos_weight": 5}])
def test_an_own_binary_loss_weighs_the_positive_class(loss):
    assert scores(objective(loss=loss))["loss"] == pytest.approx(np.mean(PLAIN * [5, 1, 5]))


@pytest.mark.parametrize("name", ["Renamed", "BinaryInNameOnly", "by_index"])
def test_an_own_loss_gets_the_form_that_it_works_in_whatever_its_name(name):
    assert scores(objective(loss=f"own.py:{name}"))["loss"] == pytest.approx(PLAIN.mean())
    p = np.column_stack([P / 2, [0.5] * 3]).astype("f4")
    assert scores(objective(*classes(3), loss=f"own.py:{name}"), p=p)["loss"] == pytest.approx(PLAIN.mean() + np.log(2))


def test_a_metric_that_works_in_two_forms_is_refused_until_the_config_says_which():
    with pytest.raises(UserError, match=r"caught runs with labels in several forms.*train\.label_form"):
        objective(metrics=["own.py:caught"])
    named = ["own.py:hits", {"name": "own.py:caught", "direction": "up"}, "Recall"]
    found = scores(objective(metrics=named, label_form="binary", monitor="caught"))
    assert [found[name] for name in ("hits", "caught", "Recall")] == pytest.approx([2 / 3, 0.5, 0.5])


def test_a_loss_object_is_taken_and_a_function_that_cannot_be_compiled_is_refused():
    target, y, p = TargetSpec("y", "regression"), np.array([1, 2, 7], "f4"), np.ones((3, 1), "f4")
    assert scores(objective(target, loss="own.py:made"), y, p)["loss"] == pytest.approx((0.5 + 10) / 3)
    for keys in ({"loss": "own.py:in_numpy"}, {"metrics": ["own.py:in_numpy"]}):
        with pytest.raises(UserError, match=r"use keras\.ops"):
            objective(target, **keys)


def test_weights_that_a_loss_would_ignore_are_refused():
    found = objective(TargetSpec("y", "regression"), loss="own.py:worst")
    assert scores(found, np.array([1, 2, 7], "f4"), np.ones((3, 1), "f4"))["loss"] == 6
    with pytest.raises(UserError, match="no example can be weighed"):
        found.check_data(weighted=True, validated=True)
    with pytest.raises(UserError, match="f1 needs a validation split"):
        objective(monitor="f1").check_data(weighted=False, validated=False)


@pytest.mark.parametrize("weights", [{"Fraud": 20}, {"y": {"fraud": 20, "legit": 1}}])
def test_class_weights_go_by_name(weights):
    found = objective(class_weight=weights).loss_weights({"y": Y[None]}, {"y": np.ones((1, 3))}, ONE_STEP)
    assert found["y"].tolist() == [[20, 1, 20]]


@pytest.mark.parametrize(
    ("weights", "right"), [({"rare": 20}, [[20, 1], [1, 1]]), ("balanced", [[5, 1], [10 / 18, 1]])]
)
def test_under_multilabel_each_class_weighs_its_own_part_of_the_loss(weights, right):
    found = objective(TAGS, class_weight=weights).loss_weights({"y": np.eye(2)[None]}, {"y": np.ones((1, 2))}, ONE_STEP)
    np.testing.assert_allclose(found["y"][0], np.divide(right, 2))


def test_training_scores_use_a_threshold_that_is_a_number():
    found = scores(objective(threshold=0.1, metrics=["Recall", "Precision"]))
    assert [found[name] for name in ("accuracy", "Recall", "Precision")] == pytest.approx([2 / 3, 1, 2 / 3])


def test_what_does_not_fit_the_inferred_task_is_refused():
    with pytest.raises(UserError, match='"7" is none of the classes'):
        objective(class_weight={7: 2})
    with pytest.raises(UserError, match="class_weight: needs classes"):
        objective(TargetSpec("y", "regression"), class_weight="balanced")
    with pytest.raises(UserError, match="under multilabel, needs a binary cross-entropy, not Dice"):
        objective(TAGS, class_weight="balanced", loss="dice")
    with pytest.raises(UserError, match="threshold: needs a label with two classes"):
        objective(*classes(3), threshold=0.3)
