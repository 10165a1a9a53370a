"""Many files as one read-only array of bytes, so that a batch is one gather however it is sharded."""

import os
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa

from reshuffle.data.types import Array, Ids, steps_within

_LARGE = 1 << 16
_WIDE = 1 << 11  # such rows come a few hundred at a time, and NumPy keeps the GIL for so few items, but not bytes


class MappedFiles:
    """Byte `i` of file `f` has the address `starts[f] + i`. No file stays open, so thousands use no handles.

    `bytes` spans all the mappings, wherever the system put them. What lies between two must never be read.
    """

    def __init__(self, buffers: Sequence[pa.Buffer], paths: Sequence[Path]) -> None:
        self.buffers, self.paths = buffers, paths
        self._advised: set[tuple[int, int]] = set()
        self.sizes = np.array([buffer.size for buffer in buffers], np.int64)
        addresses = np.array([buffer.address for buffer in buffers], np.int64)
        lowest = min(addresses[self.sizes > 0].tolist(), default=0)
        self.starts = np.where(self.sizes > 0, addresses - lowest, 0)
        self.buffer = pa.foreign_buffer(lowest, int((self.starts + self.sizes).max(initial=0)), buffers)
        self.bytes = np.frombuffer(self.buffer, np.uint8)

    @staticmethod
    def of(paths: Sequence[Path]) -> "MappedFiles":
        buffers = []
        for path in paths:
            with pa.memory_map(str(path)) as file:
                buffers.append(file.read_buffer())
        return MappedFiles(buffers, paths)

    def gather(
        self, addresses: Ids, dtype: np.dtype, shape: tuple[int, ...] = (), count: int = 1, gap: int = 0
    ) -> Array:
        """Return a new array of the values of `shape` at `addresses`: `count` from each, `gap` bytes apart."""
        width = dtype.itemsize * prod(shape)
        length = len(self.bytes) - width - (count - 1) * gap + 1
        if width * count >= _LARGE:  # NumPy refuses a view whose size overflows
            items = np.empty((len(addresses), count, width), np.uint8)
            for item, address in zip(items, addresses.tolist(), strict=True):
                item[:] = np.ndarray(item.shape, np.uint8, self.buffer, address, (gap, 1))
        elif count > 1:
            items = np.ascontiguousarray(np.ndarray((length, count), f"V{width}", self.buffer, 0, (1, gap))[addresses])
        elif width >= _WIDE:
            items = np.ndarray((length, width), np.uint8, self.buffer, 0, (1, 1))[addresses]
        else:
            items = np.ndarray(length, f"V{width}", self.buffer, 0, (1,))[addresses]
        return items.view(dtype).reshape(len(addresses) * count, *shape)

    def gather_runs(self, addresses: Ids, counts: Ids, dtype: np.dtype, shape: tuple[int, ...] = ()) -> Array:
        """Return, end to end, the `counts[i]` consecutive values that begin at each `addresses[i]`."""
        width = dtype.itemsize * prod(shape)
        return MappedFiles.gather(self, np.repeat(addresses, counts) + steps_within(counts) * width, dtype, shape)

    def read_ahead(self, starts: Ids, stops: Ids) -> None:
        """Say that these ranges of addresses, and no others, will soon be read."""
        ranges = list(zip(starts.tolist(), stops.tolist(), strict=True))
        before, self._advised = self._advised, set(ranges)
        for start, stop in ranges:
            if (start, stop) not in before:
                self._advise(start, stop)

    def _advise(self, start: int, stop: int) -> None:
        """Ask the system to cache the addresses from `start` to `stop`, as far as one file goes."""
        [number] = np.flatnonzero((self.starts <= start) & (start < self.starts + self.sizes))[:1]
        first, end = start - self.starts[number], self.sizes[number] if stop < start else stop - self.starts[number]
        piece = 128 << 10  # Linux silently cuts one request down to the device's read-ahead size
        with suppress(OSError, AttributeError), self.paths[number].open("rb") as file:  # it is only advice
            for offset in range(first, min(end, self.sizes[number]), piece):
                os.posix_fadvise(file.fileno(), offset, piece, os.POSIX_FADV_WILLNEED)
