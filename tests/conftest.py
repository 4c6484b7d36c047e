import itertools
import json
import os
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import settings

# Test workers run side by side, and spinning OpenMP threads would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TRITON_INTERPRET", "0" if Path("/dev/nvidia0").exists() else "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of open ICU data, which the repository does not hold."""
    if not (folder := os.environ.get("OOD_ICU_TEST_DATA")):
        pytest.skip("set OOD_ICU_TEST_DATA to a folder of the open ICU data")
    return Path(folder).resolve()


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str
    out: Path

    def csv(self, name):
        text = dict.fromkeys(("environment", "site", "holdout"), str)
        return pd.read_csv(
            self.out / f"{name}.csv", dtype=text, keep_default_na=False, na_values=""
        )

    def json(self, name):
        return json.loads((self.out / f"{name}.json").read_text("utf-8"))

    def predictions(self, name="predictions"):
        return pd.read_parquet(self.out / f"{name}.parquet")


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `python -m ood_icu.NAME` in this process, in an empty folder, with a new `out`."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def run(name, *arguments, out=None, status=0):
        out = tmp_path / (out or f"out-{next(numbers)}")
        logger = [] if any(a.startswith("logger") for a in arguments) else ["logger=none"]
        monkeypatch.setattr(sys, "argv", [name, *arguments, *logger, f"out={out}"])
        code = 0
        try:
            runpy.run_module(f"ood_icu.{name}", run_name="__main__")
        except SystemExit as stop:
            code = stop.code
        outcome = Outcome(code, *capfd.readouterr(), out)
        assert outcome.status == status, outcome.stderr
        return outcome

    return run
