import numpy as np
import statsmodels.api as sm
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit

from benchmarks.simulated_sites import stays
from ood_icu.stats.calibration import recalibration


def recalibrated(score, intercept, slope):
    return expit(intercept + slope * logit(score))


def test_recalibration_is_logistic_regression_given_enough_stays():
    label, risk = stays(20_000, np.random.default_rng(0))
    score = expit(1.5 * logit(risk) + 2)
    reference = sm.Logit(label, sm.add_constant(logit(score))).fit(disp=False).params
    assert recalibration(label, score) == approx(reference, abs=0.005)
    assert recalibrated(score, *recalibration(label, score)).sum() == approx(label.sum(), abs=1)


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1)), max_size=25))
@example([(False, 0.2)] * 25)
@example([(False, 0.1)] * 20 + [(True, 0.9)] * 5)
@example([(False, 1.0)] * 200 + [(True, 0.0)] * 50)
def test_recalibration_stays_finite_and_keeps_the_order(rows):
    intercept, slope = recalibration([label for label, _ in rows], [score for _, score in rows])
    corrected = recalibrated([0.05, 0.2, 0.6], intercept, slope)
    assert 0 < corrected[0] < corrected[1] < corrected[2] < 1


def test_no_stays_change_nothing():
    assert recalibration([], []) == approx((0, 1))
