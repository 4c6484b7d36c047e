"""Two questions for every site: does the model rank worse there, and is it off in level?"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy.stats import false_discovery_control

from ood_icu.stats.drop import ChanceDrop
from ood_icu.stats.relation import Relation
from ood_icu.stats.remainder import InDomain
from ood_icu.stats.sample import FEWEST_EVENTS, Sample
from ood_icu.stats.tally import Array, Tally, ratio

FALSE_DISCOVERY_RATE = 0.05
#: A flagged site is lower than `expected` at the level that flagged it, or at this one if higher.
LEAST_EXPECTED_LEVEL = 0.01
#: Narrow scores are no explanation unless `expected` accounts for this share of the drop.
EXPLAINED_SHARE = 0.25


class Verdict(StrEnum):
    missing_inputs = "missing_inputs"
    worse_discrimination = "worse_discrimination"
    narrow_scores = "narrow_scores"
    overpredicts = "overpredicts"
    underpredicts = "underpredicts"
    no_evidence = "no_evidence"
    too_few_events = "too_few_events"


@dataclass(frozen=True)
class Discrimination:
    """One value per site; NaN where the site cannot be judged."""

    p_value: Array
    q_value: Array
    expected: Array
    expected_p: Array
    detectable_drop: Array
    verdict: Array


@dataclass(frozen=True)
class Calibration:
    """One value per site. `relative_oe` sets its events against the in-domain relation's."""

    relative_oe: Array
    p_value: Array
    q_value: Array
    verdict: Array


def q_values(p_value: Array) -> Array:
    """Benjamini-Hochberg, over the sites that have a p-value."""
    q_value, tested = np.full_like(p_value, np.nan), ~np.isnan(p_value)
    q_value[tested] = false_discovery_control(p_value[tested])
    return q_value


class Contrast:
    """Each site beside the in-domain sample that the same model scored."""

    def __init__(self, sites: Sequence[Sample], in_domain: Sequence[InDomain]) -> None:
        self.sites, self.in_domain = sites, in_domain
        self.site_auroc = np.array([site.auroc for site in sites])
        self.home_auroc = np.array([home.auroc for home in in_domain])
        self.home_counts = Tally.stack(home.binned for home in in_domain)
        self.site_counts = Tally.stack(
            home.scale.tally(site.label, site.score)
            for site, home in zip(sites, in_domain, strict=True)
        )
        self.home_suffices = np.minimum(*self.home_counts.sizes) >= FEWEST_EVENTS
        self.judged = self.home_suffices & (np.minimum(*self.site_counts.sizes) >= FEWEST_EVENTS)
        self.drop = np.where(self.judged, self.home_auroc - self.site_auroc, np.nan)
        # Repeated stays say less than as many patients would, so they count for less.
        self.site = self.site_counts / np.array([site.rank_effect for site in sites])
        self.home = self.home_counts / np.array([home.rank_effect for home in in_domain])

    @cached_property
    def chance(self) -> ChanceDrop:
        """As in a permutation test, the population is both samples together."""
        return ChanceDrop.of(self.site + self.home, self.site.sizes, self.home.sizes)

    @cached_property
    def p_value(self) -> Array:
        return self.chance.p_value(self.drop)

    @cached_property
    def relation(self) -> Relation:
        effect = np.array([home.outcome_effect for home in self.in_domain])
        return Relation(self.home_counts / effect)

    def discrimination(self, lacks_inputs: Array | bool = False) -> Discrimination:
        drop, p_value = self.drop, self.p_value
        q_value = q_values(p_value)
        flagged = q_value <= FALSE_DISCOVERY_RATE

        expected = np.where(self.home_suffices, self.relation.concordance(self.site_counts), np.nan)
        outcomes = self.relation.outcomes(self.site_counts)
        shortfall = np.where(self.judged, expected - self.site_auroc, np.nan)
        expected_p = ChanceDrop.of(outcomes, self.site.sizes, self.home.sizes).p_value(shortfall)
        level = max(LEAST_EXPECTED_LEVEL, self.strictest_level * flagged.sum())
        narrow = (expected_p > level) & (drop - shortfall >= EXPLAINED_SHARE * drop)

        verdict = _first_that_holds(
            (Verdict.too_few_events, ~self.judged),
            (Verdict.missing_inputs, flagged & lacks_inputs),
            (Verdict.narrow_scores, flagged & narrow),
            (Verdict.worse_discrimination, flagged),
        )
        detectable = self.chance.detectable(self.home_auroc, self.strictest_level)
        detectable = np.where(self.judged, detectable, np.nan)
        return Discrimination(p_value, q_value, expected, expected_p, detectable, verdict)

    def calibration(self) -> Calibration:
        observed = self.site_counts.sizes
        expected = self.relation.outcomes(self.site_counts).sizes
        # No events where many were due is evidence, and so is the reverse.
        enough = np.maximum(observed, expected).min(axis=0) >= FEWEST_EVENTS
        judged = self.home_suffices & enough
        effect = np.array([site.outcome_effect for site in self.sites])
        p_value = np.where(judged, self.relation.offset_test(self.site_counts / effect), np.nan)
        q_value = q_values(p_value)
        flagged = q_value <= FALSE_DISCOVERY_RATE
        relative = np.where(self.home_suffices, ratio(observed[0], expected[0]), np.nan)
        verdict = _first_that_holds(
            (Verdict.too_few_events, ~judged),
            (Verdict.overpredicts, flagged & (relative < 1)),
            (Verdict.underpredicts, flagged),
        )
        return Calibration(relative, p_value, q_value, verdict)

    @property
    def strictest_level(self) -> float:
        """The p-value that flags a site even if no other is flagged."""
        return FALSE_DISCOVERY_RATE / max(1, int(self.judged.sum()))


def _first_that_holds(*rules: tuple[Verdict, Array]) -> Array:
    names = [verdict.value for verdict, _ in rules]
    return np.select([holds for _, holds in rules], names, Verdict.no_evidence.value)
