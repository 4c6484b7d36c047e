"""Empirical Bayes shrinkage: each site's true figure, given its own stays and the other sites'.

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
from scipy.special import expit, logit, logsumexp, ndtr, softmax

from ood_icu.stats.intervals import Estimates
from ood_icu.stats.regression import softplus
from ood_icu.stats.stays import Array, ratio

#: Gauss-Hermite quadrature: points of a standard normal, and their weights.
_NORMAL_POINTS, _weights = np.polynomial.hermite_e.hermegauss(11)
_NORMAL_WEIGHTS = _weights / _weights.sum()
_MOST_STEPS, _TOLERANCE = 60, 0.01
#: How many values of each standard deviation are integrated over.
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


class Update(NamedTuple):
    """A posterior's mean and variance, and how well its prior predicted the data."""

    mean: Array
    variance: Array
    #: The log of the marginal likelihood, less a constant for each site.
    log_evidence: Array


@dataclass(frozen=True)
class NormalLikelihood:
    """A normal estimate for each site. Sites lie along the last axis of every array."""

    estimates: Estimates

    def update(self, mean: Array, variance: Array) -> Update:
        """The posterior, from a normal prior."""
        known = self.estimates.known
        gap = np.where(known, self.estimates.value - mean, 0)
        total = variance + np.where(known, self.estimates.variance, 0)
        data_weight = np.where(known, variance / total, 0)
        log_evidence = np.where(known, -(gap**2 / total + np.log(total)) / 2, 0)
        return Update(mean + data_weight * gap, (1 - data_weight) * variance, log_evidence)


