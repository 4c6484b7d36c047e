"""The processor's cores, and NumPy's work spread over them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Found = TypeVar("Found")
#: With more, threads would mostly wait for Python's lock.
MOST_THREADS = 4


def usable_cores() -> int:
    """All that this process may use, which a scheduler such as Slurm limits."""
    limited = hasattr(os, "sched_getaffinity")
    return (len(os.sched_getaffinity(0)) if limited else os.cpu_count()) or 1


def on_cores(function: Callable[[Item], Found], items: Iterable[Item]) -> list[Found]:
    """As `map`. It pays only where `function` works on arrays of many thousands."""
    threads = ThreadPoolExecutor(min(usable_cores(), MOST_THREADS))
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)
