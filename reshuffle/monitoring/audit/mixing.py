"""How mixed the labels in batches are, against a uniform shuffle of the same labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.orders.permutation import draws
from reshuffle.data.types import Ids
from reshuffle.monitoring.audit.strips import Codes

FALSE_ALARM = 1e-6
"""The most that the chance of accusing a true shuffle can be."""
POOR = 0.9
"""Mixing above this is never reported, however sure the difference is."""

SAMPLE = 1 << 14
_WIDEST = 256
_RUN_OF_SINGLES = 16
_CONCENTRATIONS = (0.3, 3.0, 30.0)


@dataclass(frozen=True)
class Mixing:
    score: float
    """The batches' label entropy over a uniform shuffle's: 0 for one label per batch, about 1 for a shuffle."""
    poor: bool
    """Whether the score is low, and chance cannot explain it."""


def batch_positions(batch_size: int, steps: int) -> Ids:
    """Return the ascending slots to judge an epoch by, one row per batch: all of them, up to 16,384.

    Batches of one example have nothing to mix, so runs of them are judged instead.
    """
    if batch_size == 1:
        batch_size, steps = _RUN_OF_SINGLES, -(-steps // _RUN_OF_SINGLES)
    width = min(batch_size, max(_WIDEST, min(SAMPLE // max(steps, 1), 4 * _WIDEST)))
    rows = min(steps, SAMPLE // width)
    # Slots at even distances could all fall on one source of a mix, whose turns come at even distances too.
    within = np.arange(width) * batch_size // width + draws(width, batch_size // width, "mixing")
    return (np.arange(rows) * steps // max(rows, 1))[:, None] * batch_size + within


def measure_mixing(batches: Codes) -> Mixing | None:
    """Judge `batches`, one row per batch, skipping negative codes. None where there is nothing to mix."""
    ordered = np.sort(batches, axis=1)
    labelled = ordered >= 0
    sizes = labelled.sum(axis=1)
    codes = ordered[labelled]
    totals = np.bincount(codes)
    if np.count_nonzero(totals) < 2 or sizes.max() < 2:
        return None
    changes = np.ones(ordered.shape, bool)
    changes[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(changes[labelled])
    counts = np.diff(starts, append=len(codes))

    log_factorials = np.concatenate([[0.0], np.cumsum(np.log(np.arange(1, len(codes) + 1)))])
    most = _x_log_x(sizes).sum()
    uniform = most - _expected_x_log_x(sizes, totals[totals > 0], log_factorials)
    score = max(0.0, float((most - _x_log_x(counts).sum()) / uniform))
    if score >= POOR:
        return Mixing(score, poor=False)

    # The likelihood ratio of "each batch leans to labels of its own" (a Pólya urn per batch) over "every
    # arrangement is equally likely" has a mean of at most 1 under a true shuffle. By Markov's inequality
    # it passes 1 / FALSE_ALARM with at most that chance, at any size and with classes however rare.
    alike_before = np.arange(len(codes)) - np.repeat(starts, counts)
    before = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    shares = totals[codes] / len(codes)
    leaning = max(np.log((c * shares + alike_before) / (c + before)).sum() for c in _CONCENTRATIONS)
    arrangements = log_factorials[-1] - log_factorials[totals].sum()
    return Mixing(score, poor=bool(leaning + arrangements > np.log(len(_CONCENTRATIONS) / FALSE_ALARM)))


def _x_log_x(counts: Ids) -> NDArray[np.float64]:
    return np.asarray(counts * np.log(np.maximum(counts, 1)), np.float64)


def _expected_x_log_x(sizes: Ids, totals: Ids, log_factorials: NDArray[np.float64]) -> float:
    """Return the mean, over all shuffles, of x log x summed over every class's count in every batch."""

    def log_choose(n: Ids | int, k: Ids | int) -> NDArray[np.float64]:
        logs = log_factorials[n] - log_factorials.take(k, mode="clip")
        return np.where(k <= n, logs - log_factorials.take(n - k, mode="clip"), -np.inf)

    everyone = int(totals.sum())
    total, classes = np.unique(totals, return_counts=True)
    expected = 0.0
    for size, batches in zip(*np.unique(sizes, return_counts=True), strict=True):
        count = np.arange(size + 1)
        ways = log_choose(total[:, None], count) + log_choose(everyone - total[:, None], size - count)
        chances = np.exp(ways - log_choose(everyone, size))
        expected += float(batches * (classes[:, None] * chances * _x_log_x(count)).sum())
    return expected
