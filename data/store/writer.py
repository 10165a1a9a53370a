"""Writes one shard: its records, its index, and its own codes for categories."""

from collections import defaultdict
from math import prod
from pathlib import Path

import google_crc32c
import numpy as np

from reshuffle.data.columns.category import Categories, Vocabulary
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.schema import Schema
from reshuffle.data.store.folder import publish
from reshuffle.data.store.in_place import can_stay_in_place, location_names
from reshuffle.data.store.manifest import Shard, checksum
from reshuffle.data.store.pages import page_checksums
from reshuffle.data.store.records import encode_records
from reshuffle.data.store.rows import Rows
from reshuffle.data.types import Array, Values

SHARD_BYTES = 256 << 20


class ShardWriter:
    """The records hold the inputs and the targets. The index holds what is needed of every row at once: its hash,
    the fields of fixed size that are no inputs, and the lengths and places of the others."""

    def __init__(self, folder: Path, scratch: Path, name: str, schema: Schema, *, in_place: bool) -> None:
        """`name` begins those of its files, which end in their checksum."""
        self._folder, self._name, self._schema, self._in_place = folder, name, schema, in_place
        self._records_path, self._index_path = scratch / "records", scratch / "index"
        self._offsets: dict[str, int] = {}
        self._remainder_bytes = 0
        self._index: dict[str, list[Array]] = defaultdict(list)
        self._forms: dict[str, str] = {}
        self._vocabularies = {
            field.name: [Vocabulary() for _ in range(field.width)]
            for field in schema.fields
            if isinstance(field, Categories)
        }
        self._bytes = self._index_bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes + self._index_bytes >= SHARD_BYTES

    def add(self, rows: Rows) -> None:
        index: dict[str, Array] = {"hash": rows.hashes}
        recorded, needed = {}, False
        for field in self._schema.fields:
            values = self._coded(field, rows.values[field.name])
            if values.lengths is not None:
                index[f"length_{field.name}"] = values.lengths
            if self._in_place and can_stay_in_place(field):
                index |= self._located(field, rows)
            elif field.role == "input" or field.varying:
                recorded[field.name], needed = values, True
            else:
                index[field.name] = values.array
                if field.role == "target":  # a class too is a float, which any reader of Examples can parse
                    recorded[field.name] = Values(
                        values.array.astype("<f4") if field.dtype.kind == "i" else values.array
                    )
        if needed:
            index |= self._write(recorded)
        for name, column in index.items():
            self._index[name].append(column)
            self._index_bytes += column.nbytes

    def _coded(self, field: Field, values: Values) -> Values:
        """Return a batch's own codes as this shard's."""
        if field.name not in self._vocabularies:
            return values
        vocabularies = self._vocabularies[field.name]
        columns = values.array.reshape(-1, len(vocabularies)).T.copy()
        for codes, vocabulary, words in zip(columns, vocabularies, values.spellings, strict=True):
            counts, table = np.bincount(codes, minlength=len(words)), np.zeros(len(words), np.int32)
            used = np.flatnonzero(counts)
            table[used] = vocabulary.add([words[code] for code in used.tolist()], counts[used].tolist())
            codes[:] = table[codes]
        return Values(np.ascontiguousarray(columns.T).reshape(values.array.shape), values.lengths)

    def _located(self, field: Field, rows: Rows) -> dict[str, Array]:
        assert rows.batch.locate
        index: dict[str, Array] = {}
        for name, (end, size) in location_names(field).items():
            index[end], index[size], bare = rows.batch.locate(rows.batch.names.get(name) or name)
            if bare and not field.varying and index[size].min() <= prod(field.columns[name]) * np.dtype(bare).itemsize:
                bare = ""  # some record lacks it
            form = bare if self._forms.get(name, bare) == bare else ""
            self._forms[name] = "steps" if name in rows.batch.steps or self._forms.get(name) == "steps" else form
        return index

    def _write(self, fields: dict[str, Values]) -> dict[str, Array]:
        """Append records, and return the columns of the index that reading them back needs."""
        records = encode_records(fields)
        with self._records_path.open("ab") as file:
            file.write(records.framed.data)
        self._offsets, self._remainder_bytes = records.offsets, records.remainder_bytes
        starts, self._bytes = self._bytes + np.cumsum(records.sizes) - records.sizes, self._bytes + len(records.framed)
        index = {f"offset_{name}": offsets.astype(np.int32) for name, offsets in records.varying_offsets.items()}
        return index | {"start": starts} if index else {}

    def finish(self) -> Shard:
        columns = {name: np.concatenate(parts) for name, parts in self._index.items()}
        index = np.empty(len(columns["hash"]), [(name, x.dtype, x.shape[1:]) for name, x in columns.items()])
        for name, column in columns.items():
            index[name] = column
        with self._index_path.open("wb") as file:
            np.save(file, index)
        checksums = page_checksums(self._records_path) if self._bytes else b""
        index_checksum = checksum(self._index_path)
        shard = Shard(
            # One name means one content, so builders that work at once never spoil each other's files.
            name=f"{self._name}-{google_crc32c.extend(index_checksum, checksums):08x}",
            rows=len(index),
            size=self._bytes,
            checksums=checksums,
            index_size=self._index_path.stat().st_size,
            index_checksum=index_checksum,
            offsets=self._offsets,
            remainder_bytes=self._remainder_bytes,
            vocabularies={
                name: tuple(dict(zip(each.spellings, each.counts, strict=True)) for each in vocabularies)
                for name, vocabularies in self._vocabularies.items()
            },
            forms=self._forms,
        )
        for written, path in zip((self._index_path, self._records_path), shard.paths(self._folder), strict=False):
            publish(written, path)
        return shard.stamped(self._folder)
