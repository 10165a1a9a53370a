"""The loss, the metrics and the optimizer that the config asks for.

Every batch has the same shape, so that one compiled program serves a whole epoch, and padding is told apart
by a weight of 0. The loss is a weighted sum, and the weights do the averaging. That gives a short batch, and
a batch spread unevenly over replicas, exactly the gradient that it would have alone. Only a layer that takes batch
statistics sees the padding, which repeats the batch's own rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from reshuffle.data.examples.classes import find_class_named
from reshuffle.data.types import Array
from reshuffle.errors import UserError, listed, suggest
from reshuffle.keras_compat import cached_logits, without_summing
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.section import Named
from reshuffle.spec import DataSpec, TargetSpec
from reshuffle.training.config import TrainConfig
from reshuffle.training.held_out import Tally, directions
from reshuffle.training.label_forms import Form, choose_form, in_form, is_own, keras_name, per_label, refuse_untraceable
from reshuffle.training.metrics import find_measure, make_loss, make_scores, suits

ByTarget = Mapping[str, Any]
_DEFAULT_LOSS = {
    "classification": "sparse_categorical_crossentropy",
    "multilabel": "binary_crossentropy",
    "regression": "mse",
}
_CATEGORICAL = (keras.losses.SparseCategoricalCrossentropy, keras.losses.CategoricalCrossentropy)
# The power of the label's unit that a loss is in.
_POWERS = {"MeanSquaredError": 2, "MeanAbsoluteError": 1, "Huber": 1, "LogCosh": 1}


class TargetLoss:
    """The loss of each label of one target, and the factor that it gets in training."""

    def __init__(
        self, named: Named, target: TargetSpec, class_weights: Array | None, form: Form | None, *, alone: bool
    ) -> None:
        kind = find_measure(keras.losses, named, "train.loss")
        if named.arguments.get("from_logits"):
            raise UserError("train.loss: from_logits does not apply, since models give probabilities.")
        if target.task != "classification" and "Categorical" in kind.__name__ and not is_own(kind):
            raise UserError(f"train.loss: {kind.__name__} needs classes, but the task is {target.task}.")
        self.target, self.name = target, kind.__name__
        self.loss = make_loss(kind, named)
        self.form = choose_form(kind, named, target, self.loss, form, "train.loss")
        if is_own(kind):
            refuse_untraceable(self.loss, self.form, kind, target, "train.loss")
        self._kind, self.is_per_label = kind, True
        self._on_logits = None
        binary = target.task == "multilabel" or target.is_binary
        if kind in _CATEGORICAL or (binary and kind is keras.losses.BinaryCrossentropy):
            self._on_logits = kind(**named.arguments | {"from_logits": True}).call

        self.factor, self._scales = np.ones((), np.float32), None
        self.is_per_class = class_weights is not None and target.task == "multilabel"
        """Whether each of a label's classes has a loss and a weight of its own."""
        if self.is_per_class and not keras_name(kind).startswith("Binary"):
            raise UserError(f"train.class_weight: under multilabel, needs a binary cross-entropy, not {kind.__name__}.")
        if class_weights is not None:
            self.factor = class_weights.astype(np.float32)
        elif target.task == "regression" and kind.__name__ in _POWERS:
            # Outputs are in the label's own units, and this gives the gradients of a standardised label. Where
            # several units meet, the reported loss is standardised too, or the largest would choose the best epoch.
            scales = (np.array(target.deviation, float) ** -_POWERS[kind.__name__]).astype(np.float32)
            if alone and len(scales) == 1:
                self.factor = scales.reshape(())
            else:
                self._scales = scales

    def __call__(self, labels: Any, outputs: Any, logits: Any = None) -> Any:
        loss = self.loss
        if logits is not None and self._on_logits:
            loss, outputs = self._on_logits, logits
            if self.form == "binary":
                outputs = logits - ops.flip(logits, -1)  # each class's odds against the other
        true, predicted = in_form(self.form, self._kind, self.target, labels, outputs)
        if self.is_per_class:
            return ops.cast(loss(true[..., None], predicted[..., None]), "float32")
        if self._scales is None:
            losses = loss(true, predicted)
        else:
            losses = ops.mean(loss(true[..., None], predicted[..., None]) * self._scales, axis=-1)
        self.is_per_label = bool(len(losses.shape))  # some give one number for the whole batch
        losses = per_label(losses, outputs)
        within = tuple(range(1 - len(self.target.output_shape), 0))
        return ops.mean(losses, axis=within) if within else losses


