"""Overlaps making a stream's items with using them."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")


def prefetched(items: Iterator[_T], depth: int = 1) -> Generator[_T]:
    """Makes up to `depth` items ahead in a thread, in order. No item may be None."""
    worker = ThreadPoolExecutor(max_workers=1)
    try:
        coming = collections.deque(worker.submit(next, items, None) for _ in range(depth))
        while True:
            coming.append(worker.submit(next, items, None))
            if (item := coming.popleft().result()) is None:
                return
            yield item
    finally:
        worker.shutdown(cancel_futures=True)


def in_parallel(jobs: Iterator[Callable[[], _T]], threads: int) -> Generator[_T]:
    """Yields the jobs' results in order, and keeps that many threads at work on the next ones."""
    workers = ThreadPoolExecutor(threads)
    try:
        coming = collections.deque(map(workers.submit, itertools.islice(jobs, 2 * threads)))
        while coming:
            yield coming.popleft().result()
            coming.extend(map(workers.submit, itertools.islice(jobs, 1)))
    finally:
        workers.shutdown(cancel_futures=True)
