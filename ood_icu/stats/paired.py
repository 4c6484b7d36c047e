"""Several models on one test set: their figures, and differences in which shared luck cancels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ood_icu.stats.bootstrap import bootstrap, percentiles, resampled
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import (
    LEVEL,
    UNDEFINED,
    Estimates,
    Interval,
    auroc_interval,
    brier_interval,
    oe_interval,
    over_seeds,
)
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio, sorted_codes

#: A stay that tests one part's model has trained the other four, so the parts' errors agree more
#: than the usual variance allows for. At worst, where the adapting is all noise, that doubles it.
#: This factor on the standard error keeps the coverage in `benchmarks/simulated_remedies.py`.
SHARED_TRAINING = 1.25


@dataclass(frozen=True)
class Estimate:
    """A figure and its errors: one per bootstrap draw, or else each patient's influence.

    Both kinds add and subtract as the figures do. `events` and `non_events` count what it rests on.
    """

    value: float
    errors: Array
    events: int
    non_events: int

    def __sub__(self, other: "Estimate") -> "Estimate":
        errors = self.errors - other.errors
        return Estimate(self.value - other.value, errors, self.events, self.non_events)

    @classmethod
    def mean(cls, seeds: Sequence["Estimate"]) -> "Estimate":
        value = float(np.mean([seed.value for seed in seeds]))
        errors = np.mean([seed.errors for seed in seeds], axis=0)
        return cls(value, errors, seeds[0].events, seeds[0].non_events)


class SharedStays:
    """The stays that every model is tested on. `draws` asks for the percentile bootstrap.

    Each interval takes one estimate per training seed, and is for their mean. A stay whose
    `weight` is 0 has no part in any figure but `count`.
    """

    def __init__(
        self,
        label: Array,
        site: Array,
        patient: Array,
        draws: int | None,
        weight: Array | None = None,
    ) -> None:
        self.count = len(label)
        self.draws = draws
        self._kept = slice(None) if weight is None else weight > 0
        self.label = label[self._kept].astype(bool)
        self.site, self.patient = sorted_codes(site[self._kept]), sorted_codes(patient[self._kept])
        self.patients = int(self.patient.max(initial=0)) + 1
        self.weight = None
        if weight is not None:  # as in an audit, events weigh 1 on average
            weight = weight[self._kept]
            self.weight = weight / (weight[self.label].mean() if self.label.any() else 1)
        totals = np.bincount(self.patient, self.weight)
        #: The design effect at its worst.
        self.effect = float(ratio(len(self.label) * (totals @ totals), totals.sum() ** 2))

    def scored(self, score: Array, by_site: bool = False) -> Stays:
        """The stays with one model's scores. A patient keeps one code at all their sites."""
        group = self.site if by_site else None
        stays = Stays.of(self.label, score[self._kept], group=group, weight=self.weight)
        return replace(stays, patient=self.patient[stays.row])

    def auroc(self, score: Array) -> Estimate:
        return self._auroc(self.scored(score))

    def within_site_auroc(self, score: Array) -> Estimate:
        return self._auroc(self.scored(score, by_site=True))

    def brier(self, score: Array) -> Estimate:
        stays = self.scored(score)
        value = stays.brier.item()
        if self.draws:
            errors = self._bootstrapped(stays, "brier", self.draws) - value
        else:
            errors = self._by_patient(stays, stays.loss - value) / stays.stays
        return Estimate(value, errors, int(self.label.sum()), int((~self.label).sum()))

    def auroc_interval(self, seeds: Sequence[Estimate]) -> Interval:
        mean = Estimate.mean(seeds)
        variance = float(mean.errors @ mean.errors)
        counts = mean.events, mean.non_events
        closed_form = auroc_interval(mean.value, variance, *counts, self.effect)
        return self._share_interval(closed_form, seeds)

    def brier_interval(self, seeds: Sequence[Estimate]) -> Interval:
        mean = Estimate.mean(seeds)
        variance = float(mean.errors @ mean.errors)
        closed_form = brier_interval(mean.value, variance, len(self.label) / self.effect)
        return self._share_interval(closed_form, seeds)

    def oe_interval(self, scores: Sequence[Array]) -> Interval:
        """Observed events over the seeds' mean prediction."""
        mean = self.scored(np.mean(scores, axis=0))
        if self.draws:
            resampled_oe = self._bootstrapped(mean, "oe_ratio", self.draws)
            interval = percentiles(mean.oe_ratio.item(), resampled_oe)
        else:
            interval = oe_interval(Evidence.of(mean, probabilities=True)).at(0)
        if not interval.low > 0:
            return interval
        logs = [np.log(self.scored(score).oe_ratio.item()) for score in scores]
        widened = over_seeds(Interval(*np.log(interval)), logs)
        return Interval(interval.value, float(np.exp(widened.low)), float(np.exp(widened.high)))

    def difference(self, seeds: Sequence[Estimate], level: float = LEVEL) -> Interval:
        """The interval of a paired difference. With too few events it has a value and no ends."""
        if not seeds:
            return UNDEFINED
        mean, values = Estimate.mean(seeds), [seed.value for seed in seeds]
        rarer = min(mean.events, mean.non_events)
        if rarer < FEWEST_EVENTS:
            return Interval(mean.value, np.nan, np.nan)
        if self.draws:
            drawn = percentiles(mean.value, mean.value + mean.errors, level)
            return over_seeds(drawn, values, level=level)
        freedom = max(rarer / self.effect - 1, 1)
        half_width = float(stdtrit(freedom, (1 + level) / 2) * np.linalg.norm(mean.errors))
        interval = Interval(mean.value, mean.value - half_width, mean.value + half_width)
        return over_seeds(interval, values, freedom, level)

    def _share_interval(self, closed_form: Interval, seeds: Sequence[Estimate]) -> Interval:
        """The interval of a figure that lies from 0 to 1, widened over the seeds."""
        mean = Estimate.mean(seeds)
        interval = percentiles(mean.value, mean.value + mean.errors) if self.draws else closed_form
        value, low, high = over_seeds(interval, [seed.value for seed in seeds])
        return Interval(value, float(np.maximum(low, 0)), float(np.minimum(high, 1)))

    def _by_patient(self, stays: Stays, errors: Array) -> Array:
        return np.bincount(stays.patient, stays.weighted(errors), self.patients)

    def _bootstrapped(self, stays: Stays, name: str, draws: int) -> Array:
        return bootstrap(resampled(stays, name, self.patients), self.patients, draws)

    def _auroc(self, stays: Stays) -> Estimate:
        value = float(stays.tally.within_auroc)
        if np.isnan(value):
            return Estimate(np.nan, np.array([np.nan]), 0, 0)
        shares = stays.tally.shares[stays.group]
        errors: Array
        if self.draws:
            errors = self._bootstrapped(stays, "within_auroc", self.draws) - value
        else:
            errors = self._by_patient(stays, shares * stays.auroc_influence)
        ranked = stays.label[shares > 0]
        return Estimate(value, errors, int(ranked.sum()), int((~ranked).sum()))


