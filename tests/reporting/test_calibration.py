"""Smooth calibration curves, against statsmodels and known truth."""

import numpy as np
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit

from benchmarks.simulated.sites import BENDS, MEAN, NORMAL, SD, Kind, simulate
from ood_icu import validate
from ood_icu.reporting.calibration import overall_curve, site_curves


def test_a_large_sites_curve_is_a_spline_regression_on_its_bins():
    bent = Kind(distort=BENDS["too extreme at high risks"])
    found = validate(simulate(0, sizes=np.array([100_000]), rest=bent).predictions())
    bins, (curve,) = found.table("calibration"), site_curves(found.findings).values()
    x = logit(bins["predicted"].to_numpy())
    low, middle, high = x.min() + np.ptp(x) * np.array([0.1, 0.5, 0.9])

    def natural_spline(x):  # as Hastie, Tibshirani and Friedman write it
        d = [((x - k).clip(0) ** 3 - (x - high).clip(0) ** 3) / (high - k) for k in (low, middle)]
        return np.column_stack([x**0, x, d[0] - d[1]])

    counts = np.column_stack([bins["events"], bins["stays"] - bins["events"]])
    fit = sm.GLM(counts, natural_spline(x), sm.families.Binomial()).fit()
    theirs = fit.get_prediction(natural_spline(logit(curve.smooth[:, 0]))).summary_frame()
    assert curve.smooth[:, 1:] == approx(theirs.drop(columns="mean_se").to_numpy(), rel=0.01)


def test_the_range_at_a_new_site_holds_the_sites_true_curves():
    study = simulate(0, sizes=np.full(100, 1500), rest=Kind(level_sd=0.4))
    curve = overall_curve(validate(study.predictions()).findings)
    offsets = study.truth.log_odds[:, :1] - (MEAN + SD * NORMAL[1])
    true = expit(logit(curve["predicted"].to_numpy()) - offsets)
    inside = (curve["new_low"].to_numpy() < true) & (true < curve["new_high"].to_numpy())
    assert 0.92 < inside.mean() < 0.99
    assert (curve["observed_high"] - curve["observed_low"]).max() < 0.05
