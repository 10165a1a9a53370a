"""Looks at what a model is given."""

import numpy as np

from tests.tools import module, write_csv


def table(config=None, **columns):
    """Return the data of these columns, all of it training data and in source order."""
    count = len(next(iter(columns.values())))
    path = write_csv("t.csv", **{"y": np.arange(count) % 2} | columns)
    return in_order(path=path, **config or {})


def in_order(**keys):
    return module(shuffle="none", batch_size=1 << 14, split={"validation": 0}, **keys)


def inputs(data, split="train"):
    return next(data.batches(split, 0)).inputs


def exported(data, *columns):
    """Return the same from the exported form of the only input field."""
    import tensorflow as tf

    [field] = data.preprocessing.source.with_role("input")
    form = field.exported()
    raw = [tf.constant(cells, dtype) for cells, (_, dtype) in zip(columns, form.raw.values(), strict=True)]
    return form.encode(raw).numpy()
