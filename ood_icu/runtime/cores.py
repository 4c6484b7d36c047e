"""The processor's cores, and NumPy's work spread over them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")
#: With more, threads would mostly wait for Python's lock.
MOST_THREADS = 4


def usable_cores() -> int:
    """The number of cores that this process may use, which a scheduler such as Slurm limits."""
    limited = hasattr(os, "sched_getaffinity")
    return (len(os.sched_getaffinity(0)) if limited else os.cpu_count()) or 1


def on_cores(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """As `map`. It pays only where `function` works on arrays of many thousands."""
    threads = ThreadPoolExecutor(min(usable_cores(), MOST_THREADS))
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)
