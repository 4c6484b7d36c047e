"""Logistic regressions of the outcome on one predictor, in every group of `Stays` at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from ood_icu.stats.stays import Array, Stays, ratio

_MOST_STEPS = 100
_TOLERANCE = 1e-9
_EDGE = 1e-7  # about the closest that a 32-bit score gets to 1


@dataclass(frozen=True, eq=False)
class Line:
    """In each group, the log-odds are `intercept + slope * x`. `x` has a value per stay."""

    stays: Stays
    x: Array
    intercept: Array
    slope: Array

    @cached_property
    def log_odds(self) -> Array:
        return self.intercept[self.stays.group] + self.slope[self.stays.group] * self.x

    @cached_property
    def risk(self) -> Array:
        return expit(self.log_odds)

    @cached_property
    def weight(self) -> Array:
        return self.risk * (1 - self.risk)

    @cached_property
    def residual(self) -> Array:
        return self.stays.label - self.risk

    @cached_property
    def level_information(self) -> Array:
        """The variance of the number of events."""
        return self.stays.total(self.weight)

    @cached_property
    def centre(self) -> Array:
        """The `x` at which the line's height is independent of its slope."""
        return ratio(self.stays.total(self.weight * self.x), self.level_information)

    @cached_property
    def centred(self) -> Array:
        return self.x - self.centre[self.stays.group]

    @cached_property
    def slope_information(self) -> Array:
        return self.stays.total(self.weight * self.centred**2)

    def projection(self, values: Array, term: Array) -> Array:
        """In each group, the coefficient of the weighted projection of `values` on `term`."""
        products = (self.stays.total(self.weight * term * other) for other in (values, term))
        return np.nan_to_num(ratio(*products))

    def residualise(self, values: Array, *terms: Array) -> Array:
        """`values` less their projections on the `terms`, which are orthogonal.

        Where next to nothing is left of a group's values, that is rounding, and it becomes 0.
        """
        left = values
        for term in terms:
            left = left - self.projection(left, term)[self.stays.group] * term
        before, after = (self.stays.total(self.weight * each**2) for each in (values, left))
        return left * (after > 1e-9 * before)[self.stays.group]

    @cached_property
    def slope_effect(self) -> Array:
        """The design effect on the slope. A small sample may by luck lack the heavy stays that
        would contradict the line, so weights count at least as much as its risks expect."""
        stays = self.stays
        seen = stays.design_effect(self.residual * self.centred)
        if stays.weight is None:
            return seen
        event, other = (
            ratio(stays.total(own * stays.weight), stays.total(own))[stays.group]
            for own in (stays.label, ~stays.label)
        )
        due = self.weight * self.centred**2 * ((1 - self.risk) * event + self.risk * other)
        return np.fmax(seen, ratio(stays.total(due), self.slope_information))

    @cached_property
    def curve(self) -> Array:
        """The part of x squared that is orthogonal to the line."""
        return self.residualise(self.centred**2, np.ones_like(self.x), self.centred)

    @cached_property
    def log_likelihood(self) -> Array:
        return self.stays.total(self.stays.label * self.log_odds - softplus(self.log_odds))


def softplus(log_odds: Array) -> Array:
    return np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))


def fit_intercept(stays: Stays, x: Array, slope: Array, events: Array) -> Line:
    """The line with this `slope` that predicts `events`. Newton's method, inside a bracket."""
    rate = logit(ratio(events, stays.stays))
    offset = slope[stays.group] * x
    reach = np.nanmax(np.abs(offset), initial=0) + 1
    low, high = rate - reach, rate + reach
    intercept = rate - ratio(stays.total(offset), stays.stays)
    for _ in range(_MOST_STEPS):
        risk = expit(intercept[stays.group] + offset)
        missing = events - stays.total(risk)
        if not ((np.abs(missing) > _TOLERANCE * events) & (stays.stays > 0)).any():
            break
        low, high = np.where(missing > 0, intercept, low), np.where(missing < 0, intercept, high)
        information = np.maximum(stays.total(risk * (1 - risk)), 1e-200)
        newton = intercept + missing / information
        intercept = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return Line(stays, x, intercept, slope)


