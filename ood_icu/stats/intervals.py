"""Closed-form intervals that keep their coverage with a handful of events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from ood_icu.stats.drop import usual_shape
from ood_icu.stats.remainder import InDomain
from ood_icu.stats.sample import Measure, Sample
from ood_icu.stats.tally import ratio

LEVEL = 0.95
#: A variance seen in a few events is least trustworthy when the estimate is luckiest. So it is
#: averaged with a model's variance, which counts for this many events.
_PRIOR_EVENTS = 20


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def columns(self, name: str, stem: str | None = None) -> dict[str, float]:
        """As the columns `name`, `name_low` and `name_high`; `stem` renames the last two."""
        stem = stem or name
        return {name: self.value, f"{stem}_low": self.low, f"{stem}_high": self.high}


UNDEFINED = Interval(np.nan, np.nan, np.nan)


def wilson(share: float, trials: float) -> Interval:
    """The score interval for a share whose variance is share (1 - share) / trials."""
    if np.isnan(share) or not trials > 0:
        return UNDEFINED
    pull = ndtri((1 + LEVEL) / 2) ** 2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return Interval(share, float(low), float(high))


def auroc_trials(auroc: float, variance: float, events: float, others: float) -> float:
    """The number of coin tosses that would fix a share as well as this AUROC is fixed."""
    shape = float(usual_shape(auroc))
    modelled = (1 + max((events + others) / 2 - 1, 0) * shape) / (events * others)  # Newcombe's
    if not 0 < auroc < 1:
        return 1 / modelled
    return 1 / _blend(variance / (auroc * (1 - auroc)), min(events, others) - 1, modelled)


def auroc_interval(
    auroc: float, variance: float, events: int, others: int, effect: float = 1.0
) -> Interval:
    """`effect` is the design effect of repeated stays, which `variance` already includes."""
    if np.isnan(auroc):
        return UNDEFINED
    return wilson(auroc, auroc_trials(auroc, variance, events / effect, others / effect))


def brier_interval(brier: float, variance: float, stays: float) -> Interval:
    """A few badly missed stays make most of a Brier score, so it is treated as their count."""
    if not 0 < brier < 1:
        return wilson(brier, stays)
    return wilson(brier, 1 / _blend(variance / (brier * (1 - brier)), stays * brier, 0.7 / stays))


def oe_interval(sample: Sample) -> Interval:
    """Jeffreys' interval for a Poisson count, scaled to the count's real dispersion."""
    if np.isnan(sample.oe_ratio):
        return UNDEFINED
    seen = float((sample.residuals**2).sum()) / max(sample.events, 1)
    dispersion = sample.outcome_effect * _blend(seen, sample.events, 1.0)
    tails = np.array([1 - LEVEL, 1 + LEVEL]) / 2
    low, high = dispersion * gammaincinv(sample.events / dispersion + 0.5, tails) / sample.predicted
    return Interval(sample.oe_ratio, float(low) if sample.events else 0.0, float(high))


def measure_interval(sample: InDomain, measure: Measure) -> Interval:
    if sample.stays == 0:
        return UNDEFINED
    if measure == Measure.brier:
        stays = sample.stays / sample.outcome_effect
        variance = (sample.loss_sums[1] / sample.stays - sample.brier**2) / stays
        return brier_interval(sample.brier, variance, stays)
    effect = sample.rank_effect
    if measure == Measure.auprc:
        return wilson(sample.auprc, sample.events / effect)
    others = sample.stays - sample.events
    variance = effect * sample.auroc_variance
    return auroc_interval(sample.auroc, variance, sample.events, others, effect)


def over_seeds(
    interval: Interval, values: Sequence[float], freedom: float = np.inf, level: float = LEVEL
) -> Interval:
    """Widen the interval of a mean over seeds, so that it covers training's luck as well.

    `interval` covers the stays, on `freedom` degrees of freedom; `values` has one per seed.
    """
    if len(values) < 2 or not (of_seeds := np.var(values, ddof=1) / len(values)) > 0:
        return interval
    tail = (1 + level) / 2
    sides = np.array([interval.value - interval.low, interval.high - interval.value])
    of_stays = (sides / stdtrit(freedom, tail)) ** 2
    # Three seeds often agree by luck, and Welch's degrees of freedom then come out too high:
    # coverage sinks to 92%. Counting the seeds' variance double in that formula alone mends it.
    doubled = 2 * of_seeds
    welch = ratio((of_stays + doubled) ** 2, of_stays**2 / freedom + doubled**2 / (len(values) - 1))
    down, up = np.maximum(stdtrit(welch, tail) * np.sqrt(of_stays + of_seeds), sides)
    return Interval(interval.value, float(interval.value - down), float(interval.value + up))


def _blend(seen: float, evidence: float, modelled: float) -> float:
    evidence = max(evidence, 0)
    return (evidence * seen + _PRIOR_EVENTS * modelled) / (evidence + _PRIOR_EVENTS)
