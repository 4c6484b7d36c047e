"""Fitting and scoring a baseline, which needs neither torch nor Lightning."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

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
from ood_icu.training.job import Failure, Job, obstacle, weighed
from ood_icu.training.model import RELOAD_STAYS, Epoch, Model, check_reloaded
from ood_icu.training.preprocessing import SUMMARIES, ImputedCohort, Scaler, split_kinds

#: With fewer validation stays than this, a model that needs no stopping is cross-validated in up to
#: `FOLDS` folds, so that its calibration does not add more error than it removes.
ENOUGH_TO_CALIBRATE = 1000
FOLDS = 5
INTERCEPT = "intercept"


def build_baseline(spec: ModelSpec, threads: int) -> Baseline:
    baseline = spec.build()
    baseline.threads = threads
    return baseline


def fit_baseline(
    job: Job, imputed: ImputedCohort, baseline: Baseline, to_store: bool
) -> Model | Failure:
    """The job's calibrated model, which is checked to give the same scores once it is reloaded."""
    reason = imputed.cohort.horizon and obstacle(job, imputed.cohort)
    if reason:
        return Failure(reason)
    try:
        model = _BaselineFitter(job, imputed, baseline).fit()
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


class _BaselineFitter:
    """Fits, validates and calibrates one job's baseline.

    A baseline that needs no stopping is fitted a second time, with the calibration stays added.
    """

    def __init__(self, job: Job, imputed: ImputedCohort, baseline: Baseline) -> None:
        self.imputed, self.baseline = imputed, baseline
        self.train_stays = len(job.stays.train)  # censored stays count here too
        if not baseline.needs_stopping:
            self.train_stays += len(job.stays.calibration)
        self.job, self.weights = weighed(job, imputed.cohort)
        self.is_weighted = (self.weights != 1).any()
        stays = self.job.stays
        self.in_domain = np.sort(np.concatenate([stays.train, stays.calibration]))
        self.final_rows = stays.train if baseline.needs_stopping else self.in_domain
        self.scaler = Scaler.fit(imputed, self.final_rows, job.policy)

    def fit(self) -> Model:
        job, baseline, val = self.job, self.baseline, self.job.stays.val
        first = baseline.fit(self._examples(job.stays.train), self._examples(val), job.seed)
        final = first if baseline.needs_stopping else self._refit(first, self.final_rows)
        if baseline.is_calibrated:
            log_odds = self._log_odds(final, self.final_rows)
            calibration = already_calibrated(log_odds, self.weights[self.final_rows])
        else:
            calibration = self._calibrate(first)
        val_log_odds = Calibration(floor=calibration.floor).log_odds(self._log_odds(first, val))
        return Model(
            job.model,
            self.scaler,
            final.weights,
            final.parameters,
            epochs=final.rounds,
            best_epoch=final.rounds,
            curve=[Epoch.of(val_log_odds, self.imputed.labels[val], weight=self.weights[val])],
            train_stays=self.train_stays,
            calibration=calibration,
        )

    def _calibrate(self, first: Fit) -> Calibration:
        """The calibration, from scores of stays that the scoring fit did not learn from."""
        rows, labels = self.job.stays.calibration, self.imputed.labels
        raw = self._log_odds(first, rows)
        if not self.baseline.needs_stopping and len(rows) < ENOUGH_TO_CALIBRATE:
            folds = list(_cross_validation(self.in_domain, self.imputed))
            if folds:
                rows = np.concatenate([held_out for _, held_out in folds])
                raw = np.concatenate(
                    [self._log_odds(self._refit(first, rest), held_out) for rest, held_out in folds]
                )
        others = np.setdiff1d(self.in_domain, rows)
        weights = self.weights[rows], self.weights[others]
        return calibrate(raw, labels[rows], labels[others], self.baseline.may_be_certain, *weights)

    def _examples(self, rows: Rows) -> Examples:
        summaries = replace(self.scaler.summaries(self.imputed, rows), policy=self.job.policy)
        # With no censoring a baseline gets no weights, as some estimators cannot take any.
        weights = self.weights[rows] if self.is_weighted else None
        labels = self.imputed.labels[rows]
        return WeightedExamples.of(self.baseline.read(summaries), labels, weights)

    def _refit(self, first: Fit, rows: Rows) -> Fit:
        return self.baseline.refit(self._examples(rows), first, self.job.seed)

    def _log_odds(self, fit: Fit, rows: Rows) -> NDArray:
        if len(rows) == 0:
            return np.empty(0)
        return self.baseline.log_odds(fit.weights, self._examples(rows).summaries)


