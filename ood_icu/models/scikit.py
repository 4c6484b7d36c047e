"""Any scikit-learn classifier or pipeline as a model, with early stopping and case weights."""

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
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneGroupOut, LeavePGroupsOut, check_cv
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from ood_icu.errors import UserError
from ood_icu.models.baseline import (
    OPENMP_LIMIT,
    Baseline,
    Examples,
    Fit,
    StaySummaries,
    WeightedExamples,
)
from ood_icu.models.scikit_frame import (
    WRAPPERS,
    Layout,
    layouts,
    library,
    parts,
    refuse_lost_columns,
)
from ood_icu.models.scikit_storage import Fitted, load

#: The boosters' options that stop on validation stays.
STOPPING = ("early_stopping_rounds", "early_stopping_round", "od_wait", "use_best_model")
#: What each booster calls the weights of the stays that it stops on. CatBoost has no such argument.
VALIDATION_WEIGHTS = {"xgboost": "sample_weight_eval_set", "lightgbm": "eval_sample_weight"}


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
        if any(_stops_early(p) and library(p) not in VALIDATION_WEIGHTS for p in parts(estimator)):
            return "CatBoost's early stopping"
        return _unweighted_part(estimator)

    def read(self, summaries: StaySummaries) -> StaySummaries:
        return summaries

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        errors = []
        for layout in layouts(self.unfitted(seed), train.summaries):
            try:
                return Fit(Fitted(self._fitted(layout, train, val, seed), layout), 1, None)
            except (ValueError, TypeError) as error:  # raised by text or NaN that it cannot take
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
        estimator = self.unfitted(seed)
        frame, labels = layout.frame(train.summaries), pd.Series(train.labels, dtype=int)
        _split_by_patient(estimator, train.summaries.patients)
        if self.needs_stopping:
            val = WeightedExamples.of(layout.frame(val.summaries), val.labels, val.case_weights)
            _fit_last_step(estimator, frame, labels, train.case_weights, val)
        elif train.case_weights is not None:
            _fit_last_step(estimator, frame, labels, train.case_weights, None)
        else:
            estimator.fit(frame, labels)
        for splitter in parts(estimator, ByPatient):
            splitter.patients = np.arange(0)  # patients' codes must not be stored with the model
        if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
            raise UserError(
                f"{type(estimator).__name__} has neither predict_proba nor decision_function. "
                "Give a classifier."
            )
        refuse_lost_columns(estimator, frame)
        return estimator


def _set_defaults(part: Any, seed: int, threads: int) -> None:
    """Set a part's seed and threads, unless the user has. CatBoost is also kept quiet."""
    if library(part) == "catboost":
        chosen = part.get_params().keys()
        for name, value, *aliases in (
            ("random_seed", seed, "random_state"),
            ("allow_writing_files", False, "train_dir"),
            ("verbose", False, "silent", "logging_level"),
            ("thread_count", threads),
        ):
            if chosen.isdisjoint([name, *aliases]):
                part.set_params(**{name: value})
    elif getattr(part, "random_state", 0) is None and not isinstance(part, type):
        part.random_state = seed
    if library(part) == "lightgbm" and part.n_jobs is None:  # it would count the machine's cores
        part.n_jobs = OPENMP_LIMIT


def _stops_early(part: Any) -> bool:
    if library(part) not in ("xgboost", "lightgbm", "catboost"):
        return False
    options = part.get_params()
    callbacks = (type(callback).__name__ for callback in options.get("callbacks") or ())
    return any(map(options.get, STOPPING)) or "EarlyStopping" in callbacks


def _fit_last_step(
    estimator: Any, frame: Any, labels: Any, weights: NDArray | None, val: Examples | None
) -> None:
    """Fit the estimator, giving any `weights`, and any `val` to stop on, to a pipeline's last step.

    `val` first passes through the steps before that one.
    """
    while isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            before = estimator[:-1]
            frame = before.fit_transform(frame, labels)
            if val:
                transformed = before.transform(val.summaries)
                val = WeightedExamples.of(transformed, val.labels, val.case_weights)
            estimator.steps[:-1] = before.steps
        estimator = estimator[-1]
    stopping = _stopping_arguments(estimator, val) if val else {}
    if weights is None:
        estimator.fit(frame, labels, **stopping)
    elif _needs_routing(estimator):
        _fit_with_routing(estimator, frame, labels, {"sample_weight": weights, **stopping})
    else:
        estimator.fit(frame, labels, sample_weight=weights, **stopping)


def _stopping_arguments(estimator: Any, val: Examples) -> dict[str, Any]:
    """The arguments of the estimator's `fit` that stop its booster on `val`."""
    booster = estimator
    while isinstance(booster, WRAPPERS):
        booster = booster.estimator
    if not _stops_early(booster):
        raise UserError(
            f"The validation stays cannot reach the booster inside {type(estimator).__name__}, so "
            "it cannot stop early. Make it the last step of the outermost pipeline, and search "
            "with tune.*; or fix its number of trees."
        )
    arguments: dict[str, Any] = {"eval_set": [tuple(val)]}
    if "eval_X" in inspect.signature(booster.fit).parameters:  # LightGBM from 4.7
        arguments = {"eval_X": (val.summaries,), "eval_y": (val.labels,)}
    if library(booster) == "xgboost":
        arguments["verbose"] = False
    if val.case_weights is not None:
        arguments[VALIDATION_WEIGHTS[str(library(booster))]] = [val.case_weights]
    return arguments


