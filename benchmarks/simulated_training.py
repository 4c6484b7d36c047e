"""The verdicts on really trained models, where each fold's model has luck of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.simulated_sites import Finding
from benchmarks.simulated_verdicts import QUIET
from ood_icu.results.folder import RunFolder

SEEDS = range(10)


def findings() -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from trained(Path(scratch))


def trained(scratch: Path) -> Iterator[Finding]:
    if data := os.environ.get("OOD_ICU_TEST_DATA"):
        root = Path(data, "physionet2012").resolve()
        ranking = loho(scratch / "real", "data=physionet2012", f"data.root='{root}'")
        unit = ranking.loc["cardiac_surgery"]
        overpredicts = unit["calibration"] == "overpredicts"
        yield Finding("PhysioNet 2012: cardiac_surgery overpredicts", overpredicts, least=1)
        yield Finding("PhysioNet 2012: its observed/expected", unit["oe_ratio"], most=0.5)
    else:
        print("  PhysioNet 2012 is skipped: OOD_ICU_TEST_DATA names no folder that holds it.")

    ranking = loho(scratch / "planted")
    planted = pd.read_csv(scratch / "planted" / "truth.csv", index_col="site")["planted"]
    largest = ranking.loc[planted.index[planted == "absent_interface"], "stays"].idxmax()
    found = ranking.loc[largest, "verdict"] == "missing_inputs"
    yield Finding("the largest site with an absent interface gets missing_inputs", found, least=1)

    nulls = [loho(scratch / f"null{s}", "data.shift=0", f"data.seed={s}") for s in SEEDS]
    for column in ("verdict", "calibration"):
        alarms = sum(not ranking[column].isin(QUIET).all() for ranking in nulls)
        yield Finding(f"data.shift=0: of {len(SEEDS)} seeds, with any `{column}`", alarms, most=2)


def loho(out: Path, *overrides: str) -> pd.DataFrame:
    """The ranking of a real run of the command, by environment."""
    places = f"out='{out}'", f"store='{out.with_name('store')}'"
    command = [sys.executable, "-m", "ood_icu.loho", "logger=none", *places, *overrides]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return RunFolder.open(out).table("ranking").set_index("environment")
