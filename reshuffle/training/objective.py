"""The loss, the metrics and the optimizer that the config asks for.

Every batch has the same shape, so that one compiled program serves a whole epoch, and padding is told apart
by a weight of 0. The loss is a weighted sum, and the weights do the averaging. That gives a short batch, and
a batch spread unevenly over replicas, exactly the gradient that it would have alone.
"""

from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import ops

from reshuffle.data.schema import Array
from reshuffle.errors import UserError, suggest
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.section import Named
from reshuffle.spec import DataSpec
from reshuffle.training.config import TrainConfig

MEAN_LOSS = "mean_loss"  # Keras keeps the name "loss" for its own tracker, which averages the batches' sums
_TWO_CLASS = (
    "Binary",
    "AUC",
    "Precision",
    "Recall",
    "Sensitivity",
    "Specificity",
    "True",
    "False",
    "Hinge",
    "SquaredHinge",
)
_COUNTS = {"TruePositives": "up", "TrueNegatives": "up", "FalsePositives": "down", "FalseNegatives": "down"}


def _fitted(kind: type, classes: int | None, labels: Any, outputs: Any) -> tuple[Any, Any]:
    """Return labels and outputs in the form that a loss or metric of `kind` expects."""
    if classes is None:
        return ops.expand_dims(labels, -1), outputs
    if kind.__name__.startswith("Sparse"):
        return labels, outputs
    if kind in (keras.metrics.IoU, keras.metrics.MeanIoU):
        return labels, ops.argmax(outputs, -1)
    if classes == 2 and kind.__name__.startswith(_TWO_CLASS):
        return ops.cast(ops.expand_dims(labels, -1), "float32"), outputs[..., 1:]
    return ops.one_hot(ops.cast(labels, "int32"), classes), outputs


class _Summed(keras.losses.Loss):
    def __init__(self, loss: keras.losses.Loss, classes: int | None) -> None:
        super().__init__(reduction="sum", dtype="float32")
        self.inner, self._classes = loss, classes

    def call(self, labels: Any, outputs: Any) -> Any:
        return self.inner.call(*_fitted(type(self.inner), self._classes, labels, outputs))


class _Counted(keras.metrics.Metric):
    """A metric in which every real label counts once, whatever its weight in the loss."""

    def __init__(
        self, metric: keras.metrics.Metric, name: str, classes: int | None, loss: _Summed | None = None
    ) -> None:
        super().__init__(name=name)
        self.inner, self._classes, self._loss = metric, classes, loss
        # Which way is better, under the name that Keras's callbacks look for.
        self._direction = "down" if loss else getattr(metric, "_direction", None) or _COUNTS.get(type(metric).__name__)

    def update_state(self, labels: Any, outputs: Any, sample_weight: Any) -> None:
        counted = ops.reshape(ops.cast(ops.greater(sample_weight, 0), "float32"), (-1,))
        if self._loss:
            self.inner.update_state(ops.reshape(self._loss.call(labels, outputs), (-1,)), counted)
            return
        flat = ops.reshape(labels, (-1,)), ops.reshape(outputs, (-1, self._classes or 1))
        self.inner.update_state(*_fitted(type(self.inner), self._classes, *flat), sample_weight=counted)

    def result(self) -> Any:
        return ops.mean(self.inner.result())  # some give a value a class

    def reset_state(self) -> None:
        self.inner.reset_state()


