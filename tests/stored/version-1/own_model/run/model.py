"""A model to edit. Train it with `python train.py --config configs/own_model.yaml`."""

import keras

from reshuffle.models.parts import flat_features, joined, make_inputs, make_model
from reshuffle.spec import DataSpec


def build(spec: DataSpec, width: int = 64, blocks: int = 2) -> keras.Model:
    """Return a residual network. `spec` gives the data's shapes; the rest comes from `model.options`."""
    inputs = make_inputs(spec)
    features = keras.layers.Dense(width)(joined(flat_features(spec, inputs)))
    for _ in range(blocks):
        change = keras.layers.LayerNormalization()(features)
        change = keras.layers.Dense(width, activation="gelu")(change)
        features = features + keras.layers.Dense(width)(change)
    return make_model(spec, inputs, features)
