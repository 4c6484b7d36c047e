"""The few numbers that say all that a site's verdicts need to know about its stays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.special import logit

from ood_icu.stats.logistic import Line, fit_intercept, fit_line, normal_score, softplus
from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array, ratio

#: With fewer events, or fewer non-events, than this, no test or paired interval is given.
FEWEST_EVENTS = 5
#: Fewer patients give no slope. It would say nothing, and its numbers could outnumber them.
FEWEST_FOR_SLOPE = 25
#: A score this near to 0 or 1, such as a forest's unanimous vote, has no log-odds to speak of.
CERTAIN = 1e-12
#: How many standard errors above a slope its likelihood is measured: about where flags begin.
FAR = 3.5


@dataclass(frozen=True)
class Evidence:
    """Each field has a value per site, and is NaN where it is undefined.

    `x` below is the logit of a probability, or any other score as it is. An `_error` is a standard
    error and a `_z` a normal score; both allow for patients' repeated stays.
    """

    stays: Array
    patients: Array
    events: Array
    #: 1 if `FEWEST_EVENTS` patients had the event and as many did not, and else 0.
    enough: Array
    auroc: Array
    #: DeLong's, where there are `enough`.
    auroc_variance: Array
    #: By how much repeated stays multiply the variance of AUROC.
    rank_effect: Array
    #: The standard deviation of x.
    spread: Array

    #: The sum of the scores. It and the next five need probabilities.
    expected_events: Array
    #: The variance of the number of events, given the scores.
    events_variance: Array
    #: What must be added to every x for the scores to predict the events that occurred.
    intercept: Array
    intercept_error: Array
    #: The test of the intercept against 0.
    intercept_z: Array
    #: The x at which that correction is best determined.
    intercept_centre: Array

    #: Of the outcome's log-odds on x.
    slope: Array
    slope_error: Array
    #: How much too steep it comes out, because the intercept is fitted to the same few events.
    slope_bias: Array
    #: The test of the slope against 1.
    slope_z: Array
    #: The normal score of a slope `FAR` errors higher, over `FAR`. It is 1 in a large sample.
    slope_reach: Array
    #: The x at which the fitted line is best determined, and its log-odds there.
    line_centre: Array
    line_height: Array
    #: The coefficient that x squared would get beside the line.
    bend: Array
    bend_error: Array
    #: The x at which a bent curve has the line's slope.
    bend_centre: Array

    @classmethod
    def of(cls, strata: Strata, probabilities: bool) -> Self:
        x, usable = _predictor(strata, probabilities)
        auroc, influence = strata.auroc()
        rank_effect = strata.design_effect(np.nan_to_num(influence))
        enough = strata.rarer_class >= FEWEST_EVENTS
        line, mean = fitted_line(strata, probabilities), strata.mean(x, usable)
        found = {
            "stays": strata.stays,
            "patients": strata.patients,
            "events": strata.events,
            "enough": enough.astype(float),
            "auroc": auroc,
            "auroc_variance": np.where(enough, rank_effect * strata.total(influence**2), np.nan),
            "rank_effect": rank_effect,
            "spread": np.sqrt(strata.mean((x - mean[strata.group]) ** 2, usable)),
            **_slope(line, probabilities),
            **(_level(strata, x, line) if probabilities else {}),
        }
        unknown = np.full(strata.groups, np.nan)
        return cls(**{field.name: found.get(field.name, unknown) for field in fields(cls)})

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
        fitted = "auroc", "auroc_variance", "slope", "bend"
        return replace(self, **{n: np.where(sites, np.nan, getattr(self, n)) for n in fitted})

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
        """What a site can show grows with this: about its events, where they are rare."""
        return ratio(self.events * self.non_events, self.stays * self.rank_effect)


def _predictor(strata: Strata, probabilities: bool) -> tuple[Array, Array]:
    """Each stay's x, and whether a slope is fitted to it. Leaving some out does not bias that."""
    score = strata.score
    if not probabilities:
        return score, np.isfinite(score)
    x = logit(np.clip(score, CERTAIN / 1000, 1 - CERTAIN / 1000))
    return x, (score > CERTAIN) & (score < 1 - CERTAIN)


def fitted_line(strata: Strata, probabilities: bool) -> Line:
    """NaN for a site with too few events, or whose classes are so far apart that no slope fits."""
    x, usable = _predictor(strata, probabilities)
    strata, x = strata.where(usable), x[usable]
    lowest, highest = np.full((2, strata.groups), np.inf), np.full((2, strata.groups), -np.inf)
    np.minimum.at(lowest, (strata.label.astype(int), strata.group), x)
    np.maximum.at(highest, (strata.label.astype(int), strata.group), x)
    overlap = (lowest[1] < highest[0]) & (lowest[0] < highest[1])
    fits = overlap & (strata.rarer_class >= FEWEST_EVENTS) & (strata.patients >= FEWEST_FOR_SLOPE)
    kept = fits[strata.group]
    return fit_line(strata.where(kept), x[kept])


def _slope(line: Line, probabilities: bool) -> dict[str, Array]:
    strata = line.strata
    effect = strata.design_effect(line.residual * line.centred)
    error = np.sqrt(ratio(effect, line.slope_information))

    def test(slope: Array) -> Array:
        null = fit_intercept(strata, line.x, slope, strata.events)
        nuisance = np.sqrt(ratio(line.level_information, null.level_information))
        gain = (line.log_likelihood - null.log_likelihood) / effect
        return normal_score(gain, (line.slope - slope) / error * nuisance)

    lean = strata.total(line.weight * (line.risk - 0.5) * line.centred)
    curve_information = strata.total(line.weight * line.curve**2)
    return {
        "slope": line.slope,
        "slope_error": error,
        "slope_bias": effect * ratio(lean, line.level_information * line.slope_information),
        **({"slope_z": test(np.ones(strata.groups))} if probabilities else {}),
        "slope_reach": -test(line.slope + FAR * error) / FAR,
        "line_centre": line.centre,
        "line_height": line.intercept + line.slope * line.centre,
        "bend": ratio(strata.total(line.residual * line.curve), curve_information),
        "bend_error": np.sqrt(ratio(effect, curve_information)),
        "bend_centre": line.centre + line.imitation(line.centred**2, line.centred) / 2,
    }


def _level(strata: Strata, x: Array, line: Line) -> dict[str, Array]:
    expected = strata.total(strata.score)
    # No events at all would give an infinite intercept, so a third of one is counted. That share
    # makes the test agree with the exact one.
    events = np.clip(
        strata.events,
        np.minimum(1 / 3, expected.clip(1e-9) / 2),
        strata.stays - np.minimum(1 / 3, (strata.stays - expected).clip(1e-9) / 2),
    )
    level = fit_intercept(strata, x, np.ones(strata.groups), events)
    # Scores that are too extreme claim that the number of events is surer than it is.
    excess = np.fmax(1, ratio(line.level_information, level.level_information))
    effect = strata.design_effect(level.residual) * excess
    error = np.sqrt(ratio(effect, level.level_information))
    gain = level.intercept * events - strata.total(softplus(level.log_odds) - softplus(x))
    return {
        "expected_events": expected,
        "events_variance": effect * level.level_information,
        "intercept": level.intercept,
        "intercept_error": error,
        "intercept_z": normal_score(gain / effect, level.intercept / error),
        "intercept_centre": level.centre,
    }
