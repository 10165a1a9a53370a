"""`forecaster`: a linear map from each target's past to its future, and an MLP that corrects it.

Each window is first scaled by its own level and spread, as in RevIN (Kim et al., 2022), so that series of any size, and
levels that training never saw, look alike. All targets share the weights.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from reshuffle.models.parts import dropped, flat_features, joined, make_inputs, refuse_unless, step_features
from reshuffle.spec import DataSpec, ForecastSpec, PastSpec, unwrapped

_LEAST_SPREAD = 0.01  # of the whole column's
_RECENT_ROWS = 8
_STEP_WIDTH = 16


def build(
    spec: DataSpec, units: Sequence[int] = (128,), dropout: float = 0.2, embedding: int | None = None
) -> keras.Model:
    refuse_unless(spec.continues_windows, "forecaster", "a window, a horizon and numeric labels' own past", spec)
    assert spec.forecast
    forecast, inputs = spec.forecast, make_inputs(spec)
    windows, level, spread = _scaled_windows(forecast.pasts, inputs)  # each (example, target, row)

    features = [windows, level, ops.log(spread) / 2]
    if others := _other_columns(spec, forecast, inputs, embedding):
        features.append(ops.repeat(ops.expand_dims(joined(others), 1), len(forecast.pasts), axis=1))
    hidden = joined(features)
    for width in units:
        hidden = dropped(layers.Dense(width, activation="silu")(hidden), dropout)
    correction = layers.Dense(forecast.steps, kernel_initializer="zeros")(hidden)
    if known := [step_features(part, inputs, embedding) for part in spec.inputs if part.when == "future"]:
        correction += _effect(joined(known), hidden)
    change = _linear(windows, forecast) + correction / 4  # or the MLP overfits before the linear map has learnt

    values, outputs = level + spread * ops.cast(change, "float32"), {}
    for number, past in enumerate(forecast.pasts):
        own = layers.Reshape((*spec.label_steps, 1), dtype="float32")(values[:, number])
        outputs[past.target] = layers.Rescaling(past.scale, past.shift, dtype="float32")(own)
    return keras.Model(unwrapped(inputs), unwrapped(outputs))


def _scaled_windows(pasts: Sequence[PastSpec], inputs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return each target's window, with 0 for a missing value, and the mean and deviation that it was scaled by."""
    columns = [inputs[past.input][:, :, past.channel] for past in pasts]
    there = [
        ops.ones_like(column) if past.missing is None else 1 - inputs[past.input][:, :, past.missing]
        for past, column in zip(pasts, columns, strict=True)
    ]
    values, real = ops.stack(columns, axis=1), ops.stack(there, axis=1)
    shares = real / ops.maximum(ops.sum(real, axis=-1, keepdims=True), 1)
    level = ops.sum(values * shares, axis=-1, keepdims=True)
    spread = ops.sqrt(ops.sum(ops.square(values - level) * shares, axis=-1, keepdims=True) + _LEAST_SPREAD**2)
    return (values - level) * real / spread, level, spread


def _linear(windows: Any, forecast: ForecastSpec) -> Any:
    naive = layers.Dense(forecast.steps, use_bias=False, trainable=False)
    start = naive(windows)
    naive.set_weights([_naive_weights(windows.shape[-1], forecast)])
    # Adam moves every weight by about the rate, and over a long window those moves would add up to too much.
    damped = windows / windows.shape[-1] ** 0.5
    return start + layers.Dense(forecast.steps, use_bias=False, kernel_initializer="zeros")(damped)


def _naive_weights(window: int, forecast: ForecastSpec) -> Any:
    """Return where training starts: the last value, fading into the usual season at the last season's level."""
    rows, ahead = np.arange(1 - window, 1)[:, None], forecast.horizon + np.arange(forecast.steps)
    later: Any = 0  # the window's mean
    if season := min((season for season in forecast.seasons if season <= window), default=0):
        count = window // season if window >= 3 * season else 1  # two seasons cannot tell a pattern from a trend
        whole = rows > -count * season
        alike = whole & ((ahead - rows) % season == 0)
        later = alike / alike.sum(axis=0) - whole / whole.sum() + (rows > -season) / season
    fading = 0.9 ** (ahead - 1)
    return fading * (rows == 0) + (1 - fading) * later


def _other_columns(spec: DataSpec, forecast: ForecastSpec, inputs: dict[str, Any], embedding: int | None) -> list[Any]:
    """Return the constant columns, and the mean and the latest rows of each past one that is no target."""
    vectors = flat_features(spec, inputs, embedding, leave=lambda part: part.when != "constant")
    for part in (part for part in spec.inputs if part.when == "past"):
        rows = step_features(part, inputs, embedding)
        targets = {past.channel for past in forecast.pasts if past.input == part.name}
        if channels := [channel for channel in range(rows.shape[-1]) if channel not in targets]:
            rows = ops.take(rows, channels, axis=-1)
            vectors += [ops.mean(rows, axis=1), layers.Flatten()(rows[:, -_RECENT_ROWS:])]
    return vectors


def _effect(known: Any, hidden: Any) -> Any:
    """Return what each predicted row's known inputs add to it. One small MLP serves all the rows."""
    known = layers.Dense(_STEP_WIDTH)(layers.Dense(4 * _STEP_WIDTH, activation="silu")(known))
    mixed = ops.expand_dims(known, 1) + ops.expand_dims(layers.Dense(_STEP_WIDTH)(hidden), 2)
    return ops.squeeze(layers.Dense(1, kernel_initializer="zeros")(ops.silu(mixed)), -1)
