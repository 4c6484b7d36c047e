"""What is probable at each site and at a new one: its AUROC, calibration and correction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from ood_icu.audit.corrections import Correction, WorkedRisk, example_risks
from ood_icu.audit.typical import auroc_noise, null_variance, slope_estimates
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence, fitted_events
from ood_icu.stats.hypothesis_tests import q_values
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.regression import fit_intercept
from ood_icu.stats.shrinkage import (
    BinomialLikelihood,
    Hyperprior,
    NormalLikelihood,
    Posterior,
    normal_estimates,
    shrink,
    without_borrowing,
)
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio

#: The chance from which something counts as probable, and the one under which a site's figure is
#: too improbable for it to be like the other sites.
PROBABLE, IMPROBABLE = 0.8, 0.01
#: A correction never reverses the order of the patients, nor ties them all.
LEAST_SLOPE = 0.001
LEVEL_PRIOR = Hyperprior(centre=0, scale=0.3)
_SLOPE_PRIOR = Hyperprior(centre=1, scale=0.15)
#: Sites' AUROCs are not normal, and a few sites cannot show their shape. Without the margin,
#: `chance_ranks` would be too sure where they lie on both sides of the minimum.
_AUROC_SCALE, _AUROC_MARGIN = 0.07, 0.05
_DRAWS = 1000
#: Evenly spaced points of a standard normal, and their weights.
_POINTS = np.linspace(-5, 5, 41)
_WEIGHTS = np.exp(-(_POINTS**2) / 2) / np.exp(-(_POINTS**2) / 2).sum()
#: A site's own design effect counts for half once it has this many events to expect.
_EVENTS_FOR_EFFECT = 30
_LEAST_RATE = 1e-12


class Information(NamedTuple):
    """A stay's Fisher information on a line's height, and where among the log-odds it lies."""

    per_stay: Array
    centre: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class CaseMix:
    """Each site's scores, as a normal distribution of their log-odds.

    A summary holds no more of them than that. It carries a site's fitted line to a nearby one.
    """

    mean: Array
    spread: Array

    @classmethod
    def of(cls, sites: Evidence, rate: Array, slope: Array) -> Self:
        """The mix in which a line fitted to each site's own stays predicts its `rate` of events.

        Two lines were fitted: one with a slope of 1, and perhaps one with its own. The one whose
        slope is nearer to `slope` is the more exact there.
        """
        has_line = (np.abs(sites.slope - slope) < np.abs(1 - slope)) & (np.abs(sites.slope) > 1e-6)
        line_intercept = sites.line_height - sites.slope * sites.line_centre
        intercept = np.where(has_line, line_intercept, sites.intercept)
        fitted_slope = np.where(has_line, sites.slope, 1)
        centred = cls(np.zeros(len(sites)), np.nan_to_num(sites.spread))
        mean = (centred.intercept_for(rate, fitted_slope) - intercept) / fitted_slope
        return cls(mean, centred.spread)

    def typical(self, count: int) -> Self:
        """The mix of `count` sites that all have the median mean and spread."""
        medians = (np.median(each) if len(each) else 0.0 for each in (self.mean, self.spread))
        return type(self)(*(np.full(count, median) for median in medians))

    def joined(self, other: Self) -> Self:
        return type(self)(np.append(self.mean, other.mean), np.append(self.spread, other.spread))

    @cached_property
    def log_odds(self) -> Array:
        """Evenly spaced points of each site's distribution, as points by sites."""
        return self.mean + self.spread * _POINTS[:, None]

    def rate(self, intercept: Array | float = 0.0, slope: Array | float = 1.0) -> Array:
        """The mean risk on a line. By default, that of the scores as they are."""
        rate = _WEIGHTS @ expit(intercept + slope * self.log_odds)
        return rate.clip(_LEAST_RATE, 1 - _LEAST_RATE)

    def intercept_for(self, rate: Array, slope: Array) -> Array:
        """The intercept of the line that has this slope and this mean risk."""
        site = np.arange(len(self.mean)).repeat(len(_POINTS))
        log_odds = self.log_odds.T.ravel()
        rows = np.arange(len(site))
        weights = np.tile(_WEIGHTS, len(self.mean))
        no_labels = np.zeros(len(site), bool)  # the fit is to `rate`
        points = Stays(len(self.mean), site, no_labels, log_odds, rows, rows, weights)
        return fit_intercept(points, log_odds, slope, rate).intercept

    def information(self, intercept: Array, slope: Array) -> Information:
        risk = expit(intercept + slope * self.log_odds)
        weights = _WEIGHTS[:, None] * np.maximum(risk * (1 - risk), _LEAST_RATE**2)
        centre = np.average(self.log_odds, axis=0, weights=weights)
        variance = np.average((self.log_odds - centre) ** 2, axis=0, weights=weights)
        return Information(weights.sum(axis=0), centre, variance)


