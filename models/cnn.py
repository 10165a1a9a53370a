"""`cnn`: blocks of an unpadded 3x3 ReLU convolution and a 2x2 max-pool, over each image."""

import keras
from keras import layers

from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.models.parts import dropped, flat_features, joined, make_inputs, make_model, refuse_steps, refuse_unless
from reshuffle.spec import DataSpec, InputSpec


def is_image(part: InputSpec) -> bool:
    flat = part.when != "past" or part.name == "elapsed"
    return part.kind in ("pixels", "numbers") and len(part.shape) in (2, 3) and None not in part.shape and not flat


def build(spec: DataSpec, config: ModelConfig) -> keras.Model:
    refuse_steps(spec, "cnn")
    refuse_unless(any(map(is_image, spec.inputs)), "cnn", "images of (height, width)", spec)
    inputs = make_inputs(spec)
    vectors = flat_features(spec, inputs, config.embedding, leave=is_image)
    for part in filter(is_image, spec.inputs):
        maps = inputs[part.name] if len(part.shape) == 3 else layers.Reshape((*part.shape, 1))(inputs[part.name])
        spare = [_spare(side, len(config.units), part) for side in maps.shape[1:3]]
        maps = layers.Cropping2D([(0, count) for count in spare])(maps) if any(spare) else maps
        for filters in config.units:
            # ReLU and the maximum commute, and after the pool there is a quarter as much to do.
            maps = layers.ReLU()(layers.MaxPooling2D()(layers.Conv2D(filters, 3)(maps)))
            maps = dropped(maps, config.dropout)
        vectors.append(layers.Flatten()(maps))
    return make_model(spec, inputs, joined(vectors))


def _spare(side: int, blocks: int, part: InputSpec) -> int:
    """Return how many of the last pixels along a side no output depends on, since a pool drops an odd row."""
    left = side
    for block in range(blocks):
        if left < 4:
            raise UserError(
                f"model.units: images of {part.shape[0]} x {part.shape[1]} have room for {block} "
                f"block(s), but {blocks} are asked for."
            )
        left = (left - 2) // 2
    for _ in range(blocks):
        left = left * 2 + 2
    return side - left
