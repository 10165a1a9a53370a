"""Fits Keras's losses and metrics to a target: the form of its labels, and which of them cannot apply."""

import inspect
from collections import Counter
from math import prod
from typing import Any

import keras
import numpy as np
from keras import metrics, ops

from reshuffle.errors import UserError
from reshuffle.keras_compat import direction
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.section import Named
from reshuffle.spec import TargetSpec

_ONLY_TWO_CLASSES = ("Binary", "Hinge", "SquaredHinge")
_TWO_CLASSES = (*_ONLY_TWO_CLASSES, "AUC", "Precision", "Recall", "Sensitivity", "Specificity", "True", "False")
_ONE_OF_MANY = ("Categorical", "Sparse", "TopK", "IoU", "MeanIoU", "BinaryIoU", "OneHot", "KLDivergence")
_CLASSES = (*_TWO_CLASSES, *_ONE_OF_MANY, "Accuracy", "F1Score", "FBetaScore")
_ACCURACY = {"classification": metrics.SparseCategoricalAccuracy, "multilabel": metrics.BinaryAccuracy}
_UP = ("True", "Precision", "Recall", "Sensitivity", "Specificity", "Cosine", "Pearson", "Concordance")
_DOWN = ("False", "Poisson", "KLDivergence", "LogCosh")


def is_for_classes(kind: type) -> bool:
    return kind.__name__.startswith(_CLASSES)


def in_form(measure: Any, target: TargetSpec, labels: Any, outputs: Any) -> tuple[Any, Any]:
    """Return labels and outputs in the form that a loss or metric expects."""
    name = type(measure).__name__
    if target.task != "classification":
        return labels if target.shape else ops.expand_dims(labels, -1), outputs
    if name.startswith("Sparse"):
        return labels, outputs
    if type(measure) in (metrics.IoU, metrics.MeanIoU):
        return labels, ops.argmax(outputs, -1)
    among_classes = any(getattr(measure, key, None) is not None for key in ("class_id", "top_k"))
    if len(target.classes) == 2 and name.startswith(_TWO_CLASSES) and not among_classes:
        return ops.cast(ops.expand_dims(labels, -1), "float32"), outputs[..., 1:]
    return ops.one_hot(ops.cast(labels, "int32"), len(target.classes)), outputs


