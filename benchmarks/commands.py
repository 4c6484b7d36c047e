"""Running the real commands, and timing them from outside."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

from ood_icu.results.result import Result


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # at its peak


class Run(NamedTuple):
    result: Result
    cost: Cost


def measure(*arguments, fails=False):
    """What it takes to run Python with these arguments, its own start included."""
    start = time.perf_counter()
    line = [sys.executable, *map(str, arguments)]
    errors = subprocess.DEVNULL if fails else None
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=errors) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if bool(status) != fails:
        raise SystemExit(f"{'Did not fail' if fails else 'Failed'}: {' '.join(line)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9)


def run(command, out, store, *overrides):
    cost = measure("-m", f"ood_icu.{command}", f"out='{out}'", f"store='{store}'", *overrides)
    return Run(Result.open(out), cost)
