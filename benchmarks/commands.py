"""Running the real commands, and timing them from outside."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

from ood_icu.results.folder import RunFolder


class Run(NamedTuple):
    folder: RunFolder
    seconds: float
    gigabytes: float


def run(command, out, store, *overrides):
    arguments = [sys.executable, "-m", f"ood_icu.{command}", f"out={out}", f"store={store}"]
    start = time.perf_counter()
    with subprocess.Popen([*arguments, *overrides], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(RunFolder.open(out), time.perf_counter() - start, peak / 1e9)