@dataclass(frozen=True, eq=False)
class Levels:
    """Each place's calibration line, `base + level + slope * log-odds`, with the level unknown.

    The places are the sites, and after them any new sites, which have the typical case mix. A level
    of 0 would leave a typical site's mean risk as it is, so levels compare across slopes.
    """

    mix: CaseMix
    slope: Array
    base: Array
    #: The level at which each place has just the events that its scores predict.
    as_predicted: Array
    likelihood: BinomialLikelihood

    @classmethod
    def of(cls, sites: Evidence, slope: Array, ignored: Array | bool = False) -> Self:
        """`slope` has a value for each place. The counts of the `ignored` sites say nothing."""
        new_sites = len(slope) - len(sites)
        observed = fitted_events(sites.events, sites.expected_events, sites.stays) / sites.stays
        mix = CaseMix.of(sites, observed, slope[: len(sites)])
        typical = mix.typical(len(slope))
        base = typical.intercept_for(typical.rate(), slope)
        mix = mix.joined(mix.typical(new_sites))
        as_predicted = mix.intercept_for(mix.rate(), slope) - base

        # The likelihood is exact at two levels: where the events are as seen, and as predicted.
        overall = np.average(observed, weights=sites.patients) if len(sites) else 0.5
        rate = np.append(observed, np.full(new_sites, overall))
        level = mix.intercept_for(rate, slope) - base
        gap = np.where(np.abs(as_predicted - level) < 0.01, 0.01, as_predicted - level)
        gradient = (logit(mix.rate(base + level + gap, slope)) - logit(rate)) / gap
        gradient = gradient.clip(0.01, 1)

        information = mix.information(base + level, slope).per_stay[: len(sites)]
        stays = np.where(ignored, 0, _effective_stays(sites, information))
        likelihood = BinomialLikelihood(
            trials=np.pad(stays, (0, new_sites)) / gradient,
            share=np.pad(sites.events / sites.stays, (0, new_sites)),
            anchor_level=level,
            anchor_rate=rate,
            gradient=gradient,
        )
        return cls(mix, slope, base, as_predicted, likelihood)


def level_estimates(sites: Evidence) -> tuple[Estimates, Estimates]:
    """Each site's calibration intercept and log O/E, as normal estimates that pool without bias."""
    levels = Levels.of(sites, slope=np.ones(len(sites)))
    intercepts, posterior = normal_estimates(levels.likelihood, LEVEL_PRIOR)
    # Log O/E is a curved function of the intercept, which is expanded around the posterior mean.
    rate, gradient = levels.likelihood.rate(posterior.mean), levels.likelihood.gradient
    derivative, curvature = gradient * (1 - rate), -(gradient**2) * rate * (1 - rate)
    log_oe = np.log(ratio(rate * sites.stays, sites.expected_events))
    log_oe += derivative * (intercepts.value - posterior.mean) + curvature * posterior.variance / 2
    return intercepts, Estimates(log_oe, derivative**2 * intercepts.variance)


def _effective_stays(sites: Evidence, information: Array) -> Array:
    """How many independent, unweighted stays would say as much about each site's level.

    With few events, a site's design effect depends on how many it happened to have, and would give
    the sites with more events more say. So it is drawn towards the effect over all sites.
    """
    effect = np.fmax(1, sites.events_variance / (sites.stays * information))
    rarer_class = np.minimum(sites.events, sites.non_events)
    has_both_classes = rarer_class > 0
    if not has_both_classes.any():
        return sites.stays / effect
    # Weights are in units of an event's weight, which a site with no events cannot know.
    stays_a_patient = sites.stays[has_both_classes].sum() / sites.patients[has_both_classes].sum()
    stays = np.where(sites.events == 0, sites.patients * stays_a_patient, sites.stays)

    common_effect = rarer_class.sum() / (rarer_class / effect).sum()
    usual_events = stays * rarer_class.sum() / stays.sum() / common_effect
    site_weight = np.where(has_both_classes, usual_events / (usual_events + _EVENTS_FOR_EFFECT), 0)
    return stays / (effect**site_weight * common_effect ** (1 - site_weight))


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

    @property
    def chance_any_miscalibrated(self) -> float:
        """The chance that the risks are off anywhere, from even odds before any stay is seen.

        The priors of the level and the slope give no weight to a model that is right everywhere.
        Among many small sites, some would then be corrected for their bad luck alone.
        """
        level = self.level.log_bayes_factor(self.levels.as_predicted)
        return float(expit(level + self.slope.log_bayes_factor(1.0)))

    @cached_property
    def chance_correction_helps(self) -> Array:
        """The chance that the correction lowers the log loss, if the risks are off anywhere.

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
