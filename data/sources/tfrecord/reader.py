"""Random access to other people's TFRecord files, through the index that `indexing` made of them."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.data.mapped import MappedFiles
from reshuffle.data.schema import Array, Field, Ids, Ragged, steps_within
from reshuffle.data.sources.cells import as_floats, side_by_side
from reshuffle.data.sources.features import members_by_field
from reshuffle.data.sources.tfrecord.decoding import RecordFeature, decode
from reshuffle.data.sources.tfrecord.example import Column
from reshuffle.data.sources.tfrecord.indexing import is_kept_in_index
from reshuffle.data.sources.tfrecord.wire import BadRecord, Spans
from reshuffle.errors import UserError

if TYPE_CHECKING:
    from reshuffle.data.store import Store

_PARSED_AT_ONCE = 2 << 20


class InPlaceReader:
    """Implements `store.Reader` over the source files themselves, mapped read-only."""

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._files = MappedFiles(store.record_paths)
        features = [RecordFeature(**feature) for feature in store.schema.reading["features"]]
        self._numbers = {feature.name: number for number, feature in enumerate(features)}
        self._members = members_by_field(features)
        self._bare = set(store.schema.reading["bare"])
        self._located = [name for name, n in self._numbers.items() if f"end_{n}" in store.manifest.columns]

    @cached_property
    def _first_steps(self) -> dict[str, Ids]:
        """Where each row begins among the kept codes of each varying field."""
        kept = (field for field in self._store.schema.fields if field.varying and field.kind == "categories")
        lengths = {field.name: self._store.column(f"length_{field.name}") for field in kept}
        return {name: np.cumsum(column) - column for name, column in lengths.items()}

    def take(self, rows: Ids, field: Field) -> Array | Ragged:
        members = self._members[field.name]
        lengths = self._store.column(f"length_{field.name}")[rows] if field.varying else None
        if is_kept_in_index(field, members):
            places = rows
            if lengths is not None:
                places = np.repeat(self._first_steps[field.name][rows], lengths) + steps_within(lengths)
            values = self._store.column(f"values_{field.name}").reshape(-1, *field.shape).take(places, axis=0)
        else:
            parts = [self._values(rows, feature, lengths) for feature in members]
            values = side_by_side([as_floats(x) for x in parts] if field.kind == "numbers" else parts, field)
        return values if lengths is None else Ragged(values, lengths)

    def _ends(self, rows: Ids, name: str) -> Ids:
        ends: Ids = self._store.column(f"end_{self._numbers[name]}").take(rows)
        if len(self._files.starts) > 1:
            ends += self._files.starts.take(np.searchsorted(self._store.file_starts, rows, side="right") - 1)
        return ends

    def _messages(self, rows: Ids, name: str) -> Spans:
        ends = self._ends(rows, name)
        sizes = self._store.column(f"size_{self._numbers[name]}").take(rows)
        return Spans.of_records(self._files.bytes, ends - sizes, ends)

    def _values(self, rows: Ids, feature: RecordFeature, lengths: Ids | None) -> Array:
        if feature.name not in self._bare:
            return self._parse(rows, feature)
        dtype = np.dtype(feature.dtype).newbyteorder("<")
        ends, width = self._ends(rows, feature.name), dtype.itemsize * math.prod(feature.shape)
        if lengths is None:
            return self._files.gather(ends - width, dtype, feature.shape)
        return self._files.gather_runs(ends - lengths * width, lengths, dtype, feature.shape)

    def _parse(self, rows: Ids, feature: RecordFeature) -> Array:
        messages = self._messages(rows, feature.name)
        cuts = np.flatnonzero(np.diff(np.cumsum(messages.sizes) // _PARSED_AT_ONCE)) + 1
        parts = []
        for group in np.split(np.arange(len(rows)), cuts):
            spans = Spans.of_records(messages.data, messages.begins[group], messages.ends[group])
            try:
                cells = decode(Column(feature.name, spans, feature.stepped), feature, len(group)).cells
            except BadRecord as error:
                where = self._store.locate(int(rows[group[error.row]]))
                raise UserError(f"{where}: has changed since it was indexed. Start again.") from None
            parts.append(as_floats(cells) if isinstance(cells, np.ma.MaskedArray) else np.asarray(cells))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def read_ahead(self, first: int, last: int) -> None:
        spans = [self._messages(np.array([first, last]), name) for name in self._located]
        if spans:
            self._files.read_ahead(min(int(x.begins[0]) for x in spans), max(int(x.ends[1]) for x in spans))
