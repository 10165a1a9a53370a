"""Sharing work among the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def count_cores() -> int:
    """Return how many cores this process may use, which in a container can be far fewer than there are."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prefetch(work: Callable[[T], U], items: Sequence[T], threads: int) -> Iterator[U]:
    """Yield `work(item)` in order, with a few more under way in `threads`. NumPy works without the GIL."""
    if len(items) <= 1:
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
