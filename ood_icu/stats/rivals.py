"""Paired differences between two models' figures on the same stays, at every site at once."""

import numpy as np

from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array, ratio
from ood_icu.stats.typical import Estimates


def auroc_difference(first: Strata, rival: Strata) -> Estimates:
    """DeLong's. Both hold the same stays, each in the order of its own scores."""
    (ours, own_errors), (theirs, errors) = first.auroc(), rival.auroc()
    rival_errors = np.empty(len(errors))
    rival_errors[rival.row] = errors
    return Estimates(ours - theirs, _variance(first, own_errors - rival_errors[first.row]))


def mean_difference(strata: Strata, difference: Array) -> Estimates:
    """Of a figure that is a mean over stays. `difference` is in the order of the `strata`."""
    mean, stays = ratio(strata.total(difference), strata.stays), strata.stays[strata.group]
    errors = (difference - mean[strata.group]) / np.sqrt(stays * np.maximum(stays - 1, 1))
    return Estimates(mean, _variance(strata, errors))


def _variance(strata: Strata, errors: Array) -> Array:
    """A patient's errors are added before they are squared."""
    errors = np.nan_to_num(errors)
    return strata.total(errors * np.bincount(strata.patient, errors)[strata.patient])
