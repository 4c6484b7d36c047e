"""Whether scores can be read as risks, and the correction that makes them so."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import minimize

from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import Array

_EDGE = 1e-7  # about the closest that a 32-bit score gets to 1
_INTERCEPT_SD = 2.0
_SLOPE_SHAPE = 4.0  # a gamma prior with its mode at 1 and a spread of about 0.5


def logit(score: ArrayLike) -> Array:
    """Log-odds, finite even for a score of 0 or 1."""
    return special.logit(np.clip(np.asarray(score, dtype=float), _EDGE, 1 - _EDGE))


def recalibration(label: ArrayLike, score: ArrayLike) -> tuple[float, float]:
    """The intercept and slope that turn `logit(score)` into the log-odds of `label`.

    A weak prior around (0, 1) keeps both finite, and the slope above zero, however few the events.
    """
    sample = Sample.of(label, score)
    odds = logit(sample.score)

    def cost(guess: Array) -> tuple[float, Array]:
        intercept, slope = guess
        fitted = intercept + slope * odds
        misfit = (np.logaddexp(0, fitted) - sample.label * fitted).sum()
        prior = (intercept / _INTERCEPT_SD) ** 2 / 2 + _SLOPE_SHAPE * (slope - np.log(slope))
        error = special.expit(fitted) - sample.label
        pull = np.array([intercept / _INTERCEPT_SD**2, _SLOPE_SHAPE * (1 - 1 / slope)])
        return misfit + prior, np.array([error.sum(), error @ odds]) + pull

    bounds = [(None, None), (1e-3, None)]
    intercept, slope = minimize(cost, [0.0, 1.0], jac=True, bounds=bounds, tol=1e-12).x
    return float(intercept), float(slope)
