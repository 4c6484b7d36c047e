"""What the sites say together about AUROC, level and slope."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ood_icu.audit.assessing import Judgement
from ood_icu.audit.levels import level_estimates
from ood_icu.audit.posteriors import PROBABLE, SitePosteriors, as_auroc
from ood_icu.audit.sites import SiteSummaries, whole_numbers
from ood_icu.audit.typical import (
    AUROC_FLOOR,
    RELATIVE_FLOOR,
    auroc_estimates,
    intercept_estimates,
    log_oe_estimates,
    relative_floor,
    robust_mean,
    slope_estimates,
)
from ood_icu.audit.verdicts import Verdict, first_that_holds
from ood_icu.config import Tolerance
from ood_icu.errors import UserError, listing
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import LEVEL, Estimates, Interval, wald
from ood_icu.stats.random_effects import (
    USUAL,
    AurocEffects,
    Pooled,
    RandomEffects,
    homogeneity_p,
    usual_limits,
    usual_spread,
)
from ood_icu.stats.stays import FEWEST_EVENTS, Array, ratio
from ood_icu.store.contents import Section

_FUNNEL_POINTS = 40
FUNNEL = ["events", "in_domain", "low", "high", "usual_low", "usual_high"]


@dataclass(frozen=True, eq=False)
class PooledMeasure:
    """One figure over sites. Observed/expected is pooled as its logarithm, and so is its `sd`."""

    name: str
    estimates: Estimates
    floor: float
    #: For a level: what is averaged. A small count's own estimate would pull the mean upwards.
    from_counts: Estimates | None = None

    @cached_property
    def typical(self) -> Interval:
        """Its interval is for these sites, where that of the mean is for sites like these."""
        if self.from_counts is None:
            value, variance = robust_mean(self.estimates, self.floor)
        else:  # where few events are due, several times as many is ordinary luck, and must count
            can_be_odd = self.from_counts.variance < 1 / FEWEST_EVENTS
            value, variance = robust_mean(self.from_counts, self.floor, can_be_odd)
        return wald(value, np.sqrt(variance))

    @cached_property
    def effects(self) -> RandomEffects | None:
        kind = AurocEffects if self.name == "auroc" else RandomEffects
        return kind.of(self.estimates if self.from_counts is None else self.from_counts)

    def row(self) -> dict[str, object]:
        """A row of pooled.csv."""
        pooled = self.effects.pooled()._asdict() if self.effects else {}
        figures = {"typical": self.typical.value} | {
            name: pooled.get(name, np.nan) for name in Pooled._fields[1:]
        }
        return {
            "measure": self.name,
            "sites": int(self.estimates.known.sum()),
            **{name: v if name == "sd" else float(self.shown(v)) for name, v in figures.items()},
            "homogeneity_p": homogeneity_p(self.estimates),
        }

    def unusual(self) -> Array:
        """Which sites lie outside the usual spread."""
        low, high = self._usual_limits(self.estimates.variance)
        value = self.estimates.value
        # A small site's AUROC is 1 more often than any smooth distribution allows.
        return (value < low) | ((value > high) & ((value < 1) | (self.name != "auroc")))

    def funnel(self, events: Array, right: float) -> pd.DataFrame:
        """At each number of `events`: the band around the `right` value that chance alone gives,
        and the limits of the usual spread. They are for a site of average make-up."""
        known = self.estimates.known & (events > 0)
        if np.isnan(right) or not known.any() or events[known].max() < FEWEST_EVENTS:
            return pd.DataFrame(columns=FUNNEL, dtype=float)
        per_event = np.median((self.estimates.variance * events)[known])
        least = max(events[known].min() / 1.2, 1 if self.name == "oe_ratio" else 3)
        along = np.geomspace(least, 1.2 * events[known].max(), _FUNNEL_POINTS)
        chance = usual_limits(right, per_event / along, LEVEL, self.name == "auroc")
        limits = np.full(len(along), right), *chance, *self._usual_limits(per_event / along)
        return pd.DataFrame(dict(zip(FUNNEL, (along, *map(self.shown, limits)), strict=True)))

    def shown(self, value: Array | float) -> Array | float:
        if self.name == "auroc":
            return np.clip(value, 0.0, 1.0)
        return np.exp(np.minimum(value, 700)) if self.name == "oe_ratio" else value

    def _usual_limits(self, variance: Array) -> Array:
        between = usual_spread(self.estimates, self.typical.value) ** 2
        return usual_limits(self.typical.value, variance + between, USUAL, self.name == "auroc")


def pool(sites: Evidence, probabilities: bool) -> dict[str, PooledMeasure]:
    measures = [PooledMeasure("auroc", auroc_estimates(sites), AUROC_FLOOR)]
    if probabilities:
        slopes = slope_estimates(sites)
        intercepts, log_oe = level_estimates(sites)
        measures += [
            PooledMeasure("oe_ratio", log_oe_estimates(sites), RELATIVE_FLOOR, log_oe),
            PooledMeasure("intercept", intercept_estimates(sites), RELATIVE_FLOOR, intercepts),
            PooledMeasure("calibration_slope", slopes, relative_floor(slopes)),
        ]
    return {measure.name: measure for measure in measures}


def typical_site(measures: dict[str, PooledMeasure], tolerance: Tolerance) -> dict[str, object]:
    """Its figures, and whether its `level` and its `slope` are too `low`, too `high`, `within` the
    tolerance or `unclear`. Those words are of the intercept and the slope, not of the risks."""
    found: dict[str, object] = {name: m.shown(m.typical.value) for name, m in measures.items()}
    if "intercept" in measures:
        factor = tolerance.odds
        found["level"] = _standing(
            measures["intercept"].typical, 0, -np.log(factor), np.log(factor)
        )
        found["slope"] = _standing(measures["calibration_slope"].typical, 1, 1 / factor, factor)
    return found


def _standing(found: Interval, right: float, least: float, most: float) -> str:
    if found.value < least and found.high < right:
        return "low"
    if found.value > most and found.low > right:
        return "high"
    return "within" if least <= found.low and found.high <= most else "unclear"


def pooled_columns(sites: Evidence, measures: dict[str, PooledMeasure]) -> dict[str, object]:
    """What pooling adds to each site's row of the ranking."""
    oe = measures.get("oe_ratio")
    marked = [name for name in measures if name != "intercept"]  # O/E stands for the level
    outside = np.column_stack([measures[name].unusual() for name in marked])
    return {
        "relative_oe": sites.oe_ratio / (oe.shown(oe.typical.value) if oe else np.nan),
        "unusual": [", ".join(np.array(marked)[row]) or None for row in outside],
    }


