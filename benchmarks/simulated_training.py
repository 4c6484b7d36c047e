"""The verdicts on really trained models, where each fold's model has luck of its own."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.commands import run
from benchmarks.findings import Finding
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS

SEEDS, SPLIT_SEEDS = range(10), range(5)


def findings() -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from trained(Path(scratch))


def trained(scratch: Path) -> Iterator[Finding]:
    if data := os.environ.get("OOD_ICU_TEST_DATA"):
        yield from physionet2012(scratch, Path(data, "physionet2012").resolve())
    else:
        print("  PhysioNet 2012 is skipped: OOD_ICU_TEST_DATA names no folder that holds it.")

    ranking = loho(scratch / "planted")
    planted = pd.read_csv(scratch / "planted" / "truth.csv", index_col="site")["planted"]
    largest = ranking.loc[planted.index[planted == "absent_interface"], "stays"].idxmax()
    found = ranking.loc[largest, "verdict"] == "missing_inputs"
    yield Finding("the largest site with an absent interface gets missing_inputs", found, least=1)

    nulls = [loho(scratch / f"null{s}", "data.shift=0", f"data.seed={s}") for s in SEEDS]
    alarms = sum(bool(flags(ranking)) for ranking in nulls)
    yield Finding(f"data.shift=0: of {len(SEEDS)} seeds, with any flag", alarms, most=1)


def physionet2012(scratch: Path, root: Path) -> Iterator[Finding]:
    for seed in SPLIT_SEEDS:
        out, name = scratch / f"real{seed}", f"PhysioNet 2012, split.seed={seed}"
        ranking = loho(out, "data=physionet2012", f"data.root='{root}'", f"split.seed={seed}")
        print(f"  {name}: {flags(ranking)}")
        stays = pd.read_parquet(out / "loho_predictions.parquet")
        in_domain = stays[stays["fold"].astype(str) != stays["environment"].astype(str)]
        sums = in_domain.groupby("fold")[["label", "score"]].sum()
        for end, value in (sums["label"] / sums["score"]).agg(["min", "max"]).items():
            yield Finding(f"{name}: {end} of the folds' in-domain O/E", value, 0.8, 1.25)
        overpredicts = ranking.loc["cardiac_surgery", "calibration"] == "overpredicts"
        yield Finding(f"{name}: cardiac_surgery overpredicts", overpredicts, least=1)


def flags(ranking: pd.DataFrame) -> str:
    found = ranking[["verdict", "calibration"]].stack()
    found = found[found.isin([*DROPS, *MISCALIBRATIONS])].sort_index()
    return ", ".join(f"{site} {flag}" for (site, _), flag in found.items())


def loho(out: Path, *overrides: str) -> pd.DataFrame:
    """The ranking of a real run of the command, by environment."""
    done = run("loho", out, out.with_name("store"), "logger=none", *overrides)
    return done.result.sites.set_index("environment")
