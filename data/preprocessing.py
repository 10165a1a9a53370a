"""What is learnt from the training split to turn raw values into inputs, and saved with the model."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod

import google_crc32c
import numpy as np
from pydantic import ValidationError

from reshuffle.backbone import Backbone
from reshuffle.buckets import Denied
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.pretrained import for_backbone
from reshuffle.data.columns.schema import Schema
from reshuffle.data.examples import Examples
from reshuffle.data.examples.positions import Positions
from reshuffle.data.hashing import crc_of, derive_key
from reshuffle.data.store.folder import is_writable, write_whole
from reshuffle.data.store.manifest import STORE_VERSION
from reshuffle.data.timing import Timing, for_series
from reshuffle.data.types import Array, Ids, Stored, slices
from reshuffle.errors import UserError
from reshuffle.spec import TargetSpec

_TABLE_BYTES = 1 << 19
_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 16 << 20
_REMEMBERED_BYTES = 4 << 20


class Preprocessing(Stored):
    source: Schema
    """With each input fitted."""
    targets: tuple[TargetSpec, ...]
    timing: Timing = Timing()

    backbone: str | None = None
    """The digest of the backbone that the inputs are prepared for."""

    def for_backbone(self, backbone: Backbone) -> "Preprocessing":
        """Return the same for that backbone as it is now used: a frozen run's, say, for fine-tuning."""
        if backbone.description.digest != self.backbone:
            raise UserError(f"model.backbone: {backbone.name} is no longer the network that the run was trained on.")
        source = self.source.model_copy(update={"fields": for_backbone(self.source.fields, backbone)})
        return self.model_copy(update={"source": source})

    @property
    def classes_by_target(self) -> dict[str, tuple[str, ...]]:
        return {target.name: target.classes for target in self.targets if target.classes}

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The first target's. None for regression."""
        return self.targets[0].classes or None


class TrainingValues:
    """One field in the training split, a bounded table at a time. No other row is read."""

    def __init__(self, train: Examples, field: Field, rows: Ids | Positions) -> None:
        self.config, self.spellings = train.config, train.store.spellings(field.name)
        self._store, self._field, self._rows = train.store, field, rows
        steps = 1 + int(self._store.column(f"length_{field.name}").mean()) if field.varying else 1
        self._row_bytes = prod(field.shape) * 4 * steps

    def __iter__(self) -> Iterator[Array]:
        step = max(1, _TABLE_BYTES // self._row_bytes)
        with self._store.reading(self._store.file_starts[:-1]):
            yield from (self._table(self._rows[start : start + step]) for start in range(0, len(self._rows), step))

    def sample(self) -> Array:
        count = min(len(self._rows), _SAMPLE_ROWS, max(1, _SAMPLE_BYTES // self._row_bytes))
        return self._table(self._rows[np.arange(count) * len(self._rows) // count])

    def _table(self, rows: Ids) -> Array:
        values = self._store.take(rows, self._field, precise=True).array
        return values.reshape(-1, *self._field.shape[-1:] or (1,))


def fit_preprocessing(train: Examples) -> Preprocessing:
    """Return what `train` teaches."""
    schema, positions, bridged = _fit_inputs(train), train.label_positions(), train.is_bridged
    targets = tuple(labels.describe(positions) for labels in train.targets.values())
    fields = tuple(for_series(x, targets, bridged=bridged) if x.role == "input" else x for x in schema.fields)
    source, backbone = schema.model_copy(update={"fields": fields}), train.config.backbone
    digest = backbone.description.digest if backbone else None
    return Preprocessing(source=source, targets=targets, timing=Timing.fit(train), backbone=digest)


def _fit_inputs(train: Examples) -> Schema:
    """The result is kept beside a large store, so a second start need not read it."""
    store, rows = train.store, train.input_rows()
    key = derive_key(
        STORE_VERSION,
        store.fingerprint,
        store.schema.key,
        train.config.vocabulary_size,
        crc_of(rows[piece] for piece in slices(len(rows))),
    )
    path = store.folder.parent / "fitted" / f"{key:016x}.json"
    with suppress(OSError, ValidationError, ValueError):
        checksum, text = path.read_bytes().split(b"\n", 1)
        if int(checksum) == google_crc32c.value(text):
            return Schema.model_validate_json(text)
    fields = (x.fit(TrainingValues(train, x, rows)) if x.role == "input" else x for x in store.schema.fields)
    schema = store.schema.model_copy(update={"fields": tuple(fields)})
    if store.record_bytes > _REMEMBERED_BYTES and is_writable(store.folder.parent):
        text = schema.model_dump_json().encode()
        with suppress(OSError, Denied):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, b"%d\n%b" % (google_crc32c.value(text), text))
    return schema
