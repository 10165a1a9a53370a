"""All that uses KerasHub: a preset's network with its own preprocessing, from an image or a text to one vector."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import keras
import keras_hub
import numpy as np
from keras import layers, ops

from reshuffle.keras_compat import all_layers, seeded

FIRST_TOKEN = 2  # the index of the tokeniser's token 0: every vocabulary of ours keeps two for padding and unknowns


class Preset:
    """`name` is anything that KerasHub's `from_preset` takes."""

    def __init__(self, name: str | Path, precision: str) -> None:
        self.lock = Lock()
        self._extractors: dict[object, keras.Model] = {}
        self._converter: Any = None
        self.preprocessor: Any = None
        with seeded(0, precision):
            self._load(str(name), precision)

    def _load(self, name: str, precision: str) -> None:
        hub = keras_hub.models
        try:  # a sentence encoder says how its tokens are pooled
            self._network = hub.TextEmbedder.from_preset(name, dtype=precision)
        except ValueError:
            self._network = hub.Backbone.from_preset(name, dtype=precision)
        inputs = self._network.input
        if isinstance(self._network, hub.TextEmbedder):
            self.preprocessor = self._network.preprocessor
        elif isinstance(inputs, dict) and "token_ids" in inputs:
            self.preprocessor = hub.TextClassifierPreprocessor.from_preset(name)
        elif [len(each.shape) for each in keras.tree.flatten(inputs)] == [4]:
            self._converter = keras_hub.layers.ImageConverter.from_preset(name)
        if not (self.preprocessor or (self._converter and self._converter.image_size)):
            raise ValueError("it is neither a text encoder nor an image encoder that states its image size.")

    def digest(self) -> str:
        """Return the same for the same weights and preprocessing, however they were saved."""
        if self._converter:
            settings = self._converter.get_config()
        else:
            tokenizer = self.preprocessor.tokenizer
            settings = tokenizer.get_config() | {"words": list(tokenizer.get_vocabulary())}
            settings |= {"length": self.preprocessor.sequence_length}
            settings |= {"pooling": getattr(self._network, "pooling_mode", None)}
        kept = {key: value for key, value in settings.items() if key not in ("name", "dtype")}
        digest = hashlib.sha256(json.dumps(kept, sort_keys=True).encode())
        for weight in self._network.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        return digest.hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        if not self._converter:
            width, vocabulary = self.extractor((None,)).output.shape[-1], self.preprocessor.tokenizer.vocabulary_size()
            return {"reads": "text", "width": width, "vocabulary": FIRST_TOKEN + vocabulary}
        converter, size = self._converter, self._converter.image_size
        return {
            "reads": "images",
            "width": self.extractor((*size, 3), size).output.shape[-1],
            "image_size": size,
            "crop": converter.crop_to_aspect_ratio,
            "interpolation": converter.interpolation,
        }

    def save(self, folder: Path) -> None:
        self._network.save_to_preset(str(folder))
        (self._converter or self.preprocessor).save_to_preset(str(folder))

    def tokens(self, texts: Sequence[str]) -> Any:
        """Return the model's indices for each text, and 0 for padding. For a tensor of texts, TensorFlow does it."""
        packed = self.preprocessor(texts)
        if isinstance(texts, list):
            packed = keras.tree.map_structure(ops.convert_to_numpy, packed)
            return np.where(packed["padding_mask"], packed["token_ids"] + FIRST_TOKEN, 0).astype(np.int32)
        return ops.where(packed["padding_mask"], packed["token_ids"] + FIRST_TOKEN, 0)

    def extractor(self, shape: Sequence[int | None], size: tuple[int, int] | None = None) -> keras.Model:
        """Return a model from pixels of that `shape`, which it resizes to `size`, or from tokens, to features.

        Each example's features have mean 0 and variance 1, so no scale has to be fitted, or to follow fine-tuning.
        """
        shape = tuple(shape) if self._converter else (None,)
        if (shape, size) not in self._extractors:
            inputs = keras.Input(shape, dtype="float32" if self._converter else "int32")
            pooled = self._read_images(inputs, size) if self._converter else self._read_tokens(inputs)
            features = layers.LayerNormalization(center=False, scale=False, epsilon=1e-9, dtype="float32")(pooled)
            self._extractors[shape, size] = keras.Model(inputs, features)
        return self._extractors[shape, size]

    def prepare_for_training(self) -> None:
        """Freeze batch normalisation, which small batches of new data would undo, and BERT's unused pooling layer."""
        for layer in all_layers(self._network):
            if isinstance(layer, layers.BatchNormalization) or layer.name == "pooled_dense":
                layer.trainable = False

    def _read_images(self, pixels: Any, size: tuple[int, int] | None) -> Any:
        images = ops.expand_dims(pixels, -1) if len(pixels.shape) == 3 else pixels
        images = ops.repeat(images, 3, axis=-1) if images.shape[-1] == 1 else images
        settings = self._converter.get_config()
        if images.shape[1:3] != size:
            resizing = {key: settings[key] for key in ("interpolation", "antialias", "crop_to_aspect_ratio")}
            images = layers.Resizing(*size or (), **resizing)(images)
        scale = np.multiply(255, 1 if settings["scale"] is None else settings["scale"])  # ours are from 0 to 1
        images = layers.Rescaling(scale.tolist(), settings["offset"] or 0)(images)
        maps = self._network(keras.tree.map_structure(lambda _: images, self._network.input))
        return ops.mean(maps, tuple(range(1, len(maps.shape) - 1))) if len(maps.shape) > 2 else maps

    def _read_tokens(self, indices: Any) -> Any:
        indices = indices[:, : self.preprocessor.sequence_length]  # padding may pass the network's last position
        real = ops.cast(ops.greater(indices, 0), "int32")
        given = {"token_ids": ops.maximum(indices - FIRST_TOKEN, 0), "padding_mask": real, "segment_ids": real * 0}
        network = keras.Model(self._network.input, self._network.output)  # without a task's tokeniser
        outputs = network({name: given[name] for name in network.input})
        outputs = outputs["sequence_output"] if isinstance(outputs, dict) else outputs
        if len(outputs.shape) == 2:
            return outputs
        weights = ops.expand_dims(ops.cast(real, outputs.dtype), -1)
        return ops.sum(outputs * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1)
