"""Many files as one read-only array of bytes, so that a batch is one gather however it is sharded."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from reshuffle.data.schema import Array, Ids, steps_within

_MAP_FIXED = 0x10  # on Linux and macOS alike; the mmap module does not export it
_LARGE = 1 << 16
_WIDE = 1 << 11  # such rows come a few hundred at a time, and NumPy keeps the GIL for so few items, but not bytes
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class MappedFiles:
    """Files mapped side by side: byte `i` of file `f` has the address `starts[f] + i`.

    No file stays open, so thousands of shards use no handles. Python's own `mmap` can do neither.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.sizes = np.array([path.stat().st_size for path in paths], np.int64)
        spans = -(-self.sizes // mmap.PAGESIZE) * mmap.PAGESIZE
        self.starts = np.cumsum(spans) - spans
        # Reserves the addresses, and unmaps the files with them when the last view is dropped.
        self.buffer = mmap.mmap(-1, int(spans.sum()) + mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.bytes = np.frombuffer(self.buffer, np.uint8)
        for path, start, size in zip(paths, self.starts.tolist(), self.sizes.tolist(), strict=True):
            address, flags = self.bytes.ctypes.data + start, mmap.MAP_SHARED | _MAP_FIXED
            with path.open("rb") as file:
                if size and _libc.mmap(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))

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
        return self.gather(np.repeat(addresses, counts) + steps_within(counts) * width, dtype, shape)

    def read_ahead(self, start: int, stop: int) -> None:
        """Ask the system to bring the addresses from `start` to `stop` into the page cache."""
        piece = 128 << 10  # Linux silently cuts one request down to the device's read-ahead size
        for address in range(start - start % mmap.PAGESIZE, min(stop, len(self.bytes)), piece):
            _libc.madvise(self.bytes.ctypes.data + address, min(piece, stop - address), mmap.MADV_WILLNEED)
