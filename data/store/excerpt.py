"""Keeps some records of a store on disk as they stream by, so that validation does not fetch the store again."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from reshuffle.data.store.mmap import MappedFiles
from reshuffle.data.store.pages import PAGE_BYTES
from reshuffle.data.types import Ids


class Excerpt:
    """Ranges of addresses, end to end in a file that has no name, and so goes with the process."""

    def __init__(self, starts: Ids, stops: Ids, pages: int, folder: Path) -> None:
        """The ranges ascend, and lie within `pages` pages."""
        joined = np.flatnonzero(starts[1:] == stops[:-1])
        self._starts, self._stops = np.delete(starts, joined + 1), np.delete(stops, joined)
        self._places = np.concatenate([[0], np.cumsum(self._stops - self._starts)])
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            os.posix_fallocate(
                file.fileno(), 0, int(self._places[-1])
            )  # a full disk is an error now, not a crash later
            self._map = np.memmap(file.name, np.uint8, "r+")
        self.files = MappedFiles([pa.py_buffer(self._map)], [folder])
        self.seen = np.zeros(pages, bool)
        """Whether each page has been offered."""

    def offer(self, address: int, raw: bytes) -> None:
        """Keep whatever is wanted of the pages that begin at `address`."""
        first, end = address // PAGE_BYTES, address + len(raw)
        pages = slice(first, -(-end // PAGE_BYTES))
        low, high = np.searchsorted(self._stops, address, "right"), np.searchsorted(self._starts, end)
        if low < high and not self.seen[pages].all():
            edges = np.column_stack([self._starts[low:high], self._stops[low:high]]).ravel().clip(address, end)
            buffers = [None, pa.py_buffer(edges - address), pa.py_buffer(raw)]
            ranges_and_gaps = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
            kept = np.frombuffer(ranges_and_gaps.take(np.arange(0, len(edges), 2)).buffers()[2], np.uint8)
            place = self._places[low] + edges[0] - self._starts[low]
            self._map[place : place + len(kept)] = kept
        self.seen[pages] = True

    def translate(self, addresses: Ids, sizes: Ids) -> Ids | None:
        """Return the addresses in `files`, if all of these bytes are among the ranges."""
        which = np.searchsorted(self._starts, addresses, "right") - 1
        if which.min() < 0 or (addresses + sizes > self._stops[which]).any():
            return None
        places: Ids = self._places[which] + addresses - self._starts[which]
        return places