def _cross_validation(rows: Rows, imputed: ImputedCohort) -> Iterator[tuple[Rows, Rows]]:
    """Stays to fit on and stays to score, divided by patient, until enough have been scored."""
    folds = pd.factorize(imputed.patients[rows])[0] % FOLDS
    for fold in range(min(FOLDS, math.ceil(ENOUGH_TO_CALIBRATE * FOLDS / len(rows)))):
        rest = rows[folds != fold]
        if 0 < imputed.labels[rest].sum() < len(rest):
            yield rest, rows[folds == fold]


def baseline_log_odds(model: Model, imputed: ImputedCohort, rows: Rows, threads: int) -> NDArray:
    baseline = build_baseline(model.spec, threads)
    return baseline.log_odds(model.weights, baseline.read(model.scaler.summaries(imputed, rows)))


def coefficients(model: Model, imputed: ImputedCohort) -> Callable[[], pd.DataFrame] | None:
    """A function that tabulates a linear model's `coefficient` and `per_sd` for each `feature`.

    The table is put off since most of a study's models never show it. None if it is not linear.
    """
    if model.spec.is_network:
        return None
    baseline = model.spec.build()
    log_odds_ratios = baseline.coefficients(model.weights)
    if not log_odds_ratios:
        return None
    per_unit, per_sd = log_odds_ratios

    def tabulate() -> pd.DataFrame:
        names = model.scaler.summaries(imputed.for_model(model.spec.masks), np.arange(0)).names
        if isinstance(baseline, Logistic):
            return _equation(model, names, per_unit, per_sd, baseline.intercept(model.weights))
        return pd.DataFrame({"feature": names, "coefficient": per_unit, "per_sd": per_sd})

    return tabulate


def _equation(
    model: Model, names: Sequence[str], per_unit: NDArray, per_sd: NDArray, intercept: float
) -> pd.DataFrame:
    """A logistic model's calibrated coefficients and intercept, and how it reads each number."""
    scaler, weights, slope = model.scaler, model.weights, model.calibration.slope
    features = [feature for feature in scaler.hourly for _ in SUMMARIES]
    if scaler.masks:
        features += [Feature("mask")] * (2 * len(scaler.hourly))
    features += split_kinds(scaler.static)[0]
    means = [float(f"{mean:.7g}") for mean in weights["mean"]]  # the digits that inputs have
    rows = [f"{INTERCEPT} (an input)" if name == INTERCEPT else name for name in names]
    columns = {
        "coefficient": [*(slope * per_unit), model.calibration.intercept + slope * intercept],
        "per_sd": slope * per_sd,
        "imputed": [means[i] if f.normal is None else f.normal for i, f in enumerate(features)],
        "valid_low": [feature.low for feature in features],
        "valid_high": [feature.high for feature in features],
        "clip_low": np.where(weights["low"] > -NO_FENCE, weights["low"], np.nan),
        "clip_high": np.where(weights["high"] < NO_FENCE, weights["high"], np.nan),
    }
    numbers = {name: pd.Series(values, dtype=float) for name, values in columns.items()}
    return pd.DataFrame({"feature": [*rows, INTERCEPT]}).assign(**numbers)  # short ones end in NaN
