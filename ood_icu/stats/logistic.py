"""Logistic regressions of the outcome on one predictor, in every group of `Strata` at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array, ratio

_MOST_STEPS = 100
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Line:
    """In each group, the log-odds are `intercept + slope * x`. `x` has a value per stay."""

    strata: Strata
    x: Array
    intercept: Array
    slope: Array

    @cached_property
    def log_odds(self) -> Array:
        return self.intercept[self.strata.group] + self.slope[self.strata.group] * self.x

    @cached_property
    def risk(self) -> Array:
        return expit(self.log_odds)

    @cached_property
    def weight(self) -> Array:
        return self.risk * (1 - self.risk)

    @cached_property
    def residual(self) -> Array:
        return self.strata.label - self.risk

    @cached_property
    def level_information(self) -> Array:
        """The variance of the number of events."""
        return self.strata.total(self.weight)

    @cached_property
    def centre(self) -> Array:
        """The `x` at which the line's height is independent of its slope."""
        return ratio(self.strata.total(self.weight * self.x), self.level_information)

    @cached_property
    def centred(self) -> Array:
        return self.x - self.centre[self.strata.group]

    @cached_property
    def slope_information(self) -> Array:
        return self.strata.total(self.weight * self.centred**2)

    def imitation(self, values: Array, term: Array) -> Array:
        """In each group, the multiple of `term` that comes nearest to `values`."""
        products = (self.strata.total(self.weight * term * other) for other in (values, term))
        return np.nan_to_num(ratio(*products))

    def beyond(self, values: Array, *terms: Array) -> Array:
        """What is left of `values` once the `terms`, which are orthogonal, have imitated them.

        Where next to nothing is left of a group's values, that is rounding, and it becomes 0.
        """
        left = values
        for term in terms:
            left = left - self.imitation(left, term)[self.strata.group] * term
        before, after = (self.strata.total(self.weight * each**2) for each in (values, left))
        return left * (after > 1e-9 * before)[self.strata.group]

    @cached_property
    def curve(self) -> Array:
        """The part of x squared that the line cannot imitate."""
        return self.beyond(self.centred**2, np.ones_like(self.x), self.centred)

    @cached_property
    def log_likelihood(self) -> Array:
        return self.strata.total(self.strata.label * self.log_odds - softplus(self.log_odds))


def softplus(log_odds: Array) -> Array:
    return np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))


def fit_intercept(strata: Strata, x: Array, slope: Array, events: Array) -> Line:
    """The line with this `slope` that predicts `events`. Newton's method, inside a bracket."""
    rate = logit(ratio(events, strata.stays))
    offset = slope[strata.group] * x
    reach = np.nanmax(np.abs(offset), initial=0) + 1
    low, high = rate - reach, rate + reach
    intercept = rate - ratio(strata.total(offset), strata.stays)
    for _ in range(_MOST_STEPS):
        risk = expit(intercept[strata.group] + offset)
        missing = events - strata.total(risk)
        if not (np.abs(missing) > _TOLERANCE * events).any():
            break
        low, high = np.where(missing > 0, intercept, low), np.where(missing < 0, intercept, high)
        information = np.maximum(strata.total(risk * (1 - risk)), 1e-200)
        newton = intercept + missing / information
        intercept = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return Line(strata, x, intercept, slope)


def fit_line(strata: Strata, x: Array) -> Line:
    """Maximum likelihood. In every group that has stays, the classes' `x` must overlap."""
    mean = ratio(strata.total(x), strata.stays)
    spread = np.sqrt(ratio(strata.total((x - mean[strata.group]) ** 2), strata.stays))
    line = Line(strata, x, logit(ratio(strata.events, strata.stays)), 0 * spread)
    for _ in range(_MOST_STEPS):
        rise = ratio(strata.total(line.residual), line.level_information)
        turn = ratio(strata.total(line.residual * line.centred), line.slope_information)
        length = np.abs(rise) + np.abs(turn) * spread
        # A long step can overshoot to where the likelihood is flat, and never come back.
        damping = 1 / np.maximum(1, length / (2 + np.abs(line.slope) * spread / 2))
        intercept = line.intercept + damping * (rise - turn * line.centre)
        line = Line(strata, x, intercept, line.slope + damping * turn)
        if not (length > np.sqrt(_TOLERANCE)).any():
            break
    return line


def normal_score(gain: Array, wald: Array) -> Array:
    """Barndorff-Nielsen's r*: a likelihood-ratio test that keeps its level with a few events.

    `gain` is the estimate's log-likelihood less the hypothesis's, and `wald` their distance in
    standard errors. Under the hypothesis the result is standard normal, far into the tails.
    """
    root = np.sign(wald) * np.sqrt(2 * np.maximum(gain, 0))
    stable = np.where(np.abs(root) > 0.3, root, np.nan)  # near 0 the correction is 0 / 0
    correction = np.log(np.maximum(wald / stable, 1e-3)) / stable
    return root + np.nan_to_num(correction).clip(-np.abs(root) / 2, np.abs(root) / 2)
