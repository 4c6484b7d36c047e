"""Random effects, and the corrections that rest on them."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit
from sklearn.metrics import log_loss
from statsmodels.stats.meta_analysis import combine_effects

from benchmarks.simulated.sites import Kind, simulate, slope_of
from ood_icu.audit.meta_analysis import pool
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.config import Tolerance
from ood_icu.stats.intervals import Estimates
from ood_icu.stats.random_effects import AurocEffects, RandomEffects, homogeneity_p

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("kind", [RandomEffects, AurocEffects])
def test_random_effects_agree_with_statsmodels_given_many_sites(kind):
    random = np.random.default_rng(0)
    trials, true = random.integers(50, 800, 300), random.normal(0.8, 0.03, 300)
    estimates = Estimates(random.binomial(trials, true) / trials, 0.16 / trials)
    reference, effects = combine_effects(*estimates, method_re="pm"), kind.of(estimates)
    pooled = effects.pooled()
    assert pooled.mean == approx(reference.mean_effect_re, abs=0.001)
    assert pooled.sd == approx(reference.tau2**0.5, 0.08)
    assert (pooled.new_low, pooled.new_high) == approx((0.74, 0.86), abs=0.015)


def test_homogeneity_is_cochrans_test():
    estimates = Estimates(np.array([0.1, 0.3, 0.2, 0.6]), np.array([0.01, 0.02, 0.01, 0.03]))
    assert homogeneity_p(estimates) == approx(combine_effects(*estimates).test_homogeneity().pvalue)


def test_only_a_site_beyond_the_real_spread_is_unusual():
    far = Kind(distort=lambda logits: logits + 3)
    sites = simulate(0, far, each=1, sizes=np.full(30, 3000), rest=Kind(level_sd=0.4)).sites
    assert list(np.flatnonzero(pool(sites, True)["oe_ratio"].unusual())) == [0]


@pytest.mark.parametrize("sites", [1, 2, 5])
def test_a_large_sites_correction_is_its_own_logistic_regression(sites):
    odd = Kind(distort=lambda logits: 2 * logits + 1)
    study = simulate(0, odd, each=1, sizes=np.full(sites, 120_000))
    label, score = study.label[study.site == 0], study.score[study.site == 0]
    own = sm.Logit(label, sm.add_constant(logit(score))).fit(disp=False).params
    assert np.array(study.posteriors.recalibration)[:, 0] == approx(own, abs=0.01)


@pytest.mark.parametrize("rest", [Kind(level_sd=0.5), slope_of(0.5)], ids=["levels", "slope"])
def test_small_sites_do_better_by_borrowing(rest):
    study = simulate(0, sizes=np.full(200, 300), rest=rest)
    learnt, site = study.evidence(study.tested), study.site[~study.tested]  # on 60 stays each
    label, x = study.label[~study.tested], logit(study.score[~study.tested])
    intercept, slope = SitePosteriors.of(learnt, Tolerance()).recalibration
    pooled = log_loss(label, expit(intercept[site] + slope[site] * x))
    assert pooled < min(log_loss(label, expit(x + shift)) for shift in (0, learnt.intercept[site]))