@dataclass(frozen=True)
class BinomialLikelihood:
    """A count of events, whose rate rises with a level.

    The log-odds of the rate are a straight line in the level. Unlike a normal approximation, this
    gives a site with no events, or one, its due weight.
    """

    #: The effective number of trials, which is 0 where a site says nothing.
    trials: Array
    #: The share of them that are events.
    share: Array
    #: A point of the line: the rate that is expected at one level.
    anchor_level: Array
    anchor_rate: Array
    #: The line's slope. It is under 1, the more so the more the site's patients differ in risk.
    gradient: Array

    def log_odds(self, level: Array) -> Array:
        return logit(self.anchor_rate) + self.gradient * (level - self.anchor_level)

    def rate(self, level: Array) -> Array:
        return expit(self.log_odds(level))

    def level_for(self, rate: Array) -> Array:
        return self.anchor_level + (logit(rate) - logit(self.anchor_rate)) / self.gradient

    @property
    def estimates(self) -> Estimates:
        """The likeliest level and its Wald variance. NaN where the site says nothing."""
        return Estimates(self.anchor_level, ratio(1, self._information(self.anchor_rate)))

    def update(self, mean: Array, variance: Array) -> Update:
        """The posterior from a normal prior, by adaptive Gauss-Hermite quadrature."""
        mode, sd = self._mode(mean, variance)
        shape = (-1,) + (1,) * mode.ndim
        points, weights = _NORMAL_POINTS.reshape(shape), _NORMAL_WEIGHTS.reshape(shape)
        level = mode + sd * points
        log_joint = self._log_likelihood(level) - (level - mean) ** 2 / variance / 2 + points**2 / 2
        highest = log_joint.max(axis=0)
        mass = weights * np.exp(log_joint - highest)
        total = mass.sum(axis=0)
        shift = (mass * points).sum(axis=0) / total
        spread = (mass * points**2).sum(axis=0) / total - shift**2
        log_evidence = highest + np.log(total * sd / np.sqrt(variance))
        return Update(mode + sd * shift, sd**2 * spread, log_evidence)

    def _log_likelihood(self, level: Array) -> Array:
        log_odds = self.log_odds(level)
        return self.trials * (self.share * log_odds - softplus(log_odds))

    def _information(self, rate: Array) -> Array:
        return self.trials * self.gradient**2 * rate * (1 - rate)

    def _mode(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The posterior's mode, by Newton's method, and the standard deviation that it implies."""
        information = self._information(self.anchor_rate)
        level = (mean / variance + self.anchor_level * information) / (1 / variance + information)
        for _ in range(_MOST_STEPS):
            rate = self.rate(level)
            precision = 1 / variance + self._information(rate)
            score = self.trials * self.gradient * (self.share - rate) - (level - mean) / variance
            step = score / precision
            # A longer step could leap over the anchor, where the likelihood bends, and back again.
            longest = 1 / self.gradient + np.abs(level - self.anchor_level) / 2
            level = level + np.clip(step, -longest, longest)
            if (step**2 * precision < _TOLERANCE**2).all():
                break
        return level, precision**-0.5


Likelihood = NormalLikelihood | BinomialLikelihood


class Hyperprior(NamedTuple):
    """What is believed of a figure before any site is seen. With many sites it hardly matters."""

    centre: float
    #: The scale of the half-Cauchy priors on the standard deviations between sites and regions.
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
    #: The log Bayes factor of the hierarchical model, against these values being exactly right.
    log_bayes_factor: Callable[[Array | float], float]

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
            (self.weights * function(self.means + z * self.sds)).sum(0) for z in _NORMAL_POINTS
        ]
        return _NORMAL_WEIGHTS @ np.array(values)

    def below(self, limit: Array | float) -> Array:
        """The chance that the true figure is under `limit`."""
        return (self.weights * ndtr((limit - self.means) / self.sds)).sum(axis=0).clip(0, 1)

    def quantile(self, share: float) -> Array:
        low = (self.means - 6 * self.sds).min(axis=0)
        high = (self.means + 6 * self.sds).max(axis=0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_above = self.below(middle) < share
            low, high = np.where(is_above, middle, low), np.where(is_above, high, middle)
        return (low + high) / 2

    def draws(self, uniform: Array, normal: Array) -> Array:
        """Draws by sites. Every site uses the same numbers, so their order makes no difference."""
        ends = self.weights.cumsum(axis=0)[:-1].T
        component = np.array([of_site.searchsorted(uniform) for of_site in ends], int)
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
    value, noise = model.estimates
    tails = ndtr((value - model.centres[kept]) / np.sqrt(model.variances[kept] + noise))

    # The prior's components: the normal model's, then the wide one, then the bumps.
    bumps = _BUMPS * np.exp(model.posterior @ np.log(model.site_sd))
    widths = np.array([_WIDE_SD * prior.scale, *np.full(len(bumps), bumps[1] - bumps[0])])
    means = np.vstack([model.centres[kept], model.centre + np.append(0, bumps)[:, None]])
    variances = np.vstack([model.variances[kept], model.centre_error**2 + widths[:, None] ** 2])
    updated = likelihood.update(means, variances)
    log_weights = _log_prior_weights(weights, updated.log_evidence, model.estimates.known)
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
        log_bayes_factor=model.log_bayes_factor,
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
        data_weight = np.maximum(1 - updated.variance / model.variance, 1e-9)
        value = model.centre + (updated.mean - model.centre) / data_weight
        noise = np.where(model.estimates.known, updated.variance / data_weight, np.nan)
        model = _NormalModel.of(Estimates(value, noise), prior, region)
    return model


def _log_prior_weights(grid_weights: Array, log_evidence: Array, known: Array) -> Array:
    """For each site, the log weight of each component of its prior, by EM on the other sites.

    The first components are the normal model's. They share one weight, by their `grid_weights`.
    """
    log_grid = np.log(np.maximum(grid_weights, 1e-300))
    of_normal_model = logsumexp(log_grid + log_evidence[: len(log_grid)], axis=0)
    likelihood = softmax(np.vstack([of_normal_model, log_evidence[len(log_grid) :]]), axis=0)
    observed = likelihood[:, known]
    counts = _PSEUDO_SITES
    for _ in range(_EM_STEPS):
        previous = counts
        counts = _PSEUDO_SITES + counts * (observed @ (1 / (counts.T @ observed)).T)
    responsibility = np.where(known, previous / (previous.T @ likelihood) * likelihood, 0)
    log_parts = np.log(np.maximum(counts - responsibility, _PSEUDO_SITES))
    return np.vstack([log_grid + log_parts[0], log_parts[1:]])


@dataclass(frozen=True, eq=False)
class _NormalModel:
    """Normal sites within normal regions, on a grid of the two standard deviations.

    The grid is each array's first axis, and the sites are its second.
    """

    estimates: Estimates
    site_sd: Array
    region_sd: Array
    #: The log prior plus the log-likelihood, which leaves out a factor of 2π for each site.
    log_posterior: Array
    #: The mean of each site's region as the other sites show it, and the variance of that mean.
    centres: Array
    centre_variances: Array

    @classmethod
    def of(cls, estimates: Estimates, prior: Hyperprior, region: Array | None) -> Self:
        value = np.where(estimates.known, estimates.value - prior.centre, 0)
        noise = np.where(estimates.known, estimates.variance, np.inf)
        widest = np.max(np.abs(value) - np.sqrt(noise), initial=0)
        site_sd, region_sd, log_prior = _grid(prior.scale, widest, region is None)
        region = np.zeros(len(value), int) if region is None else region
        weight = 1 / (site_sd[:, None] ** 2 + noise)
        log_likelihood, precision, weighted_sum = _regional_means(
            value, weight, region, region_sd[:, None] ** 2, (_MEAN_SD * prior.scale) ** -2
        )
        log_likelihood += np.log(weight[:, estimates.known]).sum(axis=1) / 2 - weight @ value**2 / 2
        # Each site is taken out of its own region's mean.
        variances = 1 / (precision[:, region] - weight)
        centres = prior.centre + (weighted_sum[:, region] - weight * value) * variances
        return cls(estimates, site_sd, region_sd, log_prior + log_likelihood, centres, variances)

    def log_bayes_factor(self, null: Array | float) -> float:
        """The evidence for this model, against each site's true figure being exactly `null`."""
        value, noise = self.estimates
        terms = np.log(noise) + (value - null) ** 2 / noise
        return float(logsumexp(self.log_posterior) + terms[self.estimates.known].sum() / 2)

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
        updated = NormalLikelihood(self.estimates).update(self.centres, self.variances)
        return softmax(self.log_posterior[:, None] - updated.log_evidence, axis=0)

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


def _regional_means(
    value: Array, weight: Array, region: Array, region_variance: Array, mean_precision: float
) -> tuple[Array, Array, Array]:
    """What the regions add to the log-likelihood, and the posterior of each region's mean.

    That posterior comes as its precision, and as its mean times its precision.
    """
    total = np.array([np.bincount(region, row, 1) for row in weight])
    weighted = np.array([np.bincount(region, row, 1) for row in weight * value])
    pooling = 1 / (1 + region_variance * total)
    precision = (pooling * total).sum(axis=1, keepdims=True) + mean_precision
    weighted_sum = (pooling * weighted).sum(axis=1, keepdims=True)
    of_regions = (region_variance * pooling * weighted**2 + np.log(pooling)).sum(axis=1)
    of_overall_mean = (weighted_sum**2 / precision - np.log(precision / mean_precision))[:, 0]

    # The other regions give a prior for a region's mean, which its own sites then update.
    outside = precision - pooling * total
    mean = (weighted_sum - pooling * weighted) / outside
    variance = 1 / outside + region_variance
    return (of_regions + of_overall_mean) / 2, 1 / variance + total, mean / variance + weighted


def _grid(scale: float, widest: float, has_no_regions: bool) -> tuple[Array, Array, Array]:
    """Pairs of standard deviations, evenly spaced in their logarithms, and their log prior."""
    site_sd = np.geomspace(scale / 40, max(20 * scale, widest), _SITE_SDS)
    region_sd = np.zeros(1) if has_no_regions else np.geomspace(scale / 10, 10 * scale, _REGION_SDS)
    site_sd, region_sd = (each.ravel() for each in np.meshgrid(site_sd, region_sd))
    sds = np.array([site_sd] if has_no_regions else [site_sd, region_sd])
    density = (sds / (scale**2 + sds**2)).prod(axis=0)
    return site_sd, region_sd, np.log(density / density.sum())
