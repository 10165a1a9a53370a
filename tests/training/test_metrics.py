"""Every metric of Keras's, by name, is equal to an independent reference or refused with the reason."""

import numpy as np
import pytest
from sklearn import metrics as sk

from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, TargetSpec
from reshuffle.training.config import TrainConfig
from tests.tools import classes

RNG = np.random.default_rng(0)
W = RNG.random(200) * (np.arange(200) < 180)  # the last rows are padding
ARGUMENTS = {
    "IoU": {"target_class_ids": [1]},
    "FBetaScore": {"beta": 2.0},
    "PrecisionAtRecall": {"recall": 0.6},
    "RecallAtPrecision": {"precision": 0.8},
    "SensitivityAtSpecificity": {"specificity": 0.6},
    "SpecificityAtSensitivity": {"sensitivity": 0.6},
    "TopKCategoricalAccuracy": {"k": 2},
    "SparseTopKCategoricalAccuracy": {"k": 2},
}


def mean(values):
    return np.average(np.reshape(values, (len(W), -1)).mean(1), weights=W)


def of_errors(y, p):
    return {
        "MeanAbsoluteError": mean(abs(y - p)),
        "MeanSquaredError": mean((y - p) ** 2),
        "RootMeanSquaredError": mean((y - p) ** 2) ** 0.5,
        "MeanSquaredLogarithmicError": mean((np.log1p(y) - np.log1p(p)) ** 2),
        "LogCoshError": mean(np.log(np.cosh(y - p))),
        "Poisson": mean(p - y * np.log(p)),
        "R2Score": sk.r2_score(y, p, sample_weight=W),
    }


