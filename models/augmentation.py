"""`model.augment`: Keras's random image layers, which stand before the model in training only."""

import inspect
from typing import Any

import keras

from reshuffle.errors import UserError
from reshuffle.keras_compat import seeded
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.models.cnn import is_image
from reshuffle.models.config import ModelConfig
from reshuffle.models.parts import make_inputs
from reshuffle.section import Named
from reshuffle.spec import DataSpec, InputSpec, unwrapped


def build_augmentation(spec: DataSpec, config: ModelConfig, seed: int = 0) -> keras.Model | None:
    """Return a model from the inputs to the augmented inputs. It has seeds, but no weights."""
    if not config.augment:
        return None
    images = list(filter(is_image, spec.inputs))
    if not images:
        raise UserError("model.augment: applies only to images, and this data has none.")
    with seeded(seed ^ 1):  # not the draws that made the weights
        inputs = make_inputs(spec)
        changed = dict(inputs)
        for part in images:
            maps = keras.layers.Reshape((*part.shape, 1)[:3])(inputs[part.name])
            for named in config.augment:
                maps = _augmented(maps, named, part)
            changed[part.name] = keras.layers.Reshape(part.shape)(maps)
        return keras.Model(unwrapped(inputs), unwrapped(changed))


def _augmented(maps: Any, named: Named, part: InputSpec) -> Any:
    def refusal(reason: str) -> UserError:
        return UserError(f"model.augment: {named.name} {reason}")

    kind = find_class(keras.layers, named, "model.augment")
    parameters = inspect.signature(kind).parameters
    if kind.__module__.startswith("keras.") and kind.__name__ in ("MixUp", "CutMix", "Mosaic"):
        raise refusal("mixes examples, but must keep an image's size and label.")
    if kind.__module__.startswith("keras.") and "seed" not in parameters:
        raise refusal("is not random, so the model would need it after training too. Put it in a model of your own.")
    defaults = {"value_range": (0, 1)} if "value_range" in parameters else {}
    if defaults and part.kind != "pixels" and "value_range" not in named.arguments:
        raise refusal(f"needs pixels from 0 to 1, but {part.name} holds standardised numbers. Give it a value_range.")
    layer = instantiate(kind, named, "model.augment", **defaults)
    try:
        changed = layer(maps)
        shape = tuple(layer(keras.ops.zeros((2, *maps.shape[1:])), training=True).shape)
    except Exception as error:  # each backend has types of its own
        raise refusal(f"fails on images of shape {maps.shape[1:]}: {_cause(error):.300}") from None
    if layer.weights or changed.shape != maps.shape or shape[1:] != maps.shape[1:]:
        raise refusal("must keep an image's size and label, and have no weights.")
    return changed


def _cause(error: Exception) -> str:
    """Keras wraps the cause in a heading, bold type and a list of arguments."""
    return str(error).split("\x1b[1m")[-1].split("\x1b[0m")[0]
