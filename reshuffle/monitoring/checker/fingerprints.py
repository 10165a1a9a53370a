"""Reduces each example to a hash and a label, inside the pipeline, where that is cheap."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from reshuffle.errors import UserError

_LABEL_KEYS = ("label", "labels", "y", "target", "targets", "class")
_RUN = 256


def split_element(element: Any) -> tuple[Any, Any]:
    """Return the parts that identify an example, and its label or None. Works on specs too."""
    if isinstance(element, tuple) and hasattr(element, "_asdict"):
        element = element._asdict()
    if isinstance(element, tuple) and len(element) > 1:
        # A third part holds sample weights, which a validation set need not share.
        return element[:2] if len(element) == 3 else element, next(iter(_leaves(element[1])), None)
    if isinstance(element, Mapping):
        keys = [key for name in _LABEL_KEYS for key in element if str(key).lower() == name]
        return element, next(iter(_leaves(element[keys[0]])), None) if keys else None
    return element, None


def fingerprinted(dataset: Any, *, batched: bool) -> Any:
    """Return a dataset of (hashes, labels, how many), a batch at a time. Labels are NaN for none."""
    specs = _leaves(dataset.element_spec)
    if not specs or not all(hasattr(spec, "shape") and hasattr(spec, "dtype") for spec in specs):
        raise UserError(
            "check: the dataset's elements must be dense, ragged or sparse tensors. "
            "After window(), add flat_map(lambda window: window.batch(size))."
        )
    if not batched:
        dataset = dataset.batch(_RUN if all(spec.shape.is_fully_defined() for spec in specs) else 1)

    def reduce(*parts: Any) -> tuple[Any, Any, Any]:
        identity, label = split_element(parts[0])
        leaves = _leaves(identity)
        hashes = [_hashes(leaf) for leaf in leaves]
        combined = hashes[0] if len(hashes) == 1 else _fingerprint(tf.stack(hashes, axis=1))
        if label is None and len(leaves) == 1 and _is_plain_numbers(leaves[0]):
            label = leaves[0]
        labels = tf.fill(tf.shape(combined), float("nan")) if label is None else _label(label)
        return tf.reshape(combined, [-1]), labels, tf.size(combined)

    spread = type(dataset.element_spec) is tuple
    function = (lambda *parts: reduce(parts)) if spread else reduce
    return dataset.map(tf.autograph.experimental.do_not_convert(function))


def _leaves(structure: Any) -> list[Any]:
    absent = ("NoneType", "NoneTensorSpec")
    return [leaf for leaf in tf.nest.flatten(structure) if type(leaf).__name__ not in absent]


def _is_plain_numbers(leaf: Any) -> bool:
    return isinstance(leaf, tf.Tensor) and leaf.shape.rank == 1 and leaf.dtype != tf.string


def _fingerprint(rows: Any) -> Any:
    return tf.bitcast(tf.fingerprint(rows), tf.int64)


def _hashes(batch: Any) -> Any:
    """Return 64 bits for each row of `batch`, whatever else the batch holds."""
    if isinstance(batch, tf.RaggedTensor):
        hashes = _fingerprint(batch.flat_values)
        for splits in reversed(batch.nested_row_splits):
            rows = tf.RaggedTensor.from_row_splits(hashes, splits, validate=False).value_rowids()
            places = tf.range(tf.size(rows, rows.dtype)) - tf.gather(splits, rows)
            terms = _fingerprint(tf.stack([hashes, tf.cast(places, tf.int64)], axis=1))
            hashes = tf.math.unsorted_segment_sum(terms, rows, tf.size(splits) - 1)
        return hashes
    if isinstance(batch, tf.SparseTensor):
        terms = _fingerprint(tf.concat([batch.indices[:, 1:], _fingerprint(batch.values)[:, None]], axis=1))
        return tf.math.unsorted_segment_sum(terms, batch.indices[:, 0], batch.dense_shape[0])
    if batch.shape.rank is not None and batch.shape[1:].is_fully_defined():
        return _fingerprint(batch)
    # The length varies, perhaps by padding to the batch's longest, so steps of zeros must count for nothing.
    shape = tf.concat([tf.shape(batch), [1]], axis=0)
    count, length, rest = shape[0], shape[1], tf.reduce_prod(shape[2:])
    steps = _fingerprint(tf.reshape(batch, [count * length, rest])) - _fingerprint(tf.zeros([1, rest], batch.dtype))
    weights = _fingerprint(tf.range(length)) * 2 + 1
    return tf.reduce_sum(tf.reshape(steps, [count, length]) * weights, axis=1)


def _label(batch: Any) -> Any:
    """Return a number for each row: the label, the place of a one-hot's 1, or a sequence's first label."""
    if isinstance(batch, tf.RaggedTensor):
        batch = batch.to_tensor()
    elif isinstance(batch, tf.SparseTensor):
        return tf.cast(_hashes(batch) % (1 << 24), tf.float32)
    if batch.dtype == tf.string:
        batch = tf.strings.to_hash_bucket_fast(batch, 1 << 24)
    values = tf.cast(batch, tf.float32)
    if values.shape.rank == 1:
        return values
    rows = tf.reshape(values, [tf.shape(values)[0], tf.reduce_prod(tf.shape(values)[1:])])
    rows = tf.pad(rows, [[0, 0], [0, 1]])
    if batch.shape.rank != 2 or (batch.shape[1] or 1) == 1:
        return rows[:, 0]
    shares = tf.reduce_all(rows >= 0, axis=1) & (tf.abs(tf.reduce_sum(rows, axis=1) - 1) < 1e-3)
    return tf.where(shares, tf.cast(tf.argmax(rows, axis=1), tf.float32), rows[:, 0])
