"""What a site's own stays say about one of its figures, as a likelihood."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from ood_icu.stats.intervals import Estimates
from ood_icu.stats.regression import softplus
from ood_icu.stats.stays import Array, ratio

#: Gauss-Hermite quadrature: points of a standard normal, and their weights.
NORMAL_POINTS, _weights = np.polynomial.hermite_e.hermegauss(11)
NORMAL_WEIGHTS = _weights / _weights.sum()
_MOST_STEPS, _TOLERANCE = 60, 0.01


class Update(NamedTuple):
    """A posterior's mean and variance, and how well its prior predicted the data."""

    mean: Array
    variance: Array
    #: The log of the marginal likelihood, less a constant for each site.
    log_evidence: Array


class Likelihood(Protocol):
    """It has a value for each site, along the last axis of every array."""

    @property
    def estimates(self) -> Estimates:
        """The likeliest value and its Wald variance. NaN where the site says nothing."""

    def update(self, mean: Array, variance: Array) -> Update:
        """The posterior, from a normal prior."""


@dataclass(frozen=True)
class NormalLikelihood:
    estimates: Estimates

    def update(self, mean: Array, variance: Array) -> Update:
        known = self.estimates.known
        gap = np.where(known, self.estimates.value - mean, 0)
        total = variance + np.where(known, self.estimates.variance, 0)
        own_weight = np.where(known, variance / total, 0)
        log_evidence = np.where(known, -(gap**2 / total + np.log(total)) / 2, 0)
        return Update(mean + own_weight * gap, (1 - own_weight) * variance, log_evidence)


@dataclass(frozen=True)
class BinomialLikelihood:
    """A count of events, whose rate rises with a level.

    The log-odds of the rate are a straight line in the level. Unlike a normal approximation, this
    gives a site with no events, or one, its due weight.
    """

    #: The effective number of trials, which is 0 where a site says nothing.
    trials: Array
    #: The share of them that are events.
    share: Array
    #: A point of the line: the rate that is expected at one level.
    anchor_level: Array
    anchor_rate: Array
    #: The line's slope. It is under 1, the more so the more the site's patients differ in risk.
    gradient: Array

    def log_odds(self, level: Array) -> Array:
        return logit(self.anchor_rate) + self.gradient * (level - self.anchor_level)

    def rate(self, level: Array) -> Array:
        return expit(self.log_odds(level))

    def level_for(self, rate: Array) -> Array:
        return self.anchor_level + (logit(rate) - logit(self.anchor_rate)) / self.gradient

    @property
    def estimates(self) -> Estimates:
        return Estimates(self.anchor_level, ratio(1, self._information(self.anchor_rate)))

    def update(self, mean: Array, variance: Array) -> Update:
        """By quadrature around the posterior's mode."""
        mode, sd = self._mode(mean, variance)
        points, weights = (
            values.reshape(-1, *[1] * mode.ndim) for values in (NORMAL_POINTS, NORMAL_WEIGHTS)
        )
        level = mode + sd * points
        log_joint = self._log_likelihood(level) - (level - mean) ** 2 / variance / 2 + points**2 / 2
        highest = log_joint.max(axis=0)
        mass = weights * np.exp(log_joint - highest)
        total = mass.sum(axis=0)
        shift = (mass * points).sum(axis=0) / total
        spread = (mass * points**2).sum(axis=0) / total - shift**2
        log_evidence = highest + np.log(total * sd / np.sqrt(variance))
        return Update(mode + sd * shift, sd**2 * spread, log_evidence)

    def _log_likelihood(self, level: Array) -> Array:
        log_odds = self.log_odds(level)
        return self.trials * (self.share * log_odds - softplus(log_odds))

    def _information(self, rate: Array) -> Array:
        return self.trials * self.gradient**2 * rate * (1 - rate)

    def _mode(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The posterior's mode, by Newton's method, and the standard deviation that it implies."""
        information = self._information(self.anchor_rate)
        level = (mean / variance + self.anchor_level * information) / (1 / variance + information)
        for _ in range(_MOST_STEPS):
            rate = self.rate(level)
            precision = 1 / variance + self._information(rate)
            score = self.trials * self.gradient * (self.share - rate) - (level - mean) / variance
            step = score / precision
            # A longer step could leap over the anchor, where the likelihood bends, and back again.
            longest = 1 / self.gradient + np.abs(level - self.anchor_level) / 2
            level = level + np.clip(step, -longest, longest)
            if (step**2 * precision < _TOLERANCE**2).all():
                break
        return level, precision**-0.5