class Prior(NamedTuple):
    """A normal prior on the intercept, and any on the slope. The default is none."""

    intercept: float = 0.0
    intercept_sd: float = np.inf
    #: From slopes to the gradient of their log density, and minus its curvature.
    slope: Callable[[Array], tuple[Array | float, Array | float]] = lambda slope: (0.0, 0.0)
    #: Whether it rules out a slope of 0 or less.
    positive: bool = False


NO_PRIOR = Prior()


def fit_line(stays: Stays, x: Array, prior: Prior = NO_PRIOR) -> Line:
    """The likeliest line, by Newton's method. With no prior, the classes' `x` must overlap."""
    mean = stays.mean(x)
    spread = np.sqrt(stays.mean((x - mean[stays.group]) ** 2))
    intercept, slope = logit(stays.mean(stays.label)), 0 * spread
    if prior.positive:
        mean, spread = np.nan_to_num([mean, spread])
        slope = 1 / np.maximum(spread, 1)
        intercept = logit((stays.events + 0.5) / (stays.stays + 1)) - slope * mean
    line, precision = Line(stays, x, intercept, slope), prior.intercept_sd**-2
    for _ in range(_MOST_STEPS):
        # Around `centre`, the line's height and its slope can each take their own step.
        pull, (push, stiffness) = precision * (prior.intercept - intercept), prior.slope(slope)
        information = line.level_information + precision
        centre = ratio(stays.total(line.weight * x), information)
        centred = x - centre[stays.group]
        rise = ratio(stays.total(line.residual) + pull, information)
        turn = ratio(
            stays.total(line.residual * centred) - pull * centre + push,
            stays.total(line.weight * centred**2) + precision * centre**2 + stiffness,
        )
        length = np.abs(rise) + np.abs(turn) * np.hypot(spread, prior.positive * (centre - mean))
        # A long step can overshoot to where the likelihood is flat, and never come back.
        damping = 1 / np.maximum(1, length / (2 + np.abs(slope) * spread / 2))
        if prior.positive:
            damping = np.minimum(damping, 1 / np.maximum(1, -2 * turn / slope))
        intercept, slope = intercept + damping * (rise - turn * centre), slope + damping * turn
        line = Line(stays, x, intercept, slope)
        moved = np.maximum(length, np.abs(turn) / slope) if prior.positive else length
        if not (moved > np.sqrt(_TOLERANCE)).any():
            break
    return line


def log_odds_of(score: ArrayLike) -> Array:
    """Finite even for a score of 0 or 1."""
    return logit(np.clip(np.asarray(score, dtype=float), _EDGE, 1 - _EDGE))


def recalibration(
    label: ArrayLike, score: ArrayLike, weight: ArrayLike | None = None
) -> tuple[float, float]:
    """The intercept and slope that turn the log-odds of `score` into those of `label`.

    A weak prior around (0, 1) keeps both finite, and the slope above zero, however few the events.
    On the slope it is a gamma distribution, with a spread of about 0.5.
    """
    stays = Stays.of(label, score, weight=weight).rescaled()
    prior = Prior(0.0, 2.0, lambda slope: (4 / slope - 4, 4 / slope**2), positive=True)
    line = fit_line(stays, log_odds_of(stays.score), prior)
    return line.intercept.item(), line.slope.item()


def normal_score(gain: Array, wald: Array) -> Array:
    """Barndorff-Nielsen's r*: a likelihood-ratio test that keeps its level with a few events.

    `gain` is the estimate's log-likelihood less the hypothesis's, and `wald` their distance in
    standard errors. Under the hypothesis the result is standard normal, far into the tails.
    """
    root = np.sign(wald) * np.sqrt(2 * np.maximum(gain, 0))
    stable = np.where(np.abs(root) > 0.3, root, np.nan)  # near 0 the correction is 0 / 0
    correction = np.log(np.maximum(wald / stable, 1e-3)) / stable
    return root + np.nan_to_num(correction).clip(-np.abs(root) / 2, np.abs(root) / 2)
