"""A model with its preprocessing as TensorFlow operations, for a SavedModel that stands alone.

`data/encoding.py` applies the same `Preprocessing` in NumPy. A test holds the two to the same answers.
"""

import re
import unicodedata
from keyword import iskeyword
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from reshuffle.data.config import DataConfig
from reshuffle.data.preprocessing import PADDING, UNKNOWN, Preprocessing
from reshuffle.data.schema import MISSING, Field
from reshuffle.data.text import CATEGORY_REWRITES, MISSING_CELLS, TOKEN_REWRITES
from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, mask_name, unwrapped


def save_served(model: Any, preprocessing: Preprocessing, config: DataConfig, folder: Path) -> dict[str, Any]:
    """Write the SavedModel, and return the spec of each raw feature by name."""
    served = _Served(model, preprocessing, config)
    root = tf.Module()
    root.weights = [variable.value for variable in model.variables]
    root.tables = list(served.tables.values())
    root.serve = tf.function(served, input_signature=[served.specs], autograph=False)
    if preprocessing.classes is not None:
        root.classes = tf.Variable(list(preprocessing.classes), trainable=False)

    # A signature's inputs must be named as Python arguments are.
    safe: dict[str, str] = {}
    for name in served.specs:
        word = re.sub(r"^(?=[^a-z]|$)", "x", re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_"))
        while word in safe or iskeyword(word):
            word += "_"
        safe[word] = name
    named = {
        word: tf.TensorSpec(served.specs[name].shape, served.specs[name].dtype, word) for word, name in safe.items()
    }
    flat = tf.function(lambda **raw: root.serve({safe[word]: x for word, x in raw.items()}), autograph=False)
    tf.saved_model.save(root, str(folder), {"serving_default": flat.get_concrete_function(**named)})
    return {name: named[word] for word, name in safe.items()}


def refuse_reading_padding(model: Any, spec: DataSpec) -> None:
    """Raise if a masked step changes what `model` says of the step before it."""
    padded = {part.name: tf.ones((1, 2, *part.shape[1:]), part.dtype) for part in spec.inputs}
    for part in spec.inputs:
        if part.kind in ("mask", "categories"):
            padded[part.name] = tf.concat([padded[part.name][:, :1], tf.zeros_like(padded[part.name][:, 1:])], 1)
    alone = model(unwrapped({name: values[:, :1] for name, values in padded.items()}))
    followed = model(unwrapped(padded))
    if not np.allclose(alone, followed[:, :1] if spec.labels_each else followed, 1e-4, 1e-5 * spec.label_deviation):
        raise UserError("Its output depends on padding.")


class _Served:
    def __init__(self, model: Any, preprocessing: Preprocessing, config: DataConfig) -> None:
        self._model, self._preprocessing, self._config = model, preprocessing, config
        fields = preprocessing.source.fields
        self.tables = {field.name: self._table(field) for field in fields if field.kind == "categories"}
        self.specs = {}
        for field in fields:
            dtype = {"numbers": tf.float32, "pixels": tf.uint8, "categories": tf.string}[field.kind]
            steps = [config.sequence.window] if config.sequence else [None] * (field.varying and not field.text)
            for name, shape in self._members(field).items():
                self.specs[name] = tf.TensorSpec([None, *steps, *shape], dtype)
            if lengths := self._lengths_name(field):
                self.specs[lengths] = tf.TensorSpec([None], tf.int32)

    def __call__(self, raw: dict[str, Any]) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for field in self._preprocessing.source.fields:
            parts = [
                raw[name] if shape or not field.shape else raw[name][..., None]
                for name, shape in self._members(field).items()
            ]
            values = tf.concat(parts, -1) if len(parts) > 1 else parts[0]
            if field.text:
                values, lengths = self._tokens(field, values)
            else:
                values = self._encoded(field, values)
                lengths = raw.get(self._lengths_name(field))
            inputs |= {field.name: values} if lengths is None else _masked(field, values, lengths)
        outputs = self._model(unwrapped(inputs), training=False)
        if self._preprocessing.classes is None:
            return {"prediction": outputs[..., 0]}
        return {
            "prediction": tf.gather(self._preprocessing.classes, tf.argmax(outputs, -1)),
            "probabilities": outputs,
        }

    def _members(self, field: Field) -> dict[str, tuple[int | None, ...]]:
        """Return the raw features that make up `field`, with the shape of each."""
        if self._config.format == "images":
            return {"image": (None, None, field.shape[-1])}
        if self._config.format == "table":
            return dict.fromkeys(field.columns, ())
        features = self._preprocessing.source.reading["features"]
        return {each["name"]: tuple(each["shape"]) for each in features if each["field"] == field.name}

    def _lengths_name(self, field: Field) -> str:
        """Return the input that says how many of the padded steps are real, or "" where none is needed."""
        if self._config.sequence:
            return "" if self._config.sequence.window else "sequence_lengths"
        return f"{field.name}_lengths" if field.varying and not field.text else ""

    def _encoded(self, field: Field, values: Any) -> Any:
        if field.kind == "pixels":
            if self._config.format == "images":
                values = tf.image.resize(values, field.shape[:2], antialias=True)
            return tf.cast(values, tf.float32) / 255
        if field.kind == "categories":
            return self._looked_up(field, self._tidied(values))
        scaling = self._preprocessing.scalings[field.name]
        missing = tf.math.is_nan(values)
        scaled = tf.where(missing, 0.0, (values - scaling.mean) * scaling.factor)
        flags = tf.gather(tf.cast(missing, tf.float32), tf.constant(scaling.flagged, tf.int32), axis=-1)
        return tf.concat([scaled, flags], -1)

    def _tidied(self, words: Any) -> Any:
        """Return one spelling for each value, as the table reader does. Other formats are taken literally."""
        if self._config.format != "table":
            return words
        words = tf.strings.strip(tf.strings.regex_replace(words, r"[\s\p{Z}]+", " "))
        for pattern, replacement in CATEGORY_REWRITES:
            words = tf.strings.regex_replace(words, pattern, replacement)
        return words

    def _tokens(self, field: Field, texts: Any) -> tuple[Any, Any]:
        texts = tf.strings.lower(texts, encoding="utf-8")
        for pattern, replacement in TOKEN_REWRITES:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        tokens = tf.strings.split(texts)
        return self._looked_up(field, tokens.to_tensor()), tokens.row_lengths()

    def _looked_up(self, field: Field, words: Any) -> Any:
        columns = [f"{column}:" for column in range(len(field.spellings))]
        return self.tables[field.name].lookup(tf.add(columns if field.shape else columns[0], words))

    def _table(self, field: Field) -> Any:
        """Return the lookup from "COLUMN:spelling" to index."""
        entries = {"": UNKNOWN}  # a table cannot be empty
        indices = self._preprocessing.vocabularies[field.name].indices
        for column, (spellings, known) in enumerate(zip(field.spellings, indices, strict=True)):
            words = dict(zip(spellings, known, strict=True))
            if self._config.format == "table" and not field.text:
                words = dict.fromkeys(MISSING_CELLS, words.get(MISSING, UNKNOWN)) | words
                for form in ("NFC", "NFD"):  # TensorFlow cannot compose accents, so both forms are listed
                    tidy = self._tidied([unicodedata.normalize(form, word) for word in words]).numpy()
                    words = dict(zip(map(bytes.decode, tidy), words.values(), strict=True)) | words
            entries |= {f"{column}:{word}": index for word, index in words.items() if index != UNKNOWN}
        keys, values = tf.constant(list(entries)), tf.constant(list(entries.values()), tf.int32)
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), UNKNOWN)


def _masked(field: Field, values: Any, lengths: Any) -> dict[str, Any]:
    """Return the inputs for padded `values`. As in training, an example with no steps gets an empty one."""
    inner = values.shape[2:]
    values = tf.pad(values, [[0, 0], [0, tf.maximum(0, 1 - tf.shape(values)[1])], *[[0, 0] for _ in inner]])
    values = tf.ensure_shape(values, [None, None, *inner])
    real, read = (tf.sequence_mask(count, tf.shape(values)[1]) for count in (lengths, tf.maximum(lengths, 1)))
    wide_real, wide_read = (mask[(..., *[None] * len(inner))] for mask in (real, read))
    if field.kind == "categories":
        return {field.name: tf.where(wide_real, values, tf.where(wide_read, UNKNOWN, PADDING))}
    return {field.name: tf.where(wide_real, values, 0.0), mask_name(field.name): read}
