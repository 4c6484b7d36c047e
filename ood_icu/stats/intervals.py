"""Closed-form intervals that keep their coverage with a handful of events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

from ood_icu.stats.evidence import Evidence
from ood_icu.stats.stays import Array, Remainder, Stays, ratio

LEVEL = 0.95
Z = float(ndtri((1 + LEVEL) / 2))
#: The chances below the two ends of an interval.
TAILS = (1 - LEVEL) / 2, (1 + LEVEL) / 2
#: A variance seen in a few events is least trustworthy when the estimate is luckiest. So it is
#: averaged with a model's variance, which counts for this many events.
PRIOR_EVENTS = 20
#: A number, or an array of them with one per site.
Numbers = Any


class Interval(NamedTuple):
    value: Numbers
    low: Numbers
    high: Numbers

    def columns(self, name: str, stem: str | None = None) -> dict[str, Numbers]:
        """The columns `name`, `name_low` and `name_high`; `stem` renames the last two."""
        stem = stem or name
        return {name: self.value, f"{stem}_low": self.low, f"{stem}_high": self.high}

    def at(self, site: int) -> "Interval":
        return Interval(*(float(values[site]) for values in self))


class Estimates(NamedTuple):
    """A figure at each site, and its sampling variance. NaN where a site has none."""

    value: Array
    variance: Array

    @property
    def known(self) -> Array:
        return np.isfinite(self.value) & (self.variance > 0) & np.isfinite(self.variance)


UNDEFINED = Interval(np.nan, np.nan, np.nan)


def wald(value: Numbers, error: Numbers) -> Interval:
    return Interval(value, value - Z * error, value + Z * error)


def wilson(share: Numbers, trials: Numbers) -> Interval:
    """The score interval for a share whose variance is share (1 - share) / trials."""
    z2_per_trial = ratio(Z**2, trials)
    centre = (share + z2_per_trial / 2) / (1 + z2_per_trial)
    half = np.sqrt(z2_per_trial * share * (1 - share) + z2_per_trial**2 / 4) / (1 + z2_per_trial)
    return Interval(share, np.clip(centre - half, 0, share), np.clip(centre + half, share, 1))


def model_variance(auroc: Numbers, events: Numbers, non_events: Numbers) -> Numbers:
    """The usual variance of an AUROC, from its value and the counts alone (Newcombe's)."""
    return auroc * (1 - auroc) * _relative_variance(auroc, events, non_events)


def auroc_interval(
    auroc: Numbers, variance: Numbers, events: Numbers, non_events: Numbers, effect: Numbers = 1.0
) -> Interval:
    """Wilson's interval, at the effective sample size that the variance implies.

    `variance` is DeLong's, or NaN for none. It includes `effect`, that of repeated stays.
    """
    events, non_events = events / effect, non_events / effect
    observed = ratio(variance, auroc * (1 - auroc))
    evidence = np.where(np.isnan(observed), 0, np.minimum(events, non_events) - 1)
    modelled = _relative_variance(auroc, events, non_events)
    return wilson(auroc, 1 / _blend(np.nan_to_num(observed), evidence, modelled))


def brier_interval(brier: Numbers, variance: Numbers, stays: Numbers) -> Interval:
    """Wilson's interval, as for a count: a few badly missed stays make most of a Brier score."""
    observed = ratio(variance, brier * (1 - brier))
    effective = ratio(1, _blend(observed, stays * brier, ratio(0.7, stays)))
    return wilson(brier, np.where(np.isnan(observed), stays, effective))


def oe_interval(sites: Evidence) -> Interval:
    """Jeffreys' interval for the share of events, widened or narrowed to their real variance."""
    events = np.clip(sites.events, 1 / 3, sites.stays - 1 / 3)  # as for the intercept
    dispersion = sites.events_variance / (events * (1 - ratio(events, sites.stays)))
    # A class that was never seen says nothing of how far the scores narrow the count.
    dispersion = np.where(events == sites.events, dispersion, np.maximum(dispersion, 1))
    shapes = sites.events / dispersion + 0.5, sites.non_events / dispersion + 0.5
    low, high = betaincinv(*shapes, np.vstack(TAILS))
    shares = np.array([np.where(sites.events > 0, low, 0), np.where(sites.non_events > 0, high, 1)])
    return Interval(sites.oe_ratio, *ratio(sites.stays * shares, sites.expected_events))


def count_interval(count: Array, variance: Array) -> Interval:
    """Jeffreys' interval for a Poisson count, widened to its real variance."""
    dispersion = np.fmax(ratio(variance, count), 1)
    low, high = dispersion * gammaincinv(count / dispersion + 0.5, np.vstack(TAILS))
    return Interval(count, np.where(count > 0, low, 0), high)


def measure_interval(stays: Stays | Remainder, measure: str) -> Interval:
    """The interval of each group's auroc, auprc or brier."""
    if measure == "brier":
        size = stays.stays / stays.outcome_effect
        variance = ratio(stays.mean(stays.loss**2) - stays.brier**2, size)
        return brier_interval(stays.brier, variance, size)
    if measure == "auprc":
        return wilson(stays.auprc, stays.events / stays.rank_effect)
    counts = stays.events, stays.non_events
    return auroc_interval(stays.auroc, stays.auroc_variance, *counts, stays.rank_effect)


def beta_shapes(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The two parameters of the beta distribution with this mean and variance."""
    mean = np.clip(mean, 1e-3, 1 - 1e-3)
    size = np.maximum(mean * (1 - mean) / variance - 1, 0.1)
    return size * mean, size * (1 - mean)


def over_seeds(
    interval: Interval, values: Sequence[float], freedom: float = np.inf, level: float = LEVEL
) -> Interval:
    """Widen the interval of a mean over seeds, so that it covers training's luck as well.

    `interval` covers the stays, on `freedom` degrees of freedom; `values` has one per seed.
    """
    seed_variance = np.var(values, ddof=1) / len(values) if len(values) > 1 else 0
    if not seed_variance > 0:
        return interval
    tail = (1 + level) / 2
    half_widths = np.array([interval.value - interval.low, interval.high - interval.value])
    stay_variance = (half_widths / stdtrit(freedom, tail)) ** 2
    # Three seeds often agree by luck, and Welch's degrees of freedom then come out too high:
    # coverage sinks to 92%. Counting the seeds' variance double in that formula alone mends it.
    doubled = 2 * seed_variance
    denominator = stay_variance**2 / freedom + doubled**2 / (len(values) - 1)
    quantile = stdtrit(ratio((stay_variance + doubled) ** 2, denominator), tail)
    down, up = np.maximum(quantile * np.sqrt(stay_variance + seed_variance), half_widths)
    return Interval(interval.value, float(interval.value - down), float(interval.value + up))


def _relative_variance(auroc: Numbers, events: Numbers, non_events: Numbers) -> Numbers:
    """`model_variance` over auroc (1 - auroc)."""
    shape = (1 - auroc) / (2 - auroc) + auroc / (1 + auroc)
    return ratio(1 + np.maximum((events + non_events) / 2 - 1, 0) * shape, events * non_events)


def _blend(observed: Numbers, evidence: Numbers, modelled: Numbers) -> Numbers:
    """The mean of two variances, weighted by the `evidence` in events and by `PRIOR_EVENTS`."""
    evidence = np.maximum(evidence, 0)
    return (evidence * observed + PRIOR_EVENTS * modelled) / (evidence + PRIOR_EVENTS)
