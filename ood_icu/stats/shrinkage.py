"""What each site's true figure probably is, given its own estimate and all the other sites'.

A site's prior comes from the other sites alone. It is a mixture of three parts:

- the predictive distribution of a normal hierarchical model, of sites within regions, whose
  standard deviations are integrated over;
- narrow normal bumps around that model's centre, by which it follows the sites' own shape, such as
  a few bad sites among many alike;
- one wide normal, for a site that is unlike any so far.

Their weights are fitted by EM, as in adaptive shrinkage (Stephens 2017).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, ndtr, softmax

from ood_icu.stats.intervals import Estimates
from ood_icu.stats.stays import Array

_SITE_SDS, _REGION_SDS = 40, 12
#: In units of `Hyperprior.scale`: the standard deviations of the overall mean and of the wide part.
_MEAN_SD, _WIDE_SD = 3.0, 6.0
#: The bumps' places, in standard deviations between sites. Each is as wide as their spacing.
_BUMPS = np.linspace(-6, 6, 37)
#: The Dirichlet prior on the weights, in sites: of the normal model, the wide part and each bump.
_PSEUDO_SITES = np.array([5, 0.3, *np.full(len(_BUMPS), 1 / len(_BUMPS))])[:, None]
_EM_STEPS, _BISECTIONS = 100, 40


class Hyperprior(NamedTuple):
    """What is believed of a figure before any site is seen. With many sites it hardly matters."""

    centre: float
    #: Of the half-Cauchy priors on the standard deviations between sites, and between regions.
    scale: float


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture of normals for each site. The arrays are components by sites."""

    weights: Array
    means: Array
    sds: Array
    #: The share of the variance between sites that lies between their regions.
    regional_share: float

    def __getitem__(self, sites: Any) -> Self:
        own = {name: getattr(self, name)[:, sites] for name in ("weights", "means", "sds")}
        return replace(self, **own)

    @property
    def mean(self) -> Array:
        return (self.weights * self.means).sum(axis=0)

    def below(self, limit: Array | float) -> Array:
        """The chance that the true figure is under `limit`."""
        return (self.weights * ndtr((limit - self.means) / self.sds)).sum(axis=0).clip(0, 1)

    def quantile(self, share: float) -> Array:
        low, high = (self.means - 6 * self.sds).min(axis=0), (self.means + 6 * self.sds).max(axis=0)
        for _ in range(_BISECTIONS):
            is_above = self.below(middle := (low + high) / 2) < share
            low, high = np.where(is_above, middle, low), np.where(is_above, high, middle)
        return (low + high) / 2


def shrink(estimates: Estimates, prior: Hyperprior, region: Array | None = None) -> Posterior:
    """`region` numbers each site's from 0. A site with no estimate gets what a new one would."""
    known = estimates.known
    value = np.where(known, estimates.value - prior.centre, 0)
    noise = np.where(known, estimates.variance, np.inf)
    normal = _NormalModel.of(value, noise, region, prior.scale)

    def log_density(mean: Array, variance: Array) -> Array:
        total = variance + np.where(known, noise, 0)
        return -known.astype(float) * ((value - mean) ** 2 / total + np.log(total)) / 2

    # Dividing by a site's own density leaves what the other sites say of the standard deviations.
    between = normal.centre_variance + normal.site_sd[:, None] ** 2
    without_own = normal.log_posterior[:, None] - log_density(normal.centre, between)
    others = softmax(without_own, axis=0)
    centre = (others * normal.centre).sum(axis=0)
    doubt = (others * (normal.centre_variance + (normal.centre - centre) ** 2)).sum(axis=0)

    posterior = np.exp(normal.log_posterior)
    bumps = _BUMPS * np.exp(posterior @ np.log(normal.site_sd))
    widths = np.array([_WIDE_SD * prior.scale, *np.full(len(bumps), bumps[1] - bumps[0])])
    means, variances = centre + np.append(0, bumps)[:, None], doubt + widths[:, None] ** 2
    fits = np.vstack([-logsumexp(without_own, axis=0), log_density(means, variances)])
    parts = _memberships(softmax(fits, axis=0), known)

    counts = posterior > 1e-9
    weights = np.vstack([posterior[counts, None] * parts[0], parts[1:]])
    means = np.vstack([normal.centre[counts], means])
    variances = np.vstack([between[counts], variances])
    borrowed = 1 / (1 + variances / noise)
    return Posterior(
        weights,
        prior.centre + value + borrowed * (means - value),
        np.sqrt(borrowed * variances),
        float(posterior @ (normal.region_sd**2 / (normal.region_sd**2 + normal.site_sd**2))),
    )


