"""`Dense` for XLA on a CPU, on either backend. It changes no weight and no formula."""

from typing import Any

import keras
from keras import ops

from reshuffle.models.layers import Logits, StandIn, with_stand_ins

MADE_OF_DENSE = ("mlp", "tabular")
_MOST_FEATURES = 500  # past these, the transpose costs what it saves


class Dense(StandIn):
    """XLA's quickest product wants its left side in rows, which the kernel's gradient has only after a transpose.

    XLA would fold a bare transpose back into the product. A row of ones stops that, and gives the bias's gradient.
    """

    def __init__(self, layer: keras.layers.Dense | Logits) -> None:
        super().__init__(layer)
        self._activation = keras.activations.linear if isinstance(layer, Logits) else layer.activation

    def call(self, features: Any) -> Any:
        kernel, bias = (weight * 1 for weight in self.shared)  # as tensors, since TensorFlow treats variables apart
        return self._activation(ops.custom_gradient(_affine)(features, kernel, bias))


def with_dense(model: keras.Model) -> keras.Model:
    def stand_in(layer: Any) -> Any:
        suited = isinstance(layer, keras.layers.Dense | Logits) and layer.weights[0].shape[0] <= _MOST_FEATURES
        return Dense(layer) if suited else layer

    return with_stand_ins(model, stand_in)


def _affine(features: Any, kernel: Any, bias: Any) -> Any:
    def gradient(*upstream: Any) -> Any:
        d_outputs = keras.tree.flatten(upstream)[0]
        columns = ops.transpose(ops.reshape(features, (-1, kernel.shape[0])))
        columns = ops.concatenate([columns, ops.ones_like(columns[:1])])
        d_weights = ops.matmul(columns, ops.reshape(d_outputs, (-1, kernel.shape[1])))
        return ops.matmul(d_outputs, ops.transpose(kernel)), d_weights[:-1], d_weights[-1]

    return ops.matmul(features, kernel) + bias, gradient
