"""`split-leak`: validation examples that turn up in training."""

import math

import numpy as np

from reshuffle.data.types import Ids
from reshuffle.monitoring.checker.findings import Finding, Report
from reshuffle.monitoring.checker.multisets import shortfall, tally
from reshuffle.monitoring.checker.reading import Pass, Reading

_FALSE_ALARM = 1e-3
_CLEAR_SHARE = 0.1
_RESHUFFLED = "take() and skip() come after a reshuffle, so each epoch splits the data anew."
_FIX = """dataset = dataset.shuffle(size, seed=0, reshuffle_each_iteration=False)  # split once
validation = dataset.take(held_out)
train = dataset.skip(held_out).shuffle(size - held_out)"""


def judge_leak(train: Reading, validation: Reading, report: Report) -> bool:
    """Report more shared examples than duplicate rows explain. Returns whether a reshuffle is why."""
    train_passes, passes = ([part.hashes for part in _passes(split)] for split in (train, validation))
    counts = tally([*train_passes, *passes])
    theirs = _copies(counts[: len(train_passes)], train)
    ours = _copies(counts[len(train_passes) :], validation)
    shared, held_out = int(np.count_nonzero(theirs * ours)), int(np.count_nonzero(ours))
    evidence = f"{shared:,} of the {held_out:,} distinct validation examples also came in training."

    if train.outline.cut_after_reshuffle and _changes(validation) and (shared or train.outline.may_augment):
        evidence = evidence if shared else "The validation set holds other examples in each epoch."
        report.findings.append(Finding("split-leak", f"{evidence} {_RESHUFFLED}", _FIX))
        return True
    if shared and _beyond_duplicates(theirs, ours):
        report.findings.append(Finding("split-leak", evidence, _FIX))
    elif shared:
        report.unjudged.append(f"split-leak. {evidence} Duplicate rows in the data can explain that many.")
    elif not (train.whole and validation.whole):
        hidden = ", unless augmentation hides it" if train.outline.may_augment else ""
        report.unjudged.append(f"split-leak, beyond the examples read. Among those there is none{hidden}.")
    return False


def _changes(reading: Reading) -> bool:
    """Return whether a cut after a reshuffle was seen to pick other examples from one epoch to the next."""
    parts = [part.labels if reading.outline.may_augment else part.hashes for part in reading.epochs]
    return reading.outline.cut_after_reshuffle and shortfall(tally(parts)) > 0


def _passes(reading: Reading) -> list[Pass]:
    return reading.epochs if reading.whole else reading.iterations


def _copies(counts: Ids, reading: Reading) -> Ids:
    """Return how many copies of each example the data holds, however often it was repeated."""
    most: Ids = counts.max(axis=0)
    if reading.whole:
        rounds = float(reading.outline.repeats or 1) if reading.ended else 1.0
    else:
        rounds = float(np.median(most[most > 0]))
    return np.where(most > 0, np.maximum(np.round(most / rounds), 1), 0).astype(np.int64)


def _beyond_duplicates(train: Ids, validation: Ids) -> bool:
    """Return whether copies of an example lie in both splits more often than after a random split."""
    copies = train + validation
    shared = int(np.count_nonzero(train * validation))
    if max(train.max(), validation.max()) == 1 and shared >= _CLEAR_SHARE * validation.sum():
        return True
    share, copied = validation.sum() / copies.sum(), copies[copies > 1]
    expected = float(np.mean(1 - share**copied - (1 - share) ** copied))
    seen = shared / len(copied)
    if seen <= expected:
        return False
    # Chernoff's bound on the chance of so many.
    surprise = sum(p * math.log(p / q) for p, q in ((seen, expected), (1 - seen, 1 - expected)) if p)
    return len(copied) * surprise > -math.log(_FALSE_ALARM)
