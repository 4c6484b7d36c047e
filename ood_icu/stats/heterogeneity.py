"""Whether sites differ at all, by how much, and what to expect at the next one."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, chdtrc, ndtri, softmax

from ood_icu.stats.drop import Moments
from ood_icu.stats.intervals import LEVEL
from ood_icu.stats.remainder import Remainder
from ood_icu.stats.tally import Array, ratio
from ood_icu.stats.verdicts import Contrast

#: With fewer sites the spread between them is anyone's guess.
FEWEST_SITES = 3
#: The between-site standard deviations of AUROC that the posterior is summed over.
_SPREADS = np.geomspace(0.0005, 0.25, 120)
_AUROCS = np.linspace(0.001, 0.999, 999)
_TAILS = (1 - LEVEL) / 2, (1 + LEVEL) / 2
_EM_STEPS = 20


@dataclass(frozen=True)
class Homogeneity:
    q: float
    freedom: int
    p_value: float


@dataclass(frozen=True)
class RandomEffects:
    mean: float
    mean_low: float
    mean_high: float
    sd: float
    new_low: float
    new_high: float


def sites_differ(contrast: Contrast) -> Homogeneity | None:
    """Cochran's Q, on the normal scores of the sites' p-values. None with fewer than two."""
    judged = contrast.judged
    if judged.sum() < 2:
        return None
    sd = contrast.chance.sd[judged]
    drop = sd * ndtri(contrast.p_value[judged].clip(1e-300, 1 - 1e-6))
    # Where sites are each other's in-domain sample, a difference would otherwise count twice.
    mutual = isinstance(contrast.in_domain[0], Remainder)
    site, home = contrast.site.sizes[0][judged], contrast.home.sizes[0][judged]
    weight = (home / (home + site) if mutual else 1) / sd**2
    # A drop that all sites share is no difference between them.
    q = float(weight @ (drop - np.average(drop, weights=weight)) ** 2)
    return Homogeneity(q, len(sd) - 1, float(chdtrc(len(sd) - 1, q)))


def pooled_sites(contrast: Contrast) -> tuple[RandomEffects | None, Array]:
    """The random-effects summary of the sites that have an AUROC, and each one's shrunken AUROC."""
    auroc, shrunken = contrast.site_auroc, np.full(len(contrast.sites), np.nan)
    if contrast.judged.sum() < FEWEST_SITES:
        return None, shrunken
    population = contrast.site + contrast.home
    variance = Moments.of(population).variance(*contrast.site.sizes)
    trials = ratio(population.auroc * (1 - population.auroc), variance)
    known = ~np.isnan(auroc) & (trials > 0) & (trials < 1e12)  # not so with constant scores
    if known.sum() < FEWEST_SITES:
        return None, shrunken
    effects, shrunken[known] = random_effects(auroc[known], trials[known])
    return effects, shrunken


def random_effects(auroc: Array, trials: Array) -> tuple[RandomEffects, Array]:
    """Sites' true AUROCs as draws from one distribution, each seen as if in `trials` coin tosses.

    A site's variance is taken at the common mean, since its own would give lucky sites more
    weight. The between-site spread is integrated over, so that an estimate of zero from a few
    sites does not promise that the next is the same.
    """
    centre = np.average(auroc, weights=trials).clip(0.01, 0.99)
    ceiling = centre * (1 - centre)
    spread = _SPREADS[ceiling / 2 > _SPREADS**2]
    between = spread[:, None] ** 2
    weight = 1 / (between + (ceiling - between) / trials)  # (spreads, sites)
    mean, error = weight @ auroc / weight.sum(axis=1), 1 / weight.sum(axis=1)
    misfit = (weight * (auroc - mean[:, None]) ** 2).sum(axis=1)
    log_likelihood = (np.log(weight).sum(axis=1) + np.log(error) - misfit) / 2
    posterior = np.exp(log_likelihood - log_likelihood.max()) * spread  # a flat prior
    posterior /= posterior.sum()
    shrunken = posterior @ (mean[:, None] + between * weight * (auroc - mean[:, None]))
    new = error + spread**2
    ends = (
        *_central_range(posterior, mean, new),
        *_roughened_range(auroc, trials, posterior @ mean, posterior @ new),
    )
    effects = RandomEffects(
        float(posterior @ mean),
        *_central_range(posterior, mean, error),
        float(spread[posterior.cumsum().searchsorted(0.5)]),
        min(ends),
        max(ends),
    )
    return effects, shrunken


def _central_range(weight: Array, mean: Array, variance: Array) -> tuple[float, float]:
    """The middle 95% of a mixture of beta distributions."""
    shapes = _beta_shapes(mean, variance)
    low, high = (
        brentq(lambda x, tail: weight @ betainc(*shapes, x) - tail, 0, 1, (tail,), 1e-9)
        for tail in _TAILS
    )
    return float(low), float(high)


def _roughened_range(
    auroc: Array, trials: Array, mean: Array, variance: Array
) -> tuple[float, float]:
    """The middle 95% of a beta distribution after some EM steps towards the sites' own shape.

    A tenth of sites far below the rest is not beta-shaped, and would fall outside its range.
    """
    logs = np.log([_AUROCS, 1 - _AUROCS])

    def normalised(powers: Array) -> Array:
        return softmax(powers @ logs, axis=-1)

    likelihood = normalised(trials[:, None] * np.column_stack([auroc, 1 - auroc]))
    share = normalised(np.array(_beta_shapes(mean, variance)) - 1)
    for _ in range(_EM_STEPS):
        share = share * ((1 / np.maximum(likelihood @ share, 1e-300)) @ likelihood)
        share /= share.sum()
    low, high = _AUROCS[share.cumsum().searchsorted(_TAILS)]
    return float(low), float(high)


def _beta_shapes(mean: Array, variance: Array) -> tuple[Array, Array]:
    mean = np.clip(mean, 1e-3, 1 - 1e-3)
    size = np.maximum(mean * (1 - mean) / variance - 1, 0.1)
    return size * mean, size * (1 - mean)
