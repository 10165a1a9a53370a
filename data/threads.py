"""Sharing work among the cores."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")
CGROUP = Path("/sys/fs/cgroup")


def count_cores() -> int:
    """Return how many cores this process may use, which in a container can be far fewer than there are."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # joblib reads the quota too, but importing it changes the environment.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            quota, period = (int(word) for name in names for word in (CGROUP / name).read_text().split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


class cached(Generic[T]):
    """`functools.cached_property`, which in Python 3.11 lets only one thread at a time compute it, for any object."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, _: object = None) -> T:
        value = vars(owner)[self._compute.__name__] = self._compute(owner)
        return value


def prefetch(work: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    """Yield `work(item)` in order, with a few more under way in `threads`. NumPy works without the GIL."""
    if not threads or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(work, items)
        return
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
