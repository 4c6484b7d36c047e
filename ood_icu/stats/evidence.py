"""A site's summary statistics: all that its verdicts need to know about its stays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.special import logit

from ood_icu.stats.regression import Line, fit_intercept, fit_line, normal_score, softplus
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio

#: Fewer patients give no slope. It would say nothing, and its numbers could outnumber them.
FEWEST_FOR_SLOPE = 25
#: A score this near to 0 or 1, such as a forest's unanimous vote, has no log-odds to speak of.
CERTAIN = 1e-12
#: How many standard errors above a slope its likelihood is measured: about where flags begin.
PROFILE_ERRORS = 3.5


@dataclass(frozen=True)
class Evidence:
    """Summary statistics. Each field has a value per site, and is NaN where it is undefined.

    `x` below is the logit of a probability, or any other score as it is. An `_error` is a standard
    error and a `_z` a normal score; both allow for patients' repeated stays.
    """

    stays: Array
    patients: Array
    events: Array
    #: 1 if `FEWEST_EVENTS` patients had the event and as many did not, and else 0.
    enough: Array
    auroc: Array
    #: DeLong's variance, where there are `enough`.
    auroc_variance: Array
    #: The design effect of weights and repeated stays on the variance of AUROC.
    rank_effect: Array
    #: The standard deviation of x.
    spread: Array

    #: The sum of the scores. It and the next five need probabilities.
    expected_events: Array
    #: The variance of the number of events, given the scores.
    events_variance: Array
    #: Calibration in the large: what must be added to every x to predict the events that occurred.
    intercept: Array
    intercept_error: Array
    #: The test of the intercept against 0.
    intercept_z: Array
    #: The x at which that correction is best determined.
    intercept_centre: Array

    #: The calibration slope: that of the outcome's log-odds on x.
    slope: Array
    slope_error: Array
    #: How much too steep it comes out, because the intercept is fitted to the same few events.
    slope_bias: Array
    #: The test of the slope against 1.
    slope_z: Array
    #: The profile likelihood's normal score at `PROFILE_ERRORS`, over that. 1 in a large sample.
    profile_ratio: Array
    #: The x at which the fitted line is best determined, and its log-odds there.
    line_centre: Array
    line_height: Array
    #: The coefficient that x squared would get beside the line.
    quadratic: Array
    quadratic_error: Array
    #: The x at which that parabola has the line's slope.
    quadratic_centre: Array

    @classmethod
    def of(cls, stays: Stays, probabilities: bool) -> Self:
        x, usable = _predictor(stays, probabilities)
        enough = stays.rarer_class >= FEWEST_EVENTS
        scored, usable_x = stays.where(usable), x[usable]
        line = _fit_where_possible(scored, usable_x)
        deviations = usable_x - scored.mean(usable_x)[scored.group]
        statistics = {
            "stays": stays.stays,
            "patients": stays.patients,
            "events": stays.events,
            "enough": enough.astype(float),
            "auroc": stays.auroc,
            "auroc_variance": np.where(enough, stays.auroc_variance, np.nan),
            "rank_effect": stays.rank_effect,
            "spread": np.sqrt(scored.mean(deviations**2)),
            **_slope_statistics(line, probabilities),
            **(_intercept_statistics(stays, x, line) if probabilities else {}),
        }
        unknown = np.full(stays.groups, np.nan)
        return cls(**{field.name: statistics.get(field.name, unknown) for field in fields(cls)})

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> Self:
        """The reverse of `row`. What a row lacks is undefined."""
        names = [field.name for field in fields(cls)]
        table = np.array([[row.get(name) for name in names] for row in rows], float)
        return cls(*table.reshape(-1, len(names)).T)

    def row(self, site: int) -> dict[str, float]:
        return {name: float(values[site]) for name, values in vars(self).items()}

    def __getitem__(self, sites: Any) -> Self:
        return type(self)(*(values[sites] for values in vars(self).values()))

    def without(self, sites: Array) -> Self:
        """The same sites, with no AUROC or slope at those in the mask."""
        fitted = "auroc", "auroc_variance", "slope", "quadratic"
        blanked = {name: np.where(sites, np.nan, getattr(self, name)) for name in fitted}
        return replace(self, **blanked)

    def __len__(self) -> int:
        return len(self.stays)

    @property
    def non_events(self) -> Array:
        return self.stays - self.events

    @property
    def oe_ratio(self) -> Array:
        return ratio(self.events, self.expected_events)

    @property
    def size(self) -> Array:
        """Each site's effective sample size, which is about its events where they are rare."""
        return ratio(self.events * self.non_events, self.stays * self.rank_effect)