class Objective:
    """What is minimised, and what is reported."""

    def __init__(self, config: TrainConfig, spec: DataSpec) -> None:
        self.config, self.spec, self.targets = config, spec, spec.targets
        weights, alone = _class_weights(config, spec.targets), len(spec.targets) == 1
        self._losses = {
            x.name: TargetLoss(self._loss_for(x), x, weights.get(x.name), config.label_form, alone=alone)
            for x in spec.targets
        }
        scores = make_scores(config, spec)
        self._in_training = {"loss": "down"} | {name: score.direction for name, score in scores.items()}
        held_out = {spec.prefix(x) + name: better for x in spec.targets for name, better in directions(x).items()}
        self.directions = {"loss": "down"} | held_out | self._in_training
        if config.threshold and not any(target.is_binary for target in spec.targets):
            raise UserError("train.threshold: needs a label with two classes. Remove the key.")
        if config.loss:
            for loss in self._losses.values():
                with _trying("train.loss", loss.name, loss.target) as (labels, outputs):
                    loss(labels, outputs)
        if config.metrics:
            for score in scores.values():
                with _trying("train.metrics", score.name, score.target) as (labels, outputs):
                    score.update(labels, outputs, ops.ones(2))
                    score.metric.result()
        if config.monitor not in self.directions:
            raise UserError(
                f'train.monitor: no score is named "{config.monitor}". {suggest(config.monitor, self.directions)}'
            )
        if self.directions[config.monitor] is None:
            raise UserError(
                f"train.monitor: {config.monitor} does not say whether higher is better. In train.metrics, give it "
                "as {name: ..., direction: up}, or down."
            )

    def check_data(self, *, weighted: bool, validated: bool) -> None:
        """Refuse what needs a validation split if there is none, and a loss on which weights would have no effect."""
        config = self.config
        if not validated and (isinstance(config.threshold, str) or config.monitor not in self._in_training):
            key = "threshold" if isinstance(config.threshold, str) else "monitor"
            raise UserError(f"train.{key}: {getattr(config, key)} needs a validation split. See data.split.")
        for loss in self._losses.values():
            if not loss.is_per_label and (weighted or loss.factor.ndim):
                raise UserError(
                    f"train.loss: {loss.name} gives one number for a whole batch, so no example can be weighed. "
                    "Return a value for each example, or remove data.weight and train.class_weight."
                )

    def _loss_for(self, target: TargetSpec) -> Named:
        """Among targets of mixed tasks, `train.loss` is for those that it suits."""
        named = self.config.loss
        if named and suits(find_measure(keras.losses, named, "train.loss"), named, target, self.targets, "train.loss"):
            return named
        return Named(name=_DEFAULT_LOSS[target.task])

    def outputs_and_logits(self, given: ByTarget, are_logits: set[str]) -> tuple[ByTarget, ByTarget]:
        """Return float32 outputs, and each target's logits where it has any, from a network that gives either."""
        outputs, logits = {}, {}
        for target in self.targets:
            name, values = target.name, ops.cast(given[target.name], "float32")
            if name in are_logits:
                outputs[name] = (ops.softmax if target.task == "classification" else ops.sigmoid)(values)
                logits[name] = values
                continue
            outputs[name], found = values, cached_logits(given[name])
            if found is not None and target.task != "regression":
                logits[name] = ops.cast(found, "float32")
            elif target.task == "classification":  # Keras would cut the gradient off at a probability of 1e-7
                logits[name] = ops.log(values + 1e-30)
        return outputs, logits

    def losses(self, labels: ByTarget, outputs: ByTarget, logits: ByTarget | None = None) -> ByTarget:
        """Return each label's loss, shaped like its mask or, where `is_per_class`, like the labels."""
        return {
            name: loss(labels[name], outputs[name], (logits or {}).get(name)) for name, loss in self._losses.items()
        }

    def loss_weights(self, labels: ByTarget, score_weights: ByTarget, totals: ByTarget) -> dict[str, Array]:
        """Return each label's weight in its step's loss. `totals` is each step's score weight on all workers."""
        found = {}
        for name, loss in self._losses.items():
            weights, factor = score_weights[name], loss.factor
            if loss.is_per_class:
                weights, factor = weights[..., None], np.where(labels[name], factor[1], factor[0]) / len(factor[0])
            elif factor.ndim:
                factor = factor[labels[name]]
                factor = factor.reshape(*weights.shape, -1).mean(axis=-1) if loss.target.shape else factor
            shares = (1 / np.where(totals[name] > 0, totals[name], 1)).astype(np.float32)
            found[name] = weights * (shares.reshape(-1, *[1] * (weights.ndim - 1)) * factor)
        return found

    def tell_directions(self, callbacks: Sequence[Any]) -> None:
        """Resolve `mode: auto` in Keras's callbacks, which can look it up only in a compiled model."""
        for callback in callbacks:
            better = self.directions.get(str(getattr(callback, "monitor", "")).removeprefix("val_"))
            if better and getattr(callback, "mode", None) == "auto":
                callback.mode = "max" if better == "up" else "min"

    def monitored(self, scores: dict[str, float]) -> float:
        """Return the monitored score, signed so that lower is better."""
        if self.config.monitor not in scores:
            raise UserError(
                f"train.monitor: the validation split has too few labels or classes to define {self.config.monitor}. "
                "Monitor another score, or hold out more."
            )
        score = scores[self.config.monitor]
        return -score if self.directions[self.config.monitor] == "up" else score


