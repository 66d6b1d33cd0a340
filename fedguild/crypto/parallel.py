"""Spread work that releases the GIL over this process's cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread = threading.local()


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[work(item) for item in items]`, with a thread a core. Those threads start no more."""
    pending = list(items)
    threads = min(core_count(), len(pending))
    if threads <= 1 or hasattr(_thread, "is_worker"):
        return [work(item) for item in pending]
    with ThreadPoolExecutor(
        threads, initializer=setattr, initargs=(_thread, "is_worker", True)
    ) as pool:
        return list(pool.map(work, pending))


def map_slices(work: Callable[[slice], Result], count: int, smallest: int = 1) -> list[Result]:
    """Run `work` on consecutive slices of `range(count)`, one a core, and always at least one.

    No slice is shorter than `smallest`, below which a thread costs more than it saves.
    """
    parts = max(1, min(core_count(), count // max(1, smallest)))
    bounds = [count * part // parts for part in range(parts + 1)]
    return parallel_map(work, [slice(*pair) for pair in pairwise(bounds)])


def one_blas_thread() -> AbstractContextManager[object]:
    """For many small products with other work between them, through which idle threads spin."""
    limit: AbstractContextManager[object] = _libraries().limit(limits=1, user_api="blas")
    return limit


@cache
def _libraries() -> Any:
    return ThreadpoolController()
