"""Every site's numbers, found at once, against each site's found alone by another library."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit, ndtr
from scipy.stats import poisson_binom
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.simulated.sites import simulate, stays
from benchmarks.simulated.worlds import World
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import oe_interval
from ood_icu.stats.stays import Stays

pytestmark = pytest.mark.filterwarnings("error")

STUDY = simulate(0, "degraded", "inflated", "narrow", each=1, sizes=np.array([900, 300, 2000, 500]))
rows = st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.integers(0, 6)), max_size=60)


def evidence(label, score, patient=None):
    return Evidence.of(Stays.of(label, score, patient), probabilities=True)


@pytest.mark.parametrize("site", range(4))
def test_intercept_slope_and_bend_equal_statsmodels(site):
    label, x = STUDY.label[STUDY.site == site], logit(STUDY.score[STUDY.site == site])
    found = STUDY.sites.row(site)
    level = sm.GLM(label, np.ones_like(x), sm.families.Binomial(), offset=x).fit()
    line = sm.Logit(label, sm.add_constant(x)).fit(disp=False)
    curve = sm.Logit(label, np.vander(x, 3)).fit(disp=False)
    assert found["intercept"] == approx(level.params[0])
    assert level.bse[0] * 0.9999 <= found["intercept_error"] <= level.bse[0] * 1.2
    assert (found["slope"], found["slope_error"]) == approx((line.params[1], line.bse[1]), 1e-5)
    assert found["quadratic"] == approx(curve.params[0], abs=curve.bse[0] / 2)
    assert found["slope_z"] ** 2 == approx(2 * (line.llf - level.llf), rel=0.05, abs=0.4)


@given(rows)
def test_every_groups_auroc_and_its_variance_are_those_of_the_group_alone(table):
    group, label, score = np.array(table, int).reshape(-1, 3).T
    grouped = Stays.of(label, score, None, group, 3)
    auroc = grouped.auroc
    for code in range(3):
        own = group == code
        if len(set(label[own])) < 2:
            assert np.isnan(auroc[code])
            continue
        assert auroc[code] == approx(roc_auc_score(label[own], score[own]))
        assert grouped.auprc[code] == approx(average_precision_score(label[own], score[own]))
        variance = Stays.of(label[own], score[own]).auroc_variance.item()
        assert grouped.auroc_variance[code] == approx(variance, abs=1e-12)


@pytest.mark.parametrize("events", [0, 1, 3, 20, 25])
def test_the_level_test_agrees_with_the_exact_one_far_into_its_tails(events):
    risk = stays(100, np.random.default_rng(0))[1]
    exact = poisson_binom(risk)
    tail = min(exact.cdf(events), exact.sf(events - 1)) - exact.pmf(events) / 2  # the mid-p
    label = risk.argsort().argsort() >= 100 - events  # separated, so that no line is fitted
    assert tail < 0.02
    assert 0.5 < ndtr(-abs(evidence(label, risk).intercept_z[0])) / tail < 2.5


def test_a_few_scores_of_exactly_0_and_1_do_not_move_the_slope():
    label, risk = stays(3000, np.random.default_rng(0))
    score = expit(1.5 * logit(risk) + 1)
    votes = np.select([score < 0.002, score > 0.97], [0.0, 1.0], score)
    assert (label & (votes == 0)).any()
    assert evidence(label, votes).slope == approx(1 / 1.5, abs=0.06)


def test_separated_classes_have_no_slope():
    assert np.isnan(evidence([0] * 20 + [1] * 20, np.linspace(0.1, 0.9, 40)).slope)


def test_copies_of_a_stay_add_no_evidence():
    label, score = stays(400, np.random.default_rng(0))
    once = evidence(label, score).row(0)
    thrice = evidence(label.repeat(3), score.repeat(3), np.arange(400).repeat(3)).row(0)
    for name in ("patients", "intercept_error", "intercept_z", "slope_error", "slope_z"):
        assert thrice[name] == approx(once[name], 1e-3)


def test_a_few_patients_scored_hourly_seldom_show_a_steep_slope_by_luck():
    sites = 8000
    ones = np.ones(sites)
    world = World("hourly", 0.35, np.full(sites, 35), None, -0.7 * ones, 1.15, 0 * ones, ones)
    rows = world.stays(np.random.default_rng(0))
    hourly = Stays.of(rows["onset"].notna(), rows["score"], rows["stay"], rows["site"], sites)
    slope_z = Evidence.of(hourly, probabilities=True).slope_z
    assert np.mean(slope_z > 3) <= ndtr(-3)


def test_one_patients_five_events_are_not_enough():
    patient = np.append(np.zeros(5), np.arange(1, 40))
    assert evidence(patient == 0, np.linspace(0.1, 0.9, 44), patient).enough == 0


@pytest.mark.parametrize(("events", "stays_"), [(0, 100), (7, 100), (19, 20)])
def test_with_equal_scores_observed_over_expected_has_jeffreys_interval(events, stays_):
    found = oe_interval(evidence(np.arange(stays_) < events, np.full(stays_, 0.5))).at(0)
    low, high = sm.stats.proportion_confint(events, stays_, method="jeffreys")
    assert found == approx((2 * events / stays_, 2 * low * (events > 0), 2 * high), 1e-6)


def test_rows_and_evidence_are_each_others_reverse():
    again = Evidence.from_rows(STUDY.sites.row(site) for site in range(4))
    np.testing.assert_equal(vars(again), vars(STUDY.sites))
