"""Any scikit-learn classifier or pipeline as a model."""

import inspect
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut, LeavePGroupsOut, check_cv
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from ood_icu.errors import UserError
from ood_icu.models.baseline import Baseline, Examples, Fit, StaySummaries
from ood_icu.models.scikit_frame import Layout, layouts, refuse_lost_columns
from ood_icu.models.scikit_parts import WRAPPERS, library, parts
from ood_icu.models.scikit_storage import Fitted, load
from ood_icu.models.scikit_weights import OF_VALIDATION, fit_weighted, without_weights

#: The boosters' options that stop on validation stays.
STOPPING = ("early_stopping_rounds", "early_stopping_round", "od_wait", "use_best_model")


class ScikitLearn(Baseline):
    """`estimator` is an unfitted classifier, or its config. `parameters` go to its `set_params`."""

    needs_stopping = False
    may_be_certain = True

    def __init__(self, estimator: Any, **parameters: Any) -> None:
        self.estimator, self.parameters = estimator, parameters

    def prepare(self) -> None:
        self.needs_stopping = any(map(_stops_early, parts(self.unfitted(0))))

    def cannot_weigh(self) -> str | None:
        estimator = self.unfitted(0)
        if any(_stops_early(p) and library(p) not in OF_VALIDATION for p in parts(estimator)):
            return "CatBoost's early stopping"
        return without_weights(estimator)

    def read(self, summaries: StaySummaries) -> StaySummaries:
        return summaries

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        errors = []
        for layout in layouts(self.unfitted(seed), train.summaries):
            try:
                return Fit(Fitted(self._fitted(layout, train, val, seed), layout), 1, None)
            except (ValueError, TypeError) as error:  # as text gives, or NaN
                errors.append(error)
        raise errors[0]

    def refit(self, stays: Examples, first: Fit, seed: int) -> Fit:
        return self.fit(stays, stays, seed)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: StaySummaries) -> NDArray:
        estimator, layout = weights.parts if isinstance(weights, Fitted) else load(weights)
        frame = layout.frame(summaries)
        if hasattr(estimator, "predict_proba"):
            return logit(np.asarray(estimator.predict_proba(frame), float)[:, 1])
        return np.asarray(estimator.decision_function(frame), float)

    def unfitted(self, seed: int) -> Any:
        """A new estimator, with `seed` and the limit on threads wherever the user has set none."""
        estimator = self.estimator
        try:
            if isinstance(estimator, Mapping):
                estimator = instantiate(estimator, _convert_="all")
            # `clone` refuses CatBoost with a list among its options.
            has_catboost = "catboost" in map(library, parts(estimator))
            estimator = deepcopy(estimator) if has_catboost else clone(estimator)
            estimator.set_params(**deepcopy(self.parameters))
        except (InstantiationException, RuntimeError, TypeError, ValueError) as error:
            cause = str(error.__cause__ or error).rstrip(".")[:200]
            raise UserError(f"Cannot build the model: {cause}. Check model.* and tune.*.") from None
        for part in parts(estimator):
            _set_defaults(part, seed, self.threads)
        return estimator

    def _fitted(self, layout: Layout, train: Examples, val: Examples, seed: int) -> Any:
        estimator, frame = self.unfitted(seed), layout.frame(train.summaries)
        labels = pd.Series(train.labels, dtype=int)
        _split_by_patient(estimator, train.summaries.patients)
        if self.needs_stopping or train.case_weights is not None:
            stop_on = val._replace(summaries=layout.frame(val.summaries))
            weights = train.case_weights, val.case_weights
            _fit_last_step(
                estimator, frame, labels, stop_on if self.needs_stopping else None, weights
            )
        else:
            estimator.fit(frame, labels)
        for splitter in parts(estimator, ByPatient):
            splitter.patients = np.arange(0)  # they are not to be stored
        if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
            raise UserError(
                f"{type(estimator).__name__} has neither predict_proba nor decision_function. "
                "Give a classifier."
            )
        refuse_lost_columns(estimator, frame)
        return estimator


def _set_defaults(part: Any, seed: int, threads: int) -> None:
    if library(part) == "catboost":
        given = part.get_params().keys()
        for name, value, *other_names in (
            ("random_seed", seed, "random_state"),
            ("allow_writing_files", False, "train_dir"),
            ("verbose", False, "silent", "logging_level"),
            ("thread_count", threads),
        ):
            if given.isdisjoint([name, *other_names]):
                part.set_params(**{name: value})
    elif getattr(part, "random_state", 0) is None and not isinstance(part, type):
        part.random_state = seed
    if library(part) == "lightgbm" and part.n_jobs is None:  # it would count the machine's cores
        part.n_jobs = threads


