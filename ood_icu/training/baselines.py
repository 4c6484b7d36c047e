"""Fitting and scoring a baseline, which needs neither torch nor Lightning."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load

from ood_icu.config.model import ModelSpec
from ood_icu.data.cohort.features import Feature
from ood_icu.models.baseline import NO_FENCE, Baseline, Examples, Fit, WeightedExamples
from ood_icu.models.logistic import Logistic
from ood_icu.protocol.environments import Rows
from ood_icu.store import files
from ood_icu.training.calibration import Calibration, already_calibrated, calibrate
from ood_icu.training.imputed import SUMMARIES, ImputedCohort, split_kinds
from ood_icu.training.job import Failure, Job
from ood_icu.training.model import RELOAD_STAYS, Epoch, Model, check_reloaded
from ood_icu.training.scaler import Scaler
from ood_icu.training.weighting import obstacle, weighed, weights_at

#: With fewer validation stays than this, a model that needs no stopping is cross-validated in up to
#: `PARTS` parts, so that its calibration does not add more error than it removes.
ENOUGH_TO_CALIBRATE, PARTS = 1000, 5
INTERCEPT = "intercept"


def ready_to_fit(spec: ModelSpec, threads: int) -> Baseline:
    baseline = _build(spec, threads)
    baseline.prepare()
    return baseline


def fit_baseline(
    job: Job, imputed: ImputedCohort, baseline: Baseline, to_store: bool
) -> Model | Failure:
    if imputed.cohort.horizon and (reason := obstacle(job, imputed.cohort)):
        return Failure(reason)
    try:
        model = _fit(job, imputed, baseline)
        rows = job.stays.val[:RELOAD_STAYS]
        summaries = baseline.read(model.scaler.summaries(imputed, rows))
        weights = load(files.array_bytes(model.weights)) if to_store else model.weights
        check_reloaded(
            job.model.name,
            baseline.log_odds(model.weights, summaries),
            baseline_log_odds(replace(model, weights=weights), imputed, rows, baseline.threads),
            "All that it learns must be in its weights, and its scores must not be random.",
        )
        return model
    except Exception as error:
        return Failure.from_error(error)


def _fit(job: Job, imputed: ImputedCohort, baseline: Baseline) -> Model:
    """Fit, validate and calibrate. If it needs no stopping, fit again on all that it may use."""
    given = len(job.stays.train) + len(job.stays.calibration) * (not baseline.needs_stopping)
    job, weight = weighed(job, imputed.cohort)
    stays, labels = job.stays, imputed.labels
    in_domain = np.sort(np.concatenate([stays.train, stays.calibration]))
    used = stays.train if baseline.needs_stopping else in_domain
    scaler = Scaler.fit(imputed, used, job.policy)

    def examples(rows: Rows) -> Examples:
        summaries = replace(scaler.summaries(imputed, rows), policy=job.policy)
        return WeightedExamples.of(baseline.read(summaries), labels[rows], weights_at(weight, rows))

    def log_odds(fit: Fit, rows: Rows) -> NDArray:
        return baseline.log_odds(fit.weights, examples(rows).summaries) if len(rows) else rows

    def refit(rows: Rows) -> Fit:
        return baseline.refit(examples(rows), first, job.seed)

    first = baseline.fit(examples(stays.train), examples(stays.val), job.seed)
    final = first if baseline.needs_stopping else refit(used)
    if baseline.is_calibrated:
        calibration = already_calibrated(log_odds(final, used), weights_at(weight, used))
    else:
        unseen = [(stays.calibration, log_odds(first, stays.calibration))]
        if not baseline.needs_stopping and len(stays.calibration) < ENOUGH_TO_CALIBRATE:
            parts = _cross_validation(used, imputed)
            unseen = [(part, log_odds(refit(rest), part)) for rest, part in parts] or unseen
        rows, raw = (np.concatenate(column) for column in zip(*unseen, strict=True))
        others = np.setdiff1d(in_domain, rows)
        weights = weights_at(weight, rows), weights_at(weight, others)
        calibration = calibrate(
            raw, labels[rows], labels[others], baseline.may_be_certain, *weights
        )

    val_odds = Calibration(floor=calibration.floor).log_odds(log_odds(first, stays.val))
    curve = [Epoch.of(val_odds, labels[stays.val], weight=weights_at(weight, stays.val))]
    sizes = final.parameters, final.rounds, final.rounds
    return Model(job.model, scaler, final.weights, *sizes, curve, given, calibration)


def _cross_validation(rows: Rows, imputed: ImputedCohort) -> Iterator[tuple[Rows, Rows]]:
    """Stays to fit on and stays to score, divided by patient, until enough have been scored."""
    parts = pd.factorize(imputed.patients[rows])[0] % PARTS
    for part in range(min(PARTS, -(-ENOUGH_TO_CALIBRATE * PARTS // len(rows)))):
        rest = rows[parts != part]
        if 0 < imputed.labels[rest].sum() < len(rest):
            yield rest, rows[parts == part]


def baseline_log_odds(model: Model, imputed: ImputedCohort, rows: Rows, threads: int) -> NDArray:
    baseline = _build(model.spec, threads)
    return baseline.log_odds(model.weights, baseline.read(model.scaler.summaries(imputed, rows)))


def coefficients(model: Model, imputed: ImputedCohort) -> Callable[[], pd.DataFrame] | None:
    """What makes a linear model's table of `coefficient` and `per_sd` for each `feature`, which
    most of a study's models are never asked for. None for any other model."""
    if model.spec.is_network:
        return None
    if not (found := (baseline := model.spec.build()).coefficients(model.weights)):
        return None

    def tabulate() -> pd.DataFrame:
        names = model.scaler.summaries(imputed.for_model(model.spec.masks), np.arange(0)).names
        if isinstance(baseline, Logistic):
            return _equation(names, found, baseline, model)
        return pd.DataFrame({"feature": names, "coefficient": found[0], "per_sd": found[1]})

    return tabulate


def _equation(
    names: Sequence[str], found: tuple[NDArray, NDArray], logistic: Logistic, model: Model
) -> pd.DataFrame:
    """With all else that a risk needs: the calibration, the intercept, and how numbers are read."""
    scaler, weights, calibration = model.scaler, model.weights, model.calibration
    masks = [Feature("mask")] * (2 * len(scaler.hourly) * scaler.masks)
    features = [f for f in scaler.hourly for _ in SUMMARIES] + masks + split_kinds(scaler.static)[0]
    per_unit, per_sd = (calibration.slope * each for each in found)
    intercept = calibration.intercept + calibration.slope * logistic.intercept(weights)
    means = [float(f"{mean:.7g}") for mean in weights["mean"]]  # the digits that inputs have
    columns = {
        "coefficient": [*per_unit, intercept],
        "per_sd": per_sd,
        "imputed": [means[i] if f.normal is None else f.normal for i, f in enumerate(features)],
        "valid_low": [f.low for f in features],
        "valid_high": [f.high for f in features],
        "clip_low": np.where(weights["low"] > -NO_FENCE, weights["low"], np.nan),
        "clip_high": np.where(weights["high"] < NO_FENCE, weights["high"], np.nan),
    }
    rows = [f"{INTERCEPT} (an input)" if name == INTERCEPT else name for name in names]
    filled = np.array([*zip_longest(*columns.values())], float)  # a short column ends in NaN
    return pd.DataFrame(
        {"feature": [*rows, INTERCEPT], **dict(zip(columns, filled.T, strict=True))}
    )


def _build(spec: ModelSpec, threads: int) -> Baseline:
    baseline = spec.build()
    baseline.threads = threads
    return baseline
