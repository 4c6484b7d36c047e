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

WEIGHT = "sample_weight"
#: What each booster calls the weights of the stays that it stops on. CatBoost has no such argument.
OF_VALIDATION = {"xgboost": "sample_weight_eval_set", "lightgbm": "eval_sample_weight"}


def without_weights(estimator: Any) -> Any | None:
    """The first part that would learn its risks unweighted. Transformers may."""
    if isinstance(estimator, Pipeline):
        samplers = (step for _, step in estimator.steps if hasattr(step, "fit_resample"))
        return next(samplers, None) or without_weights(estimator[-1])
    for part in _estimators(estimator):
        is_last = all(inner is part for inner in _estimators(part))
        predicts = hasattr(part, "predict") and not hasattr(part, "transform")
        # The library's own wrappers hand the weights on.
        needs = (predicts or part is estimator) and (is_last or library(part) is None)
        if hasattr(part, "fit_resample") or (needs and not has_fit_parameter(part, WEIGHT)):
            return part
    return None


def fit_weighted(estimator: Any, frame: Any, labels: Any, weights: NDArray, **more: Any) -> None:
    """Only metadata routing reaches a search's scorer, or a pipeline inside another estimator."""
    inside = _estimators(estimator)
    choosers = [part for part in inside if hasattr(part, "scoring") and hasattr(part, "cv")]
    if not (choosers or any(isinstance(part, Pipeline) for part in inside)):
        estimator.fit(frame, labels, sample_weight=weights, **more)
        return
    with config_context(enable_metadata_routing=True):
        for part in inside:
            for method in "fit", "score":
                if request := getattr(part, f"set_{method}_request", None):
                    taken = signature(request).parameters.keys() & {WEIGHT, *more}
                    request(**dict.fromkeys(taken, hasattr(part, "predict")))
        for part in choosers:
            part.scoring = _weighted(part.scoring)
        estimator.fit(frame, labels, sample_weight=weights, **more)
    for part in list(parts(estimator)):
        getattr(part, "__dict__", {}).pop("_metadata_request", None)  # they are not to be stored


def _estimators(whole: Any) -> list[Any]:
    return [part for part in parts(whole) if hasattr(part, "fit") and not isinstance(part, type)]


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