def _unweighted_part(estimator: Any) -> str | None:
    """The name of the first part that would learn risks without weights. Transformers need none."""
    if isinstance(estimator, Pipeline):
        samplers = (type(s).__name__ for _, s in estimator.steps if hasattr(s, "fit_resample"))
        return next(samplers, None) or _unweighted_part(estimator[-1])
    is_routed = _needs_routing(estimator)
    for part in reversed(_estimators(estimator)):  # the innermost first
        # A library's own wrapper passes the weights on to the estimators inside it.
        is_wrapper = library(part) and any(inner is not part for inner in _estimators(part))
        needs_weights = (_predicts(part) or part is estimator) and not is_wrapper
        ignores_weights = needs_weights and not has_fit_parameter(part, "sample_weight")
        if hasattr(part, "fit_resample") or ignores_weights:
            return type(part).__name__
        if is_routed and _predicts(part) and not _can_route(part):
            return f"{type(part).__name__} inside {type(estimator).__name__}"
    return None


def _fit_with_routing(estimator: Any, frame: Any, labels: Any, arguments: dict[str, Any]) -> None:
    """Fit with metadata routing, so that `arguments` reach every classifier and scorer inside."""
    with config_context(enable_metadata_routing=True):
        for part in _estimators(estimator):
            for method in "fit", "score":
                if request := getattr(part, f"set_{method}_request", None):
                    accepted = inspect.signature(request).parameters.keys() & arguments.keys()
                    request(**dict.fromkeys(accepted, _predicts(part)))
            if _tunes_itself(part):
                part.scoring = _weighted_scoring(part.scoring)
        estimator.fit(frame, labels, **arguments)
    for part in parts(estimator):
        if "_metadata_request" in getattr(part, "__dict__", ()):
            del part._metadata_request  # requests must not be stored with the model


def _estimators(whole: Any) -> list[Any]:
    return [part for part in parts(whole) if hasattr(part, "fit") and not isinstance(part, type)]


def _predicts(part: Any) -> bool:
    is_transformer = hasattr(part, "transform") and not hasattr(part, "predict_proba")
    return hasattr(part, "predict") and not is_transformer


def _tunes_itself(part: Any) -> bool:
    return hasattr(part, "scoring") and hasattr(part, "cv")


def _needs_routing(estimator: Any) -> bool:
    """Whether the estimator holds a search or a pipeline, which only metadata routing reaches."""
    searches = (_tunes_itself(p) and hasattr(p, "estimator") for p in _estimators(estimator))
    return any(searches) or bool(parts(estimator, Pipeline))


def _can_route(part: Any) -> bool:
    try:
        part.get_metadata_routing()
    except (AttributeError, NotImplementedError):
        return False
    return True


def _weighted_scoring(scoring: Any) -> Any:
    """A `scoring` option whose scorers ask for weights. None is the estimator's own `score`."""
    if scoring is None:
        return None
    if isinstance(scoring, dict):
        return {name: _weighted_scoring(scorer) for name, scorer in scoring.items()}
    if isinstance(scoring, list | tuple | set):
        return {name: _weighted_scoring(name) for name in scoring}
    scorer = check_scoring(scoring=scoring)
    if not hasattr(scorer, "set_score_request"):
        raise UserError(
            f"The scoring {getattr(scoring, '__name__', scoring)} takes no weights, which censored "
            "stays need. Name one of scikit-learn's, or build it with make_scorer."
        )
    return scorer.set_score_request(sample_weight=True)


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
        """Each row's patient. In a nested cross-validation, the index says which rows these are."""
        if len(y) == len(self.patients):
            return self.patients
        for table in y, X:
            is_indexed = isinstance(table, pd.Series | pd.DataFrame)
            if is_indexed and table.index.isin(range(len(self.patients))).all():
                return self.patients[table.index]
        return np.arange(len(y))


def _split_by_patient(estimator: Any, patients: NDArray) -> None:
    """Replace each `cv` that asks for groups, or that would divide a patient's stays."""
    has_repeats = len(np.unique(patients)) < len(patients)
    for part in [part for part in parts(estimator) if library(part) and hasattr(part, "cv")]:
        is_count = isinstance(part.cv, int | None) and not isinstance(part, TargetEncoder)
        if isinstance(part.cv, LeaveOneGroupOut | LeavePGroupsOut):
            raise UserError(
                f"The groups that {type(part).__name__} gets are the patients, so "
                f"{type(part.cv).__name__} would fit once for each. Use GroupKFold."
            )
        is_replaceable = is_count or hasattr(part.cv, "get_n_splits")
        if is_replaceable and (has_repeats or _needs_groups(part.cv)):
            part.cv = ByPatient(check_cv(part.cv, [0, 1], classifier=True), patients)


def _needs_groups(splitter: Any) -> bool:
    routing = getattr(splitter, "get_metadata_routing", None)
    return bool(routing and routing().consumes("split", ["groups"]))
