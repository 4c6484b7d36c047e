import itertools
import json
import os
import runpy
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import settings

# Test workers run side by side, and spinning OpenMP threads would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TRITON_INTERPRET", "0" if Path("/dev/nvidia0").exists() else "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "simulation: takes minutes, so `make simulate` runs it")


@pytest.fixture(scope="session")
def real_data():
    """The folder of open ICU data, which the repository does not hold."""
    if not (folder := os.environ.get("OOD_ICU_TEST_DATA")):
        pytest.skip("set OOD_ICU_TEST_DATA to a folder of the open ICU data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def whole_stroke_trial(real_data):
    return pd.read_csv(real_data / "ist" / "IST_corrected.csv.gz", low_memory=False)


@pytest.fixture(scope="session")
def stroke_trial(whole_stroke_trial):
    """The patients whose state at six months is known. `label` is dead or dependent."""
    trial = whole_stroke_trial
    trial = trial[trial["OCCODE"].between(1, 4)].reset_index(drop=True)
    known = trial[["HOSPNUM", "COUNTRY", "AGE", "SEX", "EXPDD", "EXPD6"]]
    return known.assign(label=trial["OCCODE"] <= 2)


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


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.folder` on the loopback address, and lists the paths asked for."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{http.server_port}/"
        yield SimpleNamespace(folder=folder, url=url, requests=requests)
        http.shutdown()
