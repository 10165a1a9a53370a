import numpy as np
import pytest
from sklearn import metrics as sk

from reshuffle.spec import TargetSpec
from reshuffle.training import held_out
from reshuffle.training.held_out import Tally

RNG = np.random.default_rng(0)
WEIGHTS = pytest.mark.parametrize("w", [None, RNG.integers(0, 5, 400).astype("f4") / 3], ids=["plain", "weighted"])


def tallied(target, y, p, w):
    tally = Tally(target)
    for rows in (slice(150), slice(150, None)):
        tally.add(y[rows], np.ones(len(y[rows]), bool), p[rows], None if w is None else w[rows])
    return tally


def of_classes(count, positive=1):
    y = RNG.integers(0, count, 400)
    p = RNG.multinomial(32, (np.eye(count)[y] + 6) / (1 + 6 * count)) / np.float32(32)  # with many ties
    return TargetSpec("y", "classification", tuple("abcd"[:count]), positive=positive), y, p.astype("f4")


def reference(y, p, chosen, w):
    """Of columns of 0 and 1."""
    both = {"sample_weight": w, "average": "macro"}
    shares = sk.precision_recall_fscore_support(y, chosen, **both | {"average": "macro" if y.ndim > 1 else "binary"})
    areas = {"auc": sk.roc_auc_score(y, p, **both), "pr_auc": sk.average_precision_score(y, p, **both)}
    return areas | dict(zip(("precision", "recall", "f1"), shares, strict=False))


@WEIGHTS
@pytest.mark.parametrize(("count", "positive"), [(2, 0), (2, 1), (4, 1)])
def test_class_scores_are_scikit_learns(count, positive, w):
    target, y, p = of_classes(count, positive)
    hot, columns = np.eye(count), positive if count == 2 else slice(None)
    right = reference(hot[y][:, columns], p[:, columns], hot[p.argmax(1)][:, columns], w)
    right["accuracy"] = sk.accuracy_score(y, p.argmax(1), sample_weight=w)
    assert tallied(target, y, p, w).scores() == pytest.approx(right, rel=1e-6)


@WEIGHTS
def test_multilabel_and_regression_scores_are_scikit_learns(w):
    y = RNG.integers(0, 2, (400, 3)).astype("f4")
    p = (RNG.binomial(16, 0.4 + 0.2 * y) / 16).astype("f4")
    right = reference(y, p, p > 0.5, w) | {"accuracy": 1 - sk.hamming_loss(y, p > 0.5, sample_weight=w)}
    assert tallied(TargetSpec("y", "multilabel", tuple("abc"), shape=(3,)), y, p, w).scores() == pytest.approx(right)
    y, p = y * [1, 5, 0] + 3000, p + np.float32(3000)
    right = {"mae": sk.mean_absolute_error, "rmse": sk.mean_squared_error, "r2": sk.r2_score}
    right = {
        name: function(y, p, sample_weight=w) ** (0.5 if name == "rmse" else 1) for name, function in right.items()
    }
    assert tallied(TargetSpec("y", "regression", shape=(3,), mean=(3001,)), y, p, w).scores() == pytest.approx(right)


@WEIGHTS
@pytest.mark.parametrize(("name", "score"), [("f1", sk.f1_score), ("balanced_accuracy", sk.balanced_accuracy_score)])
def test_no_threshold_beats_the_chosen_one(name, score, w):
    target, y, p = of_classes(2, positive=0)
    tally = tallied(target, y, p, w)
    tally.choose_threshold(name)
    best = max(score(y == 0, p[:, 0] >= cut, sample_weight=w) for cut in np.unique(p))
    assert score(y == 0, p[:, 0] >= tally.threshold, sample_weight=w) == pytest.approx(best)
    assert tally.scores()["f1"] == pytest.approx(sk.f1_score(y == 0, p[:, 0] >= tally.threshold, sample_weight=w))


def test_an_undefined_score_is_left_out():
    target, y, p = of_classes(2)
    assert set(tallied(target, y * 0, p, None).scores()) == {"accuracy", "precision", "recall", "f1"}


def test_past_the_bound_on_memory_only_the_areas_are_estimated(monkeypatch):
    case = of_classes(4)
    whole = tallied(*case, None).scores()
    monkeypatch.setattr(held_out, "_MOST_KEPT", 1000)
    tally = tallied(*case, None)
    assert tally.rows()[1].size <= 1000
    assert tally.scores() == whole | {name: pytest.approx(whole[name], abs=0.06) for name in ("auc", "pr_auc")}