class RunningScores:
    """The loss and the metrics of all the labels since the last reset. `extra` is a model's own metrics."""

    def __init__(self, objective: Objective, extra: Sequence[Any] = (), *, defaults: bool = True) -> None:
        self._losses = {target.name: keras.metrics.Mean(name="loss") for target in objective.targets}
        self._scores, self._extra = make_scores(objective.config, objective.spec, defaults=defaults), extra
        threshold = objective.config.threshold
        self._threshold = None if isinstance(threshold, str) else threshold
        if objective.config.metrics:  # some make variables in their first update, too late for a checkpoint
            for score in self._scores.values():
                score.update(*_sample(score.target), ops.zeros(2))
        self.metrics = [*self._losses.values(), *(score.metric for score in self._scores.values()), *extra]
        self.variables = [variable for metric in self.metrics for variable in metric.variables]

    def update(self, labels: ByTarget, outputs: ByTarget, losses: ByTarget, weights: ByTarget) -> None:
        flat = {name: ops.reshape(ops.cast(each, "float32"), (-1,)) for name, each in weights.items()}
        for name, mean in self._losses.items():
            each = losses[name] if len(losses[name].shape) == len(weights[name].shape) else ops.mean(losses[name], -1)
            mean.update_state(ops.reshape(each, (-1,)), flat[name])
        for score in self._scores.values():
            name = score.target.name
            score.update(labels[name], outputs[name], flat[name], self._threshold)

    def recount(self, tally: Tally) -> None:
        """Count one target's predicted classes again, at a threshold that was not known while they came."""
        for score in self._scores.values():
            if score.takes_threshold and score.target.name == tally.target.name:
                labels, values, weights = tally.rows()
                weights = np.ones(len(labels), np.float32) if weights is None else weights.astype(np.float32)
                score.metric.reset_state()
                score.update(ops.array(labels), ops.array(values), ops.array(weights), tally.threshold)

    def results(self) -> dict[str, Any]:
        named = {metric.name: metric for metric in self._extra}
        named |= {name: score.metric for name, score in self._scores.items()}
        found = {name: ops.mean(metric.result()) for name, metric in named.items()}  # some give a value per class
        return found | {"loss": sum(mean.result() for mean in self._losses.values())}

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset_state()


