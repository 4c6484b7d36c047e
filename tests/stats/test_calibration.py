import numpy as np
import statsmodels.api as sm
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, logit

from benchmarks.simulated.sites import stays
from ood_icu.stats.regression import recalibration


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


@given(st.integers(0, 10**6), st.integers(1, 300), st.floats(-2, 3), st.floats(0.1, 9))
def test_recalibration_is_the_mode_that_a_general_optimiser_finds(seed, count, slope, spread):
    random = np.random.default_rng(seed)
    x = random.normal(-2, spread, count).clip(-15, 15)
    label = random.random(count) < expit(slope * x)

    def cost(line):
        fitted, prior = line[0] + line[1] * x, line[0] ** 2 / 8 + 4 * (line[1] - np.log(line[1]))
        return np.logaddexp(0, fitted).sum() - fitted @ label + prior

    best = minimize(cost, [0, 1], bounds=[(None, None), (1e-6, None)], tol=1e-12)
    assert cost(recalibration(label, expit(x))) <= best.fun + 1e-6
