"""Under censoring, and with sampled controls: false flags, coverage and power."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.findings import Finding
from benchmarks.simulated.follow_up import KEYS, followed, population, sampled
from benchmarks.simulated.sites import site_sizes, true_auroc
from ood_icu import validate
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS, UNFIT

STUDIES = 300
MOST_LOST = 0.6
DESIGNS = "censored", "controls 1 in 5"
#: Each figure, the stem of its interval's columns, and its true value.
FIGURES = {
    "auroc": ("auroc", true_auroc()),
    "oe_ratio": ("oe", 1),
    "intercept": ("intercept", 0),
    "calibration_slope": ("calibration_slope", 1),
}


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    for design in DESIGNS:
        for count in 12, 127:
            yield from true_model(design, count, studies)
    for design in "in full", *DESIGNS:
        yield power(design, studies // 3)


def audited(design: str, seed: int, count: int, odds: np.ndarray | float = 1.0) -> pd.DataFrame:
    """Twelve sites have 1,000 stays each, and 127 the paper's sizes."""
    random = np.random.default_rng(seed)
    stays = population(random, np.full(12, 1000) if count == 12 else site_sizes(random), odds)
    if design == "censored":
        lost = random.permutation(np.linspace(0, MOST_LOST, count))
        sites = validate(followed(random, stays, lost), **KEYS).sites
    else:
        sites = (
            validate(stays) if design == "in full" else validate(sampled(random, stays), weight="w")
        ).sites
    flagged = sites[["verdict", "calibration"]].isin(UNFIT + DROPS + MISCALIBRATIONS).any(axis=1)
    return sites.assign(flagged=flagged, study=seed)


def true_model(design: str, count: int, studies: int) -> Iterator[Finding]:
    sites, where = (
        pd.concat(audited(design, seed, count) for seed in range(studies)),
        f"{design}, {count} sites",
    )
    yield Finding(
        f"{where}: studies with any flag", sites.groupby("study")["flagged"].any().mean(), most=0.07
    )
    for name, (stem, truth) in FIGURES.items():
        own = sites.dropna(subset=f"{stem}_low")
        covered = (own[f"{stem}_low"] <= truth) & (truth <= own[f"{stem}_high"])
        yield Finding(f"{where}: {name} covered", covered.mean(), 0.92)


def power(design: str, studies: int) -> Finding:
    odds = np.where(np.arange(12) < 2, 1.65, 1)
    sites = pd.concat(audited(design, seed, 12, odds) for seed in range(studies))
    found = sites.loc[sites["environment"].isin(["0", "1"]), "calibration"] == "underpredicts"
    return Finding(f"{design}, 12 sites: two with odds x1.65, found", found.mean())
