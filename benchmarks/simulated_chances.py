"""Whether the chances behind `use` can be believed, and whether a useless model is refused."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.findings import Finding
from benchmarks.simulated.sites import Kind, Study, narrower, simulate, site_sizes, true_auroc
from ood_icu.audit.posteriors import PROBABLE
from ood_icu.audit.verdicts import MISCALIBRATIONS
from ood_icu.config import Tolerance
from ood_icu.stats.regression import softplus

STUDIES = 200
COUNTS = 12, 127
#: What is planted at a tenth of the sites, and what the others are like.
WORLDS: dict[str, tuple[list[str], Kind]] = {
    "alike": ([], Kind()),
    "intercepts of sd 0.15": ([], Kind(level_sd=0.15)),
    "intercepts of sd 0.6": ([], Kind(level_sd=0.6)),
    "heavy tails": ([], Kind(level_sd=0.15, level_freedom=2)),
    "a tenth inflated": (["inflated"], Kind()),
    "a tenth degraded": (["degraded"], Kind()),
}
#: In those worlds every site ranks well enough. These lie on both sides of the minimum AUROC.
BORDERLINE = [Kind(auroc=auroc) for auroc in np.linspace(0.495, 0.765, 10)]
#: A chance is held to the truth in each of these bands that has `FEWEST_IN_A_BAND` sites.
BANDS, FEWEST_IN_A_BAND = [0, 0.2, 0.5, PROBABLE, 0.9, 1], 200
#: How far a band's mean chance may lie above the share that is true. A study's sites err together.
SLACK = 0.05


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    yield from useless(studies // 2)
    for count in COUNTS:
        runs = studies * (5 if count == 12 else 1)
        for world in WORLDS:
            yield from trustworthy(world, count, runs)
        sites = pd.concat(_with_truth(borderline(seed, count)) for seed in range(runs))
        yield _overconfidence(sites, "ranks", f"{count} sites, AUROCs from 0.5 to 0.77")


def drawn(studies: int, count: int, *planted: str | Kind, **world: Any) -> Iterator[Study]:
    for seed in range(studies):
        sizes = site_sizes(np.random.default_rng([seed, count]), count)
        yield simulate(seed, *planted, each=round(count / 10), **({"sizes": sizes} | world))


def borderline(seed: int, count: int) -> Study:
    random = np.random.default_rng([seed, count])
    kinds = [BORDERLINE[place] for place in random.integers(len(BORDERLINE), size=count)]
    return simulate(seed, *kinds, each=1, sizes=site_sizes(random, count))


def useless(studies: int) -> Iterator[Finding]:
    for auroc in 0.5, 0.25:
        for count, world in (12, {}), (127, {}), (1, {"sizes": np.array([3000])}):
            for scale in "risks", "points":
                each = drawn(studies, count, rest=Kind(auroc=auroc), **world)
                sites = pd.concat(s.as_audit() if scale == "risks" else s.as_points() for s in each)
                where = f"AUROC {auroc} at {count} sites, as {scale}"
                yield Finding(f"{where}: no", (sites["use"] == "no").mean(), 0.9)
                wrong = sites["advice"].isin(["holds", "recalibrate"]) | (sites["use"] == "as_is")
                yield Finding(f"{where}: holds, as_is or recalibrate", wrong.mean(), most=0)
    for count in COUNTS:
        world = {"sizes": np.full(count, 20_000), "rest": narrower(true_auroc() - 0.57)}
        sites = pd.concat(s.as_audit() for s in drawn(-(-2 * studies // count), count, **world))
        yield Finding(f"AUROC 0.57 at {count} of 20,000: no", (sites["use"] == "no").mean(), 0.95)


def trustworthy(world: str, count: int, studies: int) -> Iterator[Finding]:
    planted, rest = WORLDS[world]
    sites = pd.concat(map(_with_truth, drawn(studies, count, *planted, rest=rest)))
    where, as_is = f"{count} sites, {world}", sites["use"] == "as_is"
    sound = world == "alike"
    yield Finding(f"{where}: as_is", as_is.mean(), 0.8 if sound and count == 127 else None)
    yield Finding(f"{where}: no", (sites["use"] == "no").mean(), most=0.01 if sound else None)
    yield Finding(f"{where}: unknown", (sites["use"] == "unknown").mean())
    if as_is.any():
        within = (sites["ranks"] & sites["calibrated"])[as_is].mean()
        yield Finding(f"{where}: as_is that are within the tolerances", within, 0.8)
    yield from (_overconfidence(sites, name, where) for name in ("ranks", "calibrated"))

    def loss(corrected: pd.Series) -> float:
        return np.average(sites["after"].where(corrected, sites["before"]), weights=sites["stays"])

    flagged = sites["calibration"].isin(MISCALIBRATIONS)
    best = min(loss(flagged), loss(flagged & False))
    excess = 1000 * (loss(sites["use"] == "corrected") - best)
    yield Finding(f"{where}: excess log loss x 1,000", excess, most=1)


def _overconfidence(sites: pd.DataFrame, name: str, where: str) -> Finding:
    chance = sites[f"chance_{name}"]
    bands = (chance - sites[name]).groupby(pd.cut(chance, BANDS, include_lowest=True))
    excess = bands.mean()[bands.size() >= FEWEST_IN_A_BAND].max()
    return Finding(f"{where}: chance_{name} less the truth", excess, most=SLACK)


def _with_truth(study: Study) -> pd.DataFrame:
    """The verdicts, with each site's true standing, and its log loss on new stays."""
    truth, tolerance = study.truth, Tolerance()
    intercept, slope = (each[: len(study.kind), None] for each in study.posteriors.recalibration)

    def log_loss(log_odds: np.ndarray) -> np.ndarray:
        return (softplus(log_odds) - truth.risk * log_odds).mean(axis=1)

    def surplus(shift: float) -> np.ndarray:
        return (expit(truth.log_odds + shift) - truth.risk).mean(axis=1)

    most = np.log(tolerance.odds)
    return study.as_audit().assign(
        stays=study.sites.stays,
        ranks=truth.auroc >= tolerance.min_auroc,
        calibrated=(surplus(-most) <= 0)
        & (surplus(most) >= 0)
        & (1 / tolerance.odds <= truth.slope)
        & (truth.slope <= tolerance.odds),
        before=log_loss(truth.log_odds),
        after=log_loss(intercept + slope * truth.log_odds),
    )
