"""The images that `evaluate` shows in TensorBoard, as PNG."""

import io
from collections import Counter
from collections.abc import Sequence

import numpy as np

from reshuffle.inference.assessment import Assessment
from reshuffle.inference.importance import Importances
from reshuffle.plots import drawing
from reshuffle.terminal import printable
from reshuffle.training.held_out import Tally

_MOST_NUMBERED = 20
_MOST_IN_A_MATRIX = 200
_MOST_CURVES = 10
_MOST_POINTS = 5000
_MOST_BARS = 30
_MOST_PANELS = 6


def figures(assessment: Assessment) -> dict[str, bytes]:
    """Return each image that suits the target, by its tag."""
    target, tally = assessment.target, assessment.tally
    if not tally.weight:
        return {}
    found = assessment.forecast.figures() if assessment.forecast else {}
    if target.task == "regression":
        return found | {"predicted_against_true": _against_true(tally)}
    found |= {"roc_and_pr": _curves(tally)} if tally.curves() else {}
    if assessment.confusion and len(target.classes) <= _MOST_IN_A_MATRIX:
        found["picture"] = _confusion_matrix(assessment.confusion, target.classes)
    return found


def importance_chart(importances: Importances) -> bytes:
    """Draw the most important columns, each with its spread."""
    shown, png = list(importances.items())[:_MOST_BARS], io.BytesIO()
    with drawing(8, 1.2 + 0.28 * len(shown), png) as figure:
        axes, places = figure.subplots(), range(len(shown))
        axes.barh(places, [x["mean"] for _, x in shown], xerr=[x["std"] for _, x in shown], color="#0072b2")
        axes.set_yticks(places, [printable(name, 40) for name, _ in shown])
        axes.set(xlabel="rise of the loss when the column is shuffled", ylim=(len(shown) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
    return png.getvalue()


def _curves(tally: Tally) -> bytes:
    target, curves, png = tally.target, tally.curves(), io.BytesIO()
    shown = sorted(curves, key=lambda index: curves[index].areas()[1])[:_MOST_CURVES]
    with drawing(10, 5 + 0.1 * len(shown), png) as figure:
        roc, pr = figure.subplots(1, 2)
        lines, names = [], []
        for index in sorted(shown):
            curve = curves[index]
            recall, precision = curve.hits / curve.hits[-1], curve.hits / (curve.hits + curve.alarms)
            alarms = np.column_stack([curve.clear_alarms, curve.alarms]).ravel() / curve.others
            lines += roc.plot([0, *alarms, 1], [0, 0, *np.repeat(recall, 2)])
            pr.step([0, *recall], [precision[0], *precision], where="pre")
            names.append("{}: auc {:.3f}, pr_auc {:.3f}".format(f'"{target.classes[index][:32]}"', *curve.areas()))
        roc.plot([0, 1], [0, 1], ":", color="#999999")
        if target.is_binary:
            precision, recall, _, own = tally.per_class()[target.positive]
            pr.axhline(own / tally.weight, linestyle=":", color="#999999")
            if precision > 0:
                roc.plot(own * recall * (1 / precision - 1) / (tally.weight - own), recall, "ko")
                lines += pr.plot(recall, precision, "ko")
                names.append(f"at the threshold of {0.5 if tally.threshold is None else tally.threshold:.3g}")
        limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
        roc.set(title="ROC", xlabel="false positive rate", ylabel="recall", **limits)
        pr.set(title="Precision and recall", xlabel="recall", ylabel="precision", **limits)
        title = f"The {len(shown)} classes with the lowest pr_auc" if len(shown) < len(curves) else None
        figure.legend(lines, names, loc="outside lower center", ncols=2, title=title, frameon=False)
    return png.getvalue()


def _against_true(tally: Tally) -> bytes:
    target, (labels, values, _), png = tally.target, tally.rows(), io.BytesIO()
    rows = np.linspace(0, len(labels) - 1, min(len(labels), _MOST_POINTS)).astype(int)
    offset = np.array(target.offset, np.float64)
    true, predicted = (labels[rows] + offset).T, (values[rows] + offset).T
    across = min(len(true), _MOST_PANELS // 2)
    down = 1 + (len(true) > across)
    with drawing(1.5 + 4 * across, 1.5 + 4 * down, png) as figure:
        for place, (x, y) in enumerate(zip(true[:_MOST_PANELS], predicted, strict=False)):
            axes = figure.add_subplot(down, across, place + 1)
            ends = [min(x.min(), y.min()), max(x.max(), y.max())]
            axes.plot(ends, ends, ":", color="#999999")
            axes.scatter(x, y, 10, "#0072b2", alpha=max(0.15, min(0.8, 300 / len(x))), linewidths=0)
            axes.set(xlabel="true", ylabel="predicted", title=target.name[:40] + f" [{place}]" * (len(true) > 1))
    return png.getvalue()


def _confusion_matrix(confusion: Counter[tuple[int, int]], classes: Sequence[str]) -> bytes:
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    for pair, count in confusion.items():
        matrix[pair] = count
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    side, names, png = max(5.5, 3 + 0.13 * len(classes)), [name[:32] for name in classes], io.BytesIO()
    with drawing(side, side, png) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="predicted", ylabel="true", title="Shaded by the share of each true class")
        size = 9 if len(classes) <= _MOST_NUMBERED else 7
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3), fontsize=size)
        axes.set_yticks(range(len(names)), names, fontsize=size)
        for true, guess in confusion if len(classes) <= _MOST_NUMBERED else ():
            colour = "white" if shares[true, guess] > 0.5 else "black"
            axes.text(guess, true, matrix[true, guess], ha="center", va="center", color=colour, fontsize=8)
    return png.getvalue()
