"""The default batch size. It depends on the data alone, so every command and the library agree on it."""

from math import prod

import numpy as np

from reshuffle.data.examples import Examples

_FEWEST_STEPS = 100
_MOST_VALUES = 1 << 17


def choose_batch_size(train: Examples) -> int:
    """Return `data.batch_size`. Unset, it is doubled while an epoch keeps many steps and a batch stays small."""
    config = train.config
    size = config.batch_size
    # Under these two orders, the batch size also decides the split or how a series is cut.
    if "batch_size" in config.model_fields_set or config.shuffle in ("batches", "stateful"):
        return size
    steps = float(np.mean(train.extents if train.lengths is None else train.lengths))
    values = steps * sum(prod(field.shape) for field in train.store.schema.with_role("input"))
    most = 256 if len(train) < 1_000_000 else 1024
    while size < most and len(train) >= 2 * size * _FEWEST_STEPS and 2 * size * values <= _MOST_VALUES:
        size *= 2
    return size
