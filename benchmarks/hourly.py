"""An audit of a million hourly scores, and of ten million. Exits with 1 if a target is missed.

python -m benchmarks.hourly
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.findings import Finding, show
from benchmarks.simulated.hourly import KEYS, hourly

SITES, ROWS_A_STAY = 20, 46.5


def write(rows: int, path: Path) -> None:
    table = hourly(np.random.default_rng(0), np.full(SITES, round(rows / ROWS_A_STAY / SITES)))
    table.assign(
        stay="V" + table["stay"].astype("str"), site="Ward " + table["site"].astype("str")
    ).to_parquet(path)


def audited(rows: int) -> tuple[float, float]:
    """The whole command's seconds, and its peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # so that the command inherits no large process
            pool.submit(write, rows, path := Path(folder) / "scores.parquet").result()
        keys = [f"columns.{role}={name}" for role, name in KEYS.items()]
        keys += [f"predictions={path}", f"out={folder}/out", "threshold=0.15", "alarms.budget=20"]
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "ood_icu.audit", *keys], stdout=subprocess.DEVNULL
        ) as run:
            _, status, usage = os.wait4(run.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def findings() -> Iterator[Finding]:
    (small, _), (large, memory) = audited(10**6), audited(10**7)
    yield Finding("a million rows, seconds", small)
    yield Finding("ten million rows, seconds", large)
    yield Finding("ten million over one million", large / small, most=12)
    yield Finding("ten million rows, GB", memory, most=3)


if __name__ == "__main__":
    sys.exit(show({"hourly": findings}, []))
