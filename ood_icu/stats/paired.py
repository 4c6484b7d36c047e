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
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio

#: A stay that tests one part's model has trained the other four, so the parts' errors agree more
#: than the usual variance allows for. At worst, where the adapting is all noise, that doubles it.
#: This factor on the standard error keeps the coverage in `benchmarks/simulated_remedies.py`.
SHARED_TRAINING = 1.25


@dataclass(frozen=True)
class Estimate:
    """A figure and its errors: one per bootstrap draw, or else each patient's influence.

    Both kinds add and subtract as the figures do. `events` and `others` count what it rests on.
    """

    value: float
    errors: Array
    events: int
    others: int

    def __sub__(self, other: "Estimate") -> "Estimate":
        errors = self.errors - other.errors
        return Estimate(self.value - other.value, errors, self.events, self.others)

    @classmethod
    def mean(cls, seeds: Sequence["Estimate"]) -> "Estimate":
        value = float(np.mean([seed.value for seed in seeds]))
        errors = np.mean([seed.errors for seed in seeds], axis=0)
        return cls(value, errors, seeds[0].events, seeds[0].others)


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
        self.count, self._kept = len(label), slice(None) if weight is None else weight > 0
        self.label, self.draws = label[self._kept].astype(bool), draws
        self.site, self.patient = (
            np.unique(c[self._kept], return_inverse=True)[1] for c in (site, patient)
        )
        self.patients, self.weight = int(self.patient.max(initial=0)) + 1, None
        if weight is not None:  # as in an audit, events weigh 1 on average
            own = weight[self._kept]
            self.weight = own / (own[self.label].mean() if self.label.any() else 1)
        totals = np.bincount(self.patient, self.weight)
        #: The design effect at its worst.
        self.effect = float(ratio(len(self.label) * (totals @ totals), totals.sum() ** 2))

    def scored(self, score: Array, by_site: bool = False) -> Stays:
        """Here a patient keeps one code, whatever sites they stayed at."""
        group = self.site if by_site else None
        stays = Stays.of(self.label, score[self._kept], group=group, weight=self.weight)
        return replace(stays, patient=self.patient[stays.row])

    def auroc(self, score: Array) -> Estimate:
        return self._auroc(self.scored(score))

    def within_site_auroc(self, score: Array) -> Estimate:
        return self._auroc(self.scored(score, by_site=True))

    def brier(self, score: Array) -> Estimate:
        stays, events = self.scored(score), int(self.label.sum())
        value = stays.brier.item()
        if self.draws:
            errors = self._drawn(stays, "brier", self.draws) - value
        else:
            errors = self._by_patient(stays, stays.loss - value) / stays.stays
        return Estimate(value, errors, events, len(self.label) - events)

    def auroc_interval(self, seeds: Sequence[Estimate]) -> Interval:
        mean = Estimate.mean(seeds)
        variance = float(mean.errors @ mean.errors)
        closed = auroc_interval(mean.value, variance, mean.events, mean.others, self.effect)
        return self._share_interval(closed, mean, seeds)

    def brier_interval(self, seeds: Sequence[Estimate]) -> Interval:
        mean = Estimate.mean(seeds)
        variance = float(mean.errors @ mean.errors)
        closed = brier_interval(mean.value, variance, len(self.label) / self.effect)
        return self._share_interval(closed, mean, seeds)

    def oe_interval(self, scores: Sequence[Array]) -> Interval:
        """Observed events over the seeds' mean prediction."""
        mean = self.scored(np.mean(scores, axis=0))
        if self.draws:
            interval = percentiles(mean.oe_ratio.item(), self._drawn(mean, "oe_ratio", self.draws))
        else:
            interval = oe_interval(Evidence.of(mean, probabilities=True)).at(0)
        if not interval.low > 0:
            return interval
        logs = [np.log(self.scored(score).oe_ratio.item()) for score in scores]
        widened = over_seeds(Interval(*np.log(interval)), logs)
        return Interval(interval.value, float(np.exp(widened.low)), float(np.exp(widened.high)))

    def difference(self, seeds: Sequence[Estimate], level: float = LEVEL) -> Interval:
        """For paired differences. With too few events there is a value but no interval."""
        if not seeds:
            return UNDEFINED
        mean, values = Estimate.mean(seeds), [seed.value for seed in seeds]
        if (rarer := min(mean.events, mean.others)) < FEWEST_EVENTS:
            return Interval(mean.value, np.nan, np.nan)
        if self.draws:
            drawn = percentiles(mean.value, mean.value + mean.errors, level)
            return over_seeds(drawn, values, level=level)
        freedom = max(rarer / self.effect - 1, 1)
        half = float(stdtrit(freedom, (1 + level) / 2) * np.linalg.norm(mean.errors))
        interval = Interval(mean.value, mean.value - half, mean.value + half)
        return over_seeds(interval, values, freedom, level)

    def _share_interval(
        self, closed: Interval, mean: Estimate, seeds: Sequence[Estimate]
    ) -> Interval:
        interval = percentiles(mean.value, mean.value + mean.errors) if self.draws else closed
        value, low, high = over_seeds(interval, [seed.value for seed in seeds])
        return Interval(value, float(np.maximum(low, 0)), float(np.minimum(high, 1)))

    def _by_patient(self, stays: Stays, errors: Array) -> Array:
        weighted = errors if stays.weight is None else errors * stays.weight
        return np.bincount(stays.patient, weighted, self.patients)

    def _drawn(self, stays: Stays, name: str, draws: int) -> Array:
        return bootstrap(resampled(stays, name, self.patients), self.patients, draws)

    def _auroc(self, stays: Stays) -> Estimate:
        if np.isnan(value := float(stays.tally.within_auroc)):
            return Estimate(np.nan, np.array([np.nan]), 0, 0)
        shares = stays.tally.shares
        errors: Array
        if self.draws:
            errors = self._drawn(stays, "within_auroc", self.draws) - value
        else:
            influence = shares[stays.group] * stays.auroc_influence
            errors = self._by_patient(stays, influence)
        ranked = stays.label[shares[stays.group] > 0]
        return Estimate(value, errors, int(ranked.sum()), int((~ranked).sum()))


class Gains(NamedTuple):
    """After less before."""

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
    """DeLong's, in each group. Both hold the same stays, each in the order of its own scores."""
    rival_errors = np.empty(len(rival.row))
    rival_errors[rival.row] = rival.auroc_influence
    errors = first.auroc_influence - rival_errors[first.row]
    return Estimates(first.auroc - rival.auroc, first.variance(errors))


def mean_difference(stays: Stays, difference: Array) -> Estimates:
    """Of a figure that is a mean over stays, in each group. `difference` is in their order."""
    mean, count = stays.mean(difference), stays.stays[stays.group]
    errors = (difference - mean[stays.group]) / np.sqrt(count * np.maximum(count - 1, 1))
    return Estimates(mean, stays.variance(errors))
