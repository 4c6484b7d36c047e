"""Timing a command and its yardsticks in turns, so that all meet the same machine.

A shared machine's speed can change by a third within seconds. So the command is paused every two
seconds, and each yardstick then runs for a moment.
"""

import multiprocessing
import os
import time
from contextlib import suppress

import psutil

COMMANDS_TURN, YARDSTICKS_TURN, WARM_UP, LONGEST_START = 2.0, 0.4, 1.0, 300  # seconds


class Yardstick:
    """Processes that each call `work(done, *arguments)`, which adds to `done.value` for ever."""

    def __init__(self, work, *arguments, processes=1):
        spawn = multiprocessing.get_context("spawn")
        self._counts = [spawn.RawValue("d") for _ in range(processes)]
        self._workers = [spawn.Process(None, work, args=(c, *arguments)) for c in self._counts]
        self._done = self._seconds = 0.0

    def __enter__(self):
        for worker in self._workers:
            worker.start()
        deadline = time.monotonic() + LONGEST_START
        while not all(count.value for count in self._counts):
            if time.monotonic() > deadline or not all(
                worker.is_alive() for worker in self._workers
            ):
                self.__exit__()
                raise SystemExit("A yardstick failed to start.")
            time.sleep(0.1)
        time.sleep(WARM_UP)
        self._processes = [psutil.Process(worker.pid) for worker in self._workers]
        _each("suspend", self._processes)
        return self

    def __exit__(self, *_):
        for worker in self._workers:
            worker.kill()

    @property
    def rate(self):
        """The work of all its processes in a second, over all its turns."""
        return self._done / self._seconds

    def take_turn(self):
        before, start = sum(count.value for count in self._counts), time.perf_counter()
        _each("resume", self._processes)
        time.sleep(YARDSTICKS_TURN)
        _each("suspend", self._processes)
        self._seconds += time.perf_counter() - start
        self._done += sum(count.value for count in self._counts) - before


def stock_loop(*arguments):
    """Imported late, since a command's peak memory counts from that of the process starting it."""
    from benchmarks.stock import train_for_ever

    train_for_ever(*arguments)


def wait_in_turns(pid, yardsticks):
    """As `os.wait4`, but with the seconds for which the process was paused in place of its id."""
    paused, resumed = 0.0, time.perf_counter()
    while not (ended := os.wait4(pid, os.WNOHANG if yardsticks else 0))[0]:
        time.sleep(0.01)
        if (start := time.perf_counter()) > resumed + COMMANDS_TURN:
            family = [command := psutil.Process(pid), *command.children(recursive=True)]
            _each("suspend", family)
            try:
                for yardstick in yardsticks:
                    yardstick.take_turn()
            finally:
                _each("resume", family)
            paused += (resumed := time.perf_counter()) - start
    return paused, *ended[1:]


def _each(action, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()