_ENDS = {"new_low": (1 - LEVEL) / 2, "new_high": (1 + LEVEL) / 2}


def region_of_sites(site: pd.Series, region: pd.Series) -> dict[str, str]:
    """From each stay's. A site has none if all its stays' are blank."""
    pairs = pd.DataFrame({"site": site.array, "region": region.array}).dropna().drop_duplicates()
    if len(torn := pairs.loc[pairs["site"].duplicated(), "site"].unique()):
        raise UserError(
            f"within is {region.name}, which differs between the stays of {listing(torn, 3)}. "
            "Name a column that gives each site one region. For groups of patients, use by."
        )
    return dict(zip(map(str, pairs["site"]), map(str, pairs["region"]), strict=True))


def describe_regions(
    posteriors: SitePosteriors, judgement: Judgement, summaries: SiteSummaries
) -> Section:
    """regions.csv, and how much of the sites' differences is regional.

    The counts are sums over the sites that are shown. The rest is for a new site in the region.
    """
    if not posteriors.regions:
        return Section({}, {})
    risks, new = summaries.probabilities, slice(len(posteriors.sites), -1)
    own = pd.DataFrame({"region": [site.region for site in summaries.shown], "sites": 1})
    groups = own.join(summaries.counts).groupby("region")
    table = whole_numbers(groups.sum(min_count=1), int).loc[posteriors.regions]
    decisions, chances = judgement.decisions[new], judgement.chances[new]
    auroc = posteriors.arcsine_auroc[new]
    table = table.assign(
        use=[decision.use.value for decision in decisions],
        chance_ranks=chances["chance_ranks"].to_numpy(),
        chance_calibrated=chances["chance_calibrated"].to_numpy(),
        auroc=as_auroc(auroc.mean),
        **{f"auroc_{end}": as_auroc(auroc.quantile(share)) for end, share in _ENDS.items()},
    )
    shares = {"auroc": auroc.regional_share}
    if risks:
        most = np.log(posteriors.tolerance.odds)
        directions = {
            Verdict.overpredicts: posteriors.chance_intercept_below(-most)[new] >= PROBABLE,
            Verdict.underpredicts: posteriors.chance_intercept_below(most)[new] <= 1 - PROBABLE,
        }
        lines = np.array([decision.line or (np.nan, np.nan) for decision in decisions])
        table = table.assign(
            calibration=first_that_holds(directions, Verdict.no_evidence),
            oe_ratio=ratio(table["events"].to_numpy(), table["expected_events"].to_numpy()),
            **{f"oe_{end}": posteriors.oe_quantile(share, new) for end, share in _ENDS.items()},
            intercept=lines[:, 0],
            slope=lines[:, 1],
            chance_correction_helps=chances["chance_correction_helps"].to_numpy(),
        )
        shares["level"] = posteriors.level.regional_share
    # With one region, or one site in each, the two kinds of difference cannot be told apart.
    is_told = len(table) > 1 and table["sites"].max() > 1
    table = table.reset_index().sort_values("stays", ascending=False, kind="stable")
    return Section(
        {"regional_share": shares if is_told else None}, {"regions": table.reset_index(drop=True)}
    )
