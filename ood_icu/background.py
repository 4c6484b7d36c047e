"""A second process, for a library that would hold Python's lock while a command has other work.

Only the commands start one. In a user's own program, the same calls run where they are made.
"""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from ood_icu.training.workers import end_with_parent

Found = TypeVar("Found")


class Background:
    """`load` readies the library. Unless the process `must_finish` its work, it is killed."""

    def __init__(self, load: Callable[[], None], must_finish: bool = False) -> None:
        self._load, self._must_finish = load, must_finish
        self._process: Executor | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._process = process = ProcessPoolExecutor(1, initializer=_start)
        try:
            process.submit(self._load)
            yield
        finally:
            self._process = None
            process.shutdown(kill_workers=not self._must_finish)

    def begin(self, function: Callable[..., Found], *arguments: Any) -> Callable[[], Found]:
        """Call what it returns to have the result. With no process, that does the work."""
        if self._process:
            return self._process.submit(function, *arguments).result
        return cache(partial(function, *arguments))


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and ends this process
    end_with_parent()
