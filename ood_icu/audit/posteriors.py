"""What is probable at each site and at a new one: its AUROC, its calibration and its correction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from ood_icu.audit.corrections import Correction, WorkedRisk, example_risks
from ood_icu.audit.levels import LEVEL_PRIOR, Information, Levels
from ood_icu.audit.typical import auroc_noise, null_variance, slope_estimates
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.shrinkage import (
    Hyperprior,
    NormalLikelihood,
    Posterior,
    shrink,
    without_borrowing,
)
from ood_icu.stats.stays import FEWEST_EVENTS, Array
from ood_icu.stats.testing import q_values

#: The chance from which something counts as probable, and the one under which a site's figure is
#: too improbable for it to be like the other sites.
PROBABLE, IMPROBABLE = 0.8, 0.01
#: A correction never reverses the order of the patients, nor ties them all.
LEAST_SLOPE = 0.001
_SLOPE_PRIOR = Hyperprior(centre=1, scale=0.15)
#: Sites' AUROCs are not normal, and a few sites cannot show their shape. Without the margin,
#: `chance_ranks` would be too sure where they lie on both sides of the minimum.
_AUROC_SCALE, _AUROC_MARGIN = 0.07, 0.05
_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class SitePosteriors:
    """The posteriors of AUROC, level and slope. Every array has a value for each place.

    The places are the sites, then a new site in each of `regions`, and last a new site in none.
    """

    sites: Evidence
    tolerance: Tolerance
    regions: list[str]
    #: Each place's region, as a number. None if sites are not nested.
    region: Array | None

    @classmethod
    def of(
        cls, sites: Evidence, tolerance: Tolerance, region_of: Sequence[str | None] = ()
    ) -> Self:
        """A site of no known region is taken for a region of its own."""
        codes, names = pd.factorize(np.array(region_of, object), sort=True)
        if not len(names):
            return cls(sites, tolerance, [], None)
        codes = np.concatenate([codes, np.arange(len(names)), [-1]])
        codes[codes < 0] = len(names) + np.arange((codes < 0).sum())
        return cls(sites, tolerance, list(names), codes)

    @property
    def places(self) -> int:
        return len(self.sites) + len(self.regions) + 1

    # How well it ranks patients

    @cached_property
    def arcsine_auroc(self) -> Posterior:
        """AUROC on the arcsine scale, where its variance hardly depends on its value."""
        return shrink(self._auroc_likelihood, self._auroc_prior, self.region)

    def arcsine_auroc_given(self, unlike: Array) -> Posterior:
        """`arcsine_auroc`, in which the sites that are `unlike` the others borrow nothing."""
        alone = without_borrowing(self._auroc_likelihood, self._auroc_prior)
        return self.arcsine_auroc.replaced(self._padded(unlike, False), alone)

    @property
    def leaky(self) -> Array:
        """Whether AUROC is probably over `max_auroc`, as when an input gives the outcome away."""
        limit = self.tolerance.max_auroc
        return (self.arcsine_auroc.below(as_arcsine(limit)) <= 1 - PROBABLE) & (limit < 1)

    @property
    def _auroc_prior(self) -> Hyperprior:
        return Hyperprior(float(as_arcsine(self.tolerance.min_auroc)), _AUROC_SCALE, _AUROC_MARGIN)

    @cached_property
    def _auroc_likelihood(self) -> NormalLikelihood:
        """Each site's arcsine AUROC, with the variance that it would have at `min_auroc`."""
        sites, auroc = self.sites, np.array(self.tolerance.min_auroc)
        variance = auroc_noise(sites) * null_variance(sites, auroc) / (4 * auroc * (1 - auroc))
        if min(sites.events.sum(), sites.non_events.sum()) < FEWEST_EVENTS:  # too few to go by
            variance = variance * np.nan
        # A shift towards a half takes out the transform's bias. A perfect order is left as it is.
        shift = np.where(sites.auroc < 1, variance, 0)
        value = as_arcsine((sites.auroc + shift) / (1 + 2 * shift))
        return NormalLikelihood(Estimates(self._padded(value), self._padded(variance)))

    # How right its risks are. All of this needs scores that are risks.

    @cached_property
    def slope(self) -> Posterior:
        estimates = Estimates(*map(self._padded, slope_estimates(self.sites)))
        return shrink(NormalLikelihood(estimates), _SLOPE_PRIOR, self.region)

    @cached_property
    def levels(self) -> Levels:
        slope = np.maximum(self.slope.mean, LEAST_SLOPE)
        return Levels.of(self.sites, slope, ignored=improbable_outcomes(self.sites, self.tolerance))

    @cached_property
    def level(self) -> Posterior:
        return shrink(self.levels.likelihood, LEVEL_PRIOR, self.region)

    def chance_intercept_below(self, limit: float) -> Array:
        return self.level.below(self.levels.as_predicted + limit)

    def oe_quantile(self, share: float, places: slice) -> Array:
        """A quantile of observed over expected events, at some of the places."""
        rate = self.levels.likelihood.rate
        level = self.levels.as_predicted.copy()
        level[places] = self.level[places].quantile(share)
        return (rate(level) / rate(self.levels.as_predicted))[places]

    @cached_property
    def chance_calibrated(self) -> Array:
        """The chance that the level and the slope are both within the tolerance."""
        odds, log_odds = self.tolerance.odds, np.log(self.tolerance.odds)
        level = self.chance_intercept_below(log_odds) - self.chance_intercept_below(-log_odds)
        return level * (self.slope.below(odds) - self.slope.below(1 / odds))

    @cached_property
    def recalibration(self) -> tuple[Array, Array]:
        """The intercept and slope of each place's best correction, whether or not it is given."""
        return self.levels.base + self._best_level, self.levels.slope

    @cached_property
    def chance_correction_helps(self) -> Array:
        """The chance that the correction's log loss is lower than the uncorrected scores'.

        Near the truth, a line's log loss grows with its squared errors in height and in slope.
        """
        height_error, slope_error = self._errors
        height_change = self._best_level - self.levels.as_predicted
        slope_change = self.levels.slope - 1
        variance = self._information.variance
        corrected = height_error**2 + variance * slope_error**2
        uncorrected = (height_error + height_change) ** 2
        uncorrected += variance * (slope_error + slope_change) ** 2
        return (corrected < uncorrected).mean(axis=0)

    def correction(self, place: int) -> Correction:
        """One place's correction, worked out for three risks around its mean predicted risk."""
        risks = example_risks(self._mean_score[place])
        line = Correction.rounded(*(values[place] for values in self.recalibration))
        height_error, slope_error = (errors[:, [place]] for errors in self._errors)
        errors = height_error + slope_error * (logit(risks) - self._information.centre[place])
        tails = (1 - PROBABLE) / 2, (1 + PROBABLE) / 2
        best = line.intercept + line.slope * logit(risks)
        low, high = np.quantile(errors, tails, axis=0)
        ends = expit([best, best + np.minimum(low, 0), best + np.maximum(high, 0)])
        worked = tuple(WorkedRisk(*row) for row in np.vstack([risks, ends]).T.tolist())
        return Correction(line.intercept, line.slope, worked)

    @cached_property
    def _best_level(self) -> Array:
        """The level that gives the posterior mean risk. The mean level would give a lower one."""
        likelihood = self.levels.likelihood
        return likelihood.level_for(self.level.mean_of(likelihood.rate))

    @cached_property
    def _mean_score(self) -> Array:
        return self.levels.mix.rate()

    @cached_property
    def _information(self) -> Information:
        return self.levels.mix.information(*self.recalibration)

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """Draws by places of the true line less the correction: in its height, and in its slope."""
        random = np.random.default_rng(0)
        even = (np.arange(_DRAWS) + 0.5) / _DRAWS  # a Latin hypercube
        level = self.level.draws(even, ndtri(random.permutation(even)))
        slope = self.slope.draws(random.permutation(even), ndtri(random.permutation(even)))
        return level - self._best_level, slope - self.levels.slope

    def _padded(self, values: Array, filler: float = np.nan) -> Array:
        """A value for each site, and the `filler` for each new one."""
        return np.append(values, np.full(len(self.regions) + 1, filler))


