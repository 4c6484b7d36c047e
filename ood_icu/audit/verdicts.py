"""Four tests at every site, one error rate over them all, and the flags that follow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, ndtr, ndtri

from ood_icu.audit.typical import Typical, null_variance
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import PROFILE_ERRORS, Evidence
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE, p_beyond_tolerance, q_values, simes
from ood_icu.stats.intervals import beta_shapes
from ood_icu.stats.stays import FEWEST_EVENTS, Array, ratio

POWER = 0.8
#: Each test's share of a site's error rate. Separation is the best test of a site that ranks
#: patients worse, and the hardest to pass.
SHARES = {"level": 0.3, "slope": 0.1, "separation": 0.5, "auroc": 0.1}
#: Narrow scores are no explanation unless `expected` accounts for this share of the drop.
EXPLAINED_SHARE = 0.25


class Verdict(StrEnum):
    reversed = "reversed"
    poor_discrimination = "poor_discrimination"
    missing_inputs = "missing_inputs"
    worse_discrimination = "worse_discrimination"
    narrow_scores = "narrow_scores"
    overpredicts = "overpredicts"
    underpredicts = "underpredicts"
    wrong_slope = "wrong_slope"
    no_evidence = "no_evidence"
    too_few_events = "too_few_events"


#: The flags of the column `verdict`: against the minimum AUROC, and against the typical site's.
UNFIT = Verdict.reversed, Verdict.poor_discrimination
DROPS = Verdict.missing_inputs, Verdict.worse_discrimination, Verdict.narrow_scores
#: The flags of the column `calibration`.
MISCALIBRATIONS = Verdict.overpredicts, Verdict.underpredicts, Verdict.wrong_slope


@dataclass(frozen=True, eq=False)
class Tests:
    """Each site's four tests. A p-value is NaN where its test cannot be made.

    A difference counts only beyond the `tolerance`. `level_error` and `slope_error` are those of a
    trained model's own calibration, which is no fault of the site's.
    """

    sites: Evidence
    typical: Typical
    tolerance: Tolerance
    level_error: Array | float = 0.0
    slope_error: Array | float = 0.0

    @cached_property
    def drop(self) -> Array:
        """The typical site's AUROC less this site's."""
        return np.where(self.sites.enough == 1, self.typical.auroc - self.sites.auroc, np.nan)

    @cached_property
    def level_p(self) -> Array:
        """Is the level of risk right? No events where many were due is evidence too."""
        sites = self.sites
        events = np.maximum(sites.events, sites.expected_events)
        non_events = sites.stays - np.minimum(sites.events, sites.expected_events)
        # Events are whole, so the count moves half of one towards what was due.
        z = np.sqrt(np.maximum(sites.intercept_z**2 - np.abs(sites.intercept), 0))
        p_value = _two_sided(z, sites.intercept_error, self.level_error)
        return np.where(np.minimum(events, non_events) >= FEWEST_EVENTS, p_value, np.nan)

    @cached_property
    def slope_p(self) -> Array:
        """Are the risks too extreme, or too timid?"""
        return _two_sided(self.sites.slope_z, self.sites.slope_error, self.slope_error)

    @cached_property
    def separation_p(self) -> Array:
        """Do the same scores separate outcomes less here than at the typical site?"""
        sites, typical = self.sites, self.typical
        gap = np.where(np.isnan(self.drop), np.nan, typical.slope_here - sites.slope)
        distance = (gap / sites.slope_error / PROFILE_ERRORS).clip(0, 1.5)
        error = sites.slope_error / sites.profile_ratio.clip(0.2, 5) ** distance
        return ndtr(-gap / np.sqrt(error**2 + typical.slope_variance))

    @cached_property
    def auroc_p(self) -> Array:
        """Is AUROC lower than the typical site's? With few events it has a long lower tail."""
        return betainc(*self._null_auroc, (self.typical.auroc - self.drop).clip(0, 1))

    @cached_property
    def expected(self) -> Array:
        """The AUROC that scores with this site's spread would earn at the typical site."""
        sites, typical = self.sites, self.typical
        rate = ratio(sites.events, sites.stays)
        slope, slope_here = np.abs(np.nan_to_num([typical.slope, typical.slope_here], nan=1))
        separation_here = separation(slope_here * np.nan_to_num(sites.spread), rate)
        usual_separation = separation(slope * typical.spread, rate)
        return ndtr(
            ndtri(typical.auroc.clip(1e-6, 1 - 1e-6)) * ratio(separation_here, usual_separation)
        )

    @cached_property
    def detectable_drop(self) -> Array:
        """The true drop that the AUROC test alone would flag with probability `POWER`."""
        typical = self.typical
        level = FALSE_DISCOVERY_RATE / max(1, np.isfinite(self.drop).sum())
        significant = typical.auroc - betaincinv(*self._null_auroc, level)
        limit = np.maximum(significant, self.tolerance.auroc)
        drop = limit
        for _ in range(8):  # the worse a site is, the noisier its AUROC
            variance = null_variance(self.sites, np.maximum(typical.auroc - drop, 0.5))
            drop = limit + ndtri(POWER) * np.sqrt(typical.auroc_noise * variance)
        return np.where(np.isnan(self.drop), np.nan, np.minimum(drop, typical.auroc))

    @cached_property
    def p_beyond_tolerance(self) -> dict[str, Array]:
        """Each test's p-value, or 1 where the estimate is within the tolerance."""
        sites, odds = self.sites, self.tolerance.odds
        lower_auroc = self.drop > self.tolerance.auroc
        flatter = sites.slope < self.typical.slope_here / odds
        beyond = {
            "level": (self.level_p, np.abs(sites.intercept) > np.log(odds)),
            "slope": (self.slope_p, (sites.slope < 1 / odds) | (sites.slope > odds)),
            "separation": (self.separation_p, flatter & lower_auroc & (self.auroc_p <= 0.05)),
            "auroc": (self.auroc_p, lower_auroc),
        }
        return {name: p_beyond_tolerance(*test) for name, test in beyond.items()}

    def q_value(self, *tests: str) -> Array:
        """Each site's q-value for these tests. At 5% or less, they flag it.

        The site must pass on all its tests together, which gives one error rate. It must also pass
        without the level's test, and on these alone: a model that is off in one way everywhere
        would otherwise let in false flags of the other kinds.
        """
        without_level = [name for name in SHARES if name != "level" or name in tests]
        return np.maximum.reduce([self._q(names) for names in (SHARES, without_level, tests)])

    def _q(self, tests: Collection[str]) -> Array:
        p_values = [self.p_beyond_tolerance[name] for name in tests]
        return q_values(simes(p_values, [SHARES[name] for name in tests]))

    @cached_property
    def _null_auroc(self) -> tuple[Array, Array]:
        """The shapes of the beta distribution of a site's AUROC, if the site is typical."""
        typical = self.typical
        variance = typical.auroc_noise * null_variance(self.sites, typical.auroc)
        return beta_shapes(typical.auroc, variance + typical.auroc_variance)


