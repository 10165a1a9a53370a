"""A `tf.data.Dataset` that a Python loop goes through sooner.

TensorFlow's iterator spends twice as long checking and nesting a batch's tensors as it does fetching them.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.dataset_ops import UnaryUnchangedStructureDataset
from tensorflow.python.data.ops.iterator_ops import OwnedIterator


class QuickDataset(UnaryUnchangedStructureDataset):
    """The same dataset in every other way. Its elements are tuples of tensors, but the first may be a dict of them."""

    def __init__(self, dataset: Any, one_pass: Callable[[], Any]) -> None:
        """`one_pass()` returns a dataset that gives what the next pass over `dataset` would."""
        super().__init__(dataset, dataset._variant_tensor)
        self._one_pass = one_pass

    def __iter__(self) -> Any:
        if tf.executing_eagerly() and tf.config.experimental.get_synchronous_execution():
            return _QuickIterator(self.element_spec, self._one_pass)
        return super().__iter__()


class _QuickIterator(OwnedIterator):
    def __init__(self, element_spec: Any, one_pass: Callable[[], Any]) -> None:
        super().__init__(components=(None,), element_spec=element_spec)
        del self._iterator_resource
        self._one_pass = one_pass
        self._names = sorted(element_spec[0]) if isinstance(element_spec[0], dict) else []
        self._attributes = {
            "output_types": [dtype.as_datatype_enum for dtype in self._flat_output_types],
            "output_shapes": [shape.as_list() for shape in self._flat_output_shapes],
        }

    @cached_property
    def _iterator_resource(self) -> Any:
        """Made on first use, since Keras opens iterators that it never reads, and each pass takes an epoch."""
        with tf.init_scope():
            self._dataset = self._one_pass()
            return iter(self._dataset)._iterator_resource

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly():
            return super()._next_internal()
        flat = tf.raw_ops.IteratorGetNext(iterator=self._iterator_resource, **self._attributes)
        names = self._names
        return (dict(zip(names, flat, strict=False)), *flat[len(names) :]) if names else tuple(flat)
