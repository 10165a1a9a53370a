"""Mapped records whose every page is checked before its first use. That finds damage which no file's times show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

import google_crc32c
import numpy as np

from reshuffle.data.store.mmap import MappedFiles
from reshuffle.data.types import Array, Ids, steps_within

PAGE_BYTES = 1 << 16
"""Small beside a block of `shuffle: blocks`, so that little more than the block is read."""
Take = Callable[[MappedFiles, Ids, Ids], Array]
"""Reads from some files, given addresses and sizes."""


def checksums_of(raw: Array) -> list[int]:
    return [google_crc32c.value(raw[start : start + PAGE_BYTES]) for start in range(0, len(raw), PAGE_BYTES)]


def page_checksums(path: Path) -> bytes:
    return np.array(checksums_of(MappedFiles.of([path]).bytes), "<u4").tobytes()


class CheckedFiles(MappedFiles):
    """The pages of all the files are numbered in turn."""

    def __init__(
        self, files: MappedFiles, checksums: Sequence[bytes], damaged: Callable[[Path], Exception], *, trusted: bool
    ) -> None:
        """`damaged` returns what to raise for a file. `trusted` files were just written."""
        super().__init__(files.buffers, files.paths)
        self._damaged, self._checksums = damaged, np.frombuffer(b"".join(checksums), "<u4")
        self._first_pages = np.cumsum([0, *(len(each) // 4 for each in checksums)])
        self._by_address = np.argsort(self.starts)
        self._sound = np.full(len(self._checksums), trusted)
        self._all_sound = trusted

    def gather(
        self, addresses: Ids, dtype: np.dtype, shape: tuple[int, ...] = (), count: int = 1, gap: int = 0
    ) -> Array:
        sizes = np.broadcast_to(dtype.itemsize * prod(shape) + (count - 1) * gap, len(addresses))
        return self._checked(addresses, sizes, lambda of, at, _: MappedFiles.gather(of, at, dtype, shape, count, gap))

    def gather_runs(self, addresses: Ids, counts: Ids, dtype: np.dtype, shape: tuple[int, ...] = ()) -> Array:
        width = dtype.itemsize * prod(shape)
        return self._checked(
            addresses,
            counts * width,
            lambda of, at, sizes: MappedFiles.gather_runs(of, at, sizes // width, dtype, shape),
        )

    def _checked(self, addresses: Ids, sizes: Ids, take: Take) -> Array:
        """Return what `take` gives, once the `sizes` bytes at each address are known to be sound."""
        if self._all_sound or not len(addresses):
            return take(self, addresses, sizes)
        with self._holding(self._pages_of(addresses, sizes)):
            return take(self, addresses, sizes)

    @contextmanager
    def _holding(self, pages: Ids) -> Iterator[None]:
        if len(unchecked := pages[~self._sound[pages]]):
            for file, first, stop in self._runs(unchecked):
                stored = self._stored(file, first, stop)
                if not self._sound[first:stop].all():
                    stored[::1024].max()  # waits for the disk without the GIL, which the checksum would hold
                if not (self._sound[first:stop].all() or self._match(stored, first)):  # another thread may be ahead
                    raise self._damaged(self.paths[file])
                self._sound[first:stop] = True
            self._all_sound = bool(self._sound.all())
        yield

    def _pages_of(self, addresses: Ids, sizes: Ids) -> Ids:
        """Return, sorted and once each, the pages that hold the `sizes` bytes at each address."""
        offsets = self._first_pages[:-1] * PAGE_BYTES - self.starts
        if offsets.any():
            files = self._by_address.take(np.searchsorted(self.starts[self._by_address], addresses, "right") - 1)
            addresses = addresses + offsets.take(files)
        first, last = addresses // PAGE_BYTES, (addresses + np.maximum(sizes, 1) - 1) // PAGE_BYTES
        if sizes.max() > PAGE_BYTES:
            last = np.repeat(first, last - first + 1) + steps_within(last - first + 1)
        lowest, highest = int(first.min()), int(last.max())
        if highest - lowest > 64 * len(last):
            return np.union1d(first, last)
        touched = np.zeros(highest + 1 - lowest, bool)
        touched[first - lowest] = touched[last - lowest] = True
        return np.flatnonzero(touched) + lowest

    def _runs(self, pages: Ids, longest: int = 128) -> list[tuple[int, int, int]]:
        """Return the file, the first page and the stop of each run of consecutive `pages`."""
        files = np.searchsorted(self._first_pages, pages, "right") - 1
        cuts = np.flatnonzero((np.diff(pages) != 1) | (np.diff(files) != 0)) + 1
        runs = zip(
            files[np.r_[0, cuts]].tolist(),
            pages[np.r_[0, cuts]].tolist(),
            pages[np.r_[cuts - 1, -1]].tolist(),
            strict=True,
        )
        return [
            (file, at, min(at + longest, last + 1))
            for file, first, last in runs
            for at in range(first, last + 1, longest)
        ]

    def _bounds(self, file: int, first: int, stop: int) -> tuple[int, int]:
        """Return where a run of pages begins and ends within its file."""
        own = int(self._first_pages[file])
        return (first - own) * PAGE_BYTES, min((stop - own) * PAGE_BYTES, int(self.sizes[file]))

    def _stored(self, file: int, first: int, stop: int) -> Array:
        start, end = self._bounds(file, first, stop)
        return self.bytes[self.starts[file] + start : self.starts[file] + end]

    def _match(self, raw: Array, first: int) -> bool:
        found = checksums_of(raw)
        return bool(found == self._checksums[first : first + len(found)].tolist())