class Objective:
    """What is minimised, and what is reported."""

    def __init__(self, config: TrainConfig, spec: DataSpec) -> None:
        self._config = config
        self._classes = spec.classes
        named = config.loss or Named(name="sparse_categorical_crossentropy" if self._classes else "mse")
        if named.arguments.get("from_logits"):
            raise UserError("train.loss: from_logits does not apply, since models give probabilities.")
        kind = find_class(keras.losses, named, "train.loss")
        self.loss = _Summed(instantiate(kind, named, "train.loss"), self._classes)

        self._weights = np.float32(1)
        if config.class_weight:
            counts = np.array(spec.targets[0].class_counts)
            self._weights = (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
        elif self._classes is None:
            # Outputs are in the label's own units. This gives the gradients of a standardised label.
            power = {"MeanSquaredError": 2, "MeanAbsoluteError": 1, "Huber": 1, "LogCosh": 1}.get(kind.__name__, 0)
            self._weights = np.float32(spec.label_deviation**-power)

        scores = {score_name(metric.name): metric for metric in self.new_metrics()}
        if config.loss or config.metrics:
            for name, metric in scores.items():
                self._try(name, metric)
        if config.monitor not in scores:
            raise UserError(f'train.monitor: no score is named "{config.monitor}". {suggest(config.monitor, scores)}')
        if (direction := scores[config.monitor]._direction) is None:
            raise UserError(
                f"train.monitor: {config.monitor} does not say whether higher is better. "
                'Set self._direction to "up" or "down" in its class, as Keras\'s metrics do.'
            )
        self._sign = -1 if direction == "up" else 1

    def _try(self, name: str, metric: _Counted) -> None:
        """Refuse a loss or metric that does not suit the task, before it fails inside a compiled call."""
        key, inner = ("train.loss", self.loss.inner) if name == "loss" else ("train.metrics", metric.inner)
        kind, width = type(inner).__name__, self._classes or 1
        if self._classes is None and any(word in kind for word in ("Categorical", "Accuracy")):
            raise UserError(f"{key}: {kind} needs classes, but the task is regression.")
        labels = np.zeros(2, np.float32 if self._classes is None else np.int32)
        try:
            metric.update_state(labels, np.full((2, width), 1 / width, np.float32), np.ones(2, np.float32))
        except Exception as error:  # each backend has types of its own
            raise UserError(f"{key}: {kind} fails on {width} output(s) an example: {error!s:.300}") from None

    def new_metrics(self) -> list[Any]:
        defaults = ["accuracy"] if self._classes else ["mae", "rmse"]
        metrics = [_Counted(keras.metrics.Mean(), MEAN_LOSS, self._classes, self.loss)]
        given, seen = [named.name for named in self._config.metrics], Counter[str]()
        for named in [*(Named(name=name) for name in defaults if name not in given), *self._config.metrics]:
            sparse = Named(name="sparse_categorical_accuracy") if named.name.lower() == "accuracy" else named
            metric = instantiate(find_class(keras.metrics, sparse, "train.metrics"), named, "train.metrics")
            seen[name := named.name.rpartition(":")[2]] += 1
            metrics.append(_Counted(metric, name if seen[name] == 1 else f"{name}_{seen[name]}", self._classes))
        return metrics

    def weights(self, labels: Array, counted: Array, totals: Array) -> Array:
        """Return each label's weight in its step's loss. `totals` counts each step's labels on all workers."""
        each = self._weights[labels] if self._weights.ndim else self._weights
        shares = (1 / np.maximum(totals, 1)).astype(np.float32).reshape(-1, *[1] * (counted.ndim - 1))
        weights: Array = counted * (shares * each)
        return weights

    def monitored(self, scores: dict[str, float]) -> float:
        """Return the monitored score, signed so that lower is better."""
        return self._sign * scores[self._config.monitor]


def score_name(metric_name: str) -> str:
    return "loss" if metric_name == MEAN_LOSS else metric_name


def scores_of(logs: dict[str, Any]) -> dict[str, float]:
    """Return Keras's logs as plain numbers under the names that we report, the loss first."""
    names = [MEAN_LOSS, *sorted(set(logs) - {"loss", MEAN_LOSS})]
    return {score_name(name): float(logs[name]) for name in names}


def make_optimizer(config: TrainConfig, steps_per_epoch: int, schedule_epochs: int) -> keras.optimizers.Optimizer:
    rate: Any = config.learning_rate
    if config.schedule.name == "cosine":
        warmup = round(config.schedule.warmup_epochs * steps_per_epoch)
        if warmup >= steps_per_epoch * schedule_epochs:
            raise UserError(f"train.schedule.warmup_epochs: must be under the run's {schedule_epochs} epochs.")
        rate = keras.optimizers.schedules.CosineDecay(
            initial_learning_rate=0.0 if warmup else rate,
            decay_steps=steps_per_epoch * schedule_epochs - warmup,
            alpha=config.schedule.floor / rate,
            warmup_target=rate if warmup else None,
            warmup_steps=warmup,
        )
    kind = find_class(keras.optimizers, config.optimizer, "train.optimizer")
    return instantiate(kind, config.optimizer, "train.optimizer", learning_rate=rate, global_clipnorm=config.clip_norm)
