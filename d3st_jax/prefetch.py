"""Overlaps making a stream's items with using them."""

import collections
from collections.abc import Generator, Iterator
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
