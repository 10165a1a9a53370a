"""Fine-tuning: a backbone that is trained, under the same head that its frozen features would have had."""

from collections.abc import Callable
from dataclasses import replace

import keras

from reshuffle.models.parts import make_inputs
from reshuffle.spec import DataSpec, InputSpec, unwrapped

_NAME = "fine_tuned"


def build(spec: DataSpec, build_head: Callable[[DataSpec], keras.Model]) -> keras.Model:
    """Return a model in which each input that the backbone reads reaches the head as a row of numbers."""
    backbone = spec.backbone
    assert backbone
    preset, width = backbone.new_preset(keras.config.dtype_policy().name), backbone.description.width
    preset.prepare_for_training()
    inputs = make_inputs(spec)
    features, parts = dict(inputs), []
    for part in spec.inputs:
        if part.pretrained:
            features[part.name] = preset.extractor(part.shape, backbone.size)(inputs[part.name])
        parts.append(InputSpec(part.name, "numbers", (width,)) if part.pretrained else part)
    head = build_head(replace(spec, inputs=tuple(parts), backbone=None))
    return keras.Model(unwrapped(inputs), head(unwrapped(features)), name=_NAME)


def head_of(model: keras.Model) -> keras.Model:
    """Return what a run with a frozen backbone trains of `model`."""
    return model.layers[-1] if model.name == _NAME else model