def _predictor(stays: Stays, probabilities: bool) -> tuple[Array, Array]:
    """Each stay's x, and whether a slope is fitted to it. Leaving some out does not bias that."""
    score = stays.score
    if not probabilities:
        return score, np.isfinite(score)
    if stays.log_odds is not None:
        return stays.log_odds, np.isfinite(stays.log_odds)
    x = logit(np.clip(score, CERTAIN / 1000, 1 - CERTAIN / 1000))
    return x, (score > CERTAIN) & (score < 1 - CERTAIN)


def fitted_line(stays: Stays, probabilities: bool) -> Line:
    """Each site's calibration line. NaN with too few events, or with complete separation."""
    x, usable = _predictor(stays, probabilities)
    return _fit_where_possible(stays.where(usable), x[usable])


def _fit_where_possible(stays: Stays, x: Array) -> Line:
    site_and_class = 2 * stays.group + stays.label
    lowest, highest = np.full(2 * stays.groups, np.inf), np.full(2 * stays.groups, -np.inf)
    np.minimum.at(lowest, site_and_class, x)
    np.maximum.at(highest, site_and_class, x)
    classes_overlap = (lowest[1::2] < highest[::2]) & (lowest[::2] < highest[1::2])
    is_large = (stays.rarer_class >= FEWEST_EVENTS) & (stays.patients >= FEWEST_FOR_SLOPE)
    kept = (classes_overlap & is_large)[stays.group]
    return fit_line(stays.where(kept), x[kept])


def _slope_statistics(line: Line, probabilities: bool) -> dict[str, Array]:
    stays, effect = line.stays, line.slope_effect
    error = np.sqrt(ratio(effect, line.slope_information))

    def z_against(slope: Array) -> Array:
        null = fit_intercept(stays, line.x, slope, stays.events, near=line)
        nuisance = np.sqrt(ratio(line.level_information, null.level_information))
        # A line that fits a few patients well by luck leaves small residuals, which understate the
        # design effect. The residuals under the null slope do not.
        test_effect = np.fmax(effect, null.slope_effect)
        gain = (line.log_likelihood - null.log_likelihood) / test_effect
        return normal_score(gain, (line.slope - slope) / error * nuisance)

    skew = stays.total(line.weight * (line.risk - 0.5) * line.centred)
    quadratic_information = stays.total(line.weight * line.quadratic_term**2)
    return {
        "slope": line.slope,
        "slope_error": error,
        "slope_bias": effect * ratio(skew, line.level_information * line.slope_information),
        **({"slope_z": z_against(np.ones(stays.groups))} if probabilities else {}),
        "profile_ratio": -z_against(line.slope + PROFILE_ERRORS * error) / PROFILE_ERRORS,
        "line_centre": line.centre,
        "line_height": line.intercept + line.slope * line.centre,
        "quadratic": ratio(stays.total(line.residual * line.quadratic_term), quadratic_information),
        "quadratic_error": np.sqrt(ratio(effect, quadratic_information)),
        "quadratic_centre": line.centre + line.projection(line.centred**2, line.centred) / 2,
    }


def fitted_events(events: Array, expected: Array, stays: Array) -> Array:
    """The count that the intercept is fitted to.

    No events at all would give an infinite intercept, so a third of one is counted. That share
    makes the test agree with the exact one.
    """
    half_of_expected = np.clip([expected, stays - expected], 1e-9, None) / 2
    least_events, least_non_events = np.minimum(1 / 3, half_of_expected)
    return np.clip(events, least_events, stays - least_non_events)


def _intercept_statistics(stays: Stays, x: Array, line: Line) -> dict[str, Array]:
    expected = stays.total(stays.score)
    events = fitted_events(stays.events, expected, stays.stays)
    level = fit_intercept(stays, x, np.ones(stays.groups), events, near=line)
    # Scores that are too extreme claim that the number of events is surer than it is.
    overdispersion = np.fmax(1, ratio(line.level_information, level.level_information))
    effect = stays.count_effect(level.residual) * overdispersion
    error = np.sqrt(ratio(effect, level.level_information))
    gain = level.intercept * events - stays.total(softplus(level.log_odds) - softplus(x))
    return {
        "expected_events": expected,
        "events_variance": effect * level.level_information,
        "intercept": level.intercept,
        "intercept_error": error,
        "intercept_z": normal_score(gain / effect, level.intercept / error),
        "intercept_centre": level.centre,
    }
