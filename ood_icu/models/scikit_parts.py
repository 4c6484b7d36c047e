"""Looking inside a scikit-learn estimator, whatever it is wrapped in."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

#: These hand the frame, and the arguments of `fit`, to their `estimator` as they come.
WRAPPERS = (
    BaseSearchCV,
    CalibratedClassifierCV,
    FixedThresholdClassifier,
    OneVsRestClassifier,
    TunedThresholdClassifierCV,
)


def parts(whole: Any, kind: Any = object) -> Iterator[Any]:
    """Everything of a `kind` that `whole` holds at any depth, itself included."""
    waiting, seen = [whole], {}
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, kind):
            yield part
        if isinstance(part, Mapping):
            waiting += part.values()
        elif isinstance(part, list | tuple | set):
            waiting += part
        elif isinstance(part, np.ndarray):
            waiting += part.flat if part.dtype == object else ()
        elif not isinstance(part, type | ModuleType):
            waiting += getattr(part, "__dict__", {}).values()


def readers(estimator: Any) -> list[Any]:
    """The estimators that are the first to read the frame."""
    if isinstance(estimator, Pipeline):
        inner = [step for _, step in estimator.steps if hasattr(step, "fit")][:1]
    elif isinstance(estimator, StackingClassifier | VotingClassifier):
        inner = [member for _, member in estimator.estimators if hasattr(member, "fit")]
    elif isinstance(estimator, WRAPPERS) and estimator.estimator is not None:
        inner = [estimator.estimator]
    else:
        return [estimator]
    return [reader for each in inner for reader in readers(each)]


def library(part: Any) -> str | None:
    """The library whose `fit` it has or inherits. None for the user's own code."""
    modules = (kind.__module__ for kind in type(part).__mro__ if "fit" in vars(kind))
    known = ("sklearn", "imblearn", "xgboost", "lightgbm", "catboost")
    return next((top for name in modules if (top := name.partition(".")[0]) in known), None)
