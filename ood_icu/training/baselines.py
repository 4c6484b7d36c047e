"""Fitting and scoring a baseline, which needs neither torch nor Lightning."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.models.baseline import Baseline, Examples
from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import Rows
from ood_icu.training.calibration import already_calibrated, calibrate
from ood_icu.training.history import Epoch
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Failure, Job
from ood_icu.training.model import Model
from ood_icu.training.scaler import Scaler


def fit_baseline(job: Job, imputed: ImputedCohort, threads: int) -> Model | Failure:
    try:
        return _fit(job, imputed, _build(job.model, threads))
    except Exception as error:
        return Failure.from_error(error)


def _fit(job: Job, imputed: ImputedCohort, baseline: Baseline) -> Model:
    """Fit, validate and calibrate. If it needs no stopping, fit again on all that it may use."""
    stays, labels = job.stays, imputed.labels
    used = stays.train
    if not baseline.needs_stopping:
        used = np.sort(np.concatenate([stays.train, stays.calibration]))
    scaler = Scaler.fit(imputed, used, job.min_patients)

    def examples(rows: Rows) -> Examples:
        return Examples(baseline.read(scaler.summaries(imputed, rows)), labels[rows])

    def log_odds(rows: Rows) -> NDArray:
        return baseline.log_odds(fit.weights, examples(rows).summaries) if len(rows) else rows

    fit = baseline.fit(examples(stays.train), examples(stays.val), job.seed)
    val_odds = log_odds(stays.val)
    calibration = None
    if not baseline.is_calibrated:
        odds = val_odds if stays.calibration is stays.val else log_odds(stays.calibration)
        known = labels[stays.calibration], labels[stays.train]
        calibration = calibrate(odds, *known, baseline.may_be_certain)
        val_odds = replace(calibration, intercept=0, slope=1).log_odds(val_odds)  # none infinite
    if not baseline.needs_stopping:
        fit = baseline.refit(examples(used), fit, job.seed)

    curve = [Epoch.of(val_odds, labels[stays.val])]
    sizes = fit.parameters, fit.rounds, fit.rounds
    calibration = calibration or already_calibrated(log_odds(used))
    return Model(job.model, scaler, fit.weights, *sizes, curve, len(used), calibration)


def baseline_log_odds(model: Model, imputed: ImputedCohort, rows: Rows, threads: int) -> NDArray:
    baseline = _build(model.spec, threads)
    return baseline.log_odds(model.weights, baseline.read(model.scaler.summaries(imputed, rows)))


def coefficients(model: Model, imputed: ImputedCohort) -> pd.DataFrame | None:
    """A linear model's `coefficient` and `per_sd` for each `feature`. None for any other model."""
    if model.spec.is_network or not (found := model.spec.build().coefficients(model.weights)):
        return None
    names = model.scaler.summaries(imputed.for_model(model.spec.masks), np.arange(0)).names
    return pd.DataFrame({"feature": names, "coefficient": found[0], "per_sd": found[1]})


def _build(spec: ModelSpec, threads: int) -> Baseline:
    baseline = spec.build()
    baseline.threads = threads
    return baseline
