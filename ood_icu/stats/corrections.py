"""Each site's recalibration, partially pooled: the less a site can show, the more it borrows."""

import numpy as np

from ood_icu.stats.evidence import Evidence
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.tally import Array
from ood_icu.stats.typical import Estimates, slope_estimates

#: With too few sites to pool, a correction is drawn towards none, by priors this wide.
_LEVEL_SD, _SLOPE_SD = 2.0, 0.5
#: A correction never reverses the order of the patients.
LEAST_SLOPE = 0.05


def corrections(sites: Evidence) -> tuple[Array, Array]:
    """The intercepts and slopes of the new risk, expit(intercept + slope * logit(score))."""
    slope = np.maximum(_shrunken(slope_estimates(sites), 1, _SLOPE_SD), LEAST_SLOPE)

    # A site's stays fix one point of its line whatever the slope. Two fits have found such a
    # point, and that of the fit whose slope is nearer to this one is the more exact.
    own_line = np.abs(sites.slope - slope) < np.abs(1 - slope)
    centre = np.where(own_line, sites.line_centre, sites.intercept_centre)
    height = np.where(own_line, sites.line_height, sites.intercept_centre + sites.intercept)

    # Levels are compared at one x, in the middle of all the sites' scores.
    middle = np.median(centre)
    level = Estimates(height + slope * (middle - centre) - middle, sites.intercept_error**2)
    return _shrunken(level, 0, _LEVEL_SD) + (1 - slope) * middle, slope


def _shrunken(estimates: Estimates, neutral: float, prior_sd: float) -> Array:
    if effects := RandomEffects.of(estimates):
        return effects.shrunken()
    kept = prior_sd**2 / (prior_sd**2 + estimates.variance)
    return neutral + np.nan_to_num(kept * (estimates.value - neutral))
