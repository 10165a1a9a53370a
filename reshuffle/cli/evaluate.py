"""`reshuffle evaluate`."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reshuffle.cli.process import set_up_inference
from reshuffle.inference.assessment import Assessment
from reshuffle.inference.predictor import Predictor
from reshuffle.monitoring.board.log import write_report
from reshuffle.plots import drawing
from reshuffle.terminal import format_score, print_line, tabulate

_MOST_PRINTED = 20
_MOST_DRAWN = 200


def evaluate(run: Path, data: Path | None) -> None:
    predictor = Predictor(run)
    set_up_inference(predictor.config.train.backend)
    name, examples = ("data", predictor.read(data, labelled=True)) if data else predictor.held_out()
    classes, assessment = predictor.classes, Assessment(examples, predictor.folder.preprocessing)
    scores = predictor.score(assessment.watching(predictor.scorer.outputs(examples)))
    rows = [["", *scores]]
    for who, found in {
        "the model": scores,
        **{f"baseline: {k}": v for k, v in assessment.baselines().items()},
    }.items():
        rows.append([who, *(format_score(key, found[key]) if key in found else "" for key in scores)])
    seen = ", which it was trained on" if name == "train" else ""
    sections = [f"{len(examples):,} examples of {data or f'the {name} split'}{seen}", tabulate(rows)]
    if classes:
        sections += [_per_class(assessment, classes), _confusions(assessment, classes)]
    text = "\n\n".join(sections)
    print_line(text)
    if os.access(run, os.W_OK):
        picture = _picture(assessment, classes) if classes and len(classes) <= _MOST_DRAWN else None
        tag = f"evaluate/{data.name if data else name}"
        write_report(
            predictor.folder.tensorboard,
            tag,
            text,
            picture,
            predictor.folder.model_record().epoch,
        )


def _per_class(assessment: Assessment, classes: Sequence[str]) -> str:
    rows = [["class", "precision", "recall", "F1", "examples"]]
    for name, (*shares, count) in zip(classes, assessment.per_class(), strict=True):
        rows.append([name, *("-" if np.isnan(share) else f"{share:.3f}" for share in shares), f"{int(count):,}"])
    return tabulate(rows)


def _confusions(assessment: Assessment, classes: Sequence[str]) -> str:
    confusion = assessment.confusion
    if len(classes) > _MOST_PRINTED:
        mistakes = [(pair, count) for pair, count in confusion.most_common() if pair[0] != pair[1]]
        rows = [[classes[true], classes[guess], f"{count:,}"] for (true, guess), count in mistakes[:_MOST_PRINTED]]
        return "The commonest confusions\n" + tabulate([["true", "predicted", "examples"], *rows])
    rows = [
        [name, *(f"{confusion[true, guess]:,}" for guess in range(len(classes)))] for true, name in enumerate(classes)
    ]
    return "Confusion matrix\n" + tabulate([["true \\ predicted", *(name[:12] for name in classes)], *rows])


def _picture(assessment: Assessment, classes: Sequence[str]) -> bytes:
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    for pair, count in assessment.confusion.items():
        matrix[pair] = count
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    side, names, png = max(5.5, 3 + 0.13 * len(classes)), [name[:32] for name in classes], io.BytesIO()
    with drawing(side, side, png) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="predicted", ylabel="true", title="Shaded by the share of each true class")
        size = 9 if len(classes) <= _MOST_PRINTED else 7
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3), fontsize=size)
        axes.set_yticks(range(len(names)), names, fontsize=size)
        for true, guess in assessment.confusion if len(classes) <= _MOST_PRINTED else ():
            colour = "white" if shares[true, guess] > 0.5 else "black"
            axes.text(guess, true, matrix[true, guess], ha="center", va="center", color=colour, fontsize=8)
    return png.getvalue()