def discrimination(tests: Tests, lacks_inputs: Array | bool = False) -> dict[str, Array]:
    """The columns `verdict`, `p_value` and `q_value`."""
    q_value = tests.q_value("separation", "auroc")
    flagged = q_value <= FALSE_DISCOVERY_RATE
    explained = tests.typical.auroc - tests.expected >= EXPLAINED_SHARE * tests.drop
    separates_less = q_values(tests.p_beyond_tolerance["separation"]) <= FALSE_DISCOVERY_RATE
    rules = {
        Verdict.too_few_events: np.isnan(tests.drop),
        Verdict.missing_inputs: flagged & lacks_inputs,
        Verdict.narrow_scores: flagged & explained & ~separates_less,
        Verdict.worse_discrimination: flagged,
    }
    verdict = first_that_holds(rules, Verdict.no_evidence)
    p_value = simes([tests.separation_p, tests.auroc_p], [SHARES["separation"], SHARES["auroc"]])
    return {"verdict": verdict, "p_value": p_value, "q_value": q_value}


def calibration(tests: Tests) -> dict[str, Array]:
    """The columns `calibration`, `calibration_p` and `calibration_q`.

    The last two are of the level, unless it is the slope that raised the flag.
    """
    level_q, slope_q = tests.q_value("level"), tests.q_value("slope")
    level_off = level_q <= FALSE_DISCOVERY_RATE
    slope_off = ~level_off & (slope_q <= FALSE_DISCOVERY_RATE)
    rules = {
        Verdict.overpredicts: level_off & (tests.sites.intercept < 0),
        Verdict.underpredicts: level_off,
        Verdict.wrong_slope: slope_off,
        Verdict.too_few_events: np.isnan(level_q),
    }
    return {
        "calibration": first_that_holds(rules, Verdict.no_evidence),
        "calibration_p": np.where(slope_off, tests.slope_p, tests.level_p),
        "calibration_q": np.where(slope_off, slope_q, level_q),
    }


def _two_sided(z: Array, error: Array, further_error: Array | float) -> Array:
    """The p-value of `z`, once a `further_error` is added to its standard `error`."""
    return 2 * ndtr(-np.abs(z) / np.sqrt(1 + ratio(further_error, error) ** 2))


def first_that_holds(rules: Mapping[Any, Array], otherwise: Array | str) -> Array:
    """For each site, the name of the first rule whose mask holds there."""
    return np.select([*rules.values()], [*map(str, rules)], np.asarray(otherwise, str))


def separation(spread: Array, rate: Array) -> Array:
    """The binormal separation (d'): the gap between the classes' mean log-odds, in their SDs.

    `spread` is the standard deviation of all the log-odds together.
    """
    outcome_variance = np.maximum(rate * (1 - rate), 1e-6)
    return np.sqrt((np.sqrt(1 + 4 * outcome_variance * spread**2) - 1) / (2 * outcome_variance))
