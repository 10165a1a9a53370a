"""`same-order` and `poorly-mixed`."""

import math

import numpy as np

from reshuffle.data.types import Array
from reshuffle.monitoring.audit.mixing import FALSE_ALARM, batch_positions, measure_mixing
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.strips import EMPTY
from reshuffle.monitoring.checker.findings import Finding, Report
from reshuffle.monitoring.checker.multisets import same_contents
from reshuffle.monitoring.checker.reading import Pass, Reading

_MOST_CLASSES = 1000
_CAUSES = {
    "cache": (
        "cache() comes after shuffle(), so it replays the first epoch.",
        "dataset = dataset.cache().shuffle({size})  # cache first",
    ),
    "reshuffle_each_iteration": (
        "Its shuffle() has reshuffle_each_iteration=False.",
        "dataset = dataset.shuffle({size}, reshuffle_each_iteration=True)",
    ),
    "cached module": (
        "cache() replays the first epoch of the DataModule.",
        'dataset = data.dataset("train")  # with no cache()',
    ),
    None: (
        "Nothing reshuffles it. shuffle() returns a new dataset, and does nothing if that is thrown away.",
        "dataset = dataset.shuffle({size})  # keep the result; before batch() and repeat()",
    ),
}


def _buffer_for(reading: Reading) -> str:
    """Return, as code, a buffer size that holds the whole dataset."""
    return str(len(reading.epochs[0])) if reading.whole else "number_of_examples"


def judge_sameness(reading: Reading, report: Report) -> None:
    """Report epochs that are all alike, once chance is ruled out. A tiny set is read again until it is."""
    epochs = list(reading.epochs)
    if reading.outline.may_augment and not (reading.whole or reading.restarts):
        # Where the passes of such a stream end is not known, unless the labels repeat exactly.
        stream, frozen = reading.iterations[0], reading.outline.frozen_by or not reading.outline.shuffled
        labels = stream.labels.tobytes()
        period, rest = divmod(labels.find(labels[: len(labels) // 2], 1), stream.labels.itemsize)
        if not (frozen and period > 1 and not rest and not reading.outline.uneven_by_design):
            report.unjudged.append("same-order, since examples change and the passes cannot be told apart.")
            return
        epochs = stream.cut(period)
    if len(epochs) < 2:
        report.unjudged.append("same-order, since the data was seen only once.")
        return
    # Augmentation hides which example is which, but its label stays.
    hidden = reading.outline.may_augment and not same_contents([epoch.hashes for epoch in epochs])
    what = "labels" if hidden else "examples"

    def view(epoch: Pass) -> Array:
        return epoch.labels if hidden else epoch.hashes

    first = view(epochs[0])
    bits = _bits(first, reading.batch_size) if reading.labelled or not hidden else 0
    if not bits:
        if hidden:
            report.unjudged.append("same-order, since examples change and no labels tell them apart.")
        return
    needed = 1 + math.ceil(-math.log2(FALSE_ALARM) / bits)

    def alike(epoch: Pass) -> bool:
        return np.array_equal(view(epoch), first, equal_nan=True)

    if not all(map(alike, epochs[1:])):
        return
    while reading.ended and len(epochs) < needed:
        epochs.append(reading.reader.read()[0])
        if not alike(epochs[-1]):
            return
    if len(epochs) < needed:
        report.unjudged.append(f"same-order: {len(epochs)} epochs were alike, but so few could be by chance.")
        return
    cause, fix = _CAUSES[reading.outline.frozen_by]
    message = f"All {len(epochs):,} epochs gave the same {len(first):,} {what} in the same order. {cause}"
    report.findings.append(Finding("same-order", message, fix.format(size=_buffer_for(reading))))


def _bits(epoch: Array, batch_size: int) -> int:
    """Return n where even a feeble shuffle, two batches at a time, repeats `epoch` once in 2 ** n."""
    changes = int(np.count_nonzero(epoch[1:] != epoch[:-1]))
    return min(changes, -(-len(epoch) // batch_size) - 1 or changes)


def judge_mixing(reading: Reading, report: Report) -> None:
    """Report batches whose labels are less mixed than a full shuffle would leave them."""
    if not reading.labelled:
        report.unjudged.append('poorly-mixed, since there is no label: give (inputs, label), or a "label" key.')
        return
    labels = (reading.epochs if reading.whole else reading.iterations)[0].labels
    positions = batch_positions(reading.batch_size, -(-len(labels) // reading.batch_size))
    sample = labels.take(positions, mode="clip")
    values, places = np.unique(sample, return_inverse=True)
    codes = places.astype(np.int32)
    if len(values) > min(_MOST_CLASSES, sample.size // 4) or (values != np.round(values)).any():
        codes = Population(sample.size, sample.take, None, "examples").codes(sample)
    mixing = measure_mixing(np.where(positions < len(labels), codes, EMPTY))
    if mixing is None and not reading.whole:
        report.unjudged.append("poorly-mixed, since all the examples read have one label. Are they sorted?")
    if mixing is None or not mixing.poor:
        return
    group = "batch" if reading.batch_size > 1 else f"run of {positions.shape[1]} examples"
    cause = "the shuffle's buffer is too small for it, or comes after batch()"
    cause = cause if reading.outline.shuffled else "nothing mixes it"
    message = (
        f"The labels in a {group} are {mixing.score:.0%} as varied as a full shuffle would leave them. The "
        f"data is sorted or clustered by label, and {cause}."
    )
    fix = f"dataset = dataset.shuffle({_buffer_for(reading)})  # every example; before batch() and costly maps"
    report.findings.append(Finding("poorly-mixed", message, fix))
