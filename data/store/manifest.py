"""What a store's folder holds, and whether that is still whole and current."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import google_crc32c
from pydantic import ValidationError

from reshuffle.buckets import Url
from reshuffle.data.columns.schema import Schema
from reshuffle.data.hashing import derive_key
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.store.folder import is_writable, write_whole
from reshuffle.data.store.pages import page_checksums
from reshuffle.data.types import Stored

log = logging.getLogger(__name__)

STORE_VERSION = 2
MANIFEST = "manifest.json"


class Shard(Stored):
    """A file of records, and an index with a row for each."""

    name: str
    rows: int
    size: int
    """Of the records. There are none where all the inputs are read in place."""
    checksums: bytes
    """Of each page of the records."""
    index_size: int
    index_checksum: int
    offsets: dict[str, int]
    """Of each fixed feature, from the start of its record."""
    remainder_bytes: int
    vocabularies: dict[str, tuple[dict[str, int], ...]]
    """For each column of a field of codes: the spellings in the order of their codes, and how often each comes."""
    forms: dict[str, str]
    """For each column that is read in place: the dtype if it needs no parsing, "steps" for a feature list, or ""."""
    stamp: str = ""

    def records_path(self, folder: Path) -> Path:
        return folder / f"{self.name}.tfrecord"

    def index_path(self, folder: Path) -> Path:
        return folder / f"{self.name}.index"

    def paths(self, folder: Path) -> list[Path]:
        return [self.index_path(folder), *[self.records_path(folder)] * bool(self.size)]

    def stamped(self, folder: Path) -> Self:
        if isinstance(folder, Url):  # an object is checked as it is fetched
            return self
        return self.model_copy(update={"stamp": stamp_of([SourceFile.at(path) for path in self.paths(folder)])})

    def verified(self, folder: Path, sizes: Mapping[Path, int]) -> Self | None:
        """Return this shard if it is whole, given the `sizes` of the folder's files. It is read only if those were
        touched since it was last stamped."""
        now, whole = (
            self,
            all(sizes.get(x) == n for x, n in zip(self.paths(folder), (self.index_size, self.size), strict=False)),
        )
        try:
            if whole and (now := self.stamped(folder)).stamp != self.stamp:
                whole = checksum(self.index_path(folder)) == self.index_checksum
                if whole and self.size and is_writable(folder):  # otherwise `Store` checks what it reads
                    whole = page_checksums(self.records_path(folder)) == self.checksums
        except FileNotFoundError:
            whole = False
        if not whole:
            log.warning("%s is damaged or gone, so it is being rebuilt.", folder / self.name)
        return now if whole else None


class Part(Stored):
    """What was made of one or more consecutive files of the source."""

    key: str
    """Of the files' names and sizes."""
    stamp: str
    digest: str
    """Of their contents, which decides where the stamp differs, as it does after a copy."""
    linked: tuple[str, ...] = ()
    """The images that its cells name. `stamp` and `digest` take them in."""
    schema_key: int = 0
    origins: tuple[tuple[str, int], ...] = ()
    """Each file's name, from the source's folder, and how many of its rows were read."""
    shards: tuple[Shard, ...] = ()
    skipped: tuple[int, ...] = ()
    """The positions of its bad rows."""
    problems: tuple[str, ...] = ()
    """What is wrong with the first of those."""
    tally: Counter[str] = Counter()
    notes: tuple[str, ...] = ()

    def survey_path(self, folder: Path) -> Path:
        return folder / f"part-{self.key}-{self.digest[:8]}.survey"

    def paths(self, folder: Path) -> list[Path]:
        return [self.survey_path(folder), *(path for shard in self.shards for path in shard.paths(folder))]


class Manifest(Stored):
    """Written last: a folder without one is an unfinished build. It names no absolute path, so a store can move."""

    version: int = STORE_VERSION
    reference_key: int
    """Of the schema that the files had to match, or 0."""
    contents: Schema
    in_place: bool
    plain_bytes: int = 0
    """The size of the source, if that is uncompressed TFRecords. Their order is the same wherever they lie."""
    parts: tuple[Part, ...]
    left_out: dict[str, str]
    notes: tuple[str, ...]
    seal: int = 0
    """CRC-32C of all the above."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return the manifest of a finished store, unless it is damaged."""
        try:
            manifest = cls.model_validate_json((folder / MANIFEST).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None
        return manifest if manifest.seal == manifest._checksum() else None

    def write(self, folder: Path) -> None:
        write_whole(folder / MANIFEST, self.model_copy(update={"seal": self._checksum()}).model_dump_json().encode())

    def _checksum(self) -> int:
        return int(google_crc32c.value(self.model_dump_json(exclude={"seal"}).encode()))


def stamp_of(files: Iterable[SourceFile]) -> str:
    return f"{derive_key(*(file.stamp for file in files)):016x}"


def digest_of(files: Iterable[SourceFile]) -> str:
    """An object's stamp comes from its contents already."""
    digests = (checksum(x.path) if x.stamp and not isinstance(x.path, Url) else x.stamp for x in files)
    return f"{derive_key(*digests):016x}"


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 19):
            crc = google_crc32c.extend(crc, block)
    return crc