def improbable_outcomes(sites: Evidence, tolerance: Tolerance) -> Array:
    """Which sites have no events, or only events, far beyond what chance explains.

    That is so both by the site's own scores and by how many events the other sites have for theirs.
    """
    has_both_classes = (sites.events > 0) & (sites.non_events > 0)
    observed, predicted = sites.events / sites.stays, sites.expected_events / sites.stays
    if has_both_classes.any():
        patients = sites.patients[has_both_classes]
        overall = np.average(observed[has_both_classes], weights=patients)
        overall_predicted = np.average(predicted[has_both_classes], weights=patients)
        shift = logit(overall) - logit(np.clip(overall_predicted, 1e-12, 1 - 1e-12))
        like_others = np.nan_to_num(expit(logit(predicted) + shift), nan=overall)
    else:
        like_others = predicted
    # Of the two rates, the kinder one counts, and it may be off by the tolerance too.
    lowest = logit(np.fmin(predicted, like_others)) - np.log(tolerance.odds)
    highest = logit(np.fmax(predicted, like_others)) + np.log(tolerance.odds)
    each_stay = np.where(sites.events == 0, expit(-lowest), expit(highest))
    p_value = np.where(has_both_classes, 1, each_stay ** (sites.stays / sites.rank_effect))
    return q_values(p_value) <= IMPROBABLE


def as_arcsine(auroc: Array | float) -> Array:
    return np.arcsin(np.sqrt(auroc))


def as_auroc(arcsine: Array) -> Array:
    return np.sin(np.clip(arcsine, 0, np.pi / 2)) ** 2
