import inspect

import numpy as np
import pytest

from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec, InputSpec
from tests.tools import classes

ARGUMENTS = {"factor": 0.5, "height_factor": 0.2, "width_factor": 0.2, "x_factor": 0.2, "brightness_factor": 0.3}
REFUSED = {
    "is not random": "AutoContrast CenterCrop ContrastLimitedAdaptiveHistogramEqualization Equalization "
    "MaxNumBoundingBoxes Resizing",
    "mixes examples": "CutMix MixUp Mosaic",
    "must keep an image's size": "RandomCrop",
}
OWN_ARGUMENTS = {
    "RandomCrop": {"height": 4, "width": 4},
    "RandomPosterization": {"factor": 3},
    "AugMix": {"num_chains": 1, "chain_depth": 1},
}


def build(named, shape=(8, 8, 3), kind="pixels"):
    from reshuffle.models.augmentation import build_augmentation

    return build_augmentation(DataSpec((InputSpec("x", kind, shape),), classes(2)), ModelConfig(augment=[named]))


def test_every_image_layer_changes_images_in_training_only_or_is_refused():
    import keras

    images = np.random.default_rng(0).random((64, 8, 8, 3), "f4")
    reasons = {name: reason for reason, names in REFUSED.items() for name in names.split()}
    kinds = {
        name: kind for name, kind in vars(keras.layers).items() if "image_prepro" in getattr(kind, "__module__", "")
    }
    assert set(reasons) < set(kinds)
    for name, kind in kinds.items():
        named = {key: value for key, value in ARGUMENTS.items() if key in inspect.signature(kind).parameters}
        named |= {"name": name} | OWN_ARGUMENTS.get(name, {})
        if name in reasons:
            with pytest.raises(UserError, match=f"{name} {reasons[name]}"):
                build(named)
            continue
        model = build(named)
        changed = np.asarray(model(images, training=True))
        assert -0.01 <= changed.min() < changed.max() - 0.2 <= 0.81, name
        assert abs(changed - images).mean() > 1e-3, name
        np.testing.assert_array_equal(model(images, training=False), images, name)


def test_a_layer_that_does_not_suit_these_images_is_refused():
    with pytest.raises(UserError, match=r"RandomHue fails on images of shape \(8, 8, 1\)"):
        build({"name": "RandomHue", "factor": 0.1}, (8, 8))
    with pytest.raises(UserError, match="needs pixels from 0 to 1"):
        build({"name": "RandomBrightness", "factor": 0.1}, kind="numbers")
