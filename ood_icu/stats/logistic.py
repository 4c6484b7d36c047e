"""Logistic regression on counts, for many sites at once."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ood_icu.stats.tally import Array, Tally

_MOST_STEPS = 60
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Fit:
    coefficients: Array  # (..., terms)
    log_likelihood: Array  # (...), less the penalty


def fit_logistic(design: Array, tally: Tally, penalty: Array, start: Array | None = None) -> Fit:
    """Newton's method with step halving.

    `design` is (levels, terms), `tally` is (..., levels), and `penalty` holds the precision of
    each coefficient's normal prior around zero.
    """
    terms, stays = design.shape[1], tally.stays
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)

    def objective(coefficients: Array) -> Array:
        logit = coefficients @ design.T
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        fit = np.vecdot(tally.events, logit) - np.vecdot(stays, softplus)
        return fit - coefficients**2 @ penalty / 2

    coefficients = np.zeros((*stays.shape[:-1], terms)) if start is None else start
    reached = objective(coefficients)
    for _ in range(_MOST_STEPS):
        risk = expit(coefficients @ design.T)
        gradient = (tally.events - stays * risk) @ design - penalty * coefficients
        curvature = ((stays * risk * (1 - risk)) @ products).reshape(*gradient.shape, terms)
        step = np.linalg.solve(curvature + np.diag(penalty), gradient[..., None])[..., 0]
        if np.vecdot(gradient, step).max() < _TOLERANCE:
            return Fit(coefficients + step, reached)
        for _ in range(_MOST_STEPS):
            tried = objective(coefficients + step)
            if not (worse := tried < reached - 1e-12 * (1 + np.abs(reached))).any():
                break
            step = np.where(worse[..., None], step / 2, step)
        coefficients, reached = coefficients + step, tried
    return Fit(coefficients, reached)