class PearsonCorrelation(metrics.Metric):
    """Over all the examples. Keras's is taken within each example, where one value has no spread."""

    def __init__(self, width: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.sums = self.add_variable((6, width), "zeros", name="sums")

    def update_state(self, x: Any, y: Any, sample_weight: Any) -> None:
        terms = ops.stack([ops.ones_like(x), x, y, x * x, y * y, x * y])
        self.sums.assign_add(ops.sum(terms * sample_weight[:, None], axis=1))

    def result(self) -> Any:
        sums = ops.convert_to_tensor(self.sums)
        x, y, xx, yy, xy = ops.unstack(ops.divide_no_nan(sums[1:], sums[0]))
        return ops.divide_no_nan(xy - x * y, self._spread(ops.relu(xx - x * x), ops.relu(yy - y * y), x - y))

    def _spread(self, x_variance: Any, y_variance: Any, bias: Any) -> Any:
        return ops.sqrt(x_variance * y_variance)


class ConcordanceCorrelation(PearsonCorrelation):
    def _spread(self, x_variance: Any, y_variance: Any, bias: Any) -> Any:
        return (x_variance + y_variance + bias * bias) / 2


_OURS = {metrics.PearsonCorrelation: PearsonCorrelation, metrics.ConcordanceCorrelation: ConcordanceCorrelation}


class Score:
    """One metric of one target."""

    def __init__(self, named: Named, target: TargetSpec) -> None:
        kind = find_class(metrics, named, "train.metrics")
        if reason := _unsuited(kind, named, target):
            raise UserError(f"train.metrics: {kind.__name__} {reason}.")
        defaults: dict[str, Any] = {"width": target.output_shape[-1]} if kind in _OURS else {}
        if kind.__module__.startswith("keras.") and "num_classes" in inspect.signature(kind).parameters:
            defaults["num_classes"] = len(target.classes)
        if issubclass(kind, metrics.IoU):
            defaults["dtype"] = "float32"  # or weights would be cut to whole numbers
        if target.task == "multilabel" and issubclass(kind, metrics.FBetaScore):
            defaults["threshold"] = 0.5  # or only the likeliest label would count as predicted
        kind = _ACCURACY[target.task] if kind is metrics.Accuracy else _OURS.get(kind, kind)
        self.target, self.metric = target, instantiate(kind, named, "train.metrics", **defaults)
        name = kind.__name__
        self.direction = direction(self.metric) or ("up" if name.startswith(_UP) else None)
        self.direction = self.direction or ("down" if name.startswith(_DOWN) else None)

    def update(self, labels: Any, outputs: Any, weights: Any) -> None:
        """`weights` is flat, with one for each label."""
        target, shape = self.target, self.target.output_shape
        labels = ops.reshape(labels, (-1, *target.shape[-1:]) if target.task != "classification" else (-1,))
        labels, outputs = in_form(self.metric, target, labels, ops.reshape(outputs, (-1, shape[-1])))
        if isinstance(self.metric, PearsonCorrelation | metrics.R2Score):  # float32 squares would lose a small spread
            labels, outputs = (x - np.array(target.mean, np.float32) for x in (labels, outputs))
        weights = ops.repeat(weights, prod(shape[:-1])) if shape[:-1] else weights
        self.metric.update_state(labels, outputs, sample_weight=weights)


def make_scores(wanted: tuple[Named, ...], targets: tuple[TargetSpec, ...]) -> dict[str, Score]:
    """Return each target's default scores and those of `wanted` that suit it, under the names that are reported."""
    scores, seen = {}, Counter[str]()
    mixed = len({target.task == "regression" for target in targets}) > 1
    for target in targets:
        regression = target.task == "regression"
        given = [
            named
            for named in wanted
            if not mixed or is_for_classes(find_class(keras.metrics, named, "train.metrics")) != regression
        ]
        defaults = [Named(name=name) for name in (["mae", "rmse"] if regression else ["accuracy"])]
        for named in [*(each for each in defaults if each.name not in [other.name for other in given]), *given]:
            seen[name := f"{target.name}/" * (len(targets) > 1) + named.name.rpartition(":")[2]] += 1
            scores[name if seen[name] == 1 else f"{name}_{seen[name]}"] = Score(named, target)
    return scores


def _unsuited(kind: type, named: Named, target: TargetSpec) -> str | None:
    """Return why one of Keras's own metrics would give a meaningless number."""
    name = kind.__name__ if kind.__module__.startswith("keras.") else ""
    if name in ("Metric", "Mean", "Sum", "MeanMetricWrapper"):
        return "does not compare predictions with labels. Subclass it, and name that as FILE.py:Class"
    if named.arguments.get("from_logits"):
        return "cannot take from_logits, since models give probabilities"
    if name == "R2Score" and named.arguments.get("num_regressors"):
        return "cannot take num_regressors within a compiled step"
    if target.task == "regression":
        if name == "CosineSimilarity" and not target.shape:
            return "compares vectors, but the label is one number"
        return "needs classes, but the task is regression" if name.startswith(_CLASSES) else None
    if kind in _OURS or name == "MeanAbsolutePercentageError":
        return f"needs quantities, but the task is {target.task}"
    if target.task == "multilabel":
        return "needs one class for each example, but the task is multilabel" if name.startswith(_ONE_OF_MANY) else None
    if name.startswith(_ONLY_TWO_CLASSES) and len(target.classes) > 2:
        return f"needs two classes, but there are {len(target.classes):,}"
    return None
