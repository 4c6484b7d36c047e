"""Calibrating a trained model on its own in-domain stays.

A network's level of risk swings from one epoch to the next, and class weights or a forest's voting
move it further. Left in, that would show at every held-out site as if it were the site's.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

#: The priors' standard deviations: of the log slope around 0, and of the level around the odds of
#: the outcome. They matter only where validation stays are few.
LOG_SLOPE_SD, LEVEL_SD = 0.5, 2.0
#: A model that calls a stay certain is given this share of the rarer outcome's rate instead.
DOUBT = 0.01


@dataclass(frozen=True)
class Calibration:
    """The risk is expit(intercept + slope x log odds). The slope is positive, so order is kept."""

    intercept: float = 0.0
    slope: float = 1.0
    #: The model's probabilities are first squeezed to lie from `floor` to 1 - `floor`.
    floor: float = 0.0
    #: Standard errors: of the level, on the logit scale, and of the log slope.
    level_error: float = 0.0
    slope_error: float = 0.0

    def log_odds(self, raw: NDArray) -> NDArray:
        raw = raw.astype(float)
        if self.floor:
            raw = logit(self.floor + (1 - 2 * self.floor) * expit(raw))
        return self.intercept + self.slope * raw

    def probability(self, raw: NDArray) -> NDArray:
        return expit(self.log_odds(raw))

    def followed_by(self, intercept: float, slope: float) -> Self:
        """This calibration, and then a correction of the log odds that it gives."""
        return replace(self, intercept=intercept + slope * self.intercept, slope=slope * self.slope)


def calibrate(
    raw: NDArray, labels: NDArray, training_labels: NDArray, may_be_certain: bool = False
) -> Calibration:
    """From a model's log odds on stays that it did not train on, and their labels.

    The slope is Platt's. The level makes those stays' mean risk match the outcome's rate, which the
    training stays' labels tell far more exactly. Their scores are not used, as they are overfitted.
    """
    stays, everyone = len(labels), len(labels) + len(training_labels)
    rate = (labels.sum() + training_labels.sum()) / everyone
    squeeze = Calibration(floor=float(DOUBT * min(rate, 1 - rate)) if may_be_certain else 0.0)
    if stays == 0:
        return replace(squeeze, level_error=LEVEL_SD, slope_error=LOG_SLOPE_SD)
    odds = squeeze.log_odds(raw)
    risk, slope = _platt(odds, labels, rate)

    # If these stays have more than their share of events, they are also sicker than their share,
    # as far as the model explains the outcome.
    noise = np.mean(risk * (1 - risk))
    explained = risk.var() / (risk.var() + noise)
    target = rate + explained * (labels.mean() - rate)
    reach = slope * np.abs(odds).max() + abs(logit(target)) + 1
    intercept = brentq(lambda level: expit(level + slope * odds).mean() - target, -reach, reach)
    variance = ((1 - explained) / everyone + explained / stays) / noise
    return Calibration(
        float(intercept), slope, squeeze.floor, float(np.sqrt(variance)), _slope_error(risk)
    )


def already_calibrated(log_odds: NDArray) -> Calibration:
    """No correction, with the errors of a level and slope that were fitted on these stays."""
    risk = expit(log_odds)
    level_error = float(np.sum(risk * (1 - risk)) ** -0.5)
    return Calibration(level_error=level_error, slope_error=_slope_error(risk))


def _platt(odds: NDArray, labels: NDArray, rate: float) -> tuple[NDArray, float]:
    """The fitted risks and the slope of a logistic regression of `labels` on `odds`."""
    centred, prior = odds - odds.mean(), np.array([logit(rate), 0])
    precision = np.array([LEVEL_SD, LOG_SLOPE_SD]) ** -2

    def cost(guess: NDArray) -> tuple[float, NDArray]:
        spread = np.exp(guess[1]) * centred
        fitted, gap = guess[0] + spread, guess - prior
        error = expit(fitted) - labels
        misfit = np.logaddexp(0, fitted).sum() - fitted @ labels + precision @ gap**2 / 2
        return misfit, np.array([error.sum(), error @ spread]) + precision * gap

    bounds = [(None, None), (-10, 10)]
    level, log_slope = minimize(cost, prior, jac=True, bounds=bounds, tol=1e-12).x
    return expit(level + np.exp(log_slope) * centred), float(np.exp(log_slope))


def _slope_error(risk: NDArray) -> float:
    risk = risk.clip(1e-12, 1 - 1e-12)
    variance, odds = risk * (1 - risk), logit(risk)
    information = variance @ (odds - np.average(odds, weights=variance)) ** 2
    return float((information + LOG_SLOPE_SD**-2) ** -0.5)
