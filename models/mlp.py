"""`mlp`: ReLU layers over all the inputs, flattened."""

import keras

from reshuffle.models.config import ModelConfig
from reshuffle.models.parts import dropped, flat_features, joined, make_inputs, make_model, refuse_steps
from reshuffle.spec import DataSpec


def build(spec: DataSpec, config: ModelConfig) -> keras.Model:
    refuse_steps(spec, "mlp")
    inputs = make_inputs(spec)
    features = joined(flat_features(spec, inputs, config.embedding))
    for units in config.units:
        features = dropped(keras.layers.Dense(units, activation="relu")(features), config.dropout)
    return make_model(spec, inputs, features)
