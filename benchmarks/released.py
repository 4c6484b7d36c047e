"""An audit and a study, against one scikit-learn call and against the last release.

The release is taken from this checkout's history. The study needs the stroke trial, from the folder
that OOD_ICU_TEST_DATA names or else downloaded.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.commands import measure
from benchmarks.findings import Finding
from benchmarks.simulated.sites import simulate
from benchmarks.statistics import million_rows, seconds
from ood_icu import validate

RELEASE, ROUNDS = "4a2f9c6", 2
ROOT = Path(__file__).parent.parent


def audits():
    """The two limits beside the release are version 0.2's 0.41 and 0.70, plus the noise."""
    rows = simulate(0, sizes=np.full(800, 1250)).predictions()
    one_auroc = seconds(roc_auc_score, rows["label"], rows["score"], repeats=3)
    times = seconds(validate, rows, repeats=3) / one_auroc
    yield Finding("validate, a million rows at 800 sites, over one roc_auc_score", times, most=8)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(["git", "archive", RELEASE, "-o", folder / "old.tar"], cwd=ROOT, check=True)
        shutil.unpack_archive(folder / "old.tar", folder / "old")
        (folder / "old" / "conf").rename(folder / "old" / "ood_icu" / "conf")  # as a wheel has it
        million_rows().to_csv(folder / "scores.csv", index=False)
        times = against_release(folder, "audit", f"predictions='{folder / 'scores.csv'}'")
        yield Finding("audit, a million rows at 1,000 sites, over the release's", times, most=0.5)
        data = os.environ.get("OOD_ICU_TEST_DATA")
        root = [f"data.root='{Path(data).resolve() / 'ist'}'"] if data else []
        times = against_release(folder, "study", "data=ist", *root)
        yield Finding("study data=ist, over the release's", times, most=0.85)


def against_release(folder, command, *overrides):
    def timed(code):
        with tempfile.TemporaryDirectory() as own, patch.dict(os.environ, PYTHONPATH=str(code)):
            places = f"out='{own}/out'", f"store='{own}/store'"
            return measure("-P", "-m", f"ood_icu.{command}", *overrides, *places).seconds

    ours, theirs = np.min([[timed(ROOT), timed(folder / "old")] for _ in range(ROUNDS)], axis=0)
    print(f"{command}: {ours:.1f} s, against {theirs:.1f} s")
    return ours / theirs
