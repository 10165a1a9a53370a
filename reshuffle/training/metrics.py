"""Fits Keras's metrics, and the user's own, to a target, and says which of them cannot apply."""

import inspect
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import prod
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import metrics, ops

from reshuffle.errors import UserError, suggest
from reshuffle.keras_compat import direction
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.section import Named
from reshuffle.spec import DataSpec, TargetSpec
from reshuffle.training.config import TrainConfig
from reshuffle.training.label_forms import (
    ONLY_TWO_CLASSES,
    TWO_CLASSES,
    Form,
    choose_form,
    in_form,
    is_own,
    keras_name,
    per_label,
    refuse_untraceable,
)

_ONE_OF_MANY = ("Categorical", "Sparse", "TopK", "IoU", "MeanIoU", "BinaryIoU", "OneHot", "KLDivergence")
_CLASSES = (*TWO_CLASSES, *_ONE_OF_MANY, "Accuracy", "F1Score", "FBetaScore")
_OF_DECISIONS = re.compile(r"(?!.*TopK).*(Accuracy|IoU|Positives|Negatives)|Precision|Recall|F1Score|FBetaScore")
_ACCURACY = {"classification": metrics.SparseCategoricalAccuracy, "multilabel": metrics.BinaryAccuracy}
_UP = ("True", "Precision", "Recall", "Sensitivity", "Specificity", "Cosine", "Pearson", "Concordance")
_DOWN = ("False", "Poisson", "KLDivergence", "LogCosh")


def find_measure(module: ModuleType, named: Named, key: str) -> Any:
    """Return the class of a loss or metric, or a function. The user's loss object or `partial` counts as one."""
    found = find_class(module, named, key)
    if isinstance(found, metrics.Metric):
        raise UserError(f"{key}: {named.name} is a metric that is made already. Name its class, with the arguments.")
    if hasattr(found, "__name__"):
        return found
    function: Any = partial(found.call if isinstance(found, keras.losses.Loss) else found)
    function.__name__ = named.name.rpartition(":")[2]
    return function


def suits(kind: Any, named: Named, target: TargetSpec, targets: tuple[TargetSpec, ...], key: str) -> bool:
    """Whether a loss or metric is for `target`: it names that label or, among mixed tasks, is made for that task."""
    names = [each.name for each in targets]
    if (label := named.arguments.get("label")) is not None:
        if str(label) not in names:
            raise UserError(f'{key}: "{label}" is no label. {suggest(str(label), names)}')
        return str(label) == target.name
    if len({each.task for each in targets}) == 1:
        return True
    if is_own(kind):
        raise UserError(f"{key}: the labels have several tasks. Say which is meant: {{name: ..., label: {names[0]}}}.")
    name = keras_name(kind)
    if name.startswith(ONLY_TWO_CLASSES):
        return target.is_binary or target.task == "multilabel"
    if name.startswith(_ONE_OF_MANY):
        return target.task == "classification"
    return name.startswith(_CLASSES) != (target.task == "regression")


def _without_our_keys(named: Named) -> Named:
    return Named(name=named.name, **{k: v for k, v in named.arguments.items() if k not in ("label", "direction")})


def make_loss(kind: Any, named: Named) -> Callable[..., Any]:
    """Return the function of labels and outputs that a loss class or a plain function stands for."""
    named = _without_our_keys(named)
    return instantiate(kind, named, "train.loss").call if isinstance(kind, type) else partial(kind, **named.arguments)


