"""Writes TFRecords with TensorFlow's own classes."""

import numpy as np
import tensorflow as tf

from tests.data.stores import opened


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
    return opened(like, labelled, format="tfrecord", path=path, label=label, **keys)
