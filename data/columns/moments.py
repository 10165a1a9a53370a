"""The mean and deviation of columns of numbers, with and without their extreme values."""

from collections.abc import Iterable

import numpy as np

from reshuffle.data.types import Array

LARGEST = np.finfo(np.float32).max
"""A model can make no more of a larger value than of an infinite one."""
USUAL_LIMIT = 4.0
"""In deviations."""


def moments(tables: Iterable[Array], width: int) -> tuple[Array, Array, Array]:
    """Return each column's mean and deviation over its finite values, and whether it has those and missing ones."""
    count, missing, total, squares = np.zeros((4, width))
    origin = np.full(width, np.nan)
    for values in filter(len, tables):
        count += len(values)
        if not max(-values.min(), values.max()) < LARGEST:
            missing += np.isnan(values).sum(axis=0)
            values = np.where(np.abs(values) < LARGEST, values, np.nan)
            count -= np.isnan(values).sum(axis=0)
        if np.isnan(origin).any():
            # Sums are taken about a value of the column, so that a large mean cannot swamp the spread.
            origin = np.where(np.isnan(origin), np.fmax.reduce(values, axis=0), origin)
        offsets = values - origin
        if np.isnan(offsets.min()):
            offsets[np.isnan(offsets)] = 0
        total += np.einsum("ij->j", offsets)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    shift = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - shift**2, 0))
    return np.nan_to_num(origin + shift), deviation, (missing > 0) & (count > 0)


def without_extremes(sample: Array, deviations: Array) -> dict[int, tuple[float, float, float]]:
    """Return a mean, deviation and limit for each column that its extreme values would flatten.

    That is one whose deviation is more than the span of its middle nine tenths, which for a bell curve is 3.3
    deviations. Its statistics are then those of as many of the values nearest the median as keep within that.
    A placeholder such as -9999 may fill more than a twentieth. It counts once among the distinct values, whose
    span it must then exceed tenfold.
    """
    found, ordered = {}, np.sort(sample.T)
    last = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0)
    ends = np.stack([-(-last // 20), last // 2, last + last // -20], axis=1)
    low, medians, high = np.take_along_axis(ordered, ends, axis=1).T if len(sample) else np.zeros((3, 0))
    with np.errstate(invalid="ignore"):
        spans = np.nan_to_num(high - low, nan=np.inf, posinf=np.inf)
        gaps = np.fmax.reduce(np.diff(ordered), axis=1, initial=0)
    for place in np.flatnonzero(gaps > deviations[: len(gaps)]).tolist():
        distinct = np.unique(ordered[place][np.abs(ordered[place]) < LARGEST]).astype(np.float64)
        cut = max(1, len(distinct) // 20)
        if len(distinct) >= 5 and deviations[place] > 10 * (span := distinct[-cut - 1] - distinct[cut]):
            values = ordered[place][np.abs(ordered[place] - np.median(distinct)) <= 5 * span]
            found[place] = _usual(values.astype(np.float64))
    for place in np.flatnonzero((deviations[: len(spans)] > spans) & (last >= 19)).tolist():
        offsets = ordered[place][np.abs(ordered[place]) < LARGEST].astype(np.float64) - medians[place]
        offsets = offsets[np.argsort(np.abs(offsets), kind="stable")]
        # Where most values are one, such as 0, the span says nothing of the size of the others.
        span = max(spans[place], 3 * np.median(np.abs(offsets[offsets != 0]))) if offsets.any() else np.inf
        if deviations[place] > span:
            counts = np.arange(1, len(offsets) + 1)
            usual = offsets[: np.flatnonzero(np.cumsum(offsets**2) / counts <= span**2)[-1] + 1]
            found[place] = _usual(medians[place] + usual)
    return found


def _usual(values: Array) -> tuple[float, float, float]:
    mean, deviation = values.mean(), values.std()
    return mean, deviation, max(USUAL_LIMIT, float(np.float32(np.abs(values - mean).max() / deviation)))