class FunctionMean(metrics.Mean):
    """The mean of a plain function, which gives a value for each label or one for a batch."""

    def __init__(self, function: Callable[..., Any], /, **arguments: Any) -> None:
        super().__init__(name="function")
        self._function = partial(function, **arguments)

    def update_state(self, labels: Any, outputs: Any, sample_weight: Any = None) -> None:
        super().update_state(per_label(self._function(labels, outputs), outputs), sample_weight)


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

    def __init__(self, named: Named, target: TargetSpec, form: Form | None = None) -> None:
        kind = find_measure(metrics, named, "train.metrics")
        self.target, self.name = target, kind.__name__
        self.direction: Any = named.arguments.get("direction")
        if self.direction not in (None, "up", "down"):
            raise UserError(f"train.metrics: the direction of {self.name} must be up or down.")
        named = _without_our_keys(named)
        if reason := _unsuited(kind, named, target):
            raise UserError(f"train.metrics: {kind.__name__} {reason}.")
        own_cut = named.arguments.keys() & {"threshold", "thresholds", "top_k"}
        of_decisions = getattr(kind, "__module__", "").startswith("keras.") and _OF_DECISIONS.fullmatch(kind.__name__)
        self.takes_threshold = bool(target.is_binary and of_decisions and not own_cut)
        """Whether it counts predicted classes, which `train.threshold` decides."""
        if not isinstance(kind, type):
            self._kind, self.metric = kind, instantiate(partial(FunctionMean, kind), named, "train.metrics")
            self._form = choose_form(kind, named, target, partial(kind, **named.arguments), form, "train.metrics")
            refuse_untraceable(partial(kind, **named.arguments), self._form, kind, target, "train.metrics")
            return
        defaults: dict[str, Any] = {"width": target.output_shape[-1]} if kind in _OURS else {}
        if kind.__module__.startswith("keras.") and "num_classes" in inspect.signature(kind).parameters:
            defaults["num_classes"] = len(target.classes)
        if issubclass(kind, metrics.IoU):
            defaults["dtype"] = "float32"  # or weights would be cut to whole numbers
        if target.task == "multilabel" and issubclass(kind, metrics.FBetaScore):
            defaults["threshold"] = 0.5  # or only the likeliest label would count as predicted
        kind = _ACCURACY[target.task] if kind is metrics.Accuracy else _OURS.get(kind, kind)
        make = partial(instantiate, kind, named, "train.metrics", **defaults)
        self._kind, self.metric = kind, make()
        self._form = choose_form(kind, named, target, partial(_result_of_new, make), form, "train.metrics")
        name = kind.__name__
        self.direction = self.direction or direction(self.metric) or ("up" if name.startswith(_UP) else None)
        self.direction = self.direction or ("down" if name.startswith(_DOWN) else None)

    def update(self, labels: Any, outputs: Any, weights: Any, threshold: float | None = None) -> None:
        """`weights` is flat, with one for each label."""
        target, shape = self.target, self.target.output_shape
        if threshold is not None and self.takes_threshold:
            is_positive = outputs[..., target.positive] >= np.float32(threshold)
            outputs = ops.one_hot(ops.where(is_positive, target.positive, 1 - target.positive), 2, dtype="float32")
        labels = ops.reshape(labels, (-1, *target.shape[-1:]) if target.task != "classification" else (-1,))
        labels, outputs = in_form(self._form, self._kind, target, labels, ops.reshape(outputs, (-1, shape[-1])))
        if isinstance(self.metric, PearsonCorrelation | metrics.R2Score):  # float32 squares would lose a small spread
            labels, outputs = (x - np.array(target.mean, np.float32) for x in (labels, outputs))
        weights = ops.repeat(weights, prod(shape[:-1])) if shape[:-1] else weights
        self.metric.update_state(labels, outputs, sample_weight=weights)


def _result_of_new(make: Callable[[], Any], labels: Any, outputs: Any) -> Any:
    metric = make()
    metric.update_state(labels, outputs, sample_weight=ops.ones(outputs.shape[0]))
    return ops.mean(metric.result())


def make_scores(config: TrainConfig, spec: DataSpec, *, defaults: bool = True) -> dict[str, Score]:
    """Return the metrics that suit each target, under the names that are reported.

    The `defaults` are those that are cheap enough to keep during training. See held_out.py for the rest.
    """
    scores, seen = {}, Counter[str]()
    for target in spec.targets:
        given = [
            named
            for named in config.metrics
            if suits(find_measure(metrics, named, "train.metrics"), named, target, spec.targets, "train.metrics")
        ]
        names = (["mae", "rmse"] if target.task == "regression" else ["accuracy"]) * defaults
        for named in [*(Named(name=name) for name in names if name not in [each.name for each in given]), *given]:
            name = spec.prefix(target) + named.name.rpartition(":")[2]
            seen[name] += 1
            if name == "loss":
                raise UserError(f"train.metrics: {named.name} would be reported as the loss. Rename it.")
            scores[name if seen[name] == 1 else f"{name}_{seen[name]}"] = Score(named, target, config.label_form)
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
    if name.startswith(ONLY_TWO_CLASSES) and len(target.classes) > 2:
        return f"needs two classes, but there are {len(target.classes):,}"
    return None
