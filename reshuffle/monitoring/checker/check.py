"""Diagnoses the order of any `tf.data` pipeline, from what comes out of it."""

from typing import Any

import tensorflow as tf

from reshuffle.errors import UserError
from reshuffle.monitoring.checker.coverage import judge_coverage
from reshuffle.monitoring.checker.findings import Report
from reshuffle.monitoring.checker.leaks import judge_leak
from reshuffle.monitoring.checker.ordering import judge_mixing, judge_sameness
from reshuffle.monitoring.checker.reading import Reading, read


def check(
    train: Any,
    validation: Any = None,
    epochs: int = 3,
    steps_per_epoch: int | None = None,
    *,
    batched: bool | None = None,
) -> Report:
    """Iterate `train` as `fit` would, and report what is wrong with its order.

    Without `steps_per_epoch`, a dataset of unknown or infinite length is read until it has ended or come
    round, or for at most 1,000,000 examples or 100,000 elements. `batched` says whether an element holds many
    examples, where the pipeline does not show it. Like any iteration, this moves a seeded shuffle on.
    """
    datasets = {"training": train} | ({} if validation is None else {"validation": validation})
    for name, dataset in datasets.items():
        if not isinstance(dataset, tf.data.Dataset):
            raise UserError(f"check: the {name} data must be a tf.data.Dataset, not {type(dataset).__name__}.")
    for name, count in {"epochs": epochs, "steps_per_epoch": steps_per_epoch}.items():
        if count is not None and count < 1:
            raise UserError(f"check: {name} must be at least 1, but is {count}.")

    reading = _read(train, "training", epochs, steps_per_epoch, batched)
    report = Report(_summary(reading))
    if reading.outline.batched is None:
        report.unjudged.append(
            "whether an element is one example, as was assumed, or a batch. If it is a batch, "
            "call check(..., batched=True), or end the pipeline with unbatch().batch(size)."
        )
    stateful = reading.outline.stateful
    if reading.outline.frozen_by or not stateful:  # a few long sequences can be dealt in only so many ways
        judge_sameness(reading, report)
    if stateful:
        report.unjudged.append(
            "mixing and coverage, since shuffle: stateful keeps each row to one sequence, and pads short rows "
            "with repeats. `reshuffle order` audits those."
        )
    else:
        judge_mixing(reading, report)
    split_anew = False
    if validation is not None:
        split_anew = judge_leak(reading, _read(validation, "validation", epochs, None, batched), report)
    # After a new split coverage is uneven too, for the same reason and with the same fix.
    if not (stateful or split_anew):
        judge_coverage(reading, report)
    return report


def _read(dataset: Any, name: str, epochs: int, steps: int | None, batched: bool | None) -> Reading:
    try:
        return read(dataset, name, epochs, steps, batched)
    except tf.errors.OpError as error:
        # Parts of unequal length, such as a sentence and its translation, cannot be rows of one batch.
        if batched is None and "Shapes of all inputs must match" in error.message:
            return _read(dataset, name, epochs, steps, batched=False)
        cause = error.message.strip().rpartition("}} ")[2] or error.message
        raise UserError(f"check: iterating the {name} dataset failed: {cause:.1000}") from error


def _summary(reading: Reading) -> str:
    batches = f"in batches of {reading.batch_size:,}" if reading.outline.batched else "not batched"
    size, count = len(reading.epochs[0]), len(reading.epochs)
    if reading.whole:
        return f"Read {count:,} {'epoch' if count == 1 else 'epochs'} of {size:,} examples, {batches}."
    return f"Read {sum(map(len, reading.iterations)):,} examples, {batches}, and stopped before any end."
