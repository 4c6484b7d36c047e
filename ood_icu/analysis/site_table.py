"""The table of ranking.csv: a row per environment, worst first.

Figures are on the ranked stays: under `selection=independent` the held-out environment's train
and validation stays, under `selection=paper` its test stays, and in an audit all of its stays.
What is undefined is null. A `_low` and `_high` pair is a 95% interval.

environment         its name
stays, events       of the whole environment
in_domain           measure P of the same model on the in-domain stays
out_of_domain       measure P here
p_rank              how much worse it is here: in less out, and for the Brier score out less in
candidate           whether it is in the worst share T; never with an undefined AUROC
p_value, q_value    one-sided test of the drop in AUROC, whatever P is, and Benjamini-Hochberg's q
expected            the AUROC that its scores would earn under the in-domain relation to outcome
verdict             missing_inputs, worse_discrimination, narrow_scores, no_evidence or
                    too_few_events; null with no other site to compare with
oe_ratio            observed over predicted events; also oe_low, oe_high
calibration_q       q of the test against the same model's in-domain calibration
calibration         overpredicts, underpredicts, no_evidence or too_few_events; null with no other
                    site, or with scores that are not probabilities
p_rank_independent  P_rank on the train and validation stays (not in an audit)
p_rank_paper        P_rank on the test stays (not in an audit)
in_domain_low, in_domain_high, out_of_domain_low, out_of_domain_high
ranked_stays, ranked_events
reason              why a figure or a verdict is missing; else null
auroc               AUROC here, whatever P is; also auroc_low, auroc_high
in_domain_auroc     the same in-domain
expected_p          one-sided p-value for `auroc` lying below `expected`
detectable_drop     the smallest true drop in AUROC that would be flagged about 4 times in 5
shrunken            the random-effects estimate of its true AUROC
auprc, brier, calibration_slope
relative_oe         observed events over those that the in-domain relation gives its scores
calibration_p       the two-sided p-value behind `calibration_q`
missing_features    what it lacks and others chart, joined by ", "; else null

An audit with a threshold adds `alert_rate`; `sensitivity, specificity, ppv, npv`, each with
`_low` and `_high`; and, for probabilities, `net_benefit` and `net_benefit_all` (alerting always).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ood_icu.analysis.metrics import figures, interval, shortage
from ood_icu.analysis.settings import Intervals, Measure, RankingRule
from ood_icu.stats.intervals import measure_interval
from ood_icu.stats.remainder import InDomain
from ood_icu.stats.sample import Sample
from ood_icu.stats.verdicts import Contrast

_ORDER = """
    environment stays events in_domain out_of_domain p_rank candidate p_value q_value expected
    verdict oe_ratio calibration_q calibration p_rank_independent p_rank_paper in_domain_low
    in_domain_high out_of_domain_low out_of_domain_high ranked_stays ranked_events reason auroc
    auroc_low auroc_high in_domain_auroc expected_p detectable_drop shrunken auprc brier
    calibration_slope oe_low oe_high relative_oe calibration_p missing_features
"""
_TEXT = ("environment", "verdict", "calibration", "reason", "missing_features")


@dataclass(frozen=True)
class Site:
    """An environment's ranked stays, and the in-domain stays that the same model scored."""

    name: str
    ranked: Sample
    in_domain: InDomain
    missing_inputs: Sequence[str] = ()
    #: Further columns of its row; `stays` and `events` default to those of `ranked`.
    columns: Mapping[str, float] = field(default_factory=dict)


def p_rank(in_domain: float, out_of_domain: Sample, measure: Measure) -> float:
    """The paper's equation 1, signed so that larger is worse. Undefined with one class."""
    if np.isnan(out_of_domain.auroc):
        return np.nan
    return Measure(measure).sign * (in_domain - getattr(out_of_domain, measure))


def site_table(
    sites: Sequence[Site],
    contrast: Contrast,
    rule: RankingRule,
    intervals: Intervals,
    probabilities: bool,
) -> pd.DataFrame:
    """A row per site, in the order given, still without `shrunken` and `candidate`."""
    table = pd.DataFrame([_row(site, rule.measure, intervals, probabilities) for site in sites])
    compared = np.array([site.in_domain.stays > 0 for site in sites])
    ranks = contrast.discrimination(table["missing_features"].notna().to_numpy())
    table = table.assign(**vars(ranks))
    table["verdict"] = table["verdict"].where(compared)
    level = contrast.calibration()
    calibration = pd.DataFrame(
        {
            "calibration": level.verdict,
            "calibration_p": level.p_value,
            "calibration_q": level.q_value,
            "relative_oe": level.relative_oe,
        }
    )
    table = table.join(calibration[compared & probabilities])
    return table.astype(dict.fromkeys(_TEXT, "str"))


def ranked(table: pd.DataFrame, rule: RankingRule) -> pd.DataFrame:
    """Algorithm 1's last steps: sort by P_rank and apply the threshold."""
    table = table.sort_values(["p_rank", "environment"], ascending=[False, True], ignore_index=True)
    table["candidate"] = table.index < rule.candidates(int(table["p_rank"].count()))
    first = [name for name in _ORDER.split() if name in table]
    return table[first + [name for name in table if name not in first]]


def _row(
    site: Site, measure: Measure, intervals: Intervals, probabilities: bool
) -> dict[str, object]:
    sample, home = site.ranked, site.in_domain
    found = figures(sample, intervals, probabilities)
    inside = measure_interval(home, measure)  # a large sample, where the two methods agree
    if measure == Measure.auroc:
        outside = {f"out_of_domain{end}": found[f"auroc{end}"] for end in ("", "_low", "_high")}
    else:
        outside = interval(sample, measure, intervals).columns("out_of_domain")
    return {
        "environment": site.name,
        "stays": sample.stays,
        "events": sample.events,
        **inside.columns("in_domain"),
        **outside,
        "p_rank": p_rank(inside.value, sample, measure),
        "ranked_stays": sample.stays,
        "ranked_events": sample.events,
        "reason": _reason(site, probabilities and np.isnan(found["calibration_slope"])),
        **found,
        "in_domain_auroc": home.auroc,
        "missing_features": ", ".join(site.missing_inputs) or None,
        **site.columns,
    }


def _reason(site: Site, lacks_slope: bool) -> str | None:
    if short := shortage(site.ranked.events, site.ranked.stays):
        return short
    if site.in_domain.stays == 0:
        return "no other site to compare with"
    if short := shortage(site.in_domain.events, site.in_domain.stays):
        return f"in-domain: {short}"
    if lacks_slope:
        return "no calibration slope fits scores that are constant or separate the classes"
    return None
