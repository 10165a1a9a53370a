"""`reshuffle evaluate`."""

import os
from pathlib import Path

import numpy as np

from reshuffle.cli.process import starting_inference
from reshuffle.inference.assessment import Assessment
from reshuffle.inference.figures import figures, importance_chart
from reshuffle.inference.importance import REPEATS, Importances
from reshuffle.inference.predictor import Predictor
from reshuffle.monitoring.board.log import write_report
from reshuffle.terminal import format_score, print_line, tabulate

_MOST_PRINTED = 20
_MOST_STEPS = 120


def evaluate(run: Path, data: Path | None, *, importance: bool = False) -> None:
    predictor = Predictor(run)
    with starting_inference(predictor.config):
        name, examples = ("data", predictor.read(data, labelled=True)) if data else predictor.held_out()
    spec, outputs = predictor.spec, predictor.outputs(examples)
    assessments = [Assessment(examples, target, predictor.thresholds.get(target.name)) for target in spec.targets]
    for assessment in assessments:
        outputs = assessment.watching(outputs)
    scores = predictor.score(outputs)

    heading = f"{len(examples):,} examples of {data or f'the {name} split'}"
    heading += ", which it was trained on" * (name == "train")
    heading += f', weighed by "{examples.config.weight}"' * (examples.weights is not None)
    sections, printed, images = [heading], dict[str, str](), dict[str, bytes]()
    if several := len(assessments) > 1:
        sections.append(f"loss {format_score('loss', scores['loss'])}")
    for assessment in assessments:
        prefix = spec.prefix(assessment.target)
        own = {key.removeprefix(prefix): score for key, score in scores.items() if key.startswith(prefix)}
        sections += [f"Label {assessment.target.name}: {assessment.target.task}"] * several
        sections += _report(assessment, own)
        if assessment.forecast and examples.config.steps > 1:
            sections.append(whole := assessment.forecast.table())
            printed[whole] = assessment.forecast.table(max(12, _MOST_STEPS // len(assessments)))
        images |= {prefix + tag: png for tag, png in figures(assessment).items()}
    if importance:
        found = predictor.importance_in(examples)
        sections.append(whole := _importance(found, len(found)))
        printed[whole] = _importance(found, 2 * _MOST_PRINTED)
        images["importance"] = importance_chart(found)
    text = "\n\n".join(sections)
    print_line("\n\n".join(printed.get(section, section) for section in sections))
    if os.access(run, os.W_OK):
        tag = f"evaluate/{data.name if data else name}"
        write_report(predictor.tensorboard, tag, text, images, predictor.folder.model_record().epoch)


def _report(assessment: Assessment, scores: dict[str, float]) -> list[str]:
    target, threshold = assessment.target, scores.pop("threshold", None)
    rows = [["", *scores]]
    for who, found in {
        "the model": scores,
        **{f"baseline: {name}": each for name, each in assessment.baselines().items()},
    }.items():
        rows.append([who, *(format_score(key, found[key]) if key in found else "" for key in scores)])
    sections = [tabulate(rows)]
    if target.is_binary:
        sections[0] += f'\nThe positive class is "{target.classes[target.positive]}".'
        sections[0] += "" if threshold is None else f" It is predicted from a probability of {threshold:.4g}."
    elif target.classes:
        sections[0] += "\nauc, pr_auc, precision, recall and f1 are means over the classes."
    if target.classes:
        sections.append(_per_class(assessment))
    return [*sections, _confusions(assessment)] if assessment.confusion else sections


def _importance(found: Importances, most: int) -> str:
    rows = [[name, *(format_score("loss", x) for x in rise.values())] for name, rise in found.items()][:most]
    rest = f"\n... and {len(found) - most:,} more, in TensorBoard" * (len(found) > most)
    heading = f"Importance: the rise of the loss when a column is shuffled, {REPEATS} times"
    return f"{heading}\n{tabulate([['column', 'mean', 'std'], *rows])}{rest}"


def _per_class(assessment: Assessment) -> str:
    weighted = assessment.tally.rows()[2] is not None
    rows = [["class", "precision", "recall", "F1", "weight" if weighted else "examples"]]
    for name, (*shares, count) in zip(assessment.target.classes, assessment.tally.per_class(), strict=True):
        size = f"{count / assessment.tally.weight:.1%}" if weighted else f"{count:,.0f}"
        rows.append([name, *("-" if np.isnan(share) else f"{share:.3f}" for share in shares), size])
    return tabulate(rows)


def _confusions(assessment: Assessment) -> str:
    confusion, classes = assessment.confusion, assessment.target.classes
    if len(classes) > _MOST_PRINTED:
        mistakes = [(pair, count) for pair, count in confusion.most_common() if pair[0] != pair[1]]
        rows = [[classes[true], classes[guess], f"{count:,}"] for (true, guess), count in mistakes[:_MOST_PRINTED]]
        return "The commonest confusions\n" + tabulate([["true", "predicted", "examples"], *rows])
    rows = [
        [name, *(f"{confusion[true, guess]:,}" for guess in range(len(classes)))] for true, name in enumerate(classes)
    ]
    return "Confusion matrix\n" + tabulate([["true \\ predicted", *(name[:12] for name in classes)], *rows])
