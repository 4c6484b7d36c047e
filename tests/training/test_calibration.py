"""Calibration against simulation with known truth, and against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from ood_icu.training.calibration import already_calibrated, calibrate
from ood_icu.training.model import auroc_or_none


def stays(rng, count):
    """True log odds, which allow an AUROC of about 0.83, and labels."""
    truth = rng.normal(-2.4, 1.5, count)
    return truth, (rng.random(count) < expit(truth)).astype(np.int8)


def test_with_many_stays_it_is_platts_regression():
    truth, labels = stays(np.random.default_rng(0), 50_000)
    raw = 1 + truth / 0.6
    ours, theirs = (
        calibrate(raw, labels, labels[:0]),
        sm.Logit(labels, sm.add_constant(raw)).fit(disp=0),
    )
    np.testing.assert_allclose([ours.intercept, ours.slope], theirs.params, rtol=2e-3)
    assert ours.slope_error == pytest.approx(theirs.bse[1] / theirs.params[1], rel=0.01)
    calibrated = already_calibrated(truth, np.ones(len(truth)))
    assert calibrated.slope_error == pytest.approx(ours.slope_error, rel=0.05)


@pytest.mark.parametrize("validation", [300, 1200])
def test_the_errors_that_it_reports_are_the_errors_that_it_makes(validation):
    rng = np.random.default_rng(1)
    population = stays(rng, 20_000)[0]
    rate = expit(np.random.default_rng(2).normal(-2.4, 1.5, 10**6)).mean()
    trials = []
    offset = rate - expit(population).mean()  # of this sample from the whole population
    for _ in range(400):
        truth, labels = stays(rng, validation)
        fitted = calibrate(1 + truth / 0.8, labels, training_labels=stays(rng, 7 * validation)[1])
        risks = fitted.probability(1 + population / 0.8)
        level = (risks.mean() + offset - rate) / np.mean(risks * (1 - risks))
        trials.append((level, np.log(fitted.slope / 0.8), fitted.level_error, fitted.slope_error))
    level, slope, level_error, slope_error = np.transpose(trials)
    assert np.sqrt(np.mean(level**2)) == pytest.approx(level_error.mean(), rel=0.15)
    assert np.sqrt(np.mean(slope**2)) == pytest.approx(slope_error.mean(), rel=0.15)
    from_validation_alone = (validation * np.mean(expit(population) * expit(-population))) ** -0.5
    assert level.std() < 0.7 * from_validation_alone


@given(
    st.lists(st.tuples(st.sampled_from([0, 1e-9, 0.1, 0.5, 0.9, 1]), st.booleans()), max_size=30)
)
def test_any_validation_stays_give_a_finite_map_that_keeps_the_order(rows):
    scores, labels = np.array(rows).reshape(-1, 2).T
    fitted = calibrate(logit(scores), labels, np.array([0, 0, 0, 1]), may_be_certain=True)
    mapped = fitted.log_odds(logit([0, 0.01, 0.5, 0.99, 1]))
    assert np.isfinite([*mapped, fitted.level_error, fitted.slope_error]).all()
    assert (np.diff(mapped) > 0).all()


def test_the_auroc_that_training_stops_on_is_scikit_learns():
    truth, labels = stays(np.random.default_rng(0), 500)
    assert auroc_or_none(truth.round(), labels) == pytest.approx(
        roc_auc_score(labels, truth.round())
    )
