"""The form in which a loss or metric takes classes: known for Keras's own, and tried out for the user's."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.section import Named
from reshuffle.spec import TargetSpec

Form = Literal["binary", "one_hot", "index", "both_indices", "values"]
"""`binary`: one column of labels, 1 for the positive class, and one of that class's probability."""

ONLY_TWO_CLASSES = ("Binary", "Hinge", "SquaredHinge")
TWO_CLASSES = (*ONLY_TWO_CLASSES, "AUC", "Precision", "Recall", "Sensitivity", "Specificity", "True", "False")
_BASES = ("Loss", "LossFunctionWrapper", "Metric", "Mean", "Sum", "MeanMetricWrapper", "KerasSaveable")
_NEED_TRUE_SIZE = ("MeanAbsolutePercentage", "MeanSquaredLogarithmic", "Poisson", "Cosine")


def keras_name(kind: Any) -> str:
    """Return the name of the loss or metric of Keras's that `kind` is or extends, or "" for none."""
    names = (base.__name__ for base in getattr(kind, "__mro__", ()) if base.__module__.startswith("keras."))
    return "" if (name := next(names, "")) in _BASES else name


def is_own(kind: Any) -> bool:
    return not keras_name(kind)


def in_form(form: Form, kind: Any, target: TargetSpec, labels: Any, outputs: Any) -> tuple[Any, Any]:
    if form == "values":
        labels = labels if target.shape else ops.expand_dims(labels, -1)
        if any(target.offset) and keras_name(kind).startswith(_NEED_TRUE_SIZE):
            return labels + np.array(target.offset, np.float32), outputs + np.array(target.offset, np.float32)
        return labels, outputs
    if form == "binary":
        positive = ops.cast(ops.equal(labels, target.positive), "float32")
        return ops.expand_dims(positive, -1), outputs[..., target.positive : target.positive + 1]
    if form == "one_hot":
        return ops.one_hot(ops.cast(labels, "int32"), len(target.classes)), outputs
    return labels, ops.argmax(outputs, -1) if form == "both_indices" else outputs


def per_label(values: Any, outputs: Any) -> Any:
    """Return one value for each label, from one for each of its outputs or one for the whole batch."""
    values = ops.cast(values, "float32")
    if not len(values.shape):
        return values + ops.zeros_like(outputs[..., 0])
    return ops.mean(values, axis=-1) if len(values.shape) == len(outputs.shape) else values


def choose_form(
    kind: Any, named: Named, target: TargetSpec, measure: Callable[..., Any], preferred: Form | None, key: str
) -> Form:
    """Return the form for `kind`, whose value for some labels and outputs is what `measure` gives.

    The user's own is tried in each form. If those in which it works give different values, that is refused, unless
    the config has a `preferred` one.
    """
    if target.task != "classification":
        return "values"
    if name := keras_name(kind):
        among_classes = any(named.arguments.get(each) is not None for each in ("class_id", "top_k"))
        if target.is_binary and name.startswith(TWO_CLASSES) and not among_classes:
            return "binary"
        return "index" if name.startswith("Sparse") else "both_indices" if name in ("IoU", "MeanIoU") else "one_hot"
    forms: list[Form] = ["binary", "one_hot", "index"] if target.is_binary else ["one_hot", "index"]
    values, failures = dict[Form, Array](), []
    for form in forms:
        try:
            values[form] = _tried(form, kind, target, measure)
        except Exception as error:  # each backend has types of its own
            failures.append(f"{form}: {' '.join(str(error).split()):.200}")
    if not values:
        raise UserError("\n  ".join([f"{key}: {kind.__name__} fails with labels in every form.", *failures]))
    # In a form that it was not written for, it may run and yet be blind to mistakes: to all, or to one class's.
    seen = {form: ~np.isclose(found[1:], found[0], equal_nan=True) for form, found in values.items()}
    working = [form for form in values if (seen[form][:2].all() if key == "train.loss" else seen[form].any())]
    first, *others = working or values
    if preferred and preferred in (first, *others):
        return preferred
    # A loss that judges both classes from one column is binary. One-hot, its weights would cancel.
    if (first == "binary" and key == "train.loss") or all(np.allclose(values[first], values[x], 1e-4) for x in others):
        return first
    raise UserError(
        f"{key}: {kind.__name__} runs with labels in several forms, and gives other values in each. "
        f"Set train.label_form to the one that it was written for: {' or '.join([first, *others])}."
    )


def refuse_untraceable(function: Callable[..., Any], form: Form, kind: Any, target: TargetSpec, key: str) -> None:
    """Raise if the user's function cannot be part of a compiled step, as one that calls NumPy cannot."""

    class Traced(keras.Operation):
        def call(self, labels: Any, outputs: Any) -> Any:
            return function(*in_form(form, kind, target, labels, outputs))

    try:
        Traced()(keras.KerasTensor((5, *target.shape), target.dtype), keras.KerasTensor((5, *target.output_shape)))
    except Exception as error:  # each backend has types of its own
        raise UserError(
            f"{key}: {kind.__name__} must take tensors of labels and outputs, and use keras.ops on them, not NumPy or "
            f"Python's if. {type(error).__name__}: {' '.join(str(error).split()):.400}"
        ) from None


def _tried(form: Form, kind: Any, target: TargetSpec, measure: Callable[..., Any]) -> Array:
    """Return the value when every example is right, when class 0's are wrong, when class 1's are, and when some are."""
    count = len(target.classes)
    rows = np.arange(11 if count == 7 else 7)  # not as many as the classes, so that no wrong shapes broadcast
    labels, found = rows % min(count, 3), []
    cases = [(wrong, rows) for wrong in (rows < 0, labels == 0, labels == 1, rows % 4 == 1)]
    for wrong, order in [*cases, (rows < 0, np.roll(rows, 1))]:
        sure = (0.55 + 0.04 * rows)[:, None]
        chosen = ((labels + wrong) % count)[:, None] == np.arange(count)
        outputs = np.where(chosen, sure, (1 - sure) / max(1, count - 1)).astype(np.float32)
        true, predicted = in_form(
            form, kind, target, *(ops.array(x[order]) for x in (labels.astype(np.int32), outputs))
        )
        with warnings.catch_warnings(action="ignore"):
            value = ops.convert_to_numpy(ops.cast(measure(true, predicted), "float32"))
        if value.shape not in ((), rows.shape, (len(rows), 1), tuple(predicted.shape)):
            raise ValueError(f"It gives the shape {value.shape} for {len(rows)} examples.")
        found.append(value.mean())
    if not np.isclose(found.pop(), found[0], 1e-4, equal_nan=True):
        raise ValueError("Its value depends on the order of the examples.")
    return np.array(found)
