"""`text`: a convolution over words, each of which is the sum of its character n-grams, as in fastText."""

import zlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from reshuffle.models.parts import dropped, flat_features, joined, make_inputs, make_model, refuse_unless
from reshuffle.spec import DataSpec, InputSpec

_MOST_PIECES = 16


def build(
    spec: DataSpec, units: Sequence[int] = (256,), dropout: float = 0.5, embedding: int | None = None
) -> keras.Model:
    refuse_unless(any(part.words for part in spec.inputs), "text", "a column in data.text", spec)
    inputs = make_inputs(spec)
    vectors = [read(part, inputs, units, dropout, embedding) for part in spec.inputs if part.words]
    vectors += flat_features(spec, inputs, leave=lambda part: bool(part.words))
    return make_model(spec, inputs, joined(vectors))


def read(
    part: InputSpec,
    inputs: dict[str, Any],
    units: Sequence[int] = (256,),
    dropout: float = 0.5,
    embedding: int | None = None,
) -> Any:
    """Return the sum of a text's words, and each filter's strongest answer to any three in a row."""
    real = ops.expand_dims(ops.cast(ops.greater(inputs[part.name], 0), "float32"), -1)
    words = _words(part, inputs[part.name], embedding or 128)
    words = layers.Dropout(dropout / 5, noise_shape=(None, None, 1))(words)  # whole words
    phrases = words = dropped(words, dropout * 0.6)
    for filters in units:
        phrases = layers.Conv1D(filters, 3, padding="same", activation="relu")(phrases) * real
    bag = ops.sum(words, axis=1) / ops.sqrt(ops.sum(real, axis=1))
    return dropped(joined([ops.max(phrases, axis=1), bag]), dropout)


def _words(part: InputSpec, tokens: Any, size: int) -> Any:
    """Return a vector for each token, which is zero for padding and for an unknown one."""
    buckets = min(max(4 * part.vocabulary, 1024), 32_768)
    table = np.zeros((part.vocabulary, _MOST_PIECES), np.float32)
    for index, word in enumerate(part.words, part.vocabulary - len(part.words)):
        hashes = [1 + zlib.crc32(piece.encode()) % (buckets - 1) for piece in _pieces(f"<{word}>")]
        table[index, : len(hashes)] = hashes
    pieces = layers.Embedding(*table.shape, weights=[table], trainable=False, dtype="float32")(tokens)
    shares = ops.minimum(pieces, 1)
    shares = shares / ops.sqrt(ops.maximum(ops.sum(shares, axis=-1, keepdims=True), 1))
    embed = layers.Embedding(buckets, size, embeddings_initializer=keras.initializers.RandomNormal(stddev=0.1))
    return ops.einsum("btp,btpe->bte", shares, embed(ops.cast(pieces, "int32")))


def _pieces(word: str) -> list[str]:
    """Return the word and its n-grams from the start on, so that a long word loses only its ending."""
    spans = [(start, start + n) for start in range(len(word)) for n in (3, 4, 5) if n < len(word)]
    return [word, *(word[start:end] for start, end in spans if end <= len(word))][:_MOST_PIECES]
