"""Images and texts under `model.backbone`: stored as its preset prepares them or, while it is frozen, as features."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from reshuffle.backbone import Backbone
from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.field import Encoder, Exported, Field, Spellings
from reshuffle.data.columns.image import Images
from reshuffle.data.columns.tensor import Pixels
from reshuffle.data.columns.text import Text
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import Hashes
from reshuffle.data.types import Array, Values
from reshuffle.errors import UserError
from reshuffle.spec import InputSpec

_BATCH_IMAGES, _BATCH_TEXTS = 16, 32


class Tokens(Field):
    """A text as the tokens of the preset's own tokeniser, cut to the length that it takes."""

    kind: Literal["tokens"] = "tokens"
    varying: bool = True
    vocabulary: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<i4")

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def store(self, columns: Sequence[Cells]) -> Values:
        words, preset = columns[0].steps(())[0].words, _backbone(columns[0].config).preset
        with preset.lock:
            padded = preset.tokens(words.literal.take(words.places).to_pylist())
        return Values(padded[padded > 0], np.count_nonzero(padded, axis=1))

    def describe(self) -> str:
        return "text"

    def input_spec(self) -> InputSpec:
        return InputSpec(self.name, "categories", (), vocabulary=self.vocabulary)

    def encoder(self, spellings: Spellings) -> Encoder:
        return _as_stored

    def exported_with(self, config: DataConfig) -> Exported:
        """The encoded tokens are a ragged tensor."""
        import tensorflow as tf

        preset = _backbone(config).preset

        def encode(parts: Sequence[Any]) -> Any:
            padded = preset.tokens(parts[0])
            return tf.ragged.boolean_mask(padded, padded > 0)

        return Exported({self.column: ((), "string")}, encode, [preset.preprocessor])


class _Computed(Values):
    """Features, with the hashes of what they came from."""

    hashes: Hashes


class Features(Field):
    """What a frozen backbone makes of the field `source`, which is itself not stored."""

    kind: Literal["features"] = "features"
    source: Annotated[Images | Pixels | Tokens, pydantic.Field(discriminator="kind")]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<f4")

    @property
    def raw(self) -> Field:
        return self.source

    def store(self, columns: Sequence[Cells]) -> Values:
        backbone, raw = _backbone(columns[0].config), self.source.store(columns)
        features = np.empty((len(columns[0]), *self.shape), self.dtype)
        if raw.lengths is None:
            encode = self.source.encoder(())
            for start in range(0, len(features), _BATCH_IMAGES):
                rows = slice(start, start + _BATCH_IMAGES)
                features[rows] = backbone.features(encode(raw.array[rows], None))
        else:
            ends, by_length = np.cumsum(raw.lengths), np.argsort(raw.lengths, kind="stable")
            for some in np.split(by_length, range(_BATCH_TEXTS, len(by_length), _BATCH_TEXTS)):
                lengths = raw.lengths[some, None]
                steps = np.arange(-(-lengths.max() // 8) * 8)  # few shapes to compile
                tokens = raw.array.take(ends[some, None] - lengths + steps, mode="clip")
                features[some] = backbone.features(np.where(steps < lengths, tokens, 0))
        computed = _Computed(features)
        computed.hashes = self.source.hashes(raw)
        return computed

    def hashes(self, values: Values) -> Hashes:
        """Features differ in their last bits between machines and batches. The split and a resume must not."""
        assert isinstance(values, _Computed)
        return values.hashes

    def describe(self) -> str:
        return f"{self.source.describe()}, stored as the backbone's {self.shape[0]:,} features"

    def input_spec(self) -> InputSpec:
        return InputSpec(self.name, "numbers", self.shape)

    def encoder(self, spellings: Spellings) -> Encoder:
        return _as_stored

    def exported_with(self, config: DataConfig) -> Exported:
        import tensorflow as tf

        backbone, source = _backbone(config), self.source.exported_with(config)
        extractor = backbone.preset.extractor(self.source.shape, backbone.size)

        def encode(parts: Sequence[Any]) -> Any:
            values = source.encode(parts)
            return extractor(values.to_tensor() if isinstance(values, tf.RaggedTensor) else values, training=False)

        return Exported(source.raw, encode, [*source.tables, *(variable.value for variable in extractor.variables)])


def is_read_by(backbone: Backbone, field: Field) -> bool:
    """Whether `field` holds texts, or images that are grey or in colour, as the backbone takes them."""
    if backbone.description.reads == "text":
        return isinstance(field, Text | Tokens)
    return (
        isinstance(field, Pixels) and not field.varying and len(field.shape) > 1 and field.shape[2:] in ((), (1,), (3,))
    )


def for_backbone(fields: Sequence[Field], backbone: Backbone) -> tuple[Field, ...]:
    """Return `fields`, with each input that the backbone reads as it is stored for it: frozen, or to be trained."""
    if not any(is_read_by(backbone, field.raw) for field in fields):
        advice = {"text": "Name a column in data.text", "images": "Use format: images, or name a column in data.image"}
        reads = backbone.description.reads
        raise UserError(f"model.backbone: {backbone.name} reads {reads}, and this data has none. {advice[reads]}.")
    return tuple(_prepared(field.raw, backbone) if is_read_by(backbone, field.raw) else field for field in fields)


def _prepared(field: Field, backbone: Backbone) -> Field:
    about, name = backbone.description, field.name
    if isinstance(field, Text):
        field = Tokens(name=name, columns=field.columns, vocabulary=about.vocabulary)
    elif isinstance(field, Images):
        resizing = {"crop": about.crop, "interpolation": about.interpolation}
        field = field.model_copy(update={"columns": {field.column: (*backbone.size, field.shape[-1])}} | resizing)
    if not backbone.frozen:
        return field
    return Features.model_validate({"name": name, "columns": {field.column: (about.width,)}, "source": field})


def _backbone(config: DataConfig) -> Backbone:
    assert config.backbone
    return config.backbone


def _as_stored(values: Array, out: Array | None) -> Array:
    if out is not None:
        out[...] = values
    return values if out is None else out
