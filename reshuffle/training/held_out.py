"""The default scores of held-out examples, in NumPy. Each is what scikit-learn's function of that name gives."""

from typing import Any, NamedTuple

import numpy as np

from reshuffle.data.types import Array
from reshuffle.spec import TargetSpec

_MOST_KEPT = 1 << 25  # values, of one target
_OF_CLASSES = dict.fromkeys(("accuracy", "auc", "pr_auc", "precision", "recall", "f1"), "up")
_OF_QUANTITIES = {"mae": "down", "rmse": "down", "r2": "up"}


def directions(target: TargetSpec) -> dict[str, str]:
    """Return the name of each score that `target` gets, and whether "up" or "down" is better."""
    return _OF_QUANTITIES if target.task == "regression" else _OF_CLASSES


def decide(target: TargetSpec, probabilities: Array, threshold: float | None = None) -> Array:
    """Return the index of each predicted class or, under multilabel, whether each class is predicted."""
    if target.task == "multilabel":
        return probabilities > 0.5
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=-1))
    return np.where(probabilities[..., target.positive] >= np.float32(threshold), target.positive, 1 - target.positive)


class Curve(NamedTuple):
    """One class against the rest, with each probability that it gets as the threshold, from the highest down."""

    thresholds: Array
    hits: Array
    """The weight of its own examples at or above each threshold."""
    alarms: Array
    """The same of the other examples."""
    clear_alarms: Array
    """The weight of the other examples above each threshold."""
    others: float

    @classmethod
    def of(cls, own: Array, probabilities: Array, weights: Array | None) -> "Curve | None":
        """Return None unless there are examples both of the class and of others."""
        (mine, mine_below), (rest, rest_below) = (_ranked(probabilities, weights, rows) for rows in (own, ~own))
        if not (len(mine) and len(rest)):
            return None
        firsts = np.flatnonzero(np.concatenate([[True], mine[1:] != mine[:-1]]))
        left = np.searchsorted(rest, thresholds := mine[firsts])
        right, tied = left.copy(), rest.take(left, mode="clip") == thresholds
        right[tied] = np.searchsorted(rest, thresholds[tied], "right")
        if mine_below is None or rest_below is None:
            counts, others = (len(mine) - firsts, len(rest) - left, len(rest) - right), len(rest)
        else:
            others = rest_below[-1]
            counts = mine_below[-1] - mine_below[firsts], others - rest_below[left], others - rest_below[right]
        return cls(thresholds[::-1], counts[0][::-1], counts[1][::-1], counts[2][::-1], others)

    def areas(self) -> tuple[float, float]:
        """Return the area under the ROC curve, and the average precision."""
        gains = np.diff(self.hits, prepend=0) / self.hits[-1]
        auc = 1 - (gains * (self.alarms + self.clear_alarms)).sum() / (2 * self.others)
        return auc, (gains * self.hits / (self.hits + self.alarms)).sum()


def _ranked(values: Array, weights: Array | None, rows: Array) -> tuple[Array, Array | None]:
    """Return the values in `rows`, sorted, and the weight that lies before each place."""
    if weights is None:  # a plain sort is many times quicker
        return np.sort(values.compress(rows)), None
    order = np.argsort(values[rows])
    return values[rows][order], np.concatenate([[0], np.cumsum(weights[rows][order], dtype=np.float64)])


