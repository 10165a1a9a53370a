"""`format: images`: a folder of images for each class. A row is a file's bytes, and the name of its folder."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from reshuffle.buckets import Url, threads_for
from reshuffle.data.sources.batch import BATCH_BYTES, Request, SourceBatch
from reshuffle.data.sources.files import SourceFile, find_files
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.threads import prefetch
from reshuffle.data.types import MOST_RECORD_BYTES
from reshuffle.errors import UserError, listed

IMAGE, LABEL = "image", "label"
# HEIC cannot be decoded. It is here so that such photographs are named, and not passed over.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif"),
}
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*|.{4}ftypavif",
    re.DOTALL,
)
_FEWEST_IN_A_BATCH = 8  # so that every core has some to decode


def is_image(start: bytes) -> bool:
    """Whether `start`, the first 16 bytes or more of something, is that of an encoded image."""
    return _SIGNATURE.match(start) is not None


def _is_image_file(path: Path) -> bool:
    if suffix := path.suffix:
        return suffix.lower() in _SUFFIXES
    with path.open("rb", buffering=0) as file:
        return is_image(file.read(16))


def find(paths: Sequence[Path], notes: list[str] | None = None) -> list[SourceFile]:
    others: list[Path] = []

    def wanted(file: SourceFile) -> bool:
        others.extend([] if (found := _is_image_file(file.path)) else [file.path])
        return found

    files = find_files(paths, wanted, "images")
    if others and notes is not None:
        notes.append(f"Skipped {_count(others)} of other kinds than images: {_names(sorted(others))}.")
    return sorted(files, key=lambda file: file.path.parts)  # letter by letter, as released ids and splits go


def with_classes(files: Sequence[SourceFile], notes: list[str], *, held_out: bool) -> list[SourceFile]:
    """Return the images that have a class: the first folder below the path that was given.

    With no folders below it, a path is itself a class: one of a list, or of held-out files.
    """
    roots, parents = {file.root for file in files}, {file.root for file in files if file.folders}
    if not parents and len(roots) == 1 and not held_out:
        raise UserError(f"{files[0].root}: the images have no classes. Put them in a folder for each class.")
    if strays := [file.path for file in files if file.root in parents and not file.folders]:
        notes.append(f"Skipped {_count(strays)} in no class folder: {_names(strays)}.")
    files = [file for file in files if file.folders or file.root not in parents]
    names = Counter(name for _, name in {(file.root, (*file.folders, file.root.name)[0]) for file in files})
    if len(names) == 1 and not held_out and len({file.folders[1] for file in files if file.folders[1:]}) > 1:
        inner = files[0].root / files[0].folders[0]
        raise UserError(f"{files[0].root}: has only one class folder. If {inner} holds the classes, give that path.")
    if twins := sorted(str(root) for root in roots - parents if names[root.name] > 1):
        raise UserError(
            f"{twins[0]}: another of the given folders has the same name. If they are one class, give their parent "
            "folders as the paths. If they are two, rename one."
        )
    if shared := sorted(name for name, count in names.items() if count > 1):
        notes.append(f"Folders of one name under different paths are taken as one class: {listed(shared)}.")
    return [replace(file, columns={LABEL: (*file.folders, file.root.name)[0]}) for file in files]


def read(files: Sequence[SourceFile], request: Request) -> Iterator[SourceBatch]:
    first = size = 0
    for stop, file in enumerate(files, 1):
        size += file.size
        if stop == len(files) or size > BATCH_BYTES * (1 if stop - first >= _FEWEST_IN_A_BATCH else 16):
            yield _batch(files[first:stop])
            first, size = stop, 0


def _batch(files: Sequence[SourceFile]) -> SourceBatch:
    paths = [file.path for file in files]
    contents = list(prefetch(_contents, files, threads_for(paths[0])))
    too_large = f"is past the limit of {MOST_RECORD_BYTES >> 20} MiB."
    problems = {row: too_large for row, each in enumerate(contents) if each is None}
    columns = {IMAGE: pa.array(contents, pa.large_binary())}
    columns |= {name: pa.array([file.columns[name] for file in files]) for name in files[0].columns}
    names = ColumnNames(list(columns), files[0].root)
    return SourceBatch(pa.record_batch(columns), names, paths, lambda row: str(paths[row]), problems=problems)


def _contents(file: SourceFile) -> bytes | None:
    if file.size > MOST_RECORD_BYTES:
        return None
    if isinstance(file.path, Url):
        return file.path.read_bytes(0, file.size)
    with file.path.open("rb", buffering=0) as raw:
        return raw.read()


def _count(files: Sequence[Path]) -> str:
    return "1 file" if len(files) == 1 else f"{len(files):,} files"


def _names(files: Sequence[Path]) -> str:
    return listed((file.name for file in files), 4)
