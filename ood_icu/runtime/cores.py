"""How many of the processor's cores a run may use, and NumPy's work spread over them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")
#: With more, threads would mostly wait for Python's lock.
MOST_THREADS = 4
_LIMIT: ContextVar[int | None] = ContextVar("cores", default=None)


def usable_cores() -> int:
    """The limit that is in force, or else all that a scheduler such as Slurm allows."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return _LIMIT.get() or (len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()) or 1


@contextmanager
def limited_to(cores: int | None) -> Iterator[None]:
    """Within the block, `usable_cores` is `cores`. None is no limit."""
    token = _LIMIT.set(cores)
    try:
        yield
    finally:
        _LIMIT.reset(token)


def on_cores(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """As `map`, in threads. It pays where `function` works on large arrays."""
    cores = usable_cores()

    def call(item: Item) -> Output:
        with limited_to(cores):  # a new thread does not inherit the limit
            return function(item)

    with ThreadPoolExecutor(min(cores, MOST_THREADS)) as threads:
        return list(threads.map(call, items))
