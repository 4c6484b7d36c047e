"""Meta-analysis of AUROC, level and slope: the typical site, funnel plots, and regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ood_icu.audit.judgement import Judgement
from ood_icu.audit.posteriors import PROBABLE, SitePosteriors, as_auroc, level_estimates
from ood_icu.audit.sites import SiteSummaries, whole_numbers
from ood_icu.audit.typical import (
    AUROC_FLOOR,
    RELATIVE_FLOOR,
    auroc_estimates,
    log_oe_estimates,
    relative_floor,
    robust_mean,
    slope_estimates,
)
from ood_icu.audit.verdicts import Verdict, first_that_holds
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import LEVEL, TAILS, Estimates, Interval, wald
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
    #: No site tells the typical value better than to within this.
    floor: float
    #: What is averaged for O/E and the intercept: a small count's own estimate is biased upwards.
    from_counts: Estimates | None = None

    @cached_property
    def typical(self) -> Interval:
        """The robust mean. Its interval is for these very sites, and not for sites like them."""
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
        figures = {"typical": self.typical.value}
        figures |= {name: pooled.get(name, np.nan) for name in Pooled._fields[1:]}
        shown = {name: float(self.shown(value)) for name, value in figures.items()}
        return {
            "measure": self.name,
            "sites": int(self.estimates.known.sum()),
            **shown,
            "sd": figures["sd"],
            "homogeneity_p": homogeneity_p(self.estimates),
        }

    def unusual(self) -> Array:
        """Which sites lie outside the usual spread."""
        low, high = self._usual_limits(self.estimates.variance)
        value = self.estimates.value
        # A small site's AUROC is 1 more often than any smooth distribution allows.
        return (value < low) | ((value > high) & ((value < 1) | (self.name != "auroc")))

    def funnel(self, events: Array, target: float) -> pd.DataFrame:
        """A funnel plot's limits by number of events, for a site of average make-up.

        `low` and `high` are of chance alone around `target`, and the last two of the usual spread.
        """
        known = self.estimates.known & (events > 0)
        if np.isnan(target) or not known.any() or events[known].max() < FEWEST_EVENTS:
            return pd.DataFrame(columns=FUNNEL, dtype=float)
        per_event = np.median((self.estimates.variance * events)[known])
        fewest = max(events[known].min() / 1.2, 1 if self.name == "oe_ratio" else 3)
        grid = np.geomspace(fewest, 1.2 * events[known].max(), _FUNNEL_POINTS)
        chance = usual_limits(target, per_event / grid, LEVEL, self.name == "auroc")
        limits = np.full(len(grid), target), *chance, *self._usual_limits(per_event / grid)
        return pd.DataFrame(dict(zip(FUNNEL, (grid, *map(self.shown, limits)), strict=True)))

    def shown(self, value: Array | float) -> Array | float:
        """A value on the scale that tables show."""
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
        intercepts = Estimates(sites.intercept, sites.intercept_error**2)
        intercepts_from_counts, log_oe = level_estimates(sites)
        measures += [
            PooledMeasure("oe_ratio", log_oe_estimates(sites), RELATIVE_FLOOR, log_oe),
            PooledMeasure("intercept", intercepts, RELATIVE_FLOOR, intercepts_from_counts),
            PooledMeasure("calibration_slope", slopes, relative_floor(slopes)),
        ]
    return {measure.name: measure for measure in measures}


def typical_site(measures: dict[str, PooledMeasure], tolerance: Tolerance) -> dict[str, object]:
    """The typical site's figures, and the `_standing` of its intercept (`level`) and `slope`."""
    site: dict[str, object] = {name: m.shown(m.typical.value) for name, m in measures.items()}
    if "intercept" in measures:
        odds = tolerance.odds
        site["level"] = _standing(measures["intercept"].typical, 0, -np.log(odds), np.log(odds))
        site["slope"] = _standing(measures["calibration_slope"].typical, 1, 1 / odds, odds)
    return site


def _standing(interval: Interval, ideal: float, least: float, most: float) -> str:
    """Whether a figure is too `low`, too `high`, `within` its tolerance, or `unclear`."""
    if interval.value < least and interval.high < ideal:
        return "low"
    if interval.value > most and interval.low > ideal:
        return "high"
    return "within" if least <= interval.low and interval.high <= most else "unclear"


def pooled_columns(sites: Evidence, measures: dict[str, PooledMeasure]) -> dict[str, object]:
    """What pooling adds to each site's row of the ranking."""
    oe = measures.get("oe_ratio")
    marked = [name for name in measures if name != "intercept"]  # O/E stands for the level
    outside = np.column_stack([measures[name].unusual() for name in marked])
    return {
        "relative_oe": sites.oe_ratio / (oe.shown(oe.typical.value) if oe else np.nan),
        "unusual": [", ".join(np.array(marked)[row]) or None for row in outside],
    }


def describe_regions(
    posteriors: SitePosteriors, judgement: Judgement, summaries: SiteSummaries
) -> Section:
    """regions.csv, and how much of the sites' differences is regional.

    The counts are sums over the sites that are shown. The rest is for a new site in the region.
    """
    if not posteriors.regions:
        return Section({}, {})
    new = slice(len(posteriors.sites), -1)  # the places of a new site in each region
    ends = dict(zip(("new_low", "new_high"), TAILS, strict=True))
    sites = pd.DataFrame({"region": [site.region for site in summaries.shown], "sites": 1})
    groups = sites.join(summaries.counts).groupby("region")
    table = whole_numbers(groups.sum(min_count=1), int).loc[posteriors.regions]
    decisions, chances = judgement.decisions[new], judgement.chances[new]
    auroc = posteriors.arcsine_auroc[new]
    table = table.assign(
        use=[decision.use.value for decision in decisions],
        chance_ranks=chances["chance_ranks"].to_numpy(),
        chance_calibrated=chances["chance_calibrated"].to_numpy(),
        auroc=as_auroc(auroc.mean),
        **{f"auroc_{end}": as_auroc(auroc.quantile(share)) for end, share in ends.items()},
    )
    shares = {"auroc": auroc.regional_share}
    if summaries.probabilities:
        lines = np.array([decision.line or (np.nan, np.nan) for decision in decisions])
        table = table.assign(
            calibration=_probable_calibration(posteriors)[new],
            oe_ratio=ratio(table["events"].to_numpy(), table["expected_events"].to_numpy()),
            **{f"oe_{end}": posteriors.oe_quantile(share, new) for end, share in ends.items()},
            intercept=lines[:, 0],
            slope=lines[:, 1],
            chance_correction_helps=chances["chance_correction_helps"].to_numpy(),
        )
        shares["level"] = posteriors.level.regional_share
    # With one region, or one site in each, the two kinds of difference cannot be told apart.
    is_identified = len(table) > 1 and table["sites"].max() > 1
    table = table.reset_index()
    table = table.sort_values("stays", ascending=False, kind="stable", ignore_index=True)
    return Section({"regional_share": shares if is_identified else None}, {"regions": table})


def _probable_calibration(posteriors: SitePosteriors) -> Array:
    """For each place, whether its risks are probably too high or too low, beyond the tolerance."""
    tolerance = np.log(posteriors.tolerance.odds)
    rules = {
        Verdict.overpredicts: posteriors.chance_intercept_below(-tolerance) >= PROBABLE,
        Verdict.underpredicts: posteriors.chance_intercept_below(tolerance) <= 1 - PROBABLE,
    }
    return first_that_holds(rules, Verdict.no_evidence)
