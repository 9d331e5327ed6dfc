"""Working ahead on threads. Pillow, hashing, file reads and JAX all release the interpreter lock."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    return min(32, max(2, usable_cores()))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, ahead: int = 0, threads: int | None = None
) -> Generator[Result, None, None]:
    """`map` on threads, holding at most `ahead` results (or two a thread). Closing it stops the threads."""
    threads = threads or default_threads()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="ahead")
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= max(ahead, 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
