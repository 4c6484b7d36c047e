"""Hypothesis tests: score tests of one more coefficient, and many tests at one error rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, xlog1py

from ood_icu.stats.intervals import Interval, wald
from ood_icu.stats.regression import Line
from ood_icu.stats.stays import Array, ratio

FALSE_DISCOVERY_RATE = 0.05


def q_values(p_value: Array) -> Array:
    """Benjamini-Hochberg q-values, over the tests that have a p-value.

    `scipy.stats.false_discovery_control` refuses NaN, and its import would slow every command.
    """
    tested = np.count_nonzero(~np.isnan(p_value))
    falling = p_value.argsort()[:tested][::-1]
    scaled = p_value[falling].clip(0, 1) * tested / np.arange(tested, 0, -1)
    q_value = np.full(len(p_value), np.nan)
    q_value[falling] = np.minimum.accumulate(scaled)
    return q_value


def simes(p_values: list[Array], shares: list[float]) -> Array:
    """One p-value from several tests of one site, by Simes' weighted rule. NaNs do not count."""
    table = np.column_stack(p_values)
    order = table.argsort(axis=1)
    table = np.take_along_axis(table, order, axis=1)
    reached = np.where(np.isnan(table), 0, np.array(shares)[order]).cumsum(axis=1)
    return np.fmin.reduce(ratio(table * reached[:, -1:], reached), axis=1)


def p_beyond_tolerance(p_value: Array, beyond: Array) -> Array:
    """The p-value, or 1 where the estimate is within the tolerance.

    This comes before Benjamini-Hochberg. Otherwise large sites with trifling differences would
    lower the bar for small ones, without being flagged themselves.
    """
    return np.where(beyond | np.isnan(p_value), p_value, 1)


class ScoreTest(NamedTuple):
    """Rao's score statistic for one more coefficient, with its variance and third cumulant.

    All three add over sites, which gives the test of a coefficient that they share.
    """

    score: Array
    variance: Array
    third_cumulant: Array

    @property
    def p_value(self) -> Array:
        """The two-sided p-value, as of a Poisson count: rare events skew the score in that way."""
        excess = self._relative_excess
        z = ratio(self.score, np.sqrt(self.variance))
        deviance_ratio = ratio(2 * (xlog1py(1 + excess, excess) - excess), excess**2)
        return 2 * ndtr(-np.abs(z) * np.sqrt(np.where(np.abs(excess) > 1e-4, deviance_ratio, 1)))

    @property
    def coefficient(self) -> Interval:
        """The one-step estimate, corrected for the same skew."""
        excess = self._relative_excess
        correction = np.where(np.abs(excess) > 1e-4, ratio(np.log1p(excess), excess), 1)
        value = ratio(self.score, self.variance) * correction
        return wald(value, np.sqrt(ratio(1, self.variance * np.sqrt(1 + excess))))

    @property
    def _relative_excess(self) -> Array:
        """The share by which a count with these three cumulants exceeds its expectation."""
        return np.maximum(ratio(self.score * self.third_cumulant, self.variance**2), -0.9)


def contrasts(line: Line, covariate: Array) -> tuple[ScoreTest, ScoreTest]:
    """Each site's score tests of a covariate's effect on the level of risk, and on the slope.

    `covariate` has a value for each of the line's stays. A site with no line scores nothing.
    Each site's own curve of outcome on score is allowed for first. So neither a site that is off,
    nor a group of sicker patients, nor a change in the mix of sites can pass for an effect.
    """
    adjusted_for = np.ones_like(line.x), line.centred, line.quadratic_term
    level = line.residualise(covariate, *adjusted_for)
    slope = line.residualise(covariate * line.centred, *adjusted_for, level)
    return _score_test(line, level), _score_test(line, slope)


def _score_test(line: Line, term: Array) -> ScoreTest:
    effect = line.stays.design_effect(line.residual * term)
    # Dividing by the effect of repeated stays leaves the sums of as many separate patients.
    sums = line.residual * term, line.weight * term**2, line.weight * (1 - 2 * line.risk) * term**3
    return ScoreTest(*(line.stays.total(values) / effect for values in sums))
