"""A model with its preprocessing, as a SavedModel that stands alone. Each kind of column gives its own operations."""

import re
from keyword import iskeyword
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from reshuffle.data.columns.category import PADDING, UNKNOWN
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.pretrained import Tokens
from reshuffle.data.columns.text import Text
from reshuffle.data.config import DataConfig
from reshuffle.data.feeds import Feed, feeds_of
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.spec import describe
from reshuffle.errors import UserError
from reshuffle.inference.folds import shift_between
from reshuffle.inference.served_series import ServedSeries
from reshuffle.spec import DataSpec, TargetSpec, mask_name, unwrapped


def save_served(served: "Served", folder: Path) -> dict[str, Any]:
    """Write the SavedModel, and return the spec of each raw feature by name."""
    root = tf.Module()
    root.weights = [variable.value for member in served.members for variable in member.model.variables]
    root.tables = [table for member in served.members for table in member.tables]
    root.serve = tf.function(served, input_signature=[served.specs], autograph=False)
    classes = {x.name: tf.Variable(list(x.classes), trainable=False) for x in served.spec.targets if x.classes}
    if classes:
        root.classes = classes if len(served.spec.targets) > 1 else unwrapped(classes)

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
    stepped = {part.name for part in spec.inputs if part.sequential}
    padded = {x.name: tf.ones((1, 2, *x.shape[1:]) if x.sequential else (1, *x.shape), x.dtype) for x in spec.inputs}
    for part in spec.inputs:
        if part.kind in ("mask", "categories") and part.sequential:
            padded[part.name] = tf.concat([padded[part.name][:, :1], tf.zeros_like(padded[part.name][:, 1:])], 1)
    alone = spec.by_target(model(unwrapped({name: x[:, :1] if name in stepped else x for name, x in padded.items()})))
    followed = spec.by_target(model(unwrapped(padded)))
    for target in spec.targets:
        first = followed[target.name][:, :1] if spec.labels_each else followed[target.name]
        if not np.allclose(alone[target.name], first, 1e-4, 1e-5 * max(target.deviation)):
            raise UserError("Its output depends on padding.")


class Served:
    """From raw features, by name, to what `predict` gives. Its members are one run, or the folds to average."""

    def __init__(self, members: list["Member"], thresholds: dict[str, float]) -> None:
        self.members, self.spec, self._thresholds = members, members[0].spec, thresholds
        self.specs = {name: spec for member in members for name, spec in member.specs.items()}

    def __call__(self, raw: dict[str, Any]) -> dict[str, Any]:
        outputs, answer = [(member.spec.targets, member(raw)) for member in self.members], {}
        for place, target in enumerate(self.spec.targets):
            each = [given[target.name] + shift_between(own[place], target) for own, given in outputs]
            suffix, values = f"_{target.name}" * (len(self.spec.targets) > 1), tf.add_n(each) / len(each)
            answer[f"prediction{suffix}"] = _predicted(target, values, self._thresholds.get(target.name))
            answer |= {f"probabilities{suffix}": values} if target.classes else {}
        return answer


class Member:
    """From raw features, by name, to one model's outputs, by target."""

    def __init__(self, model: Any, preprocessing: Preprocessing, config: DataConfig) -> None:
        self.model, self.spec = model, describe(preprocessing, config)
        self._config = config
        fields, self._feeds = preprocessing.source.with_role("input"), feeds_of(preprocessing, config)
        self._exported = {field.name: field.exported_with(config) for field in fields}
        self.tables = [table for exported in self._exported.values() for table in exported.tables]
        self.specs: dict[str, Any] = {}
        for field, exported in zip(fields, self._exported.values(), strict=True):
            lengths = self._lengths_name(field)
            steps = [config.sequence.window] if config.sequence else [None] * bool(lengths)
            self.specs |= {
                name: tf.TensorSpec([None, *steps, *shape], dtype) for name, (shape, dtype) in exported.raw.items()
            }
            self.specs |= {lengths: tf.TensorSpec([None], tf.int32)} if lengths else {}
        self._series = ServedSeries(preprocessing, config, self.specs)
        self.specs |= self._series.specs

    def __call__(self, raw: dict[str, Any]) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for feed in self._feeds:
            name, (values, lengths) = feed.row.name, self._encoded(feed, raw)
            found = {name: values} if lengths is None else _masked(name, values, lengths)
            inputs |= found | ({name: tf.concat([inputs[name], found[name]], -1)} if name in inputs else {})
        outputs = self.spec.by_target(self.model(unwrapped(inputs), training=False))
        return {name: tf.cast(values, "float32") for name, values in outputs.items()}

    def _encoded(self, feed: Feed, raw: dict[str, Any]) -> tuple[Any, Any]:
        """Return a part of an input, and how many of its steps are real, or None where all are."""
        field, when = feed.source, feed.row.when
        lengths = raw.get(self._lengths_name(field))
        if isinstance(field, str):
            values = self._series.of_time(feed, raw, lengths)
        else:
            columns = self._series.future_columns(field, raw) if when == "future" else [raw[x] for x in field.columns]
            values = self._exported[field.name].encode([x[:, 0] for x in columns] if when == "constant" else columns)
        if isinstance(values, tf.RaggedTensor):
            return values.to_tensor(), values.row_lengths()
        values = values if feed.channels is None else tf.gather(values, feed.channels, axis=-1)
        return values, lengths if when == "past" or self._config.labels_each else None

    def _lengths_name(self, field: Field | str) -> str:
        """Return the input that says how many of the padded steps are real, or "" where none is needed."""
        if self._config.sequence or isinstance(field, str):
            return "" if self._config.sequence and self._config.sequence.window else "sequence_lengths"
        return f"{field.name}_lengths" if field.varying and not isinstance(field, Text | Tokens) else ""


def _predicted(target: TargetSpec, values: Any, threshold: float | None) -> Any:
    """`Predictions.predictions`, in TensorFlow."""
    if target.task == "regression":
        values = tf.cast(values, "float64") + tf.constant(target.offset, "float64") if any(target.offset) else values
        return values if target.shape else values[..., 0]
    if target.task == "multilabel":
        joined = tf.strings.reduce_join(tf.where(values > 0.5, [f"|{name}" for name in target.classes], ""), -1)
        return tf.strings.regex_replace(joined, r"^\|", "", replace_global=False)
    if threshold is None:
        return tf.gather(target.classes, tf.argmax(values, -1))
    positive = target.positive
    return tf.where(values[..., positive] >= threshold, target.classes[positive], target.classes[1 - positive])


def _masked(name: str, values: Any, lengths: Any) -> dict[str, Any]:
    """Return the inputs for padded `values`. As in training, an example with no steps gets an empty one."""
    inner = values.shape[2:]
    values = tf.pad(values, [[0, 0], [0, tf.maximum(0, 1 - tf.shape(values)[1])], *[[0, 0] for _ in inner]])
    values = tf.ensure_shape(values, [None, None, *inner])
    real, read = (tf.sequence_mask(count, tf.shape(values)[1]) for count in (lengths, tf.maximum(lengths, 1)))
    wide_real, wide_read = (mask[(..., *[None] * len(inner))] for mask in (real, read))
    if values.dtype.is_integer:
        return {name: tf.where(wide_real, values, tf.where(wide_read, UNKNOWN, PADDING))}
    return {name: tf.where(wide_real, values, 0.0), mask_name(name): read}
