"""With a score for every hour: the intervals' coverage and width, and false flags."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.findings import Finding
from benchmarks.simulated.hourly import KEYS, WINDOW, hourly
from ood_icu import validate
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS, UNFIT
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.stays import Stays

THRESHOLD = 0.15
#: Each figure, and the stem of its interval's columns.
FIGURES = {"oe_ratio": "oe"} | {
    name: name
    for name in (
        *("auroc", "auroc_by_stay", "calibration_slope", "caught_share", "true_share"),
        *("false_alarms_per_100_days", "lead_hours"),
    )
}


def findings() -> Iterator[Finding]:
    truth = figures(hourly(np.random.default_rng(10**6), np.array([100_000]))).iloc[0]
    for stays in 200, 800:
        yield from coverage(stays, 1000, truth)
        yield from widths(stays, 100)
    yield from false_flags("10 sites of 800", np.full(10, 800), 200)
    yield from false_flags("40 sites of 100 to 500", np.linspace(100, 500, 40).astype(int), 200)


def figures(rows: pd.DataFrame) -> pd.DataFrame:
    found = validate(rows, threshold=THRESHOLD, **KEYS)
    return found.sites.merge(found.table("alarms").drop(columns="events"), on="environment")


def coverage(stays: int, sites: int, truth: pd.Series) -> Iterator[Finding]:
    drawn = (hourly(np.random.default_rng(seed), np.full(50, stays)) for seed in range(sites // 50))
    found = pd.concat(map(figures, drawn))
    for name, stem in FIGURES.items():
        own = found.dropna(subset=f"{stem}_low")
        covered = (own[f"{stem}_low"] <= truth[name]) & (truth[name] <= own[f"{stem}_high"])
        yield Finding(f"a site of {stays} stays: {name} covered", covered.mean(), 0.92)


def widths(stays: int, sites: int) -> Iterator[Finding]:
    rows = hourly(np.random.default_rng(0), np.full(sites, stays)).query("~(onset < hour)")
    found = figures(rows).astype({"environment": int}).set_index("environment").sort_index()
    label = rows["onset"] - rows["hour"] <= WINDOW
    grouped = Stays.of(label, rows["score"], rows["stay"], rows["site"])
    for name in "auroc", "oe_ratio":
        _, low, high = percentile_interval(grouped, name, 200)
        ours = found[f"{FIGURES[name]}_high"] - found[f"{FIGURES[name]}_low"]
        what = f"a site of {stays} stays: {name}'s width over the bootstrap's"
        yield Finding(what, (ours / (high - low)[ours.index]).mean(), most=1.25)


def false_flags(world: str, sizes: np.ndarray, studies: int) -> Iterator[Finding]:
    def any_flag(seed: int) -> bool:
        sites = validate(hourly(np.random.default_rng(seed), sizes), **KEYS).sites
        return (
            sites[["verdict", "calibration"]].isin(UNFIT + DROPS + MISCALIBRATIONS).any(axis=None)
        )

    yield Finding(
        f"{world}: studies with any flag", np.mean([*map(any_flag, range(studies))]), most=0.07
    )
