"""Applies `Preprocessing` to raw values, many batches at a time."""

from collections.abc import Callable
from math import gcd

import numpy as np

from reshuffle.data.preprocessing import UNKNOWN, Preprocessing, Scaling, Vocabulary, has_nan
from reshuffle.data.schema import Array, Field

Encoder = Callable[[Array, Array | None], Array]
_LINE = 8192  # NumPy copies a broadcast through buffers of this many values, unless its rows are as long


def encoder_for(field: Field, preprocessing: Preprocessing) -> Encoder:
    """Return the function from the raw values of `field`, which it may overwrite, to a model's input.

    Its second argument is where to put the result, as `out` is for NumPy.
    """
    if field.kind == "numbers":
        return _scaler(preprocessing.scalings[field.name])
    if field.kind == "categories":
        return _indexer(field, preprocessing.vocabularies[field.name])
    return lambda pixels, out: np.divide(pixels, np.float32(255), out, dtype=np.float32)


def _scaler(scaling: Scaling) -> Encoder:
    width, flagged = len(scaling.mean), list(scaling.flagged)
    # NumPy is slow along a short last axis, so many rows are treated as one long one.
    tiles = 1 << (_LINE // width).bit_length()
    mean, factor = (np.tile(np.array(part, np.float32), tiles) for part in (scaling.mean, scaling.factor))

    def scale(values: Array, out: Array | None) -> Array:
        length = width * gcd(values.size // width, tiles)
        lines = values.reshape(-1, length)
        lines -= mean[:length]
        scaled = values if flagged or out is None else out
        np.multiply(lines, factor[:length], scaled.reshape(-1, length))
        if not (flagged or has_nan(scaled)):
            return scaled
        missing = np.isnan(scaled)
        np.copyto(scaled, 0, where=missing)
        return np.concatenate([scaled, missing[..., flagged]], -1, out) if flagged else scaled

    return scale


def _indexer(field: Field, vocabulary: Vocabulary) -> Encoder:
    # This store's spellings begin with the training store's. Any further ones are unknown.
    columns = [
        [*known, *[UNKNOWN] * (len(spellings) - len(known))]
        for known, spellings in zip(vocabulary.indices, field.spellings, strict=True)
    ]
    table = np.array([index for column in columns for index in column], np.int32)
    starts = np.cumsum([0, *map(len, columns[:-1])])
    return lambda codes, out: table.take(codes + starts, out=out, mode="clip")  # "raise" would copy
