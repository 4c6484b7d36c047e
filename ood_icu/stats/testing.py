"""Hypothesis tests: score tests of one more coefficient, and many tests at one error rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, xlog1py

from ood_icu.stats.intervals import Interval, wald
from ood_icu.stats.regression import Line
from ood_icu.stats.stays import Array, ratio

FALSE_DISCOVERY_RATE = 0.05


def q_values(p_value: Array) -> Array:
    """Benjamini and Hochberg's, over the tests that have a p-value. SciPy's is slow to import."""
    tested = np.count_nonzero(~np.isnan(p_value))
    falling, q_value = p_value.argsort()[:tested][::-1], np.full(len(p_value), np.nan)
    scaled = p_value[falling].clip(0, 1) * tested / np.arange(tested, 0, -1)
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
    third: Array

    @property
    def p_value(self) -> Array:
        """Two-sided. Rare events make it lopsided, as a count is, so it is tested as one."""
        tilt, z = self._tilt, ratio(self.score, np.sqrt(self.variance))
        share = ratio(2 * (xlog1py(1 + tilt, tilt) - tilt), tilt**2)
        return 2 * ndtr(-np.abs(z) * np.sqrt(np.where(np.abs(tilt) > 1e-4, share, 1)))

    @property
    def coefficient(self) -> Interval:
        tilt = self._tilt
        share = np.where(np.abs(tilt) > 1e-4, ratio(np.log1p(tilt), tilt), 1)
        value = ratio(self.score, self.variance) * share
        return wald(value, np.sqrt(ratio(1, self.variance * np.sqrt(1 + tilt))))

    @property
    def _tilt(self) -> Array:
        """As a count: by what share it exceeds its expectation."""
        return np.maximum(ratio(self.score * self.third, self.variance**2), -0.9)


def contrasts(line: Line, covariate: Array) -> tuple[ScoreTest, ScoreTest]:
    """At each site, for the covariate's effect on the level of risk, and on the slope.

    `covariate` has a value for each of the line's stays. A site with no line scores nothing.
    Each site's own curve of outcome on score is allowed for first. So neither a site that is off,
    nor a group of sicker patients, nor a change in the mix of sites can pass for an effect.
    """
    known = np.ones_like(line.x), line.centred, line.curve
    level = line.residualise(covariate, *known)
    slope = line.residualise(covariate * line.centred, *known, level)
    return _score(line, level), _score(line, slope)


def _score(line: Line, term: Array) -> ScoreTest:
    total = line.stays.total
    effect = line.stays.design_effect(line.residual * term)
    # Dividing by the effect of repeated stays leaves the sums of as many separate patients.
    sums = line.residual * term, line.weight * term**2, line.weight * (1 - 2 * line.risk) * term**3
    return ScoreTest(*(total(values) / effect for values in sums))
