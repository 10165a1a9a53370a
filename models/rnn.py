"""`lstm`, `gru` and `simple_rnn`: stacked recurrent layers over each sequence."""

from typing import Any

import keras
from keras import layers, ops

from reshuffle.errors import UserError
from reshuffle.keras_compat import all_layers
from reshuffle.models.config import ModelConfig
from reshuffle.models.parts import (
    dropped,
    flat_features,
    joined,
    make_inputs,
    make_model,
    step_features,
    step_mask,
    strands,
)
from reshuffle.spec import DataSpec, InputSpec

_LAYERS = {"lstm": layers.LSTM, "gru": layers.GRU, "simple_rnn": layers.SimpleRNN}


def build(spec: DataSpec, config: ModelConfig) -> keras.Model:
    sequences = strands(spec, spec.inputs)
    if not sequences:
        raise UserError(
            f"model.name: {config.name} reads sequences, but this data gives single rows. "
            "Add data.sequence: {window: 16} for sliding windows, or use mlp."
        )
    inputs = make_inputs(spec)
    vectors = [_read(strand, inputs, spec, config) for strand in sequences]
    vectors += flat_features(spec, inputs, config.embedding, leave=lambda part: part.sequential)
    return make_model(spec, inputs, joined(vectors))


def _read(strand: list[InputSpec], inputs: dict[str, Any], spec: DataSpec, config: ModelConfig) -> Any:
    steps = joined([step_features(part, inputs, config.embedding) for part in strand])
    mask = step_mask(strand[0], inputs)
    if spec.padded and not spec.labels_each:  # the answer is read where the rows end, and the zeros begin
        later = ops.flip(ops.cumsum(ops.flip(ops.max(ops.abs(steps), axis=-1), 1), axis=1), 1)
        mask = ops.concatenate([ops.greater_equal(later[:, :1], 0), ops.greater(later[:, 1:], 0)], 1)
    if any(part.kind == "categories" for part in strand):
        steps = dropped(steps, config.dropout)
    # JAX reaches cuDNN's LSTM in float32 only.
    half_on_jax = keras.backend.backend() == "jax" and keras.config.dtype_policy().compute_dtype != "float32"
    options = {"use_cudnn": False} if half_on_jax and config.name == "lstm" else {}
    for depth, units in enumerate(config.units, 1):
        # Dropout goes between the layers, and all else keeps its default, since cuDNN supports nothing more.
        layer = _LAYERS[config.name](
            units,
            name=f"recurrent_{strand[0].name}_{depth}",
            return_sequences=spec.labels_each or depth < len(config.units),
            stateful=spec.stateful_rows is not None,
            **options,
        )
        layer = layers.Bidirectional(layer, name=f"both_{layer.name}") if config.bidirectional else layer
        for each in all_layers(layer):
            each.supports_masking = True  # or Keras warns that the mask is lost, though each layer here is given it
        steps = dropped(layer(steps, mask=mask), config.dropout)
    return steps
