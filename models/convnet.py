"""`convnet`: batch-normalised 3x3 convolutions over each image, pooled over all places."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from reshuffle.models.cnn import is_image
from reshuffle.models.parts import dropped, flat_features, joined, make_inputs, make_model, refuse_unless
from reshuffle.spec import DataSpec, InputSpec

_SIDE = 32


def build(
    spec: DataSpec, units: Sequence[int] = (32, 64, 128), dropout: float = 0.2, embedding: int | None = None
) -> keras.Model:
    refuse_unless(any(map(is_image, spec.inputs)), "convnet", "images", spec)
    inputs = make_inputs(spec)
    vectors = [read(part, inputs, units, dropout) for part in filter(is_image, spec.inputs)]
    vectors += flat_features(spec, inputs, embedding, leave=is_image)
    return make_model(spec, inputs, joined(vectors))


def read(part: InputSpec, inputs: dict[str, Any], units: Sequence[int] = (32, 64, 128), dropout: float = 0.2) -> Any:
    """Return the mean and the maximum of each of the last filters."""
    maps = layers.Reshape((*part.shape, 1)[:3])(inputs[part.name])
    maps = layers.Rescaling(4, -2)(maps) if part.kind == "pixels" else maps
    stride = max(1, min(maps.shape[1:3]) // _SIDE)  # the first layer brings a large image down to about that side
    for depth, filters in enumerate(units, 1):
        maps = layers.Conv2D(filters, 2 * stride + 1, stride, "same", use_bias=False)(maps)
        if depth < len(units) and min(maps.shape[1:3]) > 4:
            maps = layers.MaxPooling2D(padding="same")(maps)
        maps, stride = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(maps)), 1
    return dropped(joined([layers.GlobalAveragePooling2D()(maps), layers.GlobalMaxPooling2D()(maps)]), dropout)
