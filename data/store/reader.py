"""An open store: the shards of one source, joined into one table of rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from reshuffle.buckets import Denied, Url
from reshuffle.data.columns.category import Categories, Vocabulary
from reshuffle.data.columns.field import Field, Spellings
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import crc_of, derive_key
from reshuffle.data.store.cache import Cache, fetch_indexes
from reshuffle.data.store.download import CachedFiles
from reshuffle.data.store.folder import is_writable
from reshuffle.data.store.in_place import InPlaceReader, can_stay_in_place
from reshuffle.data.store.index import Index
from reshuffle.data.store.manifest import Manifest, checksum
from reshuffle.data.store.mmap import MappedFiles
from reshuffle.data.store.pages import CheckedFiles
from reshuffle.data.store.parts import SourcePart, path_named
from reshuffle.data.store.records import join_doubles, remainder_name
from reshuffle.data.types import Array, Ids, Values, counting, spread
from reshuffle.errors import UserError, listed

_MOST_NOTES = 8
_MOST_SKIPPED_LISTED = 20


class Store:
    """Everything is mapped at once, so a later rebuild of the folder cannot affect it. Safe on several threads."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        sources: Sequence[SourcePart],
        config: DataConfig,
        notes: Sequence[str],
        cache: Cache,
        *,
        built: int,
    ) -> None:
        self.folder, self.manifest, self.schema = folder, manifest, manifest.contents
        self.built = built
        """How many parts of the source were read just now."""
        self._root, self._notes = sources[0].root, notes
        self._shards = shards = [shard for part in manifest.parts for shard in part.shards]
        self._rows = np.array([shard.rows for shard in shards])
        self._origins = [origin for part in manifest.parts for origin in part.origins]
        self._origin_starts = np.cumsum([0, *(rows for _, rows in self._origins)])
        firsts = np.cumsum([0, *(sum(rows for _, rows in part.origins) for part in manifest.parts)])
        self._skipped = np.array(
            [first + row for first, part in zip(firsts, manifest.parts, strict=False) for row in part.skipped], np.int64
        )
        self.file_starts = self._origin_starts - np.searchsorted(self._skipped, self._origin_starts)
        """The first row of each file, and then the number of rows."""

        self.vocabularies: dict[str, list[Vocabulary]] = {}
        """For each field of codes, those of all the shards, merged. Codes from `take` and `column` are theirs."""
        self._recodings = {x.name: self._merge_vocabularies(x) for x in self.schema.fields if isinstance(x, Categories)}
        recorded = [shard for shard in shards if shard.size]
        paths = [shard.records_path(folder) for shard in recorded]
        local = folder
        self._records: CheckedFiles
        if isinstance(folder, Url):
            self._records = CachedFiles(paths, shards, _damaged, cache)
            fetch_indexes(shards, folder, local := self._records.folder)
        else:
            checksums, trusted = [shard.checksums for shard in recorded], built == len(manifest.parts)
            self._records = CheckedFiles(MappedFiles.of(paths), checksums, _damaged, trusted=trusted)
        for shard in shards:
            if checksum(shard.index_path(local)) != shard.index_checksum:
                raise _damaged(shard.index_path(folder))
        self._index = Index([shard.index_path(local) for shard in shards], self._rows, self._recodings)
        self._record_bytes = 0
        if "start" in self._index:
            self._index["start"][:] += np.repeat(self._records.starts, self._rows)
        elif recorded:
            self._record_bytes = recorded[0].size // recorded[0].rows
            self._gaps = self._records.starts - (np.cumsum(self._rows) - self._rows) * self._record_bytes
        self._in_place = None
        if manifest.in_place:
            by_name = {source.name(file.path): file for source in sources for file in source.files}
            forms = {name: {shard.forms[name] for shard in shards} for name in shards[0].forms}
            agreed = {
                name: "steps" if "steps" in each else each.pop() if len(each) == 1 else ""
                for name, each in forms.items()
            }
            files = [by_name[name] for name, _ in self._origins]
            places = {name: self._index[name] for name in self._index.names if name.startswith(("end_", "size_"))}
            self._in_place = InPlaceReader(files, np.diff(self.file_starts), places, agreed, config)

    def __len__(self) -> int:
        return int(self.file_starts[-1])

    def _merge_vocabularies(self, field: Categories) -> tuple[Array, Ids] | None:
        """Return the merged code of every shard's codes, end to end, and where each shard's columns begin in that."""
        merged = self.vocabularies[field.name] = [Vocabulary(field.merging) for _ in range(field.width)]
        tables = [
            vocabulary.add(own, own.values())
            for shard in self._shards
            for vocabulary, own in zip(merged, shard.vocabularies[field.name], strict=True)
        ]
        if all(np.array_equal(table, np.arange(len(table))) for table in tables):
            return None
        return np.concatenate(tables), np.cumsum([0, *map(len, tables[:-1])]).reshape(len(self._shards), -1)

    def spellings(self, name: str) -> Spellings:
        return [vocabulary.spellings for vocabulary in self.vocabularies.get(name, ())]

    def column(self, name: str) -> Array:
        """Return, for every row, "hash" (of the inputs), "length_FIELD", or a fixed field that is no input.

        It is then kept in memory. `take` and `hashes` keep nothing.
        """
        column = self._index[name]
        return column[:, 0] if column.shape[1:] == (1,) else column

    def hashes(self, rows: Ids) -> Array:
        """Return 64 bits for each of `rows`, equal where the inputs are."""
        return self._index.take("hash", rows)

    def has(self, name: str) -> bool:
        return name in self._index

    def take(self, rows: Ids, field: Field, *, precise: bool = False) -> Values:
        """Return the values of `field` in `rows`, as new arrays. float64 is rounded, unless either is `precise`."""
        precise = (precise or field.precise) and field.dtype == np.float64
        if field.name in self._index:
            return Values(self._index.take(field.name, rows))
        lengths = self._index[f"length_{field.name}"].take(rows) if field.varying else None
        if self._in_place and can_stay_in_place(field):
            return self._in_place.take(rows, field, lengths, precise=precise)
        addresses = self._addresses(rows)

        def gather(name: str, dtype: str | np.dtype) -> Array:
            if lengths is None:
                return self._records.gather(addresses + self._shards[0].offsets[name], np.dtype(dtype), field.shape)
            starts = addresses + self._index[f"offset_{name}"].take(rows)
            return self._records.gather_runs(starts, lengths, np.dtype(dtype), field.shape)

        values = gather(field.name, "<f4" if field.dtype.kind == "f" else field.dtype)
        if precise:
            values = join_doubles(values, gather(remainder_name(field.name), "<i4"))
        elif self._recodings.get(field.name) is not None:
            shards = self._index.shard_of(rows)
            values = self._index.recoded(field.name, values, shards if lengths is None else np.repeat(shards, lengths))
        return Values(values, lengths)

    def take_windows(self, starts: Ids, window: int, field: Field) -> Array:
        """Return the `window` consecutive rows from each of `starts`, end to end, of a field of fixed size."""
        plain = self._record_bytes and field.name in self._shards[0].offsets and not field.precise
        plain = plain and self._recodings.get(field.name) is None
        if not plain or (
            len(self._shards) > 1 and (self._index.shard_of(starts) != self._index.shard_of(starts + window - 1)).any()
        ):
            return self.take(spread(starts, window), field).array
        addresses = self._addresses(starts) + self._shards[0].offsets[field.name]
        dtype = np.dtype("<f4") if field.dtype.kind == "f" else field.dtype
        return self._records.gather(addresses, dtype, field.shape, window, self._record_bytes)

    def _addresses(self, rows: Ids) -> Ids:
        if not self._record_bytes:
            return self._index["start"].take(rows)
        addresses: Ids = rows * self._record_bytes
        return addresses + self._gaps.take(self._index.shard_of(rows)) if len(self._shards) > 1 else addresses

    @contextmanager
    def reading(self, rows: Ids) -> Iterator[None]:
        """Raise, before and after the block, if the user's files that hold `rows` in place have changed."""
        if self._in_place:
            self._in_place.refuse_changes(rows)
        yield
        if self._in_place:
            self._in_place.refuse_changes(rows)

    def read_ahead(self, firsts: Ids, lasts: Ids) -> None:
        """Say that the rows from each of `firsts` to its last, and no others, will soon be taken."""
        if self._in_place:
            self._in_place.read_ahead(firsts, lasts)
        if self._records.paths:
            self._records.read_ahead(*self._spans(firsts, lasts))

    @property
    def streams(self) -> bool:
        """Whether the records are in a bucket, and too large for the cache."""
        return isinstance(self._records, CachedFiles) and self._records.streams

    def keep(self, rows: Ids) -> None:
        """Say that these ascending rows of a store that `streams` will be read again and again, apart from the rest."""
        assert isinstance(self._records, CachedFiles)
        self._records.keep(*self._spans(rows, rows))

    def _spans(self, firsts: Ids, lasts: Ids) -> tuple[Ids, Ids]:
        """Return the addresses at which ranges of rows begin and end."""
        shards, after = self._index.shard_of(lasts), np.minimum(lasts + 1, len(self) - 1)
        within = (self._index.shard_of(after) == shards) & (after > lasts)
        ends = np.where(within, self._addresses(after), (self._records.starts + self._records.sizes).take(shards))
        return self._addresses(firsts), ends

    @cached_property
    def source_paths(self) -> list[Path]:
        return [path_named(name, self._root) for name, _ in self._origins]

    @property
    def record_paths(self) -> list[Path]:
        """The TFRecord files that hold the rows."""
        return self.source_paths if self._in_place else [shard.records_path(self.folder) for shard in self._shards]

    @property
    def record_bytes(self) -> int:
        return int((self._in_place.mapped if self._in_place else self._records).sizes.sum())

    @property
    def read_bytes(self) -> int:
        """The records' size without the remainders, which an epoch seldom reads."""
        return self.manifest.plain_bytes or self.record_bytes - self._shards[0].remainder_bytes * len(self)

    @property
    def tally(self) -> dict[str, dict[str, int]]:
        """How many cells are "missing" or "infinite", by column."""
        counts: dict[str, dict[str, int]] = {}
        for key, count in sum((part.tally for part in self.manifest.parts), Counter[str]()).items():
            state, _, column = key.partition(":")
            counts.setdefault(state, {})[column] = count
        return counts

    @property
    def notes(self) -> list[str]:
        """What reading the source skipped, assumed or merged, in whole sentences."""
        parts = self.manifest.parts
        read = [note for part in parts for note in part.notes]
        notes = [*self._notes, *read[:_MOST_NOTES], *self.manifest.notes]
        notes += [f"There are {len(read) - _MOST_NOTES:,} more notes like these."] * (len(read) > _MOST_NOTES)
        if count := len(self._skipped):
            lines = [problem for part in parts for problem in part.problems][:_MOST_SKIPPED_LISTED]
            lines += [f"and {count - len(lines):,} more"] * (count > len(lines))
            notes.append("\n  ".join([f"Skipped {count:,} bad row{'s' * (count > 1)}:", *lines]))
        fields = [
            field.name
            for field in self.schema.with_role("input")
            if isinstance(field, Categories) and field.merging == "case"
        ]
        if merged := [
            f'"{first}" = "{other}"'
            for name in fields
            for each in self.vocabularies[name]
            for other, first in each.variants.items()
        ]:
            notes.append(f"Categories taken as one: {listed(merged)}. data.category_spelling: exact keeps them apart.")
        return notes

    @cached_property
    def fingerprint(self) -> str:
        """Equal for stores of equal rows, wherever and in whatever shards they were built."""
        parts: list[int | str] = [*self.file_starts.tolist(), crc_of(map(self.hashes, counting(len(self))))]
        for field in self.schema.fields:
            if field.role != "input":
                values = (self.take(rows, field).array for rows in counting(len(self)))
                parts += [
                    crc_of(values),
                    crc_of([self.column(f"length_{field.name}") if field.varying else np.array(0)]),
                ]
                parts += [word for words in self.spellings(field.name) for word in words]
        return f"{derive_key(*parts):016x}"

    def ids(self, rows: Ids) -> Ids:
        """Return the position of each row in its source, where skipped rows count too."""
        if not len(self._skipped):
            return rows
        return rows + np.searchsorted(self._skipped - np.arange(len(self._skipped)), rows, "right")

    def locate(self, position: int) -> str:
        """Return the file that has the row with this id and, if it holds several, the row's place there, from 1."""
        number = int(np.searchsorted(self._origin_starts, position, side="right")) - 1
        name, rows = self._origins[number]
        return f"{path_named(name, self._root)}" + f", row {position - self._origin_starts[number] + 1}" * (rows > 1)


def _damaged(path: Path) -> UserError:
    if is_writable(path.parent):
        with suppress(OSError, Denied):
            path.unlink(missing_ok=True)
            return UserError(f"{path}: was damaged, and has been removed. Start again, which rebuilds it.")
    return UserError(f"{path}: is damaged. Copy the records again, or set data.records_dir to rebuild them.")
