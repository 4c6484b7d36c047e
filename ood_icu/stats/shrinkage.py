"""What each site's true figure probably is, given its own stays and all the other sites'.

A site's prior comes from the other sites alone. It is a mixture of three parts:

- the predictive distribution of a normal hierarchical model, of sites within regions, whose
  standard deviations are integrated over;
- narrow normal bumps around that model's centre, by which it follows the sites' own shape, such as
  a few bad sites among many alike;
- one wide normal, for a site that is unlike any so far.

Their weights are fitted by EM, as in adaptive shrinkage (Stephens 2017). A likelihood that is not
normal enters the hierarchical model by expectation propagation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, ndtr, softmax

from ood_icu.stats.intervals import Estimates
from ood_icu.stats.likelihoods import (
    NORMAL_POINTS,
    NORMAL_WEIGHTS,
    Likelihood,
    NormalLikelihood,
    Update,
)
from ood_icu.stats.stays import Array

_SITE_SDS, _REGION_SDS = 40, 12
#: In units of `Hyperprior.scale`: the standard deviations of the overall mean and of the wide part.
_MEAN_SD, _WIDE_SD = 3.0, 6.0
#: The bumps' places, in standard deviations between sites. Each is as wide as their spacing.
_BUMPS = np.linspace(-6, 6, 37)
#: The Dirichlet prior on the weights, in sites: of the normal model, the wide part and each bump.
_PSEUDO_SITES = np.array([5, 0.3, *np.full(len(_BUMPS), 1 / len(_BUMPS))])[:, None]
_EM_STEPS, _PROPAGATION_STEPS, _BISECTIONS = 100, 6, 40
#: A pair of standard deviations with less weight than this is left out of the posterior.
_NEGLIGIBLE = 1e-7


class Hyperprior(NamedTuple):
    """What is believed of a figure before any site is seen. With many sites it hardly matters."""

    centre: float
    #: Of the half-Cauchy priors on the standard deviations between sites, and between regions.
    scale: float
    #: A standard deviation that is added to each site's prior, however alike the other sites are.
    margin: float = 0.0


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture of normals for each site. The first three arrays are components by sites."""

    weights: Array
    means: Array
    sds: Array
    #: For each site, the share of the posterior's precision that comes from its own stays.
    own_share: Array
    #: For each site, the chance of an estimate as low as its own, if it is like the other sites.
    lower_tail: Array
    #: The share of the variance between sites that lies between their regions.
    regional_share: float

    def __getitem__(self, sites: Any) -> Self:
        names = "weights", "means", "sds", "own_share", "lower_tail"
        return replace(self, **{name: getattr(self, name)[..., sites] for name in names})

    def replaced(self, sites: Array, other: Update) -> Self:
        """A copy in which the sites of a mask have a posterior from their own stays alone."""
        return replace(
            self,
            means=np.where(sites, other.mean, self.means),
            sds=np.where(sites, np.sqrt(other.variance), self.sds),
            own_share=np.where(sites, 1, self.own_share),
        )

    @property
    def mean(self) -> Array:
        return (self.weights * self.means).sum(axis=0)

    def mean_of(self, function: Callable[[Array], Array]) -> Array:
        """The posterior mean of a function of the figure."""
        values = [
            (self.weights * function(self.means + z * self.sds)).sum(0) for z in NORMAL_POINTS
        ]
        return NORMAL_WEIGHTS @ np.array(values)

    def below(self, limit: Array | float) -> Array:
        """The chance that the true figure is under `limit`."""
        return (self.weights * ndtr((limit - self.means) / self.sds)).sum(axis=0).clip(0, 1)

    def quantile(self, share: float) -> Array:
        low, high = (self.means - 6 * self.sds).min(axis=0), (self.means + 6 * self.sds).max(axis=0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_above = self.below(middle) < share
            low, high = np.where(is_above, middle, low), np.where(is_above, high, middle)
        return (low + high) / 2

    def draws(self, uniform: Array, normal: Array) -> Array:
        """Draws by sites. Every site uses the same numbers, so their order makes no difference."""
        ends = self.weights.cumsum(axis=0)[:-1].T
        component = np.array([own.searchsorted(uniform) for own in ends], int)
        component = component.reshape(len(ends), len(uniform)).T
        means, sds = (np.take_along_axis(each, component, 0) for each in (self.means, self.sds))
        return means + sds * normal[:, None]


def shrink(likelihood: Likelihood, prior: Hyperprior, region: Array | None = None) -> Posterior:
    """Each site's posterior. A site that says nothing gets what a new one would.

    `region` numbers each site's region from 0.
    """
    model = _fitted_model(likelihood, prior, region)
    kept = model.weights.max(axis=1) > _NEGLIGIBLE
    weights = model.weights[kept] / model.weights[kept].sum(axis=0)
    count = len(weights)

    # The prior's components: the normal model's, then the wide one, then the bumps.
    bumps = _BUMPS * np.exp(model.posterior @ np.log(model.site_sd))
    widths = np.array([_WIDE_SD * prior.scale, *np.full(len(bumps), bumps[1] - bumps[0])])
    means = np.vstack([model.centres[kept], model.centre + np.append(0, bumps)[:, None]])
    variances = np.vstack([model.variances[kept], model.centre_error**2 + widths[:, None] ** 2])
    updated = likelihood.update(means, variances)
    log_weights = np.log(np.maximum(weights, 1e-300))
    of_normal = logsumexp(log_weights + updated.log_evidence[:count], axis=0)
    fits = softmax(np.vstack([of_normal, updated.log_evidence[count:]]), axis=0)
    log_parts = np.log(_part_weights(fits, model.estimates.known))
    log_weights = np.vstack([log_weights + log_parts[0], log_parts[1:]])

    value, noise = model.estimates
    tails = ndtr((value - means[:count]) / np.sqrt(variances[:count] + noise))
    if prior.margin:  # it comes after EM, which would otherwise choose narrower parts to undo it
        variances = variances + prior.margin**2
        updated = likelihood.update(means, variances)
    shares = softmax(log_weights + updated.log_evidence, axis=0)
    regional = model.region_sd**2 / (model.region_sd**2 + model.site_sd**2)
    return Posterior(
        weights=shares,
        means=updated.mean,
        sds=np.sqrt(updated.variance),
        own_share=(shares * (1 - updated.variance / variances)).sum(axis=0),
        lower_tail=(weights * tails).sum(axis=0),
        regional_share=float(model.posterior @ regional),
    )


def without_borrowing(likelihood: Likelihood, prior: Hyperprior) -> Update:
    """Each site's posterior from its own stays, under a prior that owes nothing to the others."""
    variance = (_MEAN_SD * prior.scale) ** 2 + prior.scale**2
    return likelihood.update(np.array(prior.centre), np.array(variance))


def normal_estimates(likelihood: Likelihood, prior: Hyperprior) -> tuple[Estimates, Update]:
    """Normal estimates that can stand in for the likelihoods when sites are pooled.

    Each matches its likelihood around the site's posterior, which is returned with them.
    """
    model = _fitted_model(likelihood, prior, None)
    return model.estimates, likelihood.update(model.centre, model.variance)


def _fitted_model(
    likelihood: Likelihood, prior: Hyperprior, region: Array | None
) -> "_NormalModel":
    """The hierarchical model, by expectation propagation.

    Each likelihood is replaced by the normal one that would move the other sites' prior to the same
    mean and variance. The model is fitted to those, and that is repeated.
    """
    model = _NormalModel.of(likelihood.estimates, prior, region)
    if isinstance(likelihood, NormalLikelihood):
        return model
    for _ in range(_PROPAGATION_STEPS):
        updated = likelihood.update(model.centre, model.variance)
        own_weight = np.maximum(1 - updated.variance / model.variance, 1e-9)
        value = model.centre + (updated.mean - model.centre) / own_weight
        noise = np.where(model.estimates.known, updated.variance / own_weight, np.nan)
        model = _NormalModel.of(Estimates(value, noise), prior, region)
    return model


def _part_weights(likelihood: Array, known: Array) -> Array:
    """For each site, the weight of each part of its prior, in sites. It leaves that site out."""
    seen, counts = likelihood[:, known], _PSEUDO_SITES
    for _ in range(_EM_STEPS):
        own = counts / (counts.T @ likelihood)
        counts = _PSEUDO_SITES + counts * (seen @ (1 / (counts.T @ seen)).T)
    return np.maximum(counts - known * own * likelihood, _PSEUDO_SITES)


@dataclass(frozen=True, eq=False)
class _NormalModel:
    """Normal sites within normal regions, on a grid of the two standard deviations.

    The grid is each array's first axis, and the sites are its second.
    """

    estimates: Estimates
    site_sd: Array
    region_sd: Array
    log_posterior: Array
    #: The mean of each site's region as the other sites show it, and the variance of that mean.
    centres: Array
    centre_variances: Array

    @classmethod
    def of(cls, estimates: Estimates, prior: Hyperprior, region: Array | None) -> Self:
        value = np.where(estimates.known, estimates.value - prior.centre, 0)
        noise = np.where(estimates.known, estimates.variance, np.inf)
        reach = np.max(np.abs(value) - np.sqrt(noise), initial=0)
        site_sd, region_sd, log_prior = _grid(prior.scale, reach, region is None)
        region = np.zeros(len(value), int) if region is None else region
        regional = region_sd[:, None] ** 2

        def by_region(terms: Array) -> Array:
            return np.array([np.bincount(region, row, 1) for row in terms])

        weight = 1 / (site_sd[:, None] ** 2 + noise)
        total, weighted = by_region(weight), by_region(weight * value)
        kept = 1 / (1 + regional * total)
        precision = (kept * total).sum(axis=1, keepdims=True) + (_MEAN_SD * prior.scale) ** -2
        weighted_sum = (kept * weighted).sum(axis=1, keepdims=True)
        log_likelihood = (
            np.log(weight[:, estimates.known]).sum(axis=1)
            - weight @ value**2
            + (regional * kept * weighted**2 + np.log(kept)).sum(axis=1)
            + (weighted_sum**2 / precision - np.log(precision))[:, 0]
        ) / 2
        log_posterior = log_prior + log_likelihood

        # The other regions give a prior for a region's mean, which its other sites then update.
        outside = precision - kept * total
        mean, variance = (weighted_sum - kept * weighted) / outside, 1 / outside + regional
        centre_variances = 1 / ((1 / variance + total)[:, region] - weight)
        centres = ((mean / variance + weighted)[:, region] - weight * value) * centre_variances
        return cls(
            estimates, site_sd, region_sd, log_posterior, prior.centre + centres, centre_variances
        )

    @cached_property
    def posterior(self) -> Array:
        """The grid's weights, given all the sites."""
        return softmax(self.log_posterior)

    @cached_property
    def variances(self) -> Array:
        """The variance of each site's true figure around `centres`."""
        return self.centre_variances + self.site_sd[:, None] ** 2

    @cached_property
    def weights(self) -> Array:
        """For each site, the grid's weights given the other sites alone."""
        own = NormalLikelihood(self.estimates).update(self.centres, self.variances)
        return softmax(self.log_posterior[:, None] - own.log_evidence, axis=0)

    @cached_property
    def centre(self) -> Array:
        """What the other sites lead one to expect at each site."""
        return (self.weights * self.centres).sum(axis=0)

    @cached_property
    def centre_error(self) -> Array:
        squares = self.centre_variances + (self.centres - self.centre) ** 2
        return np.sqrt((self.weights * squares).sum(axis=0))

    @cached_property
    def variance(self) -> Array:
        """The geometric mean of `variances`, which the grid's widest values cannot dominate."""
        return np.exp((self.weights * np.log(self.variances)).sum(axis=0))


def _grid(scale: float, reach: float, flat: bool) -> tuple[Array, Array, Array]:
    """Pairs of standard deviations, evenly spaced in their logarithms, and their log prior."""
    site_sd = np.geomspace(scale / 40, max(20 * scale, reach), _SITE_SDS)
    region_sd = np.zeros(1) if flat else np.geomspace(scale / 10, 10 * scale, _REGION_SDS)
    site_sd, region_sd = (each.ravel() for each in np.meshgrid(site_sd, region_sd))
    drawn = np.array([site_sd] if flat else [site_sd, region_sd])
    return site_sd, region_sd, np.log(drawn / (scale**2 + drawn**2)).sum(axis=0)
