"""Random-effects meta-analysis: the sites' mean, their spread, and a prediction interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, chdtrc, ndtr, ndtri, softmax

from ood_icu.stats.intervals import TAILS, Estimates, beta_shapes
from ood_icu.stats.stays import Array

#: With fewer sites the spread between them is anyone's guess.
FEWEST_SITES = 3
#: A site is unusual outside the limits that hold this share of sites, as on a funnel plot.
USUAL = 0.998
_GRID_POINTS = 160
_AUROCS = np.linspace(0.001, 0.999, 999)
_EM_STEPS = 20


class Pooled(NamedTuple):
    """A pooled figure. `sd` is between sites (tau), and `new_` is the 95% prediction interval."""

    sites: int
    mean: float
    mean_low: float
    mean_high: float
    sd: float
    new_low: float
    new_high: float


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Normal true values, each seen with its sampling error.

    Their spread has a flat prior and is integrated over, so that an estimate of zero from a few
    sites does not promise that the next is the same. Arrays over spreads come first.
    """

    estimates: Estimates
    spreads: Array
    #: The end of the grid of spreads, where that does not depend on the estimates.
    widest_spread: ClassVar[float | None] = None

    @classmethod
    def of(cls, estimates: Estimates) -> Self | None:
        """The model, or None with too few sites."""
        known = estimates.known
        if known.sum() < FEWEST_SITES:
            return None
        errors = np.sqrt(estimates.variance[known])
        widest = cls.widest_spread or 3 * float(np.ptp(estimates.value[known]) + np.median(errors))
        return cls(estimates, np.geomspace(min(errors.min(), widest) / 50, widest, _GRID_POINTS))

    def pooled(self) -> Pooled:
        return self._pooled(lambda x, variance: ndtr((x - self._means) / np.sqrt(variance)))

    def p_value(self) -> float:
        """The two-sided p-value of a mean of 0: under 5% just when its interval excludes 0."""
        below = self._posterior @ ndtr(-self._means / np.sqrt(self._mean_variances))
        return float(2 * min(below, 1 - below))

    def _pooled(self, cdf: Callable[[float, Array], Array]) -> Pooled:
        """The pooled figure, where `cdf(x, variances)` is that of the figure at each spread."""

        def interval(variance: Array) -> list[float]:
            reach = 5 * np.sqrt(variance.max())
            ends = self._means.min() - reach, self._means.max() + reach
            return [
                brentq(lambda x, tail: self._posterior @ cdf(x, variance) - tail, *ends, (tail,))
                for tail in TAILS
            ]

        median = np.interp(0.5, self._posterior.cumsum() - self._posterior / 2, self.spreads)
        mean_low, mean_high = interval(self._mean_variances)
        new_low, new_high = interval(self._mean_variances + self.spreads**2)
        mean = float(self._posterior @ self._means)
        return Pooled(len(self._values), mean, mean_low, mean_high, median, new_low, new_high)

    @cached_property
    def _values(self) -> Array:
        return self.estimates.value[self.estimates.known]

    @cached_property
    def _weights(self) -> Array:
        return 1 / (self.spreads[:, None] ** 2 + self.estimates.variance[self.estimates.known])

    @cached_property
    def _mean_variances(self) -> Array:
        """The variance of the mean, at each spread."""
        return 1 / self._weights.sum(axis=1)

    @cached_property
    def _means(self) -> Array:
        return self._weights @ self._values * self._mean_variances

    @cached_property
    def _posterior(self) -> Array:
        """The posterior probability of each spread."""
        cochran_q = (self._weights * (self._values - self._means[:, None]) ** 2).sum(axis=1)
        log_determinant = np.log(self._weights).sum(axis=1) + np.log(self._mean_variances)
        log_reml = (log_determinant - cochran_q) / 2
        return softmax(log_reml + np.log(self.spreads))  # the grid is even in the logarithm


class AurocEffects(RandomEffects):
    """Random effects with ranges that are not normal: AUROC is bounded, and bad sites cluster."""

    widest_spread = 0.25

    def pooled(self) -> Pooled:
        as_beta = self._pooled(lambda x, v: betainc(*beta_shapes(self._means, v), np.clip(x, 0, 1)))
        low, high = self._empirical_range(as_beta.mean)
        low, high = min(as_beta.new_low, low), max(as_beta.new_high, high)
        return as_beta._replace(new_low=low, new_high=high)

    def _empirical_range(self, mean: float) -> Array:
        """The middle 95% of a beta distribution after some EM steps towards the sites' own shape.

        A tenth of sites far below the rest is not beta-shaped, and would fall outside its range.
        """
        logs = np.log([_AUROCS, 1 - _AUROCS])
        trials = mean * (1 - mean) / self.estimates.variance[self.estimates.known]
        counts = trials[:, None] * np.column_stack([self._values, 1 - self._values])
        likelihood = softmax(counts @ logs, axis=-1)
        variance = self._posterior @ (self._mean_variances + self.spreads**2)
        shapes = beta_shapes(np.array(mean), variance)
        share = softmax((np.array(shapes) - 1) @ logs)
        for _ in range(_EM_STEPS):
            share = share * ((1 / np.maximum(likelihood @ share, 1e-300)) @ likelihood)
            share /= share.sum()
        return _AUROCS[share.cumsum().searchsorted(TAILS)]


def homogeneity_p(estimates: Estimates) -> float:
    """Cochran's Q test that the sites' true values are all one. NaN with fewer than two sites."""
    value, variance = (column[estimates.known] for column in estimates)
    if len(value) < 2:
        return np.nan
    cochran_q = ((value - np.average(value, weights=1 / variance)) ** 2 / variance).sum()
    return float(chdtrc(len(value) - 1, cochran_q))


def usual_spread(estimates: Estimates, centre: float) -> float:
    """A robust standard deviation between sites, which the few sites far out do not widen.

    With it, two thirds of the sites lie within one standard error of `centre`.
    """
    value, variance = (column[estimates.known] for column in estimates)
    if len(value) < FEWEST_SITES:
        return np.nan
    excess_variance = (value - centre) ** 2 - variance
    return float(np.sqrt(max(np.quantile(excess_variance, 2 * ndtr(1) - 1), 0)))


def usual_limits(centre: float, variance: Array, share: float, bounded: bool) -> Array:
    """The lower and upper limits that hold this `share` of figures with each `variance`.

    `bounded` is for AUROC, which cannot pass 1 and so has a long lower tail.
    """
    tails = np.array([[1 - share], [1 + share]]) / 2
    if bounded:
        return betaincinv(*beta_shapes(np.array(centre), variance), tails)
    return centre + ndtri(tails) * np.sqrt(variance)
