"""A second process, for a library that would hold Python's lock while a command has other work.

Only the commands start one. In a user's own program, the same calls run where they are made.

It is a bare Python that reads pickled calls until its input ends, and so never outlives the
command. A pool of processes would cost a second to start, and complain of its locks after a kill.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import IO, Any, TypeVar

from ood_icu.errors import WORKER_DIED, UserError

Found = TypeVar("Found")


class Background:
    """`load` readies the library. Unless the process `must_finish` its work, it is killed."""

    def __init__(self, load: Callable[[], None], must_finish: bool = False) -> None:
        self._load, self._must_finish = load, must_finish
        self._process: Any = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that Ctrl-C reaches the command alone
        )
        self._asking, self._hearing = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        try:
            self.begin(self._load)
            yield
        finally:
            self._process = None
            if not self._must_finish:
                process.kill()
            self._asking.shutdown()
            self._hearing.shutdown()
            process.communicate()

    def begin(self, function: Callable[..., Found], *arguments: Any) -> Callable[[], Found]:
        """Call what it returns to have the result. With no process, that does the work."""
        if not self._process:
            return cache(partial(function, *arguments))
        self._asking.submit(_send, self._process.stdin, pickle.dumps((function, arguments)))
        return self._hearing.submit(_answer, self._process.stdout).result


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def _answer(pipe: IO[bytes]) -> Any:
    try:
        found, fault = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise UserError(WORKER_DIED) from None
    if fault:
        raise RuntimeError(fault)
    return found


def _serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no answer
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), answers:
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            answer: tuple[Any, str | None]
            try:
                answer = function(*arguments), None
            except Exception as error:
                answer = None, str(error) or type(error).__name__
            _send(answers, pickle.dumps(answer))


if __name__ == "__main__":
    _serve()