class Tally:
    """All the labels of one target, and what a model gave for them.

    Sums cover every row. Rows are also kept, for the two areas and for plots: every one up to a bound on memory, and
    an even sample past it.
    """

    def __init__(self, target: TargetSpec, threshold: float | None = None) -> None:
        self.target, self.threshold = target, threshold
        self.weight = 0.0
        self._sums: Any = np.zeros((4 if target.task == "regression" else 3, target.output_shape[-1]))
        self._kept: list[tuple[Array, Array, Array | None]] = []
        self._stride = 1

    def add(self, labels: Array, known: Array, values: Array, weights: Array | None) -> None:
        """`known` has an item for each label, and `weights` one for each row."""
        target, width = self.target, self.target.output_shape[-1]
        known = _for_each(known, values)
        weights = None if weights is None else _for_each(weights, values)
        labels = labels.reshape(-1) if target.task == "classification" else labels.reshape(-1, width)
        values, known = values.reshape(-1, width), known if weights is None else known & (weights > 0)
        if not known.all():
            labels, values, weights = labels[known], values[known], None if weights is None else weights[known]
        self.weight += len(labels) if weights is None else float(weights.sum(dtype=np.float64))
        self._sums += self._summed(labels, values, weights)
        self._kept.append(_thinned(self._stride, labels, values, weights))
        while sum(part[1].size for part in self._kept) > _MOST_KEPT and not target.is_binary:
            self._kept, self._stride = [_thinned(2, *self.rows())], 2 * self._stride

    def _summed(self, labels: Array, values: Array, weights: Array | None) -> Array:
        """Return, for each column: its errors and its spread; or its hits, its labels and its predictions."""
        target = self.target
        if target.task == "regression":
            errors, spread = values.astype(np.float64) - labels, labels - np.array(target.mean, np.float64)
            terms = [np.abs(errors), errors * errors, spread, spread * spread]
        elif target.task == "multilabel":
            terms = [labels * (chosen := decide(target, values)), labels, chosen]
        else:
            chosen, count = decide(target, values, self.threshold), len(target.classes)
            right = (labels == chosen) * (1.0 if weights is None else weights)
            return np.stack(
                [np.bincount(x, w, count) for x, w in ((labels, right), (labels, weights), (chosen, weights))]
            )
        each = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        return np.stack([np.einsum("i,ij->j", each, term) for term in terms])

    def rows(self) -> tuple[Array, Array, Array | None]:
        """Return the labels, values and weights that are kept."""
        if len(self._kept) > 1:
            labels, values, weights = zip(*self._kept, strict=True)
            joined = None if weights[0] is None else np.concatenate(weights)
            self._kept = [(np.concatenate(labels), np.concatenate(values), joined)]
        return self._kept[0]

    def curves(self) -> dict[int, Curve]:
        """Return the positive class's curve or, with more classes, each one's that is defined."""
        labels, values, weights = self.rows()
        curves = {}
        for index in [self.target.positive] if self.target.is_binary else range(len(self.target.classes)):
            own = labels[:, index] > 0 if self.target.task == "multilabel" else labels == index
            if own.any() and (curve := Curve.of(own, np.ascontiguousarray(values[:, index]), weights)):
                curves[index] = curve
        return curves

    def choose_threshold(self, score: str) -> None:
        """Take the threshold that gives the best "f1" or "balanced_accuracy", midway between two examples."""
        self.threshold = 0.5
        for index, curve in self.curves().items():
            if score == "f1":
                merits = curve.hits / (curve.hits + curve.alarms + curve.hits[-1])
            else:
                merits = curve.hits / curve.hits[-1] - curve.alarms / curve.others
            lowest, given = curve.thresholds[np.argmax(merits)], self.rows()[1][:, index]
            below = given.max(initial=0, where=given < lowest)
            self.threshold = float(middle if (middle := (lowest + below) / 2) > below else lowest)
        self._sums = self._summed(*self.rows())

    def per_class(self) -> Array:
        """Return one row per class: precision, recall, F1 and its weight among the labels. NaN where undefined."""
        hits, true, predicted = self._sums
        with np.errstate(invalid="ignore"):
            return np.stack([hits / predicted, hits / true, 2 * hits / (true + predicted), true], axis=1)

    def scores(self) -> dict[str, float]:
        """Return the scores that these labels define."""
        if not self.weight:
            return {}
        found = self._errors() if self.target.task == "regression" else self._class_scores()
        return {name: float(score) for name, score in found.items()}

    def _errors(self) -> dict[str, Any]:
        absolute, squared, shift, spread = self._sums / self.weight
        variance = spread - shift * shift
        explained = 1 - np.divide(squared, variance, out=1.0 * (squared > 0), where=variance > 1e-12 * spread)
        return {"mae": absolute.mean(), "rmse": squared.mean() ** 0.5, "r2": explained.mean().round(12) + 0}

    def _class_scores(self) -> dict[str, Any]:
        target, (hits, true, predicted) = self.target, self._sums
        shares = np.nan_to_num(self.per_class()[:, :3])
        if target.task == "multilabel":
            found = {"accuracy": 1 - (true + predicted - 2 * hits).mean() / self.weight}
        else:
            found = {"accuracy": hits.sum() / self.weight}
            shares = shares[[target.positive] if target.is_binary else true + predicted > 0]
        if areas := [curve.areas() for curve in self.curves().values()]:
            found |= zip(("auc", "pr_auc"), np.mean(areas, axis=0), strict=True)
        found |= zip(("precision", "recall", "f1"), shares.mean(axis=0), strict=True)
        return found if self.threshold is None else found | {"threshold": self.threshold}


def _for_each(items: Array, values: Array) -> Array:
    """Return `items`, which span the first axes of `values`, flat, with one for each of its rows."""
    return np.broadcast_to(items.T, values.shape[-2::-1]).T.ravel()


def _thinned(stride: int, labels: Array, values: Array, weights: Array | None) -> tuple[Array, Array, Array | None]:
    if stride == 1:
        return labels, values, weights
    # Not every nth row, which a file whose classes take turns would fall in step with.
    rows = np.flatnonzero(np.arange(len(labels)) * 0.6180339887498949 % 1 < 1 / stride)
    return labels[rows], values[rows], None if weights is None else weights[rows]
