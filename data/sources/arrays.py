"""`format: arrays`: `.npz` files, or folders of `.npy` files. The first axis of each array counts the rows."""

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from reshuffle.buckets import Url
from reshuffle.data.sources.batch import Request, SourceBatch, nested
from reshuffle.data.sources.files import SourceFile, find_files
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.types import MOST_RECORD_BYTES, Array
from reshuffle.errors import UserError, listed

_BATCH_BYTES = 2 << 20  # groups are numbered batch by batch, so released splits depend on this
_LOADED_WHOLE = 32 << 20
# NumPy parses a header as a Python literal, and zipfile raises RuntimeError for a password.
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TypeError, MemoryError, OverflowError)
_UNREADABLE = (*_DAMAGE, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def find(paths: Sequence[Path]) -> list[SourceFile]:
    files = find_files(paths, lambda file: file.path.suffix.lower() in (".npz", ".npy"), ".npz or .npy files")
    first = {origin_of(file): place for place, file in reversed([*enumerate(files)])}
    return sorted(files, key=lambda file: first[origin_of(file)])


def origin_of(file: SourceFile) -> Path:
    """Return what holds whole rows: an archive, or the folder of an `.npy` file."""
    return file.path.parent if file.path.suffix.lower() == ".npy" else file.path


def read(files: Sequence[SourceFile], request: Request) -> Iterator[SourceBatch]:
    for origin, members in groupby(files, origin_of):
        with tempfile.TemporaryDirectory(dir=request.scratch) as scratch:
            yield from _batches(origin, *_load(origin, [file.path for file in members], request, Path(scratch)))


def _load(origin: Path, paths: list[Path], request: Request, scratch: Path) -> tuple[ColumnNames, dict[str, Array]]:
    """Return the selected arrays. Large ones are mapped, so they need not fit in memory."""
    arrays = {}
    if origin not in paths:
        by_name = {path.stem: path for path in paths}
        names = ColumnNames(list(by_name), origin)
        for name in request.select(names):
            with _blaming(by_name[name]):
                arrays[name] = np.load(_local(by_name[name], scratch), "r")
    else:
        with _blaming(origin), origin.open("rb") as file, zipfile.ZipFile(file) as archive:
            members = {x.filename.removesuffix(".npy"): x for x in archive.infolist() if x.filename.endswith(".npy")}
            names = ColumnNames(list(members), origin)
            for name in request.select(names):
                with _blaming(f"{origin}, {name}"):
                    large = members[name].file_size > _LOADED_WHOLE
                    saved = archive.extract(members[name], scratch) if large else archive.open(members[name])
                    arrays[name] = np.load(saved, "r" if large else None)
    if single := [name for name, array in arrays.items() if not array.shape]:
        request.notes.append(f"{origin.name}: skipped what is one value, not one for each row: {listed(single)}.")
        names = ColumnNames([name for name in names.names if name not in single], origin)
    return names, {name: array for name, array in arrays.items() if array.shape}


def _local(path: Path, scratch: Path) -> Path:
    if not isinstance(path, Url):
        return path
    with path.open() as source, (scratch / path.name).open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return scratch / path.name


@contextmanager
def _blaming(where: object) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except _UNREADABLE as error:
        if "object" in str(error).lower():
            raise UserError(
                f"{where}: holds Python objects, which are never loaded. Use astype(str or float)."
            ) from None
        raise UserError(
            f"{where}: is damaged, or is not a NumPy file ({error}). Write it with np.save or np.savez."
        ) from None


def _batches(origin: Path, names: ColumnNames, arrays: dict[str, Array]) -> Iterator[SourceBatch]:
    for name, array in arrays.items():
        if array.dtype.kind not in "biufSUM" or 0 in array.shape[1:]:
            raise UserError(
                f'{origin}: "{name}" has shape {array.shape} and holds {array.dtype}. '
                "Save it as rows of real numbers or strings, or list it in data.exclude."
            )
    if len(counts := {len(array) for array in arrays.values()}) > 1:
        lengths = listed(f'"{name}" has {len(array):,}' for name, array in arrays.items())
        raise UserError(
            f"{origin}: the arrays have unequal numbers of rows: {lengths}. "
            "Name those that go with the label in data.features."
        )
    row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays.values())
    if row_bytes > MOST_RECORD_BYTES:
        raise UserError(f"{origin}: one row is past the limit of {MOST_RECORD_BYTES >> 20} MiB.")
    rows = max(1, _BATCH_BYTES // max(row_bytes, 64))
    for first in range(0, max(counts, default=0), rows):

        def place(row: int, first: int = first) -> str:
            return f"{origin}, row {first + row + 1}"

        table = pa.record_batch({name: _as_arrow(array[first : first + rows]) for name, array in arrays.items()})
        yield SourceBatch(table, names, [origin], place)


def _as_arrow(rows: Array) -> pa.Array:
    dtype = rows.dtype.newbyteorder("=")
    if dtype.kind == "M" and "ns" not in dtype.name:
        dtype = np.dtype("datetime64[us]")  # Arrow has no minutes, months or years
    flat = np.ascontiguousarray(rows, np.float64 if dtype == np.longdouble else dtype).ravel()
    return nested(pa.array(flat), () if rows.shape[1:] == (1,) else rows.shape[1:])