def _stops_early(part: Any) -> bool:
    if library(part) not in ("xgboost", "lightgbm", "catboost"):
        return False
    options = part.get_params()
    callbacks = (type(callback).__name__ for callback in options.get("callbacks") or ())
    return any(map(options.get, STOPPING)) or "EarlyStopping" in callbacks


def _fit_last_step(
    estimator: Any, train: Any, labels: Any, val: Examples | None, weights: tuple[Any, Any]
) -> None:
    """A pipeline's last step gets the `weights` of both sets, and a booster there stops on `val`,
    once that has passed the steps before it."""
    if isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            before = estimator[:-1]
            train = before.fit_transform(train, labels)
            val = val and val._replace(summaries=before.transform(val.summaries))
            estimator.steps[:-1] = before.steps
        return _fit_last_step(estimator[-1], train, labels, val, weights)
    stopping = _stopping(estimator, val, weights[1]) if val else {}
    if weights[0] is not None:
        return fit_weighted(estimator, train, labels, weights[0], **stopping)
    estimator.fit(train, labels, **stopping)
    return None


def _stopping(estimator: Any, val: Examples, weights: NDArray | None) -> dict[str, Any]:
    """The arguments of `fit` that stop its booster."""
    booster = estimator
    while isinstance(booster, WRAPPERS):
        booster = booster.estimator
    if not _stops_early(booster):
        raise UserError(
            f"The validation stays cannot reach the booster inside {type(estimator).__name__}, so "
            "it cannot stop early. Make it the last step of the outermost pipeline, and search "
            "with tune.*; or fix its number of trees."
        )
    quiet = {"verbose": False} if library(booster) == "xgboost" else {}
    weighted = {} if weights is None else {OF_VALIDATION[str(library(booster))]: [weights]}
    if "eval_X" in inspect.signature(booster.fit).parameters:  # LightGBM from 4.7
        return {"eval_X": (val[0],), "eval_y": (val[1],), **weighted}
    return {"eval_set": [tuple(val)], **quiet, **weighted}


class ByPatient:
    """A splitter that keeps each patient's stays together, with no need to be passed `groups`."""

    def __init__(self, splitter: Any, patients: NDArray) -> None:
        self.splitter, self.patients = splitter, patients

    def __sklearn_clone__(self) -> Self:
        return self

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.splitter.get_n_splits() if X is None else len(list(self.split(X, y)))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[NDArray, NDArray]]:
        patients = self._patients_of(X, y)
        if _needs_groups(self.splitter):
            yield from self.splitter.split(X, y, patients)
            return
        codes = pd.factorize(patients)[0]
        labels = pd.Series(np.ravel(y)).groupby(codes).max().to_numpy()
        for train, test in self.splitter.split(labels, labels):
            yield np.flatnonzero(np.isin(codes, train)), np.flatnonzero(np.isin(codes, test))

    def _patients_of(self, X: Any, y: Any) -> NDArray:
        """Inside another cross-validation these are some of the stays, told by their index."""
        if len(y) == len(self.patients):
            return self.patients
        for table in y, X:
            is_indexed = isinstance(table, pd.Series | pd.DataFrame)
            if is_indexed and table.index.isin(range(len(self.patients))).all():
                return self.patients[table.index]
        return np.arange(len(y))


def _split_by_patient(estimator: Any, patients: NDArray) -> None:
    """Replace each `cv` that asks for groups, or that would divide a patient's stays."""
    repeats = len(np.unique(patients)) < len(patients)
    for part in [part for part in parts(estimator) if library(part) and hasattr(part, "cv")]:
        is_count = isinstance(part.cv, int | None) and not isinstance(part, TargetEncoder)
        if isinstance(part.cv, LeaveOneGroupOut | LeavePGroupsOut):
            raise UserError(
                f"The groups that {type(part).__name__} gets are the patients, so "
                f"{type(part.cv).__name__} would fit once for each. Use GroupKFold."
            )
        if (is_count or hasattr(part.cv, "get_n_splits")) and (repeats or _needs_groups(part.cv)):
            part.cv = ByPatient(check_cv(part.cv, [0, 1], classifier=True), patients)


def _needs_groups(splitter: Any) -> bool:
    routing = getattr(splitter, "get_metadata_routing", None)
    return bool(routing and routing().consumes("split", ["groups"]))
