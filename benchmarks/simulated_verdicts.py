"""How often the verdicts are wrong, how often they find what was planted, and selection's bias."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.simulated_sites import Finding, Study, simulate
from ood_icu.analysis.settings import Measure, RankingRule, Selection
from ood_icu.analysis.site_table import p_rank, ranked
from ood_icu.protocol.splits import candidate_split
from ood_icu.stats.heterogeneity import sites_differ
from ood_icu.stats.remainder import Pool
from ood_icu.stats.sample import Sample
from ood_icu.stats.verdicts import Contrast

STUDIES = 200
QUIET = ("no_evidence", "too_few_events")
MODES = {"audit": Study.as_audit, "loho": Study.as_loho}
NULLS: dict[str, dict[str, Any]] = {
    "true risks": {},
    "five score bands": {"cuts": (0.02, 0.05, 0.15, 0.4)},
    "one logit too high everywhere": {"bias": 1.0},
    "repeated stays": {"repeats": True},
    "4 sites of 1,900 stays": {"sizes": np.full(4, 1900)},
}


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    for null in NULLS:
        for mode in MODES:
            yield from false_alarms(null, mode, studies)
    for mode in MODES:
        yield from power(mode, studies)
    yield from selection_bias(studies)


def false_alarms(null: str, mode: str, studies: int) -> Iterator[Finding]:
    """The share of studies with any flag, when no site differs."""
    alarms = []
    for seed in range(studies):
        contrast = MODES[mode](simulate(seed, **NULLS[null]))
        verdicts = contrast.discrimination().verdict, contrast.calibration().verdict
        alarms.append([*(not np.isin(v, QUIET).all() for v in verdicts), _differ(contrast)])
    discrimination, calibration, differ = np.mean(alarms, axis=0)
    yield Finding(f"{mode}, {null}: any `verdict`", discrimination, most=0.08)
    yield Finding(f"{mode}, {null}: any `calibration`", calibration, most=0.08)
    yield Finding(f"{mode}, {null}: sites differ", differ)


def power(mode: str, studies: int) -> Iterator[Finding]:
    """Each kind of difference alone, and then all three in one study."""
    kinds = ("degraded", "narrow", "inflated")
    alone = {kind: _verdicts(mode, studies, kind) for kind in kinds}
    together = _verdicts(mode, studies, *kinds)
    for name, of in (("alone", alone), ("together", dict.fromkeys(kinds, together))):
        degraded, narrow, inflated = (of[kind][of[kind]["kind"] == kind] for kind in kinds)
        flags = of["degraded"][of["degraded"]["worse"]]
        least = {"audit": 0.35, "loho": 0.30}[mode]
        # Over a quarter of the in-domain stays planted, and only 80% of a site's own to go by,
        # is the hardest case for calibration. It is reported, and has no target.
        least_over = None if (mode, name) == ("loho", "together") else 0.35
        where = f"{mode}, {name}"
        yield Finding(f"{where}: degraded called worse", degraded["worse"].mean(), least)
        yield Finding(f"{where}: false flags", (flags["kind"] != "degraded").mean(), most=0.10)
        yield Finding(f"{where}: narrow called worse", narrow["worse"].mean(), most=0.05)
        yield Finding(f"{where}: inflated called overpredicts", inflated["over"].mean(), least_over)
    yield Finding(f"{mode}, alone: degraded, sites differ", alone["degraded"]["differ"].mean())


def selection_bias(studies: int) -> Iterator[Finding]:
    """The test environments' AUROC that a study would report when every site's is 0.86."""
    reported = pd.DataFrame([_reported(simulate(seed)) for seed in range(studies)]).mean()
    yield Finding("selection=paper reports", reported["paper"], 0.70, 0.76)
    yield Finding("selection=independent reports", reported["independent"], 0.85, 0.87)


def _differ(contrast: Contrast) -> bool:
    test = sites_differ(contrast)
    return test is not None and test.p_value <= 0.05


def _verdicts(mode: str, studies: int, *kinds: str) -> pd.DataFrame:
    tables = []
    for seed in range(studies):
        study = simulate(seed, *kinds)
        contrast = MODES[mode](study)
        table = {
            "kind": study.kind,
            "worse": contrast.discrimination().verdict == "worse_discrimination",
            "over": "inflated" in kinds and contrast.calibration().verdict == "overpredicts",
            "differ": _differ(contrast),
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables)


def _reported(study: Study) -> dict[str, float]:
    tested = study.samples(study.tested)
    pool = Pool(Sample.of(study.label[study.tested], study.score[study.tested]))
    inside = [pool.without(site).auroc for site in tested]
    sizes = {str(site): int(size) for site, size in enumerate(np.bincount(study.site))}
    ranked_on = {Selection.paper: tested, Selection.independent: study.samples(~study.tested)}
    reported = {}
    for selection, sites in ranked_on.items():
        drops = [p_rank(*pair, Measure.auroc) for pair in zip(inside, sites, strict=True)]
        table = ranked(pd.DataFrame({"environment": list(sizes), "p_rank": drops}), RankingRule())
        split = candidate_split(sizes, list(table.loc[table["candidate"], "environment"]))
        rows = study.tested & np.isin(study.site, [int(name) for name in split.test])
        reported[selection.value] = Sample.of(study.label[rows], study.score[rows]).auroc
    return reported
