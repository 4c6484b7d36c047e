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
        """The variance of each stay's outcome, which is its weight in the Fisher information."""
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
        weighted, total = self.weight * term, self.stays.total
        return np.nan_to_num(ratio(total(weighted * values), total(weighted * term)))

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
        """The design effect on the slope.

        A small sample may by luck lack the heavy stays that would contradict the line, so weights
        count at least as much as the line's risks expect.
        """
        seen = self.stays.design_effect(self.residual * self.centred)
        return np.fmax(seen, self.stays.expected_effect(self.risk, self.centred))

    @cached_property
    def quadratic_term(self) -> Array:
        """The part of x squared that is orthogonal to the line."""
        return self.residualise(self.centred**2, np.ones_like(self.x), self.centred)

    @cached_property
    def log_likelihood(self) -> Array:
        return self.stays.total(self.stays.label * self.log_odds - softplus(self.log_odds))


def softplus(log_odds: Array) -> Array:
    return np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))


def fit_intercept(
    stays: Stays, x: Array, slope: Array, events: Array, near: Line | None = None
) -> Line:
    """The line with this `slope` that predicts `events`. Newton's method, inside a bracket.

    A fitted line that is `near` the answer saves about half of the steps.
    """
    overall_log_odds = logit(ratio(events, stays.stays))
    offset = slope[stays.group] * x
    reach = np.nanmax(np.abs(offset), initial=0) + 1
    low, high = overall_log_odds - reach, overall_log_odds + reach
    intercept = overall_log_odds - ratio(stays.total(offset), stays.stays)
    if near is not None:  # turn that line about its centre
        turned = near.intercept + (near.slope - slope) * near.centre
        intercept = np.where((low < turned) & (turned < high), turned, intercept)
    for _ in range(_MOST_STEPS):
        line = Line(stays, x, intercept, slope)
        shortfall = events - stays.total(line.risk)
        if not ((np.abs(shortfall) > _TOLERANCE * events) & (stays.stays > 0)).any():
            break
        low = np.where(shortfall > 0, intercept, low)
        high = np.where(shortfall < 0, intercept, high)
        newton = intercept + shortfall / np.maximum(line.level_information, 1e-200)
        intercept = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return line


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
    sd = np.sqrt(stays.mean((x - mean[stays.group]) ** 2))
    if prior.positive:
        mean, sd = np.nan_to_num([mean, sd])
        slope = 1 / np.maximum(sd, 1)
        intercept = logit((stays.events + 0.5) / (stays.stays + 1)) - slope * mean
    else:
        slope = 0 * sd  # NaN for an empty group
        intercept = logit(stays.mean(stays.label))
    for _ in range(_MOST_STEPS):
        centre, intercept_step, slope_step = _newton_step(Line(stays, x, intercept, slope), prior)
        lever = np.hypot(sd, centre - mean) if prior.positive else sd
        step_length = np.abs(intercept_step) + np.abs(slope_step) * lever
        # A long step can overshoot to where the likelihood is flat, and never come back.
        damping = 1 / np.maximum(1, step_length / (2 + np.abs(slope) * sd / 2))
        if prior.positive:  # a step may at most halve the slope
            damping = np.minimum(damping, 1 / np.maximum(1, -2 * slope_step / slope))
        intercept = intercept + damping * (intercept_step - slope_step * centre)
        slope = slope + damping * slope_step
        if prior.positive:
            step_length = np.maximum(step_length, np.abs(slope_step) / slope)
        if not (step_length > np.sqrt(_TOLERANCE)).any():
            break
    return Line(stays, x, intercept, slope)


def _newton_step(line: Line, prior: Prior) -> tuple[Array, Array, Array]:
    """The x around which intercept and slope are uncorrelated, and the step of each around it."""
    total = line.stays.total
    precision = prior.intercept_sd**-2
    intercept_gradient = precision * (prior.intercept - line.intercept)
    prior_gradient, prior_curvature = prior.slope(line.slope)
    information = line.level_information + precision
    centre = ratio(total(line.weight * line.x), information)
    centred = line.x - centre[line.stays.group]
    intercept_step = ratio(total(line.residual) + intercept_gradient, information)
    slope_step = ratio(
        total(line.residual * centred) - intercept_gradient * centre + prior_gradient,
        total(line.weight * centred**2) + precision * centre**2 + prior_curvature,
    )
    return centre, intercept_step, slope_step


def log_odds_of(score: ArrayLike) -> Array:
    """The logit, kept finite even for a score of 0 or 1."""
    return logit(np.clip(np.asarray(score, dtype=float), _EDGE, 1 - _EDGE))


def recalibration(
    label: ArrayLike, score: ArrayLike, weight: ArrayLike | None = None
) -> tuple[float, float]:
    """The intercept and slope that turn the log-odds of `score` into those of `label`.

    A weak prior around (0, 1) keeps both finite, and the slope above zero, however few the events.
    On the slope it is a gamma distribution, with a spread of about 0.5.
    """
    stays = Stays.of(label, score, weight=weight).normalise_weights()
    prior = Prior(intercept_sd=2, slope=lambda slope: (4 / slope - 4, 4 / slope**2), positive=True)
    line = fit_line(stays, log_odds_of(stays.score), prior)
    return line.intercept.item(), line.slope.item()


def normal_score(gain: Array, wald: Array) -> Array:
    """Barndorff-Nielsen's r*: a likelihood-ratio test that keeps its level with a few events.

    `gain` is the estimate's log-likelihood less the hypothesis's, and `wald` their distance in
    standard errors. Under the hypothesis the result is standard normal, far into the tails.
    """
    signed_root = np.sign(wald) * np.sqrt(2 * np.maximum(gain, 0))
    # Near 0 the correction is 0 / 0.
    stable = np.where(np.abs(signed_root) > 0.3, signed_root, np.nan)
    correction = np.log(np.maximum(wald / stable, 1e-3)) / stable
    limit = np.abs(signed_root) / 2
    return signed_root + np.nan_to_num(correction).clip(-limit, limit)
