"""Whether a site's own stays can show that the model holds, and how many stays that would take."""

import numpy as np
from scipy.special import ndtri

from ood_icu.audit.verdicts import Tests
from ood_icu.stats.intervals import Z, auroc_interval, model_variance
from ood_icu.stats.stays import Array, ratio

#: Each of three intervals must fit this often, for all to fit about four times in five.
_EACH_FITS = 0.9
#: Scores that are all but constant would ask for any number of stays.
MOST_NEEDED = 10_000_000


def within_tolerances(tests: Tests) -> Array:
    """Whether the site's 95% intervals of AUROC, level and slope all lie within the tolerances.

    Scores that are not probabilities are held to AUROC alone, and a lone site's AUROC only to the
    minimum.
    """
    sites, typical, factor = tests.sites, tests.typical, tests.tolerance.odds
    own = auroc_interval(
        sites.auroc, sites.auroc_variance, sites.events, sites.non_events, sites.rank_effect
    )
    drop = tests.drop + typical.auroc_at_most - typical.auroc
    largest_drop = drop + np.sqrt((own.value - own.low) ** 2 + Z**2 * typical.auroc_variance)
    ranks_well = (largest_drop <= tests.tolerance.auroc) | np.isnan(typical.auroc)
    level_right = np.abs(sites.intercept) + Z * sites.intercept_error <= np.log(factor)
    margin = Z * sites.slope_error
    slope_right = (sites.slope - margin >= 1 / factor) & (sites.slope + margin <= factor)
    calibrated = (level_right & slope_right) | np.isnan(sites.expected_events)
    return (own.low > tests.tolerance.min_auroc) & (sites.enough == 1) & ranks_well & calibrated


def stays_needed(tests: Tests, stays: Array | None = None) -> Array:
    """The size in all at which a sound site like this one would get `holds` four times in five.

    A site that is near that size already has an estimate close to a tolerance, and needs double.
    """
    sites, typical, factor = tests.sites, tests.typical, tests.tolerance.odds
    events = np.clip(sites.events, 0.5, sites.stays - 0.5)
    counts = events / sites.rank_effect, (sites.stays - events) / sites.rank_effect
    auroc_variance = typical.auroc_noise * model_variance(typical.auroc.clip(0.01, 0.99), *counts)
    slope_error = np.where(np.isnan(sites.expected_events), np.nan, sites.slope_error)
    shortfalls = (
        ratio(np.sqrt(auroc_variance), tests.tolerance.auroc),
        ratio(sites.intercept_error, np.log(factor)),
        ratio(slope_error, 1 - 1 / factor),
    )
    growth = ((Z + ndtri(_EACH_FITS)) * np.fmax.reduce(shortfalls)) ** 2
    needed = np.minimum(
        (sites.stays if stays is None else stays) * np.maximum(growth, 2), MOST_NEEDED
    )
    step = 10 ** (np.floor(np.log10(needed)) - 1)  # two digits are all that it can claim
    return np.ceil(needed / step) * step
