"""Each site's level of risk (calibration in the large), as its count of events shows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from ood_icu.stats.evidence import Evidence, fitted_events
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.regression import fit_intercept
from ood_icu.stats.shrinkage import BinomialLikelihood, Hyperprior, normal_estimates
from ood_icu.stats.stays import Array, Stays, ratio

LEVEL_PRIOR = Hyperprior(centre=0, scale=0.3)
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
