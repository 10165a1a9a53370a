"""What a store's folder holds, and whether that is still whole and current."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import google_crc32c
from pydantic import ValidationError

from reshuffle.data.columns.schema import Schema
from reshuffle.data.hashing import derive_key
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.types import Stored
from reshuffle.files import atomic_write

log = logging.getLogger(__name__)

STORE_VERSION = 2
MANIFEST = "manifest.json"


class Block(Stored):
    """Consecutive records, a few megabytes of them."""

    rows: int
    size: int
    checksum: int


class Shard(Stored):
    """A file of records, and an index with a row for each."""

    name: str
    rows: int
    blocks: tuple[Block, ...]
    """There are none where all the inputs are read in place."""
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
        return [self.index_path(folder), *[self.records_path(folder)] * bool(self.blocks)]

    def stamped(self, folder: Path) -> Self:
        return self.model_copy(update={"stamp": stamp_of([SourceFile.at(path) for path in self.paths(folder)])})

    def verified(self, folder: Path) -> Self | None:
        """Return this shard if it is whole. It is read only if its files were touched since it was last stamped."""
        try:
            now, size = self.stamped(folder), sum(block.size for block in self.blocks)
            whole = not self.blocks or self.records_path(folder).stat().st_size == size
            if whole and now.stamp != self.stamp:
                whole = checksum(self.index_path(folder)) == self.index_checksum
                if whole and self.blocks and is_writable(folder):  # otherwise `Store` checks what it reads
                    with self.records_path(folder).open("rb") as file:
                        whole = all(google_crc32c.value(file.read(x.size)) == x.checksum for x in self.blocks)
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
        return folder / f"part-{self.key}.survey"

    def paths(self, folder: Path) -> list[Path]:
        return [self.survey_path(folder), *(path for shard in self.shards for path in shard.paths(folder))]


class Manifest(Stored):
    """Written last: a folder without one is an unfinished build. It names no absolute path, so a store can move."""

    version: int = STORE_VERSION
    reference_key: int
    """Of the schema that the files had to match, or 0."""
    contents: Schema
    in_place: bool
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
        with atomic_write(folder / MANIFEST) as scratch:
            scratch.write_text(self.model_copy(update={"seal": self._checksum()}).model_dump_json(), encoding="utf-8")

    def _checksum(self) -> int:
        return int(google_crc32c.value(self.model_dump_json(exclude={"seal"}).encode()))


def stamp_of(files: Iterable[SourceFile]) -> str:
    return f"{derive_key(*(file.stamp for file in files)):016x}"


def digest_of(files: Iterable[SourceFile]) -> str:
    return f"{derive_key(*(checksum(file.path) if file.stamp else '' for file in files)):016x}"


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 19):
            crc = google_crc32c.extend(crc, block)
    return crc


def is_writable(folder: Path) -> bool:
    """Root may write anywhere, but a folder that was made read-only is left alone."""
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)
