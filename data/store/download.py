"""Records that lie in a bucket, fetched page by page into a sparse local file, and read from there.

A store that fits the cache keeps its file for later runs, which check each page again before they use it. A larger
one streams through a file in memory, from which pages are dropped to make room.
"""

import mmap
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from reshuffle.buckets import REQUESTS, Url
from reshuffle.data.store.cache import Cache
from reshuffle.data.store.excerpt import Excerpt
from reshuffle.data.store.manifest import Shard
from reshuffle.data.store.mmap import MappedFiles
from reshuffle.data.store.pages import PAGE_BYTES, CheckedFiles, Take
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError

_AHEAD_PAGES = 1024
_REQUEST_PAGES = 128
SPARE_PAGES = 2048
"""What a stream holds beside the pages that were announced."""


class CachedFiles(CheckedFiles):
    """Safe on several threads. No page is dropped while it is being read."""

    def __init__(
        self, urls: Sequence[Path], shards: Sequence[Shard], damaged: Callable[[Path], Exception], cache: Cache
    ) -> None:
        """`shards` are all of the store's, and `urls` the records of those that have any."""
        self.folder, fits = cache.claim(shards)
        shards, self._cache, self.streams = [shard for shard in shards if shard.size], cache, not fits
        checksums = [shard.checksums for shard in shards]
        starts = np.cumsum([0, *(len(each) // 4 * PAGE_BYTES for each in checksums)]).tolist()
        if fits:
            self._descriptor = os.open(self.folder / "records", os.O_RDWR | os.O_CREAT, 0o600)
        elif sys.platform == "linux":
            self._descriptor = os.memfd_create("records")
        else:
            raise UserError(f"data.cache_size: only Linux can stream records. Raise it to {cache.size_for_all}.")
        self._room = starts[-1] // PAGE_BYTES if fits else SPARE_PAGES
        self._may_be_there = os.fstat(self._descriptor).st_blocks > 0
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, max(1, starts[-1]))
        self._map = mmap.mmap(self._descriptor, 0)
        whole = pa.py_buffer(self._map)
        buffers = [whole.slice(start, shard.size) for start, shard in zip(starts, shards, strict=False)]
        super().__init__(MappedFiles(buffers, urls), checksums, damaged, trusted=False)
        self._changed, self._writing = threading.Condition(), threading.Lock()
        self._claimed = np.zeros_like(self._sound)
        """Whether each page is here, or on its way."""
        self._asked_at = np.zeros(len(self._sound), np.int64)
        self._used = self._threads = self._asked = 0
        self._queue: deque[tuple[int, int, int]] = deque()
        self._held: dict[int, Ids] = {}
        self._announced: Ids = np.zeros(0, np.int64)
        self._failure: Exception | None = None
        self._excerpt: Excerpt | None = None

    def keep(self, starts: Ids, stops: Ids) -> None:
        """Keep these ascending ranges on disk once they have streamed by, as far as the cache has room."""
        ends = np.cumsum(stops - starts)
        if count := np.searchsorted(ends, self._cache.free, "right"):
            self._cache.reserve(self.folder, int(ends[count - 1]))
            self._excerpt = Excerpt(starts[:count], stops[:count], len(self._sound), self.folder)

    def read_ahead(self, starts: Ids, stops: Ids) -> None:
        wanted = [self._pages_of(*each) for each in zip(starts[:, None], (stops - starts)[:, None], strict=True)]
        with self._changed:
            self._announced = np.unique(np.concatenate(wanted))
            if self.streams:
                self._room = max(self._room, len(self._announced) + SPARE_PAGES)
            self._make_room(int((~self._claimed[self._announced]).sum()), self._announced)
            for pages in wanted:
                self._request(pages)

    def _checked(self, addresses: Ids, sizes: Ids, take: Take) -> Array:
        """What a stream cannot hold at once is read in halves."""
        if not (self.streams and len(addresses)):
            return super()._checked(addresses, sizes, take)
        pages, excerpt = self._pages_of(addresses, sizes), self._excerpt
        if excerpt and excerpt.seen[pages].all() and (places := excerpt.translate(addresses, sizes)) is not None:
            return take(excerpt.files, places, sizes)
        if len(addresses) > 1 and len(pages) > self._room:
            halves = zip(np.array_split(addresses, 2), np.array_split(sizes, 2), strict=True)
            return np.concatenate([self._checked(*half, take) for half in halves])
        with self._holding(pages):
            return take(self, addresses, sizes)

    @contextmanager
    def _holding(self, pages: Ids) -> Iterator[None]:
        try:
            with self._changed:
                self._demand(pages)
            yield
        finally:
            with self._changed:
                self._held.pop(threading.get_ident(), None)
                self._changed.notify_all()

    def _demand(self, pages: Ids) -> None:
        """Return once `pages` are here and held, having asked for those that are likely to be wanted next."""
        if not (self._threads or self._held):
            self._failure = None
        foreseen = np.isin(pages, self._announced, assume_unique=True).all()
        self._room = max(self._room, len(pages))
        while not self._make_room(int((~self._claimed[pages]).sum()), pages):
            self._changed.wait()
        self._held[threading.get_ident()] = pages
        in_turn = pages[-1] - pages[0] < 2 * len(pages)
        self._request(pages, first=True)
        ahead = np.arange(pages[-1] + 1, min(pages[-1] + 1 + min(_AHEAD_PAGES, self._room // 4), len(self._sound)))
        if in_turn and not foreseen and 2 * self._claimed[ahead].sum() < len(ahead):
            self._make_room(len(ahead), ahead)
            self._request(ahead)
        self._changed.wait_for(lambda: (self._sound[pages] == self._claimed[pages]).all())
        if not self._sound[pages].all():
            assert self._failure
            raise self._failure

    def _make_room(self, count: int, spared: Ids) -> bool:
        """Return whether `count` more pages fit, once the oldest that nobody wants are dropped."""
        wanted = [spared, *self._held.values()]
        # Pages that were announced go last, and only for some that were not: that reader has moved on.
        for kept in ([*wanted, self._announced], wanted):
            if self.streams and (lacking := self._used + count - self._room) > 0:
                unwanted = np.setdiff1d(np.flatnonzero(self._sound), np.concatenate(kept))
                oldest = np.argsort(self._asked_at[unwanted], kind="stable")[: lacking + self._room // 16]
                for _, first, stop in self._runs(np.sort(unwanted[oldest])) if len(oldest) else ():
                    self._map.madvise(mmap.MADV_REMOVE, first * PAGE_BYTES, (stop - first) * PAGE_BYTES)
                    self._sound[first:stop] = self._claimed[first:stop] = False
                    self._used -= stop - first
        return self._used + count <= self._room

    def _request(self, pages: Ids, *, first: bool = False) -> None:
        """Have as many of `pages` fetched as there is room for."""
        if not self.streams:  # all of it will be wanted, and each request costs as much as a megabyte
            spans = np.unique(pages[~self._claimed[pages]] // _REQUEST_PAGES) * _REQUEST_PAGES
            pages = (spans[:, None] + np.arange(_REQUEST_PAGES)).ravel()
            pages = pages[pages < len(self._sound)]
        if not len(pages := pages[~self._claimed[pages]][: self._room - self._used]):
            return
        self._asked += 1
        self._claimed[pages], self._asked_at[pages] = True, self._asked
        self._used += len(pages)
        runs = self._runs(pages, _REQUEST_PAGES)
        self._queue.extendleft(reversed(runs)) if first else self._queue.extend(runs)
        while self._threads < min(REQUESTS, len(self._queue)):
            self._threads += 1
            threading.Thread(target=self._work, daemon=True).start()  # so that no exit waits for a download

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._threads -= 1
                    return
                run = self._queue.popleft()
            try:
                self._fetch(*run)
                failure = None
            except Exception as error:
                failure = error
            with self._changed:
                if failure:  # the others would each wait as long. They are asked for again when they are needed
                    self._failure = self._failure or failure  # the first is the cause
                    for _, first, stop in (run, *self._queue):
                        self._claimed[first:stop] = False
                        self._used -= stop - first
                    self._queue.clear()
                else:
                    self._sound[run[1] : run[2]] = True
                    self._all_sound = not self.streams and self._used == self._room and bool(self._sound.all())
                self._changed.notify_all()

    def _fetch(self, file: int, first: int, stop: int) -> None:
        if self._may_be_there and self._match(self._stored(file, first, stop), first):
            return
        start, end = self._bounds(file, first, stop)
        url = cast(Url, self.paths[file])
        for _ in range(2):  # it may have been harmed on its way
            try:
                raw = url.read_bytes(start, end)
            except FileNotFoundError:
                raise UserError(f"{url}: has gone from the bucket. Start again, which rebuilds it.") from None
            if len(raw) == end - start and self._match(np.frombuffer(raw, np.uint8), first):
                break
        else:
            raise self._damaged(url)
        if self._excerpt:
            self._excerpt.offer(first * PAGE_BYTES, raw)
        with self._writing:  # the file takes one write at a time, and threads that wait for it there spin
            written = os.pwrite(self._descriptor, raw, first * PAGE_BYTES)
        if written != len(raw):
            raise UserError(f"{self.folder}: the disk is full. Lower data.cache_size.")