def as_numbers(results: dict[str, Any]) -> dict[str, float]:
    """Return the results as plain numbers, the loss first."""
    return {name: float(results[name]) for name in ["loss", *sorted(set(results) - {"loss"})]}


def score_weights(masks: ByTarget, weights: Array | None) -> ByTarget:
    """Return how much each label counts in the scores: its example's sample weight, or 0 where it is masked."""
    if weights is None:
        return masks
    return {name: (mask.T * weights.T).T.astype(np.float32) for name, mask in masks.items()}


def _class_weights(config: TrainConfig, targets: Sequence[TargetSpec]) -> dict[str, Array]:
    """Return, by target, what `train.class_weight` gives each class. A bare mapping is for all that have the class.

    Under multilabel there are two rows: for a class that an example lacks, and for one that it has.
    """
    given, usable = config.class_weight, {x.name: x for x in targets if x.classes}
    if not given:
        return {}
    if not usable:
        raise UserError("train.class_weight: needs classes, but the task is regression.")
    if isinstance(given, str):
        return {name: _balanced(target) for name, target in usable.items()}
    weights, named = {name: np.ones(len(target.classes)) for name, target in usable.items()}, set()
    for key, value in given.items():
        if isinstance(value, dict) and key not in usable:
            raise UserError(f'train.class_weight: "{key}" is no label with classes. {suggest(key, usable)}')
        owners, pairs = ([usable[key]], value) if isinstance(value, dict) else (list(usable.values()), {key: value})
        for name, weight in pairs.items():
            places = {x.name: index for x in owners if (index := find_class_named(name, x.classes)) is not None}
            if not places:
                known = listed(each for target in owners for each in target.classes)
                raise UserError(f'train.class_weight: "{name}" is none of the classes, which are {known}.')
            for label, index in places.items():
                weights[label][index] = weight
                named.add(label)
    return {
        name: np.stack([np.ones_like(each), each]) if usable[name].task == "multilabel" else each
        for name, each in weights.items()
        if name in named
    }


def _balanced(target: TargetSpec) -> Array:
    counts = np.array(target.class_counts)
    counts = np.stack([target.labelled - counts, counts]) if target.task == "multilabel" else counts
    return np.asarray(counts.sum(axis=0) / np.count_nonzero(counts, axis=0) / np.maximum(counts, 1))


def _sample(target: TargetSpec) -> tuple[Any, Any]:
    shape = target.output_shape
    return ops.zeros((2, *target.shape), target.dtype), ops.full((2, *shape), 1 / shape[-1])


@contextmanager
def _trying(key: str, name: str, target: TargetSpec) -> Iterator[tuple[Any, Any]]:
    """Refuse a loss or metric that does not suit the target, before it fails inside a compiled call."""
    try:
        yield _sample(target)
    except Exception as error:  # each backend has types of its own
        raise UserError(
            f"{key}: {name} fails on {target.output_shape[-1]} output(s) per example: {error!s:.300}"
        ) from None


def make_optimizer(
    config: TrainConfig, steps_per_epoch: int, schedule_epochs: int, replicas: int = 1
) -> keras.optimizers.Optimizer:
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
    kind = without_summing(kind) if replicas > 1 else kind
    optimizer = instantiate(
        kind, config.optimizer, "train.optimizer", learning_rate=rate, global_clipnorm=config.clip_norm
    )
    if replicas > 1 and optimizer.gradient_accumulation_steps:
        raise UserError(
            "train.optimizer: gradient_accumulation_steps works on one device only. Raise data.batch_size "
            "in its place, or set train.strategy: single."
        )
    return keras.optimizers.LossScaleOptimizer(optimizer) if config.precision == "mixed_float16" else optimizer
