"""How many of the processor's cores a run may use."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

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


def thread_pool() -> ThreadPoolExecutor:
    """Threads for the usable cores. They pay where the work is on large arrays."""
    return ThreadPoolExecutor(min(usable_cores(), MOST_THREADS))
