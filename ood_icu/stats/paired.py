"""Several models on one test set: their figures, and differences in which shared luck cancels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ood_icu.stats.bootstrap import bootstrap, percentiles, resampled, resampled_tally
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.intervals import (
    LEVEL,
    UNDEFINED,
    Interval,
    auroc_interval,
    brier_interval,
    oe_interval,
    over_seeds,
)
from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import Array, ratio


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

    Each interval takes one estimate per training seed, and is for their mean.
    """

    def __init__(self, label: Array, site: Array, patient: Array, draws: int | None) -> None:
        self.label, self.draws = label.astype(bool), draws
        self.patient = np.unique(patient, return_inverse=True)[1]
        self.patients = int(self.patient.max()) + 1
        self.effect = float((np.bincount(self.patient) ** 2).sum() / len(label))  # at its worst
        order = np.argsort(site, kind="stable")
        sites = np.split(order, np.unique(site[order], return_index=True)[1][1:])
        self.sites = [rows for rows in sites if 0 < self.label[rows].sum() < len(rows)]

    def sample(self, score: Array, rows: Array | slice = slice(None)) -> Sample:
        return Sample(self.label[rows], score[rows], self.patient[rows])

    def auroc(self, score: Array) -> Estimate:
        both_classes = 0 < self.label.sum() < len(self.label)
        return self._stratified([self.sample(score)] if both_classes else [])

    def within_site_auroc(self, score: Array) -> Estimate:
        """The sites' own AUROCs, averaged with weights events x non-events / stays."""
        return self._stratified([self.sample(score, rows) for rows in self.sites])

    def brier(self, score: Array) -> Estimate:
        sample = self.sample(score)
        if self.draws:
            errors = self._drawn(sample, "brier", self.draws) - sample.brier
        else:
            errors = np.bincount(self.patient, sample.loss - sample.brier) / sample.stays
        return Estimate(sample.brier, errors, sample.events, sample.stays - sample.events)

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
        mean = self.sample(np.mean(scores, axis=0))
        if self.draws:
            interval = percentiles(mean.oe_ratio, self._drawn(mean, "oe_ratio", self.draws))
        else:
            interval = oe_interval(mean.evidence).at(0)
        if not interval.low > 0:
            return interval
        logs = [np.log(self.sample(score).oe_ratio) for score in scores]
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

    def _drawn(self, sample: Sample, name: str, draws: int) -> Array:
        return bootstrap(resampled(sample, name, self.patients), self.patients, draws)

    def _stratified(self, strata: Sequence[Sample]) -> Estimate:
        if not strata:
            return Estimate(np.nan, np.array([np.nan]), 0, 0)
        events = np.array([stratum.events for stratum in strata])
        others = np.array([stratum.stays for stratum in strata]) - events
        weights = _weights(events, others) / _weights(events, others).sum()
        value = min(float(weights @ [stratum.auroc for stratum in strata]), 1.0)
        errors: Array
        if self.draws:
            errors = self._drawn_stratified(strata, self.draws) - value
        else:
            influence = [w * s.auroc_influence for w, s in zip(weights, strata, strict=True)]
            patient = np.concatenate([stratum.patient for stratum in strata])
            errors = np.bincount(patient, np.concatenate(influence), self.patients)
        return Estimate(value, errors, int(events.sum()), int(others.sum()))

    def _drawn_stratified(self, strata: Sequence[Sample], draws: int) -> Array:
        tally_of = [resampled_tally(stratum, self.patients) for stratum in strata]

        def statistic(counts: Array) -> Array:
            tallies = [tally(counts) for tally in tally_of]
            weights = np.array([_weights(*tally.sizes) for tally in tallies])
            aurocs = np.nan_to_num([tally.auroc for tally in tallies])  # their weight is zero
            return ratio((weights * aurocs).sum(axis=0), weights.sum(axis=0))

        return bootstrap(statistic, self.patients, draws)


def _weights(events: Array, others: Array) -> Array:
    return events * others / np.maximum(events + others, 1)
