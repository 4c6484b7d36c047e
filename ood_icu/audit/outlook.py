"""What is probable at each site and at a new one: its AUROC, its calibration and its correction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ood_icu.audit.typical import (
    auroc_noise,
    intercept_estimates,
    log_oe_estimates,
    null_variance,
    slope_estimates,
)
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import FEWEST_EVENTS, Evidence
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.shrinkage import Hyperprior, Posterior, shrink
from ood_icu.stats.stays import Array

#: The chance from which something counts as probable.
PROBABLE = 0.8
#: Scores run the wrong way if AUROC is probably under this. Noise lies on either side of 0.5.
REVERSED = 0.45
#: A correction never reverses the order of the patients.
LEAST_SLOPE = 0.05
_LEVEL, _SLOPE, _AUROC_SCALE = Hyperprior(0, 0.3), Hyperprior(1, 0.15), 0.07


@dataclass(frozen=True, eq=False)
class Outlook:
    """Every array has a value for each place: the sites, then a new site in each of `regions`, and
    last a new site in none of them."""

    sites: Evidence
    tolerance: Tolerance
    regions: list[str]
    #: Each place's, as a number. None if sites are not nested.
    region: Array | None

    @classmethod
    def of(
        cls,
        sites: Evidence,
        tolerance: Tolerance,
        region_of: Sequence[str | None] = (),
    ) -> Self:
        """A site of no known region is taken for a region of its own."""
        codes, names = pd.factorize(np.array(region_of, object), sort=True)
        if not len(names):
            return cls(sites, tolerance, [], None)
        codes = np.concatenate([codes, np.arange(len(names)), [-1]])
        codes[codes < 0] = len(names) + np.arange((codes < 0).sum())
        return cls(sites, tolerance, list(names), codes)

    @cached_property
    def angle(self) -> Posterior:
        """Of AUROC, on the arcsine scale, where its variance hardly depends on its value."""
        sites, least = self.sites, np.array(self.tolerance.min_auroc)
        variance = auroc_noise(sites) * null_variance(sites, least) / (4 * least * (1 - least))
        prior = Hyperprior(float(as_angle(least)), _AUROC_SCALE)
        if min(sites.events.sum(), sites.non_events.sum()) < FEWEST_EVENTS:  # too few to go by
            variance = variance * np.nan
        # Anscombe's shift takes out the transform's bias. A perfect order is left as it is.
        pull = 1.5 * variance * (sites.auroc < 1)
        angle = as_angle((sites.auroc + pull) / (1 + 2 * pull))
        return self._shrink(Estimates(angle, variance), prior)

    @cached_property
    def intercept(self) -> Posterior:
        return self._shrink(intercept_estimates(self.sites), _LEVEL)

    @cached_property
    def slope(self) -> Posterior:
        return self._shrink(slope_estimates(self.sites), _SLOPE)

    @cached_property
    def log_oe(self) -> Posterior:
        return self._shrink(log_oe_estimates(self.sites), _LEVEL)

    @cached_property
    def chance_ranks(self) -> Array:
        """That AUROC is `tolerance.min_auroc` or more."""
        return 1 - self.angle.below(as_angle(self.tolerance.min_auroc))

    @cached_property
    def chance_calibrated(self) -> Array:
        """That the level and the slope are both within the tolerance."""
        factor = self.tolerance.odds
        level = self.intercept.below(np.log(factor)) - self.intercept.below(-np.log(factor))
        return level * (self.slope.below(factor) - self.slope.below(1 / factor))

    @property
    def unfit(self) -> Array:
        return self.chance_ranks <= 1 - PROBABLE

    @property
    def reversed(self) -> Array:
        return self.angle.below(as_angle(REVERSED)) >= PROBABLE

    @property
    def leaky(self) -> Array:
        """Outcomes are seldom so predictable, unless an input gives them away."""
        most = self.tolerance.max_auroc
        return (self.angle.below(as_angle(most)) <= 1 - PROBABLE) & (most < 1)

    @cached_property
    def lines(self) -> Array:
        """Rows of an intercept and a slope, for the risk expit(intercept + slope * log-odds)."""
        sites, slopes = self.sites, np.maximum(self.slope.mean, LEAST_SLOPE)
        slope = slopes[: len(sites)]

        # A site's stays fix one point of its line whatever the slope. Two fits have found such a
        # point, and that of the fit whose slope is nearer to this one is the more exact.
        own_line = np.abs(sites.slope - slope) < np.abs(1 - slope)
        centre = np.where(own_line, sites.line_centre, sites.intercept_centre)
        height = np.where(own_line, sites.line_height, sites.intercept_centre + sites.intercept)

        # Levels are compared at one log-odds, in the middle of all the sites' scores.
        middle = np.median(centre[np.isfinite(centre)]) if np.isfinite(centre).any() else 0.0
        level = Estimates(height + slope * (middle - centre) - middle, sites.intercept_error**2)
        return np.column_stack([self._shrink(level, _LEVEL).mean + (1 - slopes) * middle, slopes])

    def _shrink(self, estimates: Estimates, prior: Hyperprior) -> Posterior:
        new = np.full(len(self.regions) + 1, np.nan)
        return shrink(Estimates(*(np.append(own, new) for own in estimates)), prior, self.region)


def as_angle(auroc: Array | float) -> Array:
    return np.arcsin(np.sqrt(auroc))


def as_auroc(angle: Array) -> Array:
    return np.sin(np.clip(angle, 0, np.pi / 2)) ** 2
