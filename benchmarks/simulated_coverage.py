"""How often each 95% interval covers the truth."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from benchmarks.findings import Finding
from benchmarks.simulated.sites import (
    MEAN,
    NORMAL,
    PLANTED,
    SD,
    SITES,
    fidelity_for,
    mixed,
    site_sizes,
    stays,
    true_auroc,
    true_tally,
)
from ood_icu.audit.meta_analysis import pool
from ood_icu.audit.site_statistics import interval_of, summarise_sites
from ood_icu.audit.sites import Sites
from ood_icu.config import IntervalMethod, Intervals, Measure, SummaryOptions
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.questions.alerts import alert_figures
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Interval, oe_interval
from ood_icu.stats.paired import SharedStays
from ood_icu.stats.stays import Stays

DRAWS, TARGET = 1000, 0.92
RISK = expit(MEAN + SD * NORMAL)
ALERT = 0.2
Random = np.random.Generator
#: For each interval in one draw: its name, its ends and the truth.
Trial = dict[str, tuple[float, float, float]]


def findings(draws: int = DRAWS) -> Iterator[Finding]:
    for size, method in product((50, 140), IntervalMethod):
        yield from site(size, method, draws)
    yield from site(1000, IntervalMethod.small_sample, draws)
    yield from site(140, IntervalMethod.small_sample, draws, auroc=0.70)
    yield from site(140, IntervalMethod.small_sample, draws, copies=3)
    for size, seed_sd in ((150, 0.01), (600, 0.01), (600, 0.03)):
        yield from scenarios(size, seed_sd, IntervalMethod.small_sample, draws)
    yield from scenarios(600, 0.01, IntervalMethod.percentile, draws // 5)  # the slowest
    for sites, shape in ((SITES, "normal"), (16, "normal"), (4, "normal"), (SITES, "planted")):
        yield from new_hospital(sites, shape, draws)
    for sites in SITES, 16, 4:
        yield from new_hospitals_risks(sites, draws)


def site(
    size: int, method: IntervalMethod, draws: int, auroc: float | None = None, copies: int = 1
) -> Iterator[Finding]:
    """One site's intervals. `copies` gives each patient that many identical stays."""
    fidelity, intervals = fidelity_for(auroc) if auroc else 1.0, Intervals(method)
    options = SummaryOptions(intervals=intervals)
    tally, alert = true_tally(fidelity), RISK >= ALERT
    truth = {
        Measure.auroc: tally.auroc.item(),
        Measure.auprc: tally.auprc.item(),
        Measure.brier: _brier(fidelity),
    }
    shares = {
        "sensitivity": tally.events[alert].sum() / tally.events.sum(),
        "specificity": tally.non_events[~alert].sum() / tally.non_events.sum(),
        "ppv": tally.events[alert].mean(),
        "npv": tally.non_events[~alert].mean(),
    }

    def trial(random: Random) -> Trial:
        columns = *stays(size, random, fidelity), np.arange(size)
        sample = Stays.of(*(column.repeat(copies) for column in columns))
        found = {str(m): _ends(interval_of(sample, m, intervals).at(0), truth[m]) for m in Measure}
        if method == IntervalMethod.percentile:
            return found | {"O/E": _ends(percentile_interval(sample, "oe_ratio", 500).at(0), 1)}
        found["O/E"] = _ends(oe_interval(Evidence.of(sample, True)).at(0), 1)
        alerts = {name: value.item() for name, value in alert_figures(sample, ALERT).items()}
        found |= {n: (alerts[f"{n}_low"], alerts[f"{n}_high"], true) for n, true in shares.items()}
        if fidelity == 1:
            table = pd.DataFrame({"site": 0, "label": sample.label, "score": sample.score})
            sites = Sites.of(
                Predictions.of(table.assign(patient=sample.patient)), False, DisclosureControl(10)
            )
            if bins := summarise_sites(sites, options, []).shown[0].bins:
                ends = "observed_low", "observed_high", "predicted"
                found["top calibration bin"] = tuple(bins[-1][end] for end in ends)
        return found

    name = f"{method}, site of {size}" + (f" at {auroc}" if auroc else "")
    targets = ("auroc", "O/E") if method == IntervalMethod.small_sample else ()
    return _coverage(name + (f" x {copies} stays" if copies > 1 else ""), trial, draws, targets)