def of_thresholds(y, p):
    """Of columns of 0 and 1, pooled."""
    y, p, w = y.ravel(), p.ravel(), np.repeat(W, y.size // len(W))
    tn, fp, fn, tp = sk.confusion_matrix(y, p > 0.5, sample_weight=w).ravel()
    precision, recall, _ = sk.precision_recall_curve(y, p, sample_weight=w)
    false_alarms, hits, _ = sk.roc_curve(y, p, sample_weight=w, drop_intermediate=False)
    return {"TrueNegatives": tn, "FalsePositives": fp, "FalseNegatives": fn, "TruePositives": tp} | {
        "Precision": tp / (tp + fp),
        "Recall": tp / (tp + fn),
        "AUC": sk.roc_auc_score(y, p, sample_weight=w),
        "PrecisionAtRecall": precision[recall >= 0.6].max(),
        "RecallAtPrecision": recall[precision >= 0.8].max(),
        "SensitivityAtSpecificity": hits[1 - false_alarms >= 0.6].max(),
        "SpecificityAtSensitivity": (1 - false_alarms)[hits >= 0.6].max(),
    }


def of_columns(y, p, chosen):
    return of_errors(y, p) | {
        "F1Score": sk.f1_score(y, chosen, average="macro", sample_weight=W),
        "FBetaScore": sk.fbeta_score(y, chosen, beta=2, average="macro", sample_weight=W),
        "CosineSimilarity": mean((y * p).sum(1) / np.linalg.norm(p, axis=1) / np.linalg.norm(y, axis=1).clip(1)),
    }


def of_yes_or_no(y, p):
    return of_thresholds(y, p) | {
        "BinaryAccuracy": mean((p > 0.5) == y),
        "BinaryCrossentropy": mean(-np.log(abs(1 - y - p))),
        "Hinge": mean(1 - (2 * y - 1) * p),
        "SquaredHinge": mean((1 - (2 * y - 1) * p) ** 2),
    }


def classification(count):
    y = RNG.integers(0, count, len(W))
    hot = np.eye(count)[y]
    p = RNG.multinomial(17, (hot + 2) / (1 + 2 * count)) + np.arange(1, count + 1) * 0.3  # few distinct values
    p = (p / p.sum(1, keepdims=True)).round(8)
    overlaps, own = sk.jaccard_score(y, p.argmax(1), average=None, sample_weight=W), p[hot == 1]
    right = of_columns(hot, p, np.eye(count)[p.argmax(1)]) | {
        "CategoricalHinge": mean(1 + (p * (1 - hot)).max(1) - own),
        "IoU": overlaps[1],
        "OneHotIoU": overlaps[1],
    }
    for names, value in {
        "Accuracy CategoricalAccuracy SparseCategoricalAccuracy": mean(p.argmax(1) == y),
        "TopKCategoricalAccuracy SparseTopKCategoricalAccuracy": mean((p > own[:, None]).sum(1) < 2),
        "CategoricalCrossentropy SparseCategoricalCrossentropy KLDivergence": mean(-np.log(own)),
        "MeanIoU OneHotMeanIoU": overlaps.mean(),
    }.items():
        right |= dict.fromkeys(names.split(), value)
    right |= of_yes_or_no(y, p[:, 1]) | {"BinaryIoU": overlaps.mean()} if count == 2 else of_thresholds(hot, p)
    return classes(count)[0], y, p, right


def multilabel():
    y = RNG.integers(0, 2, (len(W), 3))
    p = (RNG.binomial(15, 0.4 + 0.2 * y) + 1) / 17
    right = of_columns(y, p, p > 0.5) | of_yes_or_no(y, p)
    return TargetSpec("y", "multilabel", tuple("abc"), shape=(3,)), y, p, right | {"Accuracy": right["BinaryAccuracy"]}


def regression():
    y = RNG.normal(10_000, 2, len(W)).round(1)  # far from 0, where sums of squares lose the spread
    p = (y + RNG.normal(1, 1, len(W))).round(1)
    (xx, xy), (_, yy) = np.cov(y, p, aweights=W, bias=True)
    right = of_errors(y, p) | {
        "MeanAbsolutePercentageError": mean(100 * abs(y - p) / y),
        "PearsonCorrelation": xy / np.sqrt(xx * yy),
        "ConcordanceCorrelation": 2 * xy / (xx + yy + mean(y - p) ** 2),
    }
    return TargetSpec("y", "regression", mean=(10_000,), deviation=(2,)), y, p[:, None], right


def score(target, y, p, named):
    from keras import ops

    from reshuffle.training.metrics import Score

    found = Score(TrainConfig(metrics=[named]).metrics[0], target)
    for rows in (slice(70), slice(70, None)):
        found.update(
            *map(ops.convert_to_tensor, (y[rows].astype(target.dtype), p[rows].astype("f4"), W[rows].astype("f4")))
        )
    assert found.direction
    return float(ops.mean(found.metric.result()))


@pytest.mark.parametrize(
    "case", [classification(2), classification(3), multilabel(), regression()], ids=["two", "three", "tags", "number"]
)
def test_every_metric_is_right_or_refused(case):
    import keras

    *data, right = case
    for name in (name for name, kind in vars(keras.metrics).items() if isinstance(kind, type)):
        named = {"name": name} | ARGUMENTS.get(name.removeprefix("OneHot"), {})
        if name in right:
            assert score(*data, named) == pytest.approx(right[name], rel=2e-3), name
        else:
            with pytest.raises(UserError, match=rf"train\.metrics: {name} (needs|does not compare|compares)"):
                score(*data, named)


def test_class_id_picks_either_of_two_classes():
    target, y, p, _ = classification(2)
    for chosen in (0, 1):
        right = sk.recall_score(y, p.argmax(1), pos_label=chosen, sample_weight=W)
        assert score(target, y, p, {"name": "Recall", "class_id": chosen}) == pytest.approx(right, rel=1e-4)


def test_among_mixed_tasks_a_loss_or_metric_goes_to_the_targets_that_it_suits():
    from keras import ops

    from reshuffle.training.objective import Objective

    spec = DataSpec((), (*classes(2), TargetSpec("z", "regression")))
    objective = Objective(TrainConfig(loss="mae", metrics=["AUC", "R2Score"], monitor="y/AUC"), spec)
    assert [name for name in objective.directions if not name.islower()] == ["y/AUC", "z/R2Score"]
    labels, outputs = (
        {"y": ops.array([0]), "z": ops.array([3.0])},
        {"y": ops.array([[0.5, 0.5]]), "z": ops.zeros((1, 1))},
    )
    assert [float(x[0]) for x in objective.losses(labels, outputs).values()] == pytest.approx([np.log(2), 3])
