"""Running the real commands, and timing them from outside."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

from benchmarks.turns import wait_in_turns
from ood_icu.results.result import Result


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # at its peak


class Run(NamedTuple):
    result: Result
    cost: Cost


def measure(*arguments, fails=False, beside=()):
    """What it takes to run Python with these arguments, its own start included.

    The yardsticks `beside` it run in turns with it, and their time is not counted.
    """
    start = time.perf_counter()
    line = [sys.executable, *map(str, arguments)]
    errors = subprocess.DEVNULL if fails else None
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=errors) as process:
        paused, status, usage = wait_in_turns(process.pid, beside)
    seconds = time.perf_counter() - start - paused
    if bool(status) != fails:
        raise SystemExit(f"Exit status {os.waitstatus_to_exitcode(status)}: {' '.join(line)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e9)


def run(command, out, store, *overrides, beside=()):
    places = f"out='{out}'", f"store='{store}'"
    cost = measure("-m", f"ood_icu.{command}", *places, *overrides, beside=beside)
    return Run(Result.open(out), cost)
