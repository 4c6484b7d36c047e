import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit
from scipy.stats import chi2, moment
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

from benchmarks.simulated_sites import fidelity_for, simulate, stays, true_tally
from ood_icu.stats.drop import ChanceDrop, Moments
from ood_icu.stats.heterogeneity import random_effects, sites_differ
from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import Tally
from ood_icu.stats.verdicts import Contrast, q_values


def contrast(*sites, home):
    return Contrast([Sample.of(*site) for site in sites], [Sample.of(*home)] * len(sites))


def drawn_aurocs(population, events, others, draws, random):
    shares = (side / side.sum() for side in (population.events, population.others))
    counts = (
        random.multinomial(n, p, draws) for n, p in zip((events, others), shares, strict=True)
    )
    return Tally(*counts).auroc


@pytest.mark.parametrize(("events", "others"), [(8, 70), (20, 20)])
def test_the_null_distribution_matches_brute_force(events, others):
    fine = true_tally()
    population = Tally(fine.events.reshape(20, -1).sum(1), fine.others.reshape(20, -1).sum(1))
    aurocs = drawn_aurocs(population, events, others, 200_000, np.random.default_rng(0))
    moments, sizes = Moments.of(population), (np.array(events), np.array(others))
    assert moments.variance(*sizes) == approx(aurocs.var(), 0.02)
    assert moments.third_cumulant(*sizes) == approx(moment(aurocs, 3), 0.15)
    limit = ChanceDrop.of(population, sizes, (np.array(1e9), np.array(1e9))).limit(0.001)
    assert 0.0004 < np.mean(population.auroc - aurocs > limit) < 0.0013


def test_a_small_in_domain_sample_weakens_the_evidence():
    random = np.random.default_rng(0)
    site, (label, score) = stays(1000, random, fidelity=0.6), stays(200, random)
    small, large = (contrast(site, home=(label.repeat(n), score.repeat(n))) for n in (1, 50))
    assert small.drop == approx(large.drop)
    assert large.p_value < small.p_value / 100


def test_the_detectable_drop_is_found_four_times_in_five():
    random = np.random.default_rng(0)
    home = stays(50_000, random)
    null = contrast(*[stays(400, random) for _ in range(100)], home=home)
    true = null.home_auroc[0] - np.median(null.discrimination().detectable_drop)
    shifted = contrast(*[stays(400, random, fidelity_for(true)) for _ in range(500)], home=home)
    assert np.mean(shifted.p_value < null.strictest_level) == approx(0.8, abs=0.06)


def test_each_kind_of_site_gets_its_verdicts():
    study = simulate(0, "degraded", "narrow", "inflated", sizes=np.full(4, 3000), planted=1)
    home = Sample.of(*stays(20_000, np.random.default_rng(1)))
    found = Contrast(study.samples(), [home] * 4)
    assert dict(zip(study.kind, found.discrimination().verdict, strict=True)) == {
        "degraded": "worse_discrimination",
        "narrow": "narrow_scores",
        "inflated": "no_evidence",
        "unchanged": "no_evidence",
    }
    assert dict(zip(study.kind, found.calibration().verdict, strict=True)) == {
        "degraded": "no_evidence",
        "narrow": "no_evidence",
        "inflated": "overpredicts",
        "unchanged": "no_evidence",
    }
    lacking = found.discrimination(lacks_inputs=True).verdict == "missing_inputs"
    assert set(study.kind[lacking]) == {"degraded", "narrow"}


def test_expected_is_the_concordance_under_the_true_risks():
    random = np.random.default_rng(0)
    label, risk = stays(100_000, random)
    own = expit(random.normal(-2.3, 0.75, 60))
    weight = np.outer(own, 1 - own) * (1 - np.eye(60))
    concordance = (weight * (own[:, None] > own)).sum() / weight.sum()
    distorted = contrast((own > 0.2, 50 * own**3), home=(label, 50 * risk**3))
    assert distorted.discrimination().expected == approx(concordance, abs=0.005)


def test_the_calibration_test_agrees_with_logistic_regression():
    random = np.random.default_rng(0)
    home, (label, risk) = stays(4000, random), stays(4000, random)
    site = label, expit(logit(risk) + 0.25)
    labels, scores = np.append(home[0], site[0]), np.append(home[1], site[1])
    design = sm.add_constant(np.column_stack([logit(scores), np.repeat([0, 1], 4000)]))
    apart, common = (sm.Logit(labels, design[:, :k]).fit(disp=False).llf for k in (3, 2))
    found = contrast(site, home=home).calibration()
    assert chi2.isf(found.p_value, 1) == approx(2 * (apart - common), 0.1)


def test_a_site_with_no_events_can_still_overpredict():
    random = np.random.default_rng(0)
    quiet = [(np.zeros(size), stays(size, random)[1]) for size in (300, 15)]
    found = contrast(*quiet, home=stays(5000, random))
    assert list(found.discrimination().verdict) == ["too_few_events"] * 2
    assert list(found.calibration().verdict) == ["overpredicts", "too_few_events"]


def test_q_values_equal_statsmodels_and_skip_untested_sites():
    p_value = np.random.default_rng(0).random(30) ** 3
    found = q_values(np.append(p_value, np.nan))
    assert found[:-1] == approx(multipletests(p_value, method="fdr_bh")[1])
    assert np.isnan(found[-1])


def test_heterogeneity_is_cochrans_q_in_large_samples():
    found = simulate(0, sizes=np.array([4000, 8000, 16000, 32000])).as_audit()
    pool = found.in_domain[0].pool.sample
    variance = pool.auroc_variance * pool.events / found.site.sizes[0]
    reference = combine_effects(found.site_auroc, variance).test_homogeneity()
    assert sites_differ(found).q == approx(reference.statistic, 0.05)


def test_random_effects_agree_with_statsmodels_given_many_sites():
    random = np.random.default_rng(0)
    trials, true = random.integers(50, 800, 300), random.normal(0.8, 0.03, 300)
    auroc = random.binomial(trials, true) / trials
    reference = combine_effects(auroc, 0.16 / trials, method_re="pm")
    effects, shrunken = random_effects(auroc, trials)
    assert effects.mean == approx(reference.mean_effect_re, abs=0.001)
    assert effects.sd == approx(reference.tau2**0.5, 0.08)
    assert (effects.new_low, effects.new_high) == approx((0.74, 0.86), abs=0.015)
    assert np.std(shrunken - true) < 0.85 * np.std(auroc - true)
