"""The typical site: a within-site figure that neither a few odd sites nor one huge one can move."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import PRIOR_EVENTS, Estimates, model_variance
from ood_icu.stats.stays import FEWEST_EVENTS, Array, ratio

#: However large a site is, it tells the typical site's AUROC no better than to within this.
AUROC_FLOOR = 0.02
#: The same for a slope or for observed/expected, as a share of it.
RELATIVE_FLOOR = 0.1
#: A site this many standard errors from the rest has half of its weight, and soon after none.
_HALF_WEIGHT = 3.0
_STEPS = 10
#: A quadratic term that the sites share counts from this many standard errors.
_CLEAR = 2.0
_MEDIAN_SQUARE = 0.4549  # of a standard normal


@dataclass(frozen=True)
class Typical:
    """What each site is compared with. Every field has a value per site."""

    auroc: Array
    auroc_variance: Array
    #: A few sites that are a little worse pull `auroc` down a little. This is as high as it may be
    #: without them, and what a site must come near in order to hold.
    auroc_at_most: Array
    #: The variance of these scores' AUROCs over that of `model_variance`. Ties lower it.
    auroc_noise: Array
    #: The typical slope, and what it would be over this site's range of scores.
    slope: Array
    slope_here: Array
    slope_variance: Array
    spread: Array

    @classmethod
    def of(
        cls, sites: Evidence, reference: Evidence | None = None, same_sites: bool = False
    ) -> Self:
        """The typical `reference` site, or else for each site the typical one of the others.

        `same_sites` says that `reference` holds other stays of these very sites, in their order.
        """
        source = sites if reference is None else reference

        def mean(estimates: Estimates, weights: Array) -> Estimates:
            total = for_each_site(np.nan_to_num(weights * estimates.value))
            squares = for_each_site(np.nan_to_num(weights**2 * estimates.variance))
            weight = for_each_site(weights)
            return Estimates(ratio(total, weight), ratio(squares, weight**2))

        def for_each_site(terms: Array) -> Array:
            if reference is None or same_sites:
                return _sum_of_others(terms)
            return np.full(len(sites), terms.sum())

        aurocs = auroc_estimates(source)
        # With an event or two, an AUROC far below the rest is ordinary luck, and must count.
        auroc_weights = robust_weights(aurocs, AUROC_FLOOR, can_be_odd=source.enough == 1)
        auroc = mean(aurocs, auroc_weights)
        upper = mean(aurocs, auroc_weights * ~_below_median(aurocs))
        classes = source.events, source.non_events
        counts = [for_each_site(np.where(aurocs.known, count, 0)) for count in classes]

        # Under a bent curve a site's slope depends on where its scores lie, so that is undone.
        quadratic, quadratic_variance = _shared_quadratic(source)
        slopes = slope_estimates(source)
        middle = np.median(source.quadratic_centre[slopes.known]) if slopes.known.any() else 0.0
        straightened = slopes.value - 2 * quadratic * (source.quadratic_centre - middle)
        slopes = Estimates(straightened, slopes.variance)
        slope = mean(slopes, robust_weights(slopes, relative_floor(slopes)))
        lever = 2 * np.nan_to_num(sites.quadratic_centre - middle)
        return cls(
            auroc=np.where(np.minimum(*counts) >= FEWEST_EVENTS, auroc.value, np.nan),
            auroc_variance=auroc.variance,
            auroc_at_most=np.fmax(auroc.value, upper.value),
            auroc_noise=np.full(len(sites), auroc_noise(source)),
            slope=slope.value,
            slope_here=slope.value + quadratic * lever,
            slope_variance=slope.variance + quadratic_variance * lever**2,
            spread=mean(Estimates(source.spread, source.spread), auroc_weights).value,
        )

    @classmethod
    def join(cls, parts: Sequence["Typical"]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


def robust_weights(estimates: Estimates, floor: float, can_be_odd: Array | bool = True) -> Array:
    """Inverse variances, less for the largest sites and for those far from the rest."""
    known = estimates.known
    weights = np.zeros(len(known))
    if not known.any():
        return weights
    value, variance = estimates.value[known], estimates.variance[known]
    centre = np.median(value)
    # Where most sites really differ, a site is far from the rest only if it is so beside that.
    between = np.median((value - centre) ** 2 / _MEDIAN_SQUARE - variance)
    variance = variance + max(floor**2, between)
    base = 1 / variance
    may_discount = (known & can_be_odd)[known]
    if len(base) > 2:
        base = np.minimum(base, np.sort(base)[int(0.9 * (len(base) - 1))])
    for _ in range(_STEPS):
        distance = (value - centre) ** 2 / variance / _HALF_WEIGHT**2
        weight = np.where(may_discount, base / (1 + distance**2), base)
        centre = weight @ value / weight.sum()
    weights[known] = weight
    return weights


def robust_mean(
    estimates: Estimates, floor: float, can_be_odd: Array | bool = True
) -> tuple[float, float]:
    """The typical value, and its sampling variance."""
    known = estimates.known
    if not known.any():
        return np.nan, np.nan
    weights = robust_weights(estimates, floor, can_be_odd)[known]
    weights /= weights.sum()
    return float(weights @ estimates.value[known]), float(weights**2 @ estimates.variance[known])


def relative_floor(estimates: Estimates) -> float:
    """`RELATIVE_FLOOR` in the units of these estimates."""
    known = estimates.value[estimates.known]
    return RELATIVE_FLOOR * float(np.median(np.abs(known))) if len(known) else 0.0


def auroc_estimates(sites: Evidence) -> Estimates:
    """Each AUROC, with its variance at the common AUROC. Its own would favour lucky sites."""
    size = np.where(np.isnan(sites.auroc), 0, sites.size)
    common = ratio(size @ np.nan_to_num(sites.auroc), size.sum())
    return Estimates(sites.auroc, auroc_noise(sites) * null_variance(sites, common))


def slope_estimates(sites: Evidence) -> Estimates:
    """Each site's calibration slope, corrected for small samples.

    There a slope comes out too steep, and the steep ones look least certain. Beside `slope_bias`,
    the two cancel if its variance is averaged with the one that its size predicts.
    """
    variance = sites.slope_error**2
    size = sites.size * sites.spread**2
    known = np.isfinite(variance * size)
    predicted = ratio(np.median((variance * size)[known]) if known.any() else np.nan, size)
    return Estimates(sites.slope - sites.slope_bias, np.sqrt(variance * predicted))


def log_oe_estimates(sites: Evidence) -> Estimates:
    """The logarithm of observed/expected, with half an event for none.

    Its variance is taken midway between the observed and the usual count, to favour no lucky site.
    """
    observed = np.maximum(sites.events, np.minimum(0.5, sites.expected_events))
    known = sites.expected_events > 0
    usual = sites.expected_events * ratio(observed[known].sum(), sites.expected_events[known].sum())
    with np.errstate(divide="ignore"):
        value = np.log(ratio(observed, sites.expected_events))
    # The variance of the number of events, per event: near 1 if they are rare, less if not.
    has_size = sites.size > 0
    with_scores = (sites.events_variance / sites.rank_effect**2)[has_size] / sites.size[has_size]
    dispersion = np.maximum(1 - ratio(observed + usual, 2 * sites.stays), 0.05)
    dispersion *= sites.rank_effect * (np.median(with_scores) if has_size.any() else 1)
    return Estimates(value, ratio(dispersion, np.sqrt(observed * usual)))


def null_variance(sites: Evidence, auroc: Array) -> Array:
    """The variance of each site's AUROC if the truth were `auroc`, before `auroc_noise`."""
    auroc, effect = np.clip(auroc, 0.01, 0.99), sites.rank_effect
    return model_variance(auroc, sites.events / effect, sites.non_events / effect)


