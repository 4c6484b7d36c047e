"""Passing case weights to every classifier and scorer inside a scikit-learn estimator."""

from inspect import signature
from typing import Any

from numpy.typing import NDArray
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ood_icu.errors import UserError
from ood_icu.models.scikit_parts import library, parts

WEIGHT, REQUESTS = "sample_weight", "_metadata_request"
#: What each booster calls the weights of the stays that it stops on. CatBoost has no such argument.
OF_VALIDATION = {"xgboost": "sample_weight_eval_set", "lightgbm": "eval_sample_weight"}


def without_weights(estimator: Any) -> str | None:
    """The name of the first part that would learn its risks unweighted. Transformers may."""
    if isinstance(estimator, Pipeline):
        samplers = (type(s).__name__ for _, s in estimator.steps if hasattr(s, "fit_resample"))
        return next(samplers, None) or without_weights(estimator[-1])
    is_routed = _needs_routing(estimator)
    for part in reversed(_estimators(estimator)):  # the innermost first
        is_last = all(inner is part for inner in _estimators(part))
        # The library's own wrappers hand the weights on.
        needs = (_predicts(part) or part is estimator) and (is_last or library(part) is None)
        if hasattr(part, "fit_resample") or (needs and not has_fit_parameter(part, WEIGHT)):
            return type(part).__name__
        if is_routed and _predicts(part) and not _can_route(part):
            return f"{type(part).__name__} inside {type(estimator).__name__}"
    return None


def fit_weighted(estimator: Any, frame: Any, labels: Any, weights: NDArray, **more: Any) -> None:
    if not _needs_routing(estimator):
        estimator.fit(frame, labels, sample_weight=weights, **more)
        return
    with config_context(enable_metadata_routing=True):
        for part in _estimators(estimator):
            for method in "fit", "score":
                if request := getattr(part, f"set_{method}_request", None):
                    taken = signature(request).parameters.keys() & {WEIGHT, *more}
                    request(**dict.fromkeys(taken, _predicts(part)))
            if _chooses(part):
                part.scoring = _weighted(part.scoring)
        estimator.fit(frame, labels, sample_weight=weights, **more)
    for part in [part for part in parts(estimator) if REQUESTS in getattr(part, "__dict__", ())]:
        delattr(part, REQUESTS)  # they are not to be stored


def _estimators(whole: Any) -> list[Any]:
    return [part for part in parts(whole) if hasattr(part, "fit") and not isinstance(part, type)]


def _predicts(part: Any) -> bool:
    is_transformer = hasattr(part, "transform") and not hasattr(part, "predict_proba")
    return hasattr(part, "predict") and not is_transformer


def _chooses(part: Any) -> bool:
    return hasattr(part, "scoring") and hasattr(part, "cv")


def _needs_routing(estimator: Any) -> bool:
    """Only metadata routing reaches a search's scorer, or a pipeline inside another estimator."""
    searches = (_chooses(part) and hasattr(part, "estimator") for part in _estimators(estimator))
    return any(searches) or any(True for _ in parts(estimator, Pipeline))


def _can_route(part: Any) -> bool:
    try:
        part.get_metadata_routing()
    except (AttributeError, NotImplementedError):
        return False
    return True


def _weighted(scoring: Any) -> Any:
    """None stands for the estimator's own `score`."""
    if scoring is None:
        return None
    if isinstance(scoring, dict | list | tuple | set):
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {name: _weighted(each) for name, each in named.items()}
    if not hasattr(scorer := check_scoring(scoring=scoring), "set_score_request"):
        raise UserError(
            f"The scoring {getattr(scoring, '__name__', scoring)} takes no weights, which censored "
            "stays need. Name one of scikit-learn's, or build it with make_scorer."
        )
    return scorer.set_score_request(sample_weight=True)
