"""Calibrating a trained model on its own in-domain stays.

A network's level of risk swings from one epoch to the next, and class weights or a forest's voting
move it further. Left in, that would show at every held-out site as if it were the site's.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ood_icu.stats.regression import Prior, fit_intercept, fit_line
from ood_icu.stats.stays import Stays

#: The priors' standard deviations: of the log slope around 0, and of the level around the odds of
#: the outcome. They matter only where validation stays are few.
LOG_SLOPE_SD, LEVEL_SD = 0.5, 2.0
#: A model that calls a stay certain is given this share of the rarer outcome's rate instead.
FLOOR_SHARE = 0.01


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

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """A saved calibration. A slope of 0 or less would flatten or reverse the scores."""
        loaded = cls(**{key: float(value) for key, value in saved.items()})
        if not {"intercept", "slope"} <= saved.keys() or not np.isfinite(astuple(loaded)).all():
            raise ValueError("a number of its calibration is missing")
        if not (loaded.slope > 0 and 0 <= loaded.floor < 0.5):
            raise ValueError(f"its calibration has slope {loaded.slope:g}, floor {loaded.floor:g}")
        return loaded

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
    raw: NDArray,
    labels: NDArray,
    training_labels: NDArray,
    may_be_certain: bool = False,
    weights: NDArray | None = None,
    training_weights: NDArray | None = None,
) -> Calibration:
    """The calibration of a model, from its `raw` log odds on stays that it did not train on.

    The slope is Platt's. The level makes those stays' mean risk match the outcome's rate, which the
    training stays' labels tell far more exactly. Their scores are not used, as they are overfitted.
    By default every stay weighs 1.
    """
    if weights is None:
        weights = np.ones(len(labels))
    if training_weights is None:
        training_weights = np.ones(len(training_labels))
    all_weights = np.append(weights, training_weights)
    rate = np.average(np.append(labels, training_labels), weights=all_weights)
    floor = float(FLOOR_SHARE * min(rate, 1 - rate)) if may_be_certain else 0.0
    if len(labels) == 0:
        return Calibration(floor=floor, level_error=LEVEL_SD, slope_error=LOG_SLOPE_SD)
    unseen = Stays.of(labels, Calibration(floor=floor).log_odds(raw), weight=weights)
    prior = Prior(logit(rate), LEVEL_SD, _slope_prior, positive=True)
    platt = fit_line(unseen, unseen.score - unseen.mean(unseen.score), prior)

    # If these stays have more than their share of events, they are also sicker than their share,
    # as far as the model explains the outcome.
    noise = unseen.mean(platt.weight)
    risk_variance = unseen.mean((platt.risk - unseen.mean(platt.risk)) ** 2)
    explained = risk_variance / (risk_variance + noise)
    target = rate + explained * (unseen.mean(unseen.label) - rate)
    line = fit_intercept(unseen, unseen.score, platt.slope, target * unseen.stays)
    variance = (1 - explained) / _effective_size(all_weights) + explained / _effective_size(weights)
    return Calibration(
        line.intercept.item(),
        line.slope.item(),
        floor,
        level_error=np.sqrt(variance / noise).item(),
        slope_error=_slope_error(platt.risk, weights[unseen.row]),
    )


def already_calibrated(log_odds: NDArray, weights: NDArray) -> Calibration:
    """No correction, with the errors of a level and slope that were fitted on these stays."""
    risk = expit(log_odds)
    level_error = _information(risk * (1 - risk), weights) ** -0.5
    return Calibration(level_error=level_error, slope_error=_slope_error(risk, weights))


def _effective_size(weights: NDArray) -> float:
    """Kish's effective number of stays."""
    return _information(np.ones(len(weights)), weights)


def _information(per_stay: NDArray, weights: NDArray) -> float:
    """The inverse of the sandwich variance. With equal weights, the sum of `per_stay`."""
    if not per_stay.any():
        return 0.0
    return float(np.sum(weights * per_stay) ** 2 / np.sum(weights**2 * per_stay))


def _slope_prior(slope: NDArray) -> tuple[NDArray, NDArray]:
    """The gradient and curvature of a normal prior on the log slope.

    The curvature is kept above 0, which only shortens a step.
    """
    log, scale = np.log(slope), LOG_SLOPE_SD**2 * slope
    return -log / scale, np.maximum(1 - log, 0.5) / (scale * slope)


def _slope_error(risk: NDArray, weights: NDArray) -> float:
    """The posterior standard error of the log slope."""
    risk = risk.clip(1e-12, 1 - 1e-12)
    variance, log_odds = risk * (1 - risk), logit(risk)
    centre = np.average(log_odds, weights=variance * weights)
    information = _information(variance * (log_odds - centre) ** 2, weights)
    return float((information + LOG_SLOPE_SD**-2) ** -0.5)
