"""A folder of pictures for each class. They are decoded and resized once, into the store."""

import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import MOST_CLASSES, Codebook, Field, Rows, Schema
from reshuffle.data.sources import Request
from reshuffle.data.sources.finding import find_files
from reshuffle.data.sources.pictures import DEFAULT_SIZE, decode_all, is_picture
from reshuffle.data.store import StoreWriter
from reshuffle.errors import UserError, listed

# HEIC cannot be decoded. It is here so that such photographs are named, and not passed over.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif"),
}
_SPLIT_NAME = re.compile(r"(?i)(.*[^a-z])?(train(ing)?|val|valid(ation)?|dev|eval|test(ing)?|pred)(set)?([^a-z].*)?")
_CHUNK_BYTES = 4 << 20
_MOST_NAMED = 200


def _wanted(path: Path) -> bool:
    if suffix := path.suffix:
        return suffix.lower() in _SUFFIXES
    with path.open("rb") as file:
        return is_picture(file.read(16))


def find(paths: Sequence[Path], config: DataConfig) -> list[Path]:
    return find_files(paths, _wanted, "pictures")


def _others(paths: Sequence[Path]) -> list[Path]:
    """Return the files that lie among the pictures, but are none."""
    others = set()

    def note(path: Path) -> bool:
        if not _wanted(path):
            others.add(path)
        return True

    find_files(paths, note, "pictures")
    return sorted(others)


def read(request: Request, writer: StoreWriter) -> Schema:
    like = request.like
    shape = like.fields[0].shape if like else (*(request.config.image_size or DEFAULT_SIZE), 3)
    book = Codebook(like.labels if like else ())
    files, notes = list(request.files), []
    if others := _others(request.paths):
        notes.append(f"Skipped {_count(others)} of other kinds than pictures: {_names(others)}.")
    if request.labelled:
        classes = _classes(request)
        if strays := [file for file in files if file not in classes]:
            notes.append(f"Skipped {_count(strays)} in no class folder: {_names(strays)}.")
        files = list(classes)
        labels = book.codes(list(classes.values())).astype(np.float32)
    else:
        labels = np.full(len(files), np.nan, np.float32)

    unreadable: list[str] = []
    step = max(8, min(4096, _CHUNK_BYTES // math.prod(shape)))
    for first in range(0, len(files), step):
        chunk = files[first : first + step]
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata and sizes that we refuse
            pixels, problems = decode_all(chunk, shape)
        unreadable += [f"  {chunk[number]}: {problem}" for number, problem in problems.items()]
        if not unreadable:
            writer.add(Rows({"pixels": pixels}, labels[first : first + step]), chunk)
    if unreadable:
        rest = [f"  and {len(unreadable) - _MOST_NAMED:,} more"] if len(unreadable) > _MOST_NAMED else []
        heading = f"{request.paths[0]}: {_count(unreadable)} cannot be read. Remove or replace:"
        raise UserError("\n".join([heading, *unreadable[:_MOST_NAMED], *rest]))
    field = Field(name="pixels", kind="pixels", shape=shape, columns=("image",))
    return Schema(fields=(field,), labels=book.spellings, notes=tuple(notes))


def _count(files: Sequence[object]) -> str:
    return "1 file" if len(files) == 1 else f"{len(files):,} files"


def _names(files: Sequence[Path]) -> str:
    return listed((file.name for file in files), 4)


def _classes(request: Request) -> dict[Path, str]:
    """Return the class of each picture that has one: the first folder below the path that was given."""
    classes: dict[Path, str] = {}
    for path in request.paths:
        root = next(folder for folder in (path, *path.parents) if folder.is_dir()).parts
        mine = request.files if len(request.paths) == 1 else find([path], request.config)
        below = {file: file.parts[len(root)] for file in mine if len(file.parts) > len(root) + 1}
        # With no folders below it, a path is itself a class: one of a list, or one that training had.
        is_class = root[-1] in request.like.labels if request.like else len(request.paths) > 1
        if not below and not is_class:
            raise UserError(f"{path}: the pictures have no classes. Put them in a folder for each class.")
        classes |= below or dict.fromkeys(mine, root[-1])
    classes = {file: classes[file] for file in request.files if file in classes}
    names = sorted(set(classes.values()))
    if len(names) > MOST_CLASSES:
        raise UserError(f"{request.paths[0]}: {len(names):,} classes are past the limit of {MOST_CLASSES:,}.")
    if all(map(_SPLIT_NAME.fullmatch, names)) and not (request.like and set(names) <= set(request.like.labels)):
        raise UserError(
            f"{request.paths[0]}: its folders ({listed(names)}) are splits, not classes. "
            "Give them as data.path, data.validation_path and data.test_path."
        )
    return classes
