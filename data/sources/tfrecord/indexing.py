"""Hands parsed records to the store: as copies, or as an index of where they lie.

The index has, for a field of scalars or category codes, the column `values_FIELD`, since an offset would be
no smaller. For any other feature, number N of the plan, `end_N` and `size_N` place its message in the file.
"""

import numpy as np

from reshuffle.data.schema import Array, Field, Ids, Ragged, Schema, Values
from reshuffle.data.sources import Request
from reshuffle.data.sources.cells import Cells, Encoder, Where, as_words
from reshuffle.data.sources.features import label_and_keys, members_by_field, require
from reshuffle.data.sources.tfrecord.container import Chunk
from reshuffle.data.sources.tfrecord.decoding import RecordFeature, contents, decode, unpacked_bytes
from reshuffle.data.sources.tfrecord.example import Column, find_columns
from reshuffle.data.sources.tfrecord.inference import Plan
from reshuffle.data.sources.tfrecord.wire import BadRecord, Spans, refuse
from reshuffle.data.store import StoreWriter
from reshuffle.data.text import tokenise

_MOST_UNPACKED = 16 << 20


def columns_of(chunk: Chunk) -> dict[str, Column]:
    return find_columns(Spans.of_records(chunk.data, chunk.starts, chunk.stops))


def is_kept_in_index(field: Field, members: list[RecordFeature]) -> bool:
    return field.kind == "categories" or members[0].scalar


class Indexer:
    """One pass over the records, under one plan."""

    def __init__(self, request: Request, writer: StoreWriter, plan: Plan, *, in_place: bool) -> None:
        writer.restart(in_place=in_place)
        self.plan = plan
        self._request, self._writer, self._in_place = request, writer, in_place
        self._encoder = Encoder(request, plan.features)
        self._members = members_by_field(plan.features)
        self._numbers = {feature.name: number for number, feature in enumerate(plan.features)}
        self._names: set[str] = set()
        self._bare = {
            x.name for x in plan.features if not x.stepped and (x.stored == "float32" or x.coding in ("raw", "tensor"))
        }

    def add(self, chunk: Chunk, columns: dict[str, Column]) -> None:
        self._names.update(columns)
        if self._request.config.sequence is None:
            require(label_and_keys(self._request), sorted(columns), chunk.where(0), "feature")
        nothing = Spans.of_records(chunk.data, chunk.starts[:0], chunk.stops[:0])
        for name in [*self._numbers, *label_and_keys(self._request)]:
            columns.setdefault(name, Column(name, nothing, stepped=False))
        sizes = sum(unpacked_bytes(columns[x.name], x, len(chunk)) for x in self.plan.features)
        if len(chunk) == 1 or np.sum(sizes) <= _MOST_UNPACKED:
            self._add(chunk, columns)
            return
        step = max(1, _MOST_UNPACKED // int(np.max(sizes)))
        for first in range(0, len(chunk), step):
            part = chunk.part(first, step)
            try:
                self.add(part, columns_of(part))
            except BadRecord as error:
                raise BadRecord(first + error.row, str(error)) from None

    def _add(self, chunk: Chunk, columns: dict[str, Column]) -> None:
        values: Values = {field.name: self._field(field, chunk, columns) for field in self._encoder.fields}
        cells = {name: self._scalars(columns[name], len(chunk)) for name in label_and_keys(self._request)}
        self._writer.add(self._encoder.rows(len(chunk), values, cells, chunk.where), chunk.path)
        if not self._in_place:
            return
        for field in self._encoder.fields:
            if is_kept_in_index(field, self._members[field.name]):
                kept = values[field.name]
                self._writer.add_column(f"values_{field.name}", kept.values if isinstance(kept, Ragged) else kept)
            else:
                for feature in self._members[field.name]:
                    self._locate(feature, chunk, columns[feature.name])

    def _field(self, field: Field, chunk: Chunk, columns: dict[str, Column]) -> Array | Ragged:
        members, count = self._members[field.name], len(chunk)
        if field.text:
            texts = decode(columns[members[0].name], members[0].model_copy(update={"varying": False}), count)
            words = as_words(texts.cells)
            return tokenise([words.spellings[x] for x in words.places.tolist()], self._encoder.books[field.name][0])
        parts = [decode(columns[x.name], x, count, categories=field.kind == "categories") for x in members]
        cells, lengths = [part.cells for part in parts], parts[0].lengths
        if lengths is None:
            return self._encoder.encode(field, cells, chunk.where)
        for member, part in zip(members, parts, strict=True):
            problem = f'"{member.name}" and "{members[0].name}" differ in length, as they never do in training.'
            refuse(np.asarray(part.lengths) != lengths, np.arange(count), problem)
        return Ragged(self._encoder.encode(field, cells, _where_of_steps(chunk, lengths)), lengths)

    def _scalars(self, column: Column, count: int) -> Cells:
        """Return a label or a key, which is read as whatever it is stored as."""
        config, lists, name = self._request.config, column.lists, column.name
        stored = lists.kind or "float32"
        feature = RecordFeature(name=name, dtype=stored, stored=stored)
        if name in config.dtypes and stored == "string":
            feature = feature.model_copy(update={"dtype": config.dtypes[name], "coding": "raw"})
        elif name == config.label and config.task == "classification" and stored != "string":
            least = int(lists.counts.min(initial=2**31, where=lists.counts > 0)) if lists.kind else 1
            feature = feature.model_copy(update={"shape": (least,) if least > 1 else ()})  # one-hot, if anything
        if column.stepped or (lists.counts > max(feature.shape, default=1)).any():
            row = lists.rows[lists.counts.argmax()] if len(lists.rows) else column.messages.rows[0]
            raise BadRecord(row, f'"{name}" is a list, but a label or a key is one value a record.')
        return decode(column, feature, count).cells

    def _locate(self, feature: RecordFeature, chunk: Chunk, column: Column) -> None:
        messages, number = column.messages, self._numbers[feature.name]
        ends, sizes = chunk.starts.copy(), np.zeros(len(chunk), np.uint32)
        ends[messages.rows], sizes[messages.rows] = messages.ends, messages.sizes
        self._writer.add_column(f"end_{number}", ends + chunk.offset)
        self._writer.add_column(f"size_{number}", sizes)
        if feature.name in self._bare:
            runs = contents(column.lists, feature)
            runs = runs.pick(runs.sizes > 0)
            one_each = (feature.varying or len(runs) == len(chunk)) and np.diff(runs.rows).all()
            if not one_each or (runs.ends != ends[runs.rows]).any():
                self._bare.remove(feature.name)

    def finish(self, left_out: dict[str, str], notes: list[str]) -> Schema:
        """Return the schema. `reading["bare"]` names the features whose values always end their message."""
        needed = [x.name for x in self.plan.features if not x.optional]
        if self._names:
            require(
                [*label_and_keys(self._request), *needed],
                sorted(self._names),
                self._request.paths[0],
                "feature",
            )
        return self._encoder.schema(left_out, notes, bare=sorted(self._bare))


def _where_of_steps(chunk: Chunk, lengths: Ids) -> Where:
    return lambda step: chunk.where(int(np.searchsorted(np.cumsum(lengths), step, side="right")))
