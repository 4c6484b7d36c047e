"""The posterior of each site, against dense linear algebra and known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit, logsumexp, softmax
from scipy.stats import binom, multivariate_normal, norm

from ood_icu.stats import shrinkage
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.shrinkage import BinomialLikelihood, Hyperprior, NormalLikelihood

pytestmark = pytest.mark.filterwarnings("error")
PRIOR = Hyperprior(0.0, 0.3)


def shrink(estimates, prior, region=None):
    return shrinkage.shrink(NormalLikelihood(estimates), prior, region)


@pytest.mark.parametrize("region", [None, np.array([0, 0, 0, 1, 1, 2, 1])])
def test_the_normal_part_is_gaussian_conditioning(monkeypatch, region):
    only_normal = np.full_like(shrinkage._PSEUDO_SITES, 1e-12)
    only_normal[0] = 1
    monkeypatch.setattr(shrinkage, "_PSEUDO_SITES", only_normal)
    monkeypatch.setattr(shrinkage, "_EM_STEPS", 1)
    value = np.array([0.9, 0.5, 0.7, -0.4, 0.1, 0.2, np.nan])
    noise = np.array([0.09, 0.02, 0.3, 0.05, 0.1, 0.04, np.nan])
    same = np.zeros((7, 7)) if region is None else region[:, None] == region
    logs, means = [], []
    for site, regional, log_prior in zip(*shrinkage._grid(0.3, 0.9, region is None), strict=True):
        true = 0.9**2 + regional**2 * same + site**2 * np.eye(7)
        seen = true[:6, :6] + np.diag(noise[:6])
        logs.append(log_prior + multivariate_normal(cov=seen).logpdf(value[:6]))
        means.append(true[:, :6] @ np.linalg.solve(seen, value[:6]))
    found = shrink(Estimates(value, noise), PRIOR, region)
    assert found.mean == approx(softmax(logs) @ np.array(means), abs=1e-6)
    of_null = norm(0.2, np.sqrt(noise[:6])).logpdf(value[:6]).sum()
    assert found.log_bayes_factor(0.2) == approx(logsumexp(logs) - of_null)


def test_a_few_bad_sites_among_many_alike_keep_their_distance():
    random = np.random.default_rng(0)
    true = 1.0 * (np.arange(300) < 30)
    estimates = Estimates(random.normal(true, 0.25), np.full(300, 0.25**2))
    found = shrink(estimates, PRIOR)
    kept = true.var() / (true.var() + 0.25**2)  # what the best normal prior would do
    normal = true.mean() + kept * (estimates.value - true.mean())
    assert np.mean((found.mean - true) ** 2) < 0.6 * np.mean((normal - true) ** 2)


def test_the_regional_share_and_the_ranges_match_the_truth():
    random, region = np.random.default_rng(0), np.arange(1200) % 60
    of_regions = random.normal(0, 0.4, 60)
    true = of_regions[region] + random.normal(0, 0.2, 1200)
    value = np.where(np.arange(1200) < 600, random.normal(true, 0.2), np.nan)
    found = shrink(Estimates(value, np.full(1200, 0.04)), PRIOR, region)
    assert found.regional_share == approx(of_regions.var() / (of_regions.var() + 0.04), abs=0.06)
    inside = (found.quantile(0.05) < true) & (true < found.quantile(0.95))
    assert (inside[:600].mean(), inside[600:].mean()) == approx((0.9, 0.9), abs=0.04)


@given(
    st.lists(st.tuples(st.floats(-30, 30), st.floats(1e-6, 1e3), st.integers(0, 2)), min_size=1),
    st.randoms(),
)
def test_any_sites_give_a_distribution_in_any_order(sites, random):
    value, variance, region = map(np.array, zip(*sites, strict=True))
    order = random.sample(range(len(sites)), len(sites))
    found = shrink(Estimates(value, variance), PRIOR, region)
    shuffled = shrink(Estimates(value[order], variance[order]), PRIOR, region[order])
    assert found.below(1e4) == approx(1)
    assert shuffled.mean == approx(found.mean[order], abs=1e-4)


def counts(events, stays, rate):
    """Each site's count of events, where a level of 0 gives this rate."""
    seen = np.clip(events, 1 / 3, stays - 1 / 3) / stays
    trials, gradient = np.full(len(events), stays), np.ones(len(events))
    return BinomialLikelihood(trials, events / stays, logit(seen) - logit(rate), seen, gradient)


@pytest.mark.parametrize("sd", [0.05, 0.5, 2])
def test_a_counts_posterior_is_that_of_numerical_integration(sd):
    events, level = np.array([0, 1, 4, 40, 200]), np.linspace(-15, 15, 60_001)[:, None]
    joint = binom.pmf(events, 200, expit(logit(0.02) + level)) * norm.pdf(level, 0.2, sd)
    joint /= joint.sum(axis=0)
    mean = (joint * level).sum(axis=0)
    found = counts(events, 200, 0.02).update(np.array(0.2), np.array(sd**2))
    assert found.mean == approx(mean, abs=0.005)
    assert found.variance == approx((joint * (level - mean) ** 2).sum(axis=0), rel=0.02)


@pytest.mark.parametrize("sd", [0, 0.7])
def test_sites_with_an_event_or_none_are_shrunk_to_their_true_mean_risk(sd):
    random = np.random.default_rng(0)
    events = random.binomial(100, expit(logit(0.005) + random.normal(0, sd, 2000)))
    likelihood = counts(events, 100, 0.005)
    risks = shrinkage.shrink(likelihood, PRIOR).mean_of(likelihood.rate)
    assert 100 * risks.sum() == approx(events.sum(), rel=0.02)
