"""Does something besides the score predict the outcome within a site: a subgroup, or the date?

Each site's own curve of outcome on score is allowed for first. So neither a site that is off, nor a
group whose patients are sicker, nor a change in the mix of sites can pass for such a thing.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, xlog1py

from ood_icu.stats.intervals import Interval, wald
from ood_icu.stats.logistic import Line
from ood_icu.stats.tally import Array, ratio


class Score(NamedTuple):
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


def contrasts(line: Line, covariate: Array) -> tuple[Score, Score]:
    """At each site, for the covariate's effect on the level of risk, and on the slope.

    `covariate` has a value for each of the line's stays. A site with no line scores nothing.
    """
    known = np.ones_like(line.x), line.centred, line.curve
    level = line.beyond(covariate, *known)
    return _score(line, level), _score(line, line.beyond(covariate * line.centred, *known, level))


def _score(line: Line, term: Array) -> Score:
    total = line.strata.total
    effect = line.strata.design_effect(line.residual * term)
    # Dividing by the effect of repeated stays leaves the sums of as many separate patients.
    sums = line.residual * term, line.weight * term**2, line.weight * (1 - 2 * line.risk) * term**3
    return Score(*(total(values) / effect for values in sums))