def auroc_noise(sites: Evidence) -> float:
    """DeLong's variance over `model_variance`, on average. It is drawn towards 1."""
    seen = ratio(sites.auroc_variance, null_variance(sites, sites.auroc))
    evidence = np.where(np.isnan(seen), 0, np.minimum(sites.size, 100))
    return float((evidence @ np.nan_to_num(seen) + PRIOR_EVENTS) / (evidence.sum() + PRIOR_EVENTS))


def _below_median(estimates: Estimates) -> Array:
    """Which sites lie below the median by more than a standard error."""
    if not estimates.known.any():
        return estimates.known
    gap = np.median(estimates.value[estimates.known]) - estimates.value
    return gap > np.sqrt(estimates.variance)


def _shared_quadratic(sites: Evidence) -> tuple[float, float]:
    """The quadratic term that the sites share, and its variance.

    It is shrunk to 0 unless it is clear: a bend by chance would excuse a flatter slope.
    """
    quadratic, variance = robust_mean(Estimates(sites.quadratic, sites.quadratic_error**2), 0.0)
    if not quadratic**2 > _CLEAR**2 * variance:
        return 0.0, 0.0
    kept = 1 - _CLEAR**2 * variance / quadratic**2
    return kept * quadratic, kept * variance


def _sum_of_others(terms: Array) -> Array:
    """Leave-one-out sums. The total less each term would lose small terms beside a huge one."""
    before = np.concatenate([[0], terms.cumsum()])[:-1]
    after = np.concatenate([[0], terms[::-1].cumsum()])[:-1][::-1]
    return before + after
