"""All that the verdicts, the pooling and the page know about one site. It holds no stay's row."""

from dataclasses import dataclass, field

import numpy as np

from ood_icu.analysis.metrics import figures
from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.analysis.settings import Rules
from ood_icu.stats.bands import Alerts, Bin, bands
from ood_icu.stats.decisions import alert_figures
from ood_icu.stats.intervals import Interval, oe_interval
from ood_icu.stats.sample import Sample


@dataclass(frozen=True)
class SiteSummary:
    """A site of fewer than `privacy.min_stays` patients has its name and nothing else."""

    name: str
    #: A row of `Evidence`, which the verdicts rest on.
    evidence: dict[str, float] = field(default_factory=dict)
    #: AUPRC, the Brier score, the intervals of AUROC and O/E, and what alerts would do.
    figures: dict[str, float] = field(default_factory=dict)
    #: The calibration curve, and the counts behind the decision curve.
    bins: list[Bin] = field(default_factory=list)
    alerts: list[Alerts] = field(default_factory=list)

    @property
    def withheld(self) -> bool:
        return not self.evidence


def summarise_sites(stays: ScoredStays, rules: Rules) -> list[SiteSummary]:
    evidence = stays.evidence(stays.site, len(stays.names))
    oe, summaries = oe_interval(evidence), []
    for site, (name, rows) in enumerate(zip(stays.names, stays.rows_by_site(), strict=True)):
        if evidence.patients[site] < rules.privacy.min_stays:
            summaries.append(SiteSummary(name))
        else:
            summaries.append(
                _summary(name, evidence.row(site), stays.sample(rows), oe.at(site), rules)
            )
    return summaries


def _summary(
    name: str, evidence: dict[str, float], sample: Sample, oe: Interval, rules: Rules
) -> SiteSummary:
    probabilities = not np.isnan(evidence["expected_events"])
    found = figures(sample, rules.intervals, oe)
    found["outcome_effect"] = sample.outcome_effect if probabilities else np.nan
    if rules.threshold is not None:
        found |= alert_figures(sample, rules.threshold)
    # What joins scores with outcomes would show the score of a lone event, or of a lone survivor.
    if not (probabilities and (evidence["enough"] or sample.events in (0, sample.stays))):
        return SiteSummary(name, evidence, found | {"brier": np.nan})
    thresholds = [] if rules.threshold is None else [rules.threshold]
    return SiteSummary(name, evidence, found, *bands(sample, rules.privacy.min_stays, thresholds))
