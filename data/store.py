"""A store: the rows of one source, with a few columns that are needed whole, under a manifest."""

from functools import cached_property
from pathlib import Path
from typing import Protocol

import google_crc32c
import numpy as np

from reshuffle.data.hashing import derive_key, hash_rows, mix
from reshuffle.data.mapped import MappedFiles
from reshuffle.data.records import Layout, RecordReader, RecordWriter
from reshuffle.data.schema import MOST_RECORD_BYTES, Array, Field, Ids, Ragged, Rows, Schema, Stored
from reshuffle.errors import UserError

STORE_VERSION = 1
MANIFEST = "manifest.json"


class SourceFile(Stored):
    path: Path
    rows: int


class Manifest(Stored):
    """Written last: a folder without one is an unfinished build."""

    version: int
    sources_digest: str
    """Of the sources' names, sizes and times when they were read."""
    files: tuple[SourceFile, ...]
    contents: Schema
    layout: Layout | None
    """None where the records are the user's own, indexed where they lie."""
    columns: dict[str, str]
    """The dtype of each `NAME.column` file."""
    checksums: dict[str, int]
    """CRC-32C of every other file in the folder."""
    seal: int = 0
    """CRC-32C of all the above."""

    def sealed(self) -> "Manifest":
        return self.model_copy(update={"seal": google_crc32c.value(self.model_dump_json(exclude={"seal"}).encode())})


class Reader(Protocol):
    """Random access to rows. Safe to call from several threads."""

    def take(self, rows: Ids, field: Field) -> Array | Ragged:
        """Return the values of `field` in `rows`, as new arrays that the caller may change."""

    def read_ahead(self, first: int, last: int) -> None:
        """Say that the rows from `first` to `last` will soon be taken."""


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 19):
            crc = google_crc32c.extend(crc, block)
    return crc


class StoreWriter:
    """What a source hands its rows to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._records: RecordWriter | None = None
        self.restart()

    def restart(self, *, in_place: bool = False) -> None:
        """Forget all that was added. With `in_place`, rows are indexed from now on, but not copied."""
        self.flush()
        for path in self.folder.iterdir():
            path.unlink()
        self._records = None if in_place else RecordWriter(self.folder)
        self._columns: dict[str, str] = {}
        self._files: dict[Path, int] = {}

    def add(self, rows: Rows, origin: Path | list[Path]) -> None:
        """Append `rows`, which come from the one file `origin`, or each from a file of its own."""
        count = len(rows.label)
        for path in origin if isinstance(origin, list) else [origin]:
            self._files[path] = self._files.get(path, 0) + (1 if isinstance(origin, list) else count)
        if not count:
            return
        hashes = np.zeros(count, np.uint64)
        for name, values in rows.values.items():
            if isinstance(values, Ragged):
                self.add_column(f"length_{name}", values.lengths)
            elif values[0].nbytes > MOST_RECORD_BYTES:
                raise UserError(f"{path}: one row of {name} is past the limit of {MOST_RECORD_BYTES >> 20} MiB.")
            hashes = mix(hashes) ^ hash_rows(values)
        index = self._records.write({**rows.values, "label": rows.label}) if self._records else {}
        columns: dict[str, Array] = {"hash": hashes, "label": rows.label, **rows.keys, **index}
        for name, column in columns.items():
            self.add_column(name, column)

    def add_column(self, name: str, values: Array) -> None:
        """Append to a flat array that `Store.column(name)` will give back."""
        dtype = self._columns.setdefault(name, values.dtype.str)
        with (self.folder / f"{name}.column").open("ab") as file:
            file.write(np.ascontiguousarray(values, dtype).data)

    def flush(self) -> None:
        if self._records:
            self._records.flush()

    def finish(self, schema: Schema, sources_digest: str) -> Manifest:
        self.flush()
        return Manifest(
            version=STORE_VERSION,
            sources_digest=sources_digest,
            files=tuple(SourceFile(path=path, rows=rows) for path, rows in self._files.items()),
            contents=schema,
            layout=self._records.layout if self._records else None,
            columns=self._columns,
            checksums={path.name: checksum(path) for path in sorted(self.folder.iterdir())},
        ).sealed()


class Store:
    """An open store. Everything is mapped at once, so a later rebuild of the folder cannot affect it."""

    def __init__(self, folder: Path, manifest: Manifest, *, reused: bool) -> None:
        self.folder = folder
        self.manifest = manifest
        self.schema = manifest.contents
        self.reused = reused
        self.file_starts = np.cumsum([0, *(file.rows for file in manifest.files)])
        mapped = MappedFiles([folder / f"{name}.column" for name in manifest.columns])
        self._columns = {
            name: mapped.bytes[start : start + size].view(dtype)
            for (name, dtype), start, size in zip(manifest.columns.items(), mapped.starts, mapped.sizes, strict=True)
        }
        self.reader: Reader
        if manifest.layout:
            self.reader = RecordReader(self, manifest.layout)
        else:
            from reshuffle.data.sources.tfrecord.reader import InPlaceReader

            self.reader = InPlaceReader(self)

    def __len__(self) -> int:
        return int(self.file_starts[-1])

    def column(self, name: str) -> Array:
        """Return "label", "hash" (of the features), a key role, or "length_FIELD" for every row. Read-only."""
        return self._columns[name]

    @cached_property
    def record_paths(self) -> list[Path]:
        """The TFRecord files that hold the rows."""
        if self.manifest.layout:
            return [self.folder / name for name in self.manifest.checksums if name.endswith(".tfrecord")]
        return [file.path for file in self.manifest.files]

    @cached_property
    def record_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.record_paths)

    @property
    def fingerprint(self) -> str:
        """Equal for stores of equal rows, wherever and whenever they were built."""
        names = [f"{name}.column" for name in ("hash", "label", "sequence", "time", "group")]
        spellings = [word for field in self.schema.fields for words in field.spellings for word in words]
        sums = [self.manifest.checksums.get(name, "") for name in names]
        return f"{derive_key(*sums, *self.file_starts.tolist(), *self.schema.labels, *spellings):016x}"

    def locate(self, row: int) -> str:
        """Return the file that `row` came from and, if it holds several, the row's place there, from 1."""
        number = int(np.searchsorted(self.file_starts, row, side="right")) - 1
        file = self.manifest.files[number]
        return f"{file.path}, row {row - self.file_starts[number] + 1}" if file.rows > 1 else str(file.path)