def scenarios(size: int, seed_sd: float, method: IntervalMethod, draws: int) -> Iterator[Finding]:
    """Two scenarios with true AUROCs of 0.78 and 0.80 on average, over three seeds and four sites.

    Each seed's true AUROC is off by `seed_sd`. Most of a model's error is its scenario's, and most
    of that is common to both, so the stays alone would make the interval of a difference narrow.
    """
    fidelities = np.linspace(0.3, 1, 71)
    aurocs = [true_auroc(fidelity) for fidelity in fidelities]
    true = {"erm": 0.78, "local": 0.80}
    briers = [_brier(fidelity) for fidelity in fidelities]
    brier = {n: np.interp(a + seed_sd * NORMAL, aurocs, briers).mean() for n, a in true.items()}

    def trial(random: Random) -> Trial:
        normal, common = random.standard_normal((2, size))
        label = random.random(size) < expit(MEAN + SD * normal)
        patient = np.arange(size)
        test = SharedStays(label, patient % 4, patient, Intervals(method).bootstrap_draws)
        scores = {}
        for name, auroc in true.items():
            own = mixed(common, 0.9, random)
            drawn = np.interp(auroc + seed_sd * random.standard_normal(3), aurocs, fidelities)
            seen = [f * normal + np.sqrt(1 - f**2) * mixed(own, 0.95, random) for f in drawn]
            scores[name] = [expit(MEAN + SD * model) for model in seen]
        found = {}
        for name, figure, bounds, truth in (
            ("AUROC", test.auroc, test.auroc_interval, true),
            ("within-site AUROC", test.within_site_auroc, test.auroc_interval, true),
            ("Brier", test.brier, test.brier_interval, brier),
        ):
            erm, local = ([figure(score) for score in scores[scenario]] for scenario in true)
            gains = test.difference([b - a for a, b in zip(erm, local, strict=True)])
            found[name] = _ends(bounds(erm), truth["erm"])
            found[f"paired {name}"] = _ends(gains, truth["local"] - truth["erm"])
        return found | {"O/E": _ends(test.oe_interval(scores["erm"]), 1)}

    targets = ("AUROC", "paired AUROC", "within-site AUROC", "paired within-site AUROC")
    targeted = targets if method == IntervalMethod.small_sample else ()
    return _coverage(f"{method}, {size} test stays, seed sd {seed_sd}", trial, draws, targeted)


def new_hospital(sites: int, shape: str, draws: int) -> Iterator[Finding]:
    """Sites' true AUROCs are logit-normal around 0.80, or else 12 in 127 are at 0.70."""
    fidelities = np.linspace(0, 1, 101)
    aurocs = [true_auroc(fidelity) for fidelity in fidelities]
    if shape == "normal":
        population = expit(logit(0.80) + 0.15 * NORMAL).clip(max=aurocs[-1])
    else:
        population = np.where(ndtr(NORMAL) < PLANTED / SITES, 0.70, aurocs[-1])

    def trial(random: Random) -> Trial:
        *true, new = random.choice(population, sites + 1)
        drawn = [
            stays(size, random, fidelity)
            for size, fidelity in zip(
                site_sizes(random, sites), np.interp(true, aurocs, fidelities), strict=True
            )
        ]
        site = np.repeat(np.arange(sites), [len(label) for label, _ in drawn])
        grouped = Stays.of(*map(np.concatenate, zip(*drawn, strict=True)), group=site)
        found = pool(Evidence.of(grouped, True), probabilities=False)["auroc"].row()
        return {
            "new hospital": (found["new_low"], found["new_high"], new),
            "mean": (found["mean_low"], found["mean_high"], population.mean()),
        }

    return _coverage(f"{sites} sites, {shape}", trial, draws, ("new hospital",))


def new_hospitals_risks(sites: int, draws: int) -> Iterator[Finding]:
    """Sites' true intercepts are normal(0, 0.4), and their true slopes normal(0.9, 0.15)."""

    def trial(random: Random) -> Trial:
        level, slope = random.normal((0, 0.9), (0.4, 0.15), (sites + 1, 2)).T
        site = np.repeat(np.arange(sites), site_sizes(random, sites))
        centred = SD * random.standard_normal(len(site))
        label = random.random(len(site)) < expit(MEAN + level[site] + slope[site] * centred)
        measures = pool(Evidence.of(Stays.of(label, expit(MEAN + centred), group=site), True), True)
        oe_ratio = expit(MEAN + level[-1] + slope[-1] * SD * NORMAL).mean() / RISK.mean()
        true = {"oe_ratio": oe_ratio, "calibration_slope": slope[-1]}
        rows = {name: measures[name].row() for name in true}
        return {name: (row["new_low"], row["new_high"], true[name]) for name, row in rows.items()}

    targets = "oe_ratio", "calibration_slope"
    return _coverage(f"{sites} sites, at a new hospital", trial, draws, targets)


def _coverage(
    name: str, trial: Callable[[Random], Trial], draws: int, targets: tuple[str, ...]
) -> Iterator[Finding]:
    """Among the draws that give an interval."""
    covered = pd.DataFrame(
        {
            what: np.nan if np.isnan(low) else float(low <= truth <= high)
            for what, (low, high, truth) in trial(np.random.default_rng(seed)).items()
        }
        for seed in range(draws)
    )
    for what, share in covered.mean().items():
        yield Finding(f"{name}: {what}", share, TARGET if what in targets else None)


def _ends(found: Interval, truth: float) -> tuple[float, float, float]:
    return found.low, found.high, truth


def _brier(fidelity: float) -> float:
    tally = true_tally(fidelity)
    return float(np.mean(tally.events * (1 - RISK) ** 2 + tally.non_events * RISK**2))
