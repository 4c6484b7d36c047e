"""How often the verdicts are wrong, how often they find what was planted, and selection's bias."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.findings import Finding
from benchmarks.simulated.sites import (
    BENDS,
    KINDS,
    SOUND,
    Kind,
    Study,
    narrower,
    odds_times,
    simulate,
    slope_of,
    true_auroc,
)
from ood_icu.audit.ranking import candidates
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS
from ood_icu.config import RankingRule, Selection
from ood_icu.protocol.splits import candidate_split
from ood_icu.stats.stays import Remainder, Stays

STUDIES = 200
#: Figures that lie within two or three points of their targets take this many times the studies.
FINE = 5
MODES = {"audit": Study.as_audit, "loho": Study.as_loho}
BIASED = "one logit too high everywhere"
NULLS: dict[str, dict[str, Any]] = {
    "true risks": {},
    "five score bands": {"cuts": (0.02, 0.05, 0.15, 0.4)},
    BIASED: {"rest": KINDS["inflated"]},
    "repeated stays": {"repeats": True},
    "4 sites of 1,900 stays": {"sizes": np.full(4, 1900)},
    "1% events": {"rest": Kind(mean=-6)},
    "1% events at 12 sites of 1,500": {"rest": Kind(mean=-6), "sizes": np.full(12, 1500)},
}


#: One miscalibrated site, and the sizes of it and of the sound ones.
ONE_ODD_SITE = {
    "odds x2.7 among 5 of 2,000": (odds_times(2.7), np.full(5, 2000)),
    "slope 2 among 8 of 2,000": (slope_of(2), np.full(8, 2000)),
    "odds x1.65 at 20,000 beside 9 of 1,000": (odds_times(1.65), np.array([20_000] + 9 * [1000])),
}
#: Each is only just beyond its tolerance, where `holds` is hardest to refuse.
JUST_BEYOND = {
    "odds x1.26": odds_times(1.26),
    "odds /1.26": odds_times(1 / 1.26),
    "slope 1/1.26": slope_of(1 / 1.26),
    "slope 1.26": slope_of(1.26),
    "AUROC 0.051 lower, still calibrated": narrower(0.051),
    "AUROC 0.051 lower, by noise": Kind(auroc=true_auroc() - 0.051),
}


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    for null in NULLS:
        yield from false_alarms(null, FINE * studies)
    yield from power(FINE * studies)
    for part in (uneven_sites, holds, bent_curves, selection_bias):
        yield from part(studies)


def verdicts(studies: int, *planted: str | Kind, **world: Any) -> dict[str, pd.DataFrame]:
    """For each mode, a row for every site of every `study`."""
    drawn = (simulate(seed, *planted, **world) for seed in range(studies))
    judged = [[judge(study) for judge in MODES.values()] for study in drawn]
    tables = {}
    for mode, parts in zip(MODES, zip(*judged, strict=True), strict=True):
        table = pd.concat(parts, keys=range(studies), names=["study", "site"]).reset_index()
        tables[mode] = table.assign(
            flagged=table["verdict"].isin(DROPS) | table["calibration"].isin(MISCALIBRATIONS),
            worse=table["verdict"] == "worse_discrimination",
            over=table["calibration"] == "overpredicts",
            holds=table["advice"] == "holds",
        )
    return tables


def false_alarms(null: str, studies: int) -> Iterator[Finding]:
    """The share of studies with any flag, when no site differs."""
    for mode, sites in verdicts(studies, **NULLS[null]).items():
        false, what = sites["flagged"], "any flag"
        if null == BIASED:  # there every site does overpredict, and is rightly told so
            yield Finding(f"{mode}, {null}: sites called overpredicts", sites["over"].mean())
            false = sites["verdict"].isin(DROPS) | (sites["flagged"] & ~sites["over"])
            what = "any other flag"
        share = false.groupby(sites["study"]).any().mean()
        yield Finding(f"{mode}, {null}: studies with {what}", share, most=0.07)


def power(studies: int) -> Iterator[Finding]:
    """12 of 127 sites of each kind: alone, and then all three kinds in one study."""
    for planted in *((kind,) for kind in KINDS), tuple(KINDS):
        for mode, sites in verdicts(studies, *planted).items():
            where = f"{mode}, {planted[0]} alone" if len(planted) == 1 else f"{mode}, together"
            of = sites.groupby("kind")[["flagged", "worse", "over"]].mean()
            if "degraded" in planted:
                yield Finding(f"{where}: degraded flagged", of["flagged"]["degraded"], 0.55)
                yield Finding(f"{where}: degraded called worse", of["worse"]["degraded"])
            if "inflated" in planted:
                yield Finding(
                    f"{where}: inflated called overpredicts", of["over"]["inflated"], 0.55
                )
            if "narrow" in planted:
                yield Finding(f"{where}: narrow called worse", of["worse"]["narrow"], most=0.05)
            false = (sites.loc[sites["flagged"], "kind"] == "sound").mean()
            yield Finding(f"{where}: flagged sites that are sound", false, most=0.07)


def uneven_sites(studies: int) -> Iterator[Finding]:
    """Sound sites that are not alike, or that stand beside a miscalibrated one."""
    mixed = verdicts(studies, sizes=np.full(10, 2000), rest=Kind(mean_sd=0.8))
    for mode, sites in mixed.items():
        what = f"{mode}, 10 of 2,000 with mean logits of sd 0.8: flagged"
        yield Finding(what, sites["flagged"].mean(), most=0.02)
    for world, (kind, sizes) in ONE_ODD_SITE.items():
        for mode, sites in verdicts(studies, kind, each=1, sizes=sizes).items():
            flagged = sites.groupby("kind")["flagged"].mean()
            yield Finding(f"{mode}, {world}: sound flagged", flagged["sound"], most=0.02)
            yield Finding(f"{mode}, {world}: found", flagged["planted"], 0.95)
    trifling = verdicts(studies, sizes=np.full(20, 10_000), rest=Kind(level_sd=0.1))
    for mode, sites in trifling.items():
        what = f"{mode}, 20 of 10,000 with intercepts of sd 0.1: flagged"
        yield Finding(what, sites["flagged"].mean(), most=0.10)


def holds(studies: int) -> Iterator[Finding]:
    for mode, sites in verdicts(studies, sizes=np.full(10, 8000)).items():
        yield Finding(f"{mode}, 10 sound sites of 8,000: holds", sites["holds"].mean(), 0.90)
    odd_sizes = [100, 1000, 5000, 30_000]
    sizes = np.array(odd_sizes + 8 * [4000])
    for world, kind in JUST_BEYOND.items():
        for mode, sites in verdicts(studies, kind, each=len(odd_sizes), sizes=sizes).items():
            worst = sites[sites["kind"] == "planted"].groupby("site")["holds"].mean().max()
            yield Finding(f"{mode}, {world}: holds, at the worst of four sizes", worst, most=0.05)
    needed = verdicts(20, sizes=np.full(10, 400))["audit"]["stays_needed"].median()
    grown = verdicts(studies, sizes=np.full(10, int(needed)))["audit"]
    yield Finding(
        f"audit, 10 sound sites at stays_needed, {needed:,.0f}: holds", grown.holds.mean()
    )


def bent_curves(studies: int) -> Iterator[Finding]:
    """The same relation of score to outcome everywhere, at sites of different case mix."""
    for world, bend in BENDS.items():
        rest = replace(SOUND, sd=1.4, mean_sd=0.8, distort=bend)
        for mode, sites in verdicts(studies, sizes=np.full(10, 4000), rest=rest).items():
            yield Finding(f"{mode}, {world}: called worse", sites["worse"].mean(), most=0.05)


def selection_bias(studies: int) -> Iterator[Finding]:
    """The test environments' AUROC that a study would report when every site's is 0.86."""
    reported = pd.DataFrame([_reported(simulate(seed)) for seed in range(studies)]).mean()
    yield Finding("selection=paper reports", reported["paper"], 0.70, 0.76)
    yield Finding("selection=independent reports", reported["independent"], 0.85, 0.87)


def _reported(study: Study) -> dict[str, float]:
    label, score, site = (each[study.tested] for each in (study.label, study.score, study.site))
    inside = Remainder(Stays.of(label, score, None, site, len(study.kind))).auroc
    sizes = {str(site): int(size) for site, size in enumerate(np.bincount(study.site))}
    reported = {}
    for selection, rows in (Selection.paper, study.tested), (Selection.independent, ~study.tested):
        p_rank = pd.Series(inside - study.evidence(rows).auroc, list(sizes))
        split = candidate_split(sizes, list(p_rank.index[candidates(p_rank, RankingRule())]))
        tested = study.tested & np.isin(study.site, [int(name) for name in split.test])
        reported[selection.value] = Stays.of(study.label[tested], study.score[tested]).auroc.item()
    return reported
