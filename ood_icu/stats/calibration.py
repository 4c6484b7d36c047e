"""Whether scores can be read as risks, and the correction that makes them so."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import minimize

from ood_icu.stats.intervals import wilson
from ood_icu.stats.logistic import fit_logistic
from ood_icu.stats.sample import FEWEST_EVENTS, Sample
from ood_icu.stats.tally import Array, Tally

#: No bin of a calibration curve describes fewer stays, so none describes a patient.
SMALLEST_BIN = 10
MOST_BINS = 10
_EDGE = 1e-7  # about the closest that a 32-bit score gets to 1
_INTERCEPT_SD = 2.0
_SLOPE_SHAPE = 4.0  # a gamma prior with its mode at 1 and a spread of about 0.5


class Bin(NamedTuple):
    stays: int
    events: int
    predicted: float
    observed: float
    observed_low: float
    observed_high: float


def logit(score: ArrayLike) -> Array:
    """Log-odds, finite even for a score of 0 or 1."""
    return special.logit(np.clip(np.asarray(score, dtype=float), _EDGE, 1 - _EDGE))


def calibration_slope(sample: Sample) -> float:
    """The slope of the outcome on the score's logit: below 1 where scores are too extreme.

    NaN with too few events, or where the classes do not overlap and no finite slope fits.
    """
    odds = logit(sample.score)
    events, others = odds[sample.label], odds[~sample.label]
    if min(len(events), len(others)) < FEWEST_EVENTS:
        return np.nan
    if events.min() >= others.max() or events.max() <= others.min():
        return np.nan
    design = np.column_stack([np.ones_like(odds), (odds - odds.mean()) / odds.std()])
    tally = Tally(sample.label.astype(float), (~sample.label).astype(float))
    return float(fit_logistic(design, tally, np.full(2, 1e-10)).coefficients[1] / odds.std())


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


def recalibrated(score: ArrayLike, intercept: float, slope: float) -> Array:
    """`score` corrected by what `recalibration` found."""
    return special.expit(intercept + slope * logit(score))


def calibration_curve(sample: Sample) -> list[Bin]:
    """Bins of about equal size, lowest score first. Equal scores share a bin."""
    wanted = np.clip(sample.stays // (3 * SMALLEST_BIN), 1, MOST_BINS)
    reached = sample.tally.stays.cumsum()
    ends = [0.0]
    for end in reached[reached.searchsorted(np.arange(1, wanted) * sample.stays / wanted)]:
        if min(end - ends[-1], sample.stays - end) >= SMALLEST_BIN:
            ends.append(end)
    which = np.searchsorted(ends[1:], reached)[sample.level]
    sums = (np.bincount(which, weights) for weights in (None, sample.label, sample.score))
    return [
        Bin(
            int(stays),
            int(events),
            predicted / stays,
            *wilson(events / stays, stays / sample.outcome_effect),
        )
        for stays, events, predicted in zip(*sums, strict=True)
        if stays >= SMALLEST_BIN
    ]