def _memberships(likelihood: Array, known: Array) -> Array:
    """Each site's chance of coming from each part, under weights that leave that site out."""
    seen, counts = likelihood[:, known], _PSEUDO_SITES
    for _ in range(_EM_STEPS):
        own = counts / (counts.T @ likelihood)
        counts = _PSEUDO_SITES + counts * (seen @ (1 / (counts.T @ seen)).T)
    joint = likelihood * np.maximum(counts - known * own * likelihood, _PSEUDO_SITES)
    return joint / joint.sum(axis=0)


class _NormalModel(NamedTuple):
    """On a grid of the two standard deviations, which is each array's first axis."""

    site_sd: Array
    region_sd: Array
    log_posterior: Array
    #: For each site, its region's mean as the other sites show it, and the variance of that.
    centre: Array
    centre_variance: Array

    @classmethod
    def of(cls, value: Array, noise: Array, region: Array | None, scale: float) -> "_NormalModel":
        site_sd, region_sd, log_prior = _grid(scale, np.abs(value).max(initial=0), region is None)
        region = np.zeros(len(value), int) if region is None else region
        regional = region_sd[:, None] ** 2

        def by_region(terms: Array) -> Array:
            return np.array([np.bincount(region, row, 1) for row in terms])

        weight = 1 / (site_sd[:, None] ** 2 + noise)
        total, weighted = by_region(weight), by_region(weight * value)
        kept = 1 / (1 + regional * total)
        precision = (kept * total).sum(axis=1, keepdims=True) + (_MEAN_SD * scale) ** -2
        pull = (kept * weighted).sum(axis=1, keepdims=True)
        log_likelihood = (
            np.log(weight[:, np.isfinite(noise)]).sum(axis=1)
            - weight @ value**2
            + (regional * kept * weighted**2 + np.log(kept)).sum(axis=1)
            + (pull**2 / precision - np.log(precision))[:, 0]
        ) / 2
        log_posterior = log_prior + log_likelihood

        # The other regions give a prior for a region's mean, which its other sites then update.
        outside = precision - kept * total
        mean, variance = (pull - kept * weighted) / outside, 1 / outside + regional
        centre_variance = 1 / ((1 / variance + total)[:, region] - weight)
        centre = ((mean / variance + weighted)[:, region] - weight * value) * centre_variance
        return cls(
            site_sd, region_sd, log_posterior - logsumexp(log_posterior), centre, centre_variance
        )


def _grid(scale: float, reach: float, flat: bool) -> tuple[Array, Array, Array]:
    """Pairs of standard deviations, evenly spaced in their logarithms, and their log prior."""
    site_sd = np.geomspace(scale / 40, max(20 * scale, reach), _SITE_SDS)
    region_sd = np.zeros(1) if flat else np.geomspace(scale / 10, 10 * scale, _REGION_SDS)
    site_sd, region_sd = (each.ravel() for each in np.meshgrid(site_sd, region_sd))
    drawn = np.array([site_sd] if flat else [site_sd, region_sd])
    return site_sd, region_sd, np.log(drawn / (scale**2 + drawn**2)).sum(axis=0)
