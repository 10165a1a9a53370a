"""Writes TFRecords with TensorFlow's own classes, and reads stores back as plain lists."""

import numpy as np
import tensorflow as tf

from reshuffle.data.config import DataConfig
from reshuffle.data.prepare import open_store
from reshuffle.data.schema import Ragged


def feature(value):
    items = np.ravel(value).tolist() if isinstance(value, np.ndarray) else value
    items = items if isinstance(items, list) else [] if items is None else [items]
    if not items:
        return {}
    if isinstance(items[0], str | bytes):
        return {"bytes_list": {"value": [x.encode() if isinstance(x, str) else x for x in items]}}
    return {"int64_list" if isinstance(items[0], int) else "float_list": {"value": items}}


def example(steps=None, **values):
    """Return a serialised Example or, with `steps`, a SequenceExample. None is a feature of no kind."""
    features = {"feature": {name: feature(value) for name, value in values.items()}}
    if steps is None:
        return tf.train.Example(features=features).SerializeToString()
    lists = {name: {"feature": [feature(step) for step in each]} for name, each in steps.items()}
    return tf.train.SequenceExample(context=features, feature_lists={"feature_list": lists}).SerializeToString()


def write(payloads, path="a.tfrecord", compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)


def load(path="a.tfrecord", like=None, labelled=True, label="y", **keys):
    config = DataConfig(format="tfrecord", path=path, label=label, **keys)
    return open_store(config, config.path, like, labelled=labelled)


def contents(store):
    """Return each field's rows in source order, having taken them shuffled. Categories are spelt out."""
    order = np.random.default_rng(0).permutation(len(store))
    found = {}
    for field in store.schema.fields:
        taken = store.reader.take(order, field)
        values = taken.values if field.varying else taken
        assert (values.dtype, values.shape[1:], values.flags.writeable) == (field.dtype, field.shape, True)
        if field.kind == "categories":
            columns = zip(field.spellings, values.reshape(len(values), len(field.spellings)).T, strict=True)
            values = np.array([np.array(words, object)[codes] for words, codes in columns]).T.reshape(values.shape)
        rows = np.split(values, np.cumsum(taken.lengths)[:-1]) if isinstance(taken, Ragged) else values
        found[field.name] = [rows[place].tolist() for place in np.argsort(order)]
    return found


def labels(store):
    return [store.schema.labels[int(code)] for code in store.column("label")]
