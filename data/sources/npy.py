"""Reads `.npy` files and the members of `.npz` files a few rows at a time, and never runs their code."""

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from reshuffle.data.schema import Array
from reshuffle.errors import UserError

# NumPy parses a header as a Python literal, and zipfile raises RuntimeError for a password.
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TypeError)
_UNREADABLE = (*_DAMAGE, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


@contextmanager
def _blaming(where: object) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise UserError(
            f"{where}: is damaged, or is not a NumPy file ({error}). Write it with np.save or np.savez."
        ) from None


class SavedArray:
    """An array on disk, of which only the header has been read."""

    def __init__(self, path: Path, member: zipfile.ZipInfo | None = None) -> None:
        self._path = path
        self._member = member
        with self._open() as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            self.shape, self._fortran, self.dtype = read(file)
            self._start = file.tell()
            self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
            size = member.file_size if member else path.stat().st_size
            needed = self._start + math.prod(self.shape) * self.dtype.itemsize
            if min(self.shape, default=0) < 0 or (size < needed and not self.dtype.hasobject):
                raise ValueError(f"it is too short for its shape, {self.shape}")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self._member is None:
            with _blaming(self._path), self._path.open("rb") as file:
                yield file
        else:
            where = f"{self._path}, {self._member.filename}"
            with _blaming(where), zipfile.ZipFile(self._path) as archive, archive.open(self._member) as part:
                yield part

    def chunks(self, rows: int, scratch: Path) -> Iterator[Array]:
        """Yield `rows` rows at a time. `scratch` is a folder with room for one unpacked array."""
        total = self.shape[0]
        with self._open() as file:
            file.read(self._start)
            if self._fortran and total:
                # A row is scattered over the whole array, so the array must be somewhere that can be mapped.
                with tempfile.TemporaryFile(dir=scratch) as copy:
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    whole = np.memmap(copy, self.dtype, "r", shape=self.shape, order="F")
                    for first in range(0, total, rows):
                        yield np.array(whole[first : first + rows], order="C")
                return
            for first in range(0, total, rows):
                count = min(rows, total - first)
                yield np.frombuffer(file.read(count * self.row_bytes), self.dtype).reshape(-1, *self.shape[1:])


def open_sets(files: Sequence[Path]) -> dict[Path, dict[str, SavedArray]]:
    """Return the arrays by name of each `.npz`, and of each folder that `.npy` files lie in."""
    sets: dict[Path, dict[str, SavedArray]] = {}
    for path in files:
        if path.suffix.lower() == ".npy":
            sets.setdefault(path.parent, {})[path.stem] = SavedArray(path)
            continue
        with _blaming(path), zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        sets[path] = {member.filename.removesuffix(".npy"): SavedArray(path, member) for member in members}
    return sets