class Gains(NamedTuple):
    """Each figure after a model was adapted, less the figure before."""

    auroc: Interval
    brier: Interval


def gains(
    label: Array,
    part: Array,
    patient: Array,
    before: Array,
    after: Array,
    weight: Array | None = None,
) -> Gains:
    """What adapting a model gained, where each part tested a model that was adapted on the others.

    AUROC is taken within each part: pooled, the parts' different models would lower it.
    """
    stays = SharedStays(label, part, patient, draws=None, weight=weight)

    def interval(change: Estimate) -> Interval:
        return stays.difference([replace(change, errors=SHARED_TRAINING * change.errors)])

    return Gains(
        interval(stays.within_site_auroc(after) - stays.within_site_auroc(before)),
        interval(stays.brier(after) - stays.brier(before)),
    )


def auroc_difference(first: Stays, rival: Stays) -> Estimates:
    """DeLong's paired difference in each group, between two scorings of the same stays."""
    rival_influence = np.empty(len(rival.row))
    rival_influence[rival.row] = rival.auroc_influence
    errors = first.auroc_influence - rival_influence[first.row]
    return Estimates(first.auroc - rival.auroc, first.variance(errors))


def mean_difference(stays: Stays, difference: Array) -> Estimates:
    """Each group's mean of a paired `difference`, which has a value for each of the `stays`."""
    mean, count = stays.mean(difference), stays.stays[stays.group]
    errors = (difference - mean[stays.group]) / np.sqrt(count * np.maximum(count - 1, 1))
    return Estimates(mean, stays.variance(errors))
