"""Is the judged model better than its rivals: at each site, and over them all?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ood_icu.analysis.site_summary import ALL, DIFFERENCES, SiteSummary
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.tally import Array, ratio
from ood_icu.stats.typical import Estimates
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE, q_values

#: Claims at single sites get this share of the usual error rate, beside the one claim over all.
SITES_SHARE = 0.3


def rival_table(summaries: Sequence[SiteSummary]) -> pd.DataFrame | None:
    """rivals.csv. Each difference is the judged model's figure less the rival's."""
    names = list(dict.fromkeys(name for summary in summaries for name in summary.rivals))
    if not names:
        return None
    overall, sites = zip(*(_against(name, summaries) for name in names), strict=True)
    pooled, own = pd.DataFrame(overall), pd.concat(sites, ignore_index=True)
    pooled["q_value"] = q_values(pooled["p_value"].to_numpy(float))
    own["q_value"] = np.minimum(q_values(own["p_value"].to_numpy(float)) / SITES_SHARE, 1)
    table = pd.concat([pooled.assign(overall=True), own.assign(overall=False)], ignore_index=True)
    better = np.where(table["delta_auroc"] > 0, "first", "rival")
    table["better"] = pd.Series(better, dtype="str").where(table["q_value"] <= FALSE_DISCOVERY_RATE)
    unknown = [name for name in table if "net_benefit" in name and table[name].isna().all()]
    return table.drop(columns=unknown)


def _against(rival: str, summaries: Sequence[SiteSummary]) -> tuple[dict[str, Any], pd.DataFrame]:
    found = pd.DataFrame([summary.rivals.get(rival, {}) for summary in summaries], dtype=float)
    found = found.reindex(columns=["auroc", *DIFFERENCES, *(f"{d}_variance" for d in DIFFERENCES)])
    evidence = Evidence.from_rows(summary.evidence for summary in summaries)
    freedom = np.minimum(evidence.events, evidence.non_events) / evidence.rank_effect - 1
    sites = pd.DataFrame({"environment": [s.name for s in summaries], "rival": rival})
    overall: dict[str, Any] = {"environment": ALL, "rival": rival}
    for name in DIFFERENCES:
        estimates = Estimates(found[name].to_numpy(), found[f"{name}_variance"].to_numpy())
        own, own_p = _student(estimates, freedom)
        pooled, pooled_p = _pooled(estimates, evidence.size, freedom)
        sites = sites.assign(**own.columns(name))
        overall |= pooled.columns(name)
        if name == "delta_auroc":
            sites["p_value"], overall["p_value"] = own_p, pooled_p
    sites = sites.assign(auroc=found["auroc"], rival_auroc=found["auroc"] - found["delta_auroc"])
    return overall, sites


def _student(estimates: Estimates, freedom: Array) -> tuple[Interval, Array]:
    value, error, freedom = estimates.value, np.sqrt(estimates.variance), np.maximum(freedom, 1)
    half = stdtrit(freedom, (1 + LEVEL) / 2) * error
    p_value = np.where(error == 0, 1, 2 * stdtr(freedom, -np.abs(ratio(value, error))))
    return Interval(value, value - half, value + half), p_value


def _pooled(estimates: Estimates, size: Array, freedom: Array) -> tuple[Interval, float]:
    """The mean of random effects. With too few sites for that, it is for these sites alone."""
    known = np.isfinite(estimates.value)
    value, variance, size = estimates.value[known], estimates.variance[known], size[known]
    if not known.any():
        return Interval(np.nan, np.nan, np.nan), np.nan
    # A small site's own variance is too often near 0 by luck, so each is taken from its size.
    usual = np.average(variance * size, weights=size) / size
    if effects := RandomEffects.of(Estimates(value, usual)):
        pooled = effects.pooled()
        return Interval(pooled.mean, pooled.mean_low, pooled.mean_high), effects.p_value()
    share = size / size.sum()
    mean = Estimates(np.array([share @ value]), np.array([share**2 @ variance]))
    interval, p_value = _student(mean, freedom[known].sum(keepdims=True))
    return interval.at(0), float(p_value[0])
