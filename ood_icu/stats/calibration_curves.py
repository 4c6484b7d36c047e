"""Smooth calibration curves from bins of scores, which are all that may be shown."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from ood_icu.stats.intervals import Estimates
from ood_icu.stats.stays import Array

#: The standard deviations of the normal priors on a curve's height, slope and bends, around the
#: diagonal. They matter only where bins are few or hold no event.
_HEIGHT_SD, _SLOPE_SD, _BEND_SD = 3.0, 1.5, 1.0
_MOST_STEPS, _TOLERANCE = 50, 1e-5


@dataclass(frozen=True, eq=False)
class Curves:
    """For each group, the outcome's log-odds as a restricted cubic spline of the predicted ones."""

    #: Groups by knots, on the scale of log-odds.
    knots: Array
    coefficients: Array
    covariance: Array

    @classmethod
    def of(cls, group: Array, predicted: Array, observed: Array, trials: Array, knots: int) -> Self:
        """Fit to bins that are sorted by `group`, a code. `trials` are their effective sizes.

        The knots are spaced evenly over the bins, less their outer tenths.
        """
        x = logit(predicted)
        starts = np.flatnonzero(np.diff(group, prepend=-1))
        low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
        places = low[:, None] + np.maximum(high - low, 1)[:, None] * np.linspace(0.1, 0.9, knots)
        terms = _basis(x, places[group])
        precision = np.diag(np.array([_HEIGHT_SD, _SLOPE_SD] + [_BEND_SD] * (knots - 2)) ** -2.0)
        coefficients = np.zeros((len(starts), knots))
        for _ in range(_MOST_STEPS):
            risk = expit(x + np.vecdot(terms, coefficients[group]))
            score = np.add.reduceat(terms * (trials * (observed - risk))[:, None], starts)
            weight = trials * risk * (1 - risk)
            information = terms[:, :, None] * terms[:, None] * weight[:, None, None]
            covariance = np.linalg.inv(np.add.reduceat(information, starts) + precision)
            step = np.vecdot(covariance, (score - coefficients @ precision)[:, None])
            coefficients += step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
            if np.abs(step).max() < _TOLERANCE:
                break
        return cls(places, coefficients, covariance)

    def at(self, x: Array) -> Estimates:
        """The log-odds of the outcome at the predicted log-odds `x`, which is groups by points."""
        terms = _basis(x, self.knots[:, None])
        variance = np.einsum("gpi,gij,gpj->gp", terms, self.covariance, terms)
        return Estimates(x + np.vecdot(terms, self.coefficients[:, None]), variance)


def _basis(x: Array, knots: Array) -> Array:
    """Harrell's basis: 1, x, and a term for each knot but two; linear beyond the outer knots."""
    x = x[..., None]
    first, before, last = knots[..., :1], knots[..., -2:-1], knots[..., -1:]

    def cube(knot: Array) -> Array:
        return np.maximum(x - knot, 0) ** 3

    inner = knots[..., :-2]
    tails = (cube(last) * (before - inner) - cube(before) * (last - inner)) / (last - before)
    bends = (cube(inner) + tails) / (last - first) ** 2
    return np.concatenate([np.ones_like(x), x - (first + last) / 2, bends], axis=-1)
