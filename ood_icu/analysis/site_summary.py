"""All that the verdicts, the pooling and the page know about one site. It holds no stay's row."""

from dataclasses import dataclass, field
from typing import Any

from ood_icu.stats.bands import Alerts, Bin

#: What a table calls all the sites together. Its column `overall` marks those rows too.
ALL = "all"
#: The judged model's figure less a rival's.
DIFFERENCES = ("delta_auroc", "delta_brier", "delta_net_benefit")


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
    #: For each rival: the `DIFFERENCES` and their variances, and the judged model's `auroc`.
    rivals: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Its `cells`. Those that are `withheld` only ever count over all sites, and are never sent.
    groups: list[dict[str, Any]] = field(default_factory=list)
    periods: list[dict[str, Any]] = field(default_factory=list)
    #: The `SCORES` of the date, and the `years` from its first period to its last.
    trend: dict[str, float] = field(default_factory=dict)

    @property
    def withheld(self) -> bool:
        return not self.evidence
