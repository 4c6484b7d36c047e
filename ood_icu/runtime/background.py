"""A worker process, for a library that would hold Python's lock while a command has other work.

Only the commands start one. In a user's own program, the same calls run where they are made.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
STDOUT, STDERR = 1, 2


class Background:
    """One library's worker. `load` readies the library as soon as the worker starts."""

    def __init__(self, load: Callable[[], None]) -> None:
        self._load = load
        self._executor: ProcessPoolExecutor | None = None

    def start(self) -> None:
        """Start the worker, unless it is running. It ends at `stop`, or with this process."""
        if self._executor is None:
            context = multiprocessing.get_context("spawn")
            self._executor = ProcessPoolExecutor(1, context, initializer=_prepare_worker)
            self._executor.submit(self._load)

    def stop(self) -> None:
        """Wait for the worker to finish its calls and to exit."""
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None

    def begin(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """A function that waits for this call's result. With no worker, it makes the call."""
        if self._executor is None:
            return cache(partial(function, *arguments))
        return self._executor.submit(function, *arguments).result


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to handle
    os.dup2(STDERR, STDOUT)  # what a library prints is not part of the command's results
    end_with_parent()


@cache
def end_with_parent() -> None:
    """In a pool's worker, exit once the process that started it has gone, however that ended."""

    def watch(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=(parent.pid,), daemon=True).start()
