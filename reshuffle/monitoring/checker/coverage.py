"""`uneven-coverage`: examples that come again before others have come, or that never come."""

import numpy as np

from reshuffle.data.types import Ids
from reshuffle.monitoring.checker.findings import Finding, Report
from reshuffle.monitoring.checker.multisets import (
    count_distinct,
    find_period,
    first_repeat,
    same_contents,
    shortfall,
    tally,
)
from reshuffle.monitoring.checker.reading import Reading

AUGMENTED = (
    "which example is which, since they change from epoch to epoch, as under random augmentation. "
    "To judge coverage and leaks fully, check the pipeline without that step."
)
_CLEAR_SHARE = 0.05


def judge_coverage(reading: Reading, report: Report) -> None:
    if reading.outline.shuffled_after_repeat and _blurs_passes(reading, report):
        return
    if reading.period or (reading.ended and len(reading.epochs) > 1):
        if reading.ended and not same_contents([epoch.hashes for epoch in reading.epochs]):
            _compare_epochs(reading, report)
        return
    stream = reading.iterations[0].hashes
    if reading.restarts or 2 * len(stream) < 3 * count_distinct(stream):
        report.unjudged.append(
            "uneven-coverage, since the examples were not seen to come round again. "
            + ("They may be augmented, or more than were read." if reading.outline.may_augment else "Read more.")
        )
    elif reading.outline.repeats == 1 and len(reading.epochs) > 1:
        _compare_epochs(reading, report)
    elif reading.outline.cut_after_reshuffle and not reading.outline.may_augment:
        _accuse_of_subsets(f"The {len(stream):,} examples read do not fall into whole passes.", reading, report)
    elif reading.outline.may_augment:
        report.unjudged.append(AUGMENTED)
    else:
        report.unjudged.append("uneven-coverage, since the stream does not fall into passes over one set.")


def _blurs_passes(reading: Reading, report: Report) -> bool:
    """Report a shuffle after `repeat` that was seen to mix one pass into the next."""
    stream = reading.iterations[0].hashes
    distinct = count_distinct(stream)
    if 2 * len(stream) < 3 * distinct or reading.outline.uneven_by_design:
        return False
    periods = [find_period(part.hashes, reading.batch_size) for part in reading.iterations]
    if all(periods):
        return False
    position, waiting = first_repeat(reading.iterations[periods.index(None)].hashes)
    evidence = f"The passes over the {distinct:,} distinct examples run into each other"
    if waiting:
        evidence += f": one came again at position {position:,}, while {waiting:,} had not come at all"
    fix = f"dataset = dataset.shuffle({distinct}).repeat({reading.outline.repeats or ''})  # shuffle first"
    report.findings.append(Finding("uneven-coverage", f"{evidence}. repeat() comes before shuffle().", fix))
    return True


def _compare_epochs(reading: Reading, report: Report) -> None:
    """Report epochs that hold different examples, unless a remainder or augmentation explains it."""
    stages, epochs = reading.outline, reading.epochs
    counts = tally([epoch.hashes for epoch in epochs])
    lacking = shortfall(counts)
    if lacking < reading.batch_size:
        return
    if stages.uneven_by_design:
        report.unjudged.append("uneven-coverage, since mixing, balancing or bucketing may leave any number out.")
        return
    redrawn = _redrawn(counts)
    if stages.may_augment or not reading.ended:
        # Augmentation makes new examples out of old ones, but does not change how often each label comes.
        labels_vary = shortfall(tally([epoch.labels for epoch in epochs])) >= reading.batch_size
        drawn = redrawn and (labels_vary or not reading.labelled or counts.shape[1] < 1.1 * len(epochs[0]))
        if not (drawn or (labels_vary and stages.cut_after_reshuffle)):
            report.unjudged.append(AUGMENTED)
            return
    size = min(map(len, epochs))
    evidence = f"An epoch of {size:,} examples lacks at least {lacking:,} that other epochs have."
    if redrawn and not stages.cut_after_reshuffle:
        message = f"{evidence} Others come twice in it, as when examples are drawn with replacement."
        fix = "dataset = examples.shuffle(examples.cardinality())  # in place of random draws"
        report.findings.append(Finding("uneven-coverage", message, fix))
    else:
        _accuse_of_subsets(evidence, reading, report)


def _redrawn(counts: Ids) -> bool:
    """Return whether many examples come twice in one epoch, and not at all in the next."""
    return bool(np.count_nonzero((counts[0] > 1) & (counts[1] == 0)) >= max(3, _CLEAR_SHARE * counts[0].sum()))


def _accuse_of_subsets(evidence: str, reading: Reading, report: Report) -> None:
    cause = "take(), skip() or shard() comes after a reshuffle, so it picks other examples each time."
    message = f"{evidence} {cause}" if reading.outline.cut_after_reshuffle else evidence
    fix = "dataset = dataset.take(count).shuffle(count)  # choose the examples first, then shuffle them"
    report.findings.append(Finding("uneven-coverage", message, fix))
