"""Memory for batches, used again once nothing refers to it."""

import sys
import threading
from math import prod

import numpy as np

from reshuffle.data.schema import Array

_ALIGNMENT = 64  # TensorFlow and JAX take such arrays without a copy
_MOST_KEPT = 8


class Buffers:
    """Fresh memory must be faulted in page by page, which costs several times more than filling it."""

    def __init__(self) -> None:
        self._kept: list[Array] = []
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        size = prod(shape) * dtype.itemsize
        with self._lock:
            # Every view holds a reference to its block, so a block is free when it is held just as a new one is.
            self._kept.append(np.empty(0, np.uint8))
            *holders, unheld = [sys.getrefcount(block) for block in self._kept]
            self._kept.pop()
            free = (block for block, count in zip(self._kept, holders, strict=True) if count == unheld)
            block = next((block for block in free if len(block) >= size + _ALIGNMENT), None)
            if block is None:
                block = np.empty(size + _ALIGNMENT, np.uint8)
                self._kept = [*self._kept[1 - _MOST_KEPT :], block]
            start = -block.ctypes.data % _ALIGNMENT
            return block[start : start + size].view(dtype).reshape(shape)
