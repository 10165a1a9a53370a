"""Layers that stand in for a model's own while it runs. They share its weights, and are never saved."""

from collections.abc import Callable
from typing import Any

import keras
from keras import activations, ops

from reshuffle.models.parts import MEAN_OF_MEMBERS
from reshuffle.spec import DataSpec


class StandIn(keras.layers.Layer):
    def __init__(self, layer: keras.layers.Layer) -> None:
        super().__init__(dtype=layer.dtype_policy)
        self.shared = list(layer.weights)
        self._output_shape_of = layer.compute_output_shape
        self.supports_masking = True

    def build(self, _: Any) -> None:
        """The weights exist already."""

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self._output_shape_of(input_shape)


class Logits(StandIn):
    """A `Dense` layer without its activation."""

    def call(self, features: Any) -> Any:
        kernel, bias = self.shared
        return ops.matmul(features, kernel) + bias


class Block(StandIn):
    """A 3x3 convolution and the 2x2 max-pool after it, as in the built-in CNN. Each backend has a `call`."""

    def compute_output_shape(self, input_shape: Any) -> Any:
        rows, height, width, filters = super().compute_output_shape(input_shape)
        return rows, height // 2, width // 2, filters


class SideBySide(StandIn):
    """In place of the mean of an ensemble's members, a row for each."""

    def call(self, members: Any) -> Any:
        return ops.reshape(members, (-1, members.shape[-1]))


def with_stand_ins(model: keras.Model, stand_in: Callable[[Any], Any]) -> keras.Model:
    """Return the same graph with `stand_in(layer)` in the place of each layer."""
    return keras.models.clone_model(model, clone_function=stand_in)


def with_blocks(model: keras.Model, block: type[Block]) -> keras.Model:
    def stand_in(layer: Any) -> Any:
        if isinstance(layer, keras.layers.MaxPooling2D):
            return keras.layers.Identity(dtype=layer.dtype_policy)
        return block(layer) if isinstance(layer, keras.layers.Conv2D) else layer

    return with_stand_ins(model, stand_in)


def with_members(model: keras.Model) -> tuple[keras.Model, int]:
    """Return the model with a row of outputs for each member of its ensemble, and how many that is for an example.

    Each member is then trained on its own error. Trained on their mean's, they would be one wide network.
    """
    mean = next((layer for layer in model.layers if layer.name == MEAN_OF_MEMBERS), None)
    if mean is None:
        return model, 1
    return with_stand_ins(model, lambda layer: SideBySide(layer) if layer is mean else layer), mean.input.shape[1]


def with_logits(model: keras.Model, spec: DataSpec) -> tuple[keras.Model, set[str]]:
    """Return the model without the softmax or sigmoid of its output layers, and the targets that now get logits.

    A probability can round to 0, and its example, the most wrong of all, would then have no gradient.
    """
    if type(model).__name__ != "Functional":  # no other kind shows its graph
        return model, set()
    outputs = spec.by_target(model.output)
    last = {"classification": activations.softmax, "multilabel": activations.sigmoid}
    logits = {
        target.name: Logits(layer)(layer.input)
        for target in spec.targets
        for layer in model.layers
        if type(layer) is keras.layers.Dense and len(layer.weights) == 2 and not layer.activity_regularizer
        if layer.output is outputs[target.name] and layer.activation is last.get(target.task)
    }
    return (keras.Model(model.input, outputs | logits) if logits else model), set(logits)
