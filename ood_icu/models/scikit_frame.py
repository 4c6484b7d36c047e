"""Looking inside a scikit-learn estimator, to build the DataFrame that it was written for."""

import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

from ood_icu.errors import UserError, listing
from ood_icu.models.baseline import StaySummaries

MISSING = "(missing)"
#: These pass the frame, and the arguments of `fit`, unchanged to their `estimator`.
WRAPPERS = (
    BaseSearchCV,
    CalibratedClassifierCV,
    FixedThresholdClassifier,
    OneVsRestClassifier,
    TunedThresholdClassifierCV,
)
LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm", "catboost")


def parts(whole: Any, kind: Any = object) -> list[Any]:
    """Every instance of `kind` that `whole` holds at any depth, itself included."""
    waiting, seen = [whole], {}
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, Mapping):
            waiting += part.values()
        elif isinstance(part, list | tuple | set):
            waiting += part
        elif isinstance(part, np.ndarray):
            waiting += part.flat if part.dtype == object else ()
        elif not isinstance(part, type | ModuleType):
            waiting += getattr(part, "__dict__", {}).values()
    return [part for part in seen.values() if isinstance(part, kind)]


def library(part: Any) -> str | None:
    """The library whose `fit` the part has or inherits, or None for the user's own code."""
    for base in type(part).__mro__:
        if "fit" in vars(base) and (package := base.__module__.partition(".")[0]) in LIBRARIES:
            return package
    return None


def _readers(estimator: Any) -> list[Any]:
    """The estimators that are the first to read the frame."""
    if isinstance(estimator, Pipeline):
        inner = [step for _, step in estimator.steps if hasattr(step, "fit")][:1]
    elif isinstance(estimator, StackingClassifier | VotingClassifier):
        inner = [member for _, member in estimator.estimators if hasattr(member, "fit")]
    elif isinstance(estimator, WRAPPERS) and estimator.estimator is not None:
        inner = [estimator.estimator]
    else:
        return [estimator]
    return [reader for member in inner for reader in _readers(member)]


class Layout(NamedTuple):
    """How a frame is laid out: the hourly summaries, and then the static columns.

    By default those are as the user gave them.
    """

    one_hot: bool = False
    #: What stands in for an unknown value in each column, once categories are one-hot.
    means: NDArray | None = None
    #: Whether every category has pandas' `category` dtype.
    typed: bool = False
    #: Whether a missing category is a level, as CatBoost needs.
    missing_is_level: bool = False

    def frame(self, summaries: StaySummaries) -> pd.DataFrame:
        static = dict(summaries.static())
        hourly = len(summaries.number_names) - len(static.keys() - summaries.levels.keys())
        names = summaries.names
        frame = pd.DataFrame(summaries.numbers[:, :hourly], columns=names[:hourly], dtype=float)
        if self.one_hot:
            numbers = [
                static[name].astype(float) for name in static if name not in summaries.levels
            ]
            first = len(summaries.number_names)
            levels = pd.DataFrame(summaries.dense()[:, first:], columns=names[first:])
            frame = pd.concat([frame, *numbers, levels], axis=1)
            return _escaped_and_filled(frame, self.means)
        for name in summaries.levels:
            if self.missing_is_level:
                static[name] = static[name].astype(object).fillna(MISSING).astype(str)
            elif self.typed:
                static[name] = _as_category(static[name], summaries, name)
        return pd.concat([frame, *static.values()], axis=1)


class FormerLayout(NamedTuple):
    """The layout of models stored by release 0.1: float32, with the normal values filled in."""

    one_hot: bool
    means: NDArray | None

    def frame(self, summaries: StaySummaries) -> pd.DataFrame:
        if not self.one_hot:
            return summaries.frame()
        frame = pd.DataFrame(summaries.dense(), columns=summaries.names)
        return _escaped_and_filled(frame, self.means)


def layouts(estimator: Any, summaries: StaySummaries) -> list[Layout]:
    """The layout that the estimator was written for, or two to try if only a fit can tell."""
    static, readers = summaries.static(), _readers(estimator)
    has_dtype = [static[name].dtype == "category" for name in summaries.levels]
    if parts(estimator, ColumnTransformer):
        dtypes = str(
            [vars(selector) for selector in parts(estimator, make_column_selector)]
        ).lower()
        return [Layout(typed="categor" in dtypes and "object" not in dtypes and not any(has_dtype))]
    if any(reader.get_params(deep=False).get("cat_features") is not None for reader in readers):
        return [Layout(missing_is_level=True)]
    if has_dtype and all(_reads_categories(reader, all(has_dtype)) for reader in readers):
        return [Layout(typed=True)]

    # A pipeline does its own imputing. A classifier that cannot gets the training means.
    one_hot = Layout(one_hot=True)
    if not (parts(estimator, Pipeline) or all(map(_allows_nan, readers))):
        one_hot = Layout(True, one_hot.frame(summaries).mean().fillna(0).to_numpy())
    return [Layout(), one_hot] if any(map(_may_encode, parts(estimator))) else [one_hot]


def refuse_lost_columns(fitted: Any, frame: pd.DataFrame) -> None:
    """Raise if a selector by dtype found nothing, while some columns were read by no step."""
    for step in parts(fitted, ColumnTransformer):
        picked = {name: columns for name, _, columns in getattr(step, "transformers_", ())}
        dropped = picked.get("remainder", ())
        if step.remainder != "drop" or len(dropped) == 0:
            continue
        for name, _, selector in step.transformers:
            by_dtype = isinstance(selector, make_column_selector) and not selector.pattern
            if by_dtype and not picked[name]:
                columns = (c if isinstance(c, str) else step.feature_names_in_[c] for c in dropped)
                lost = listing(f"{c} ({frame[c].dtype})" if c in frame else c for c in columns)
                raise UserError(
                    f"The model's step {name} selects no column, and no step reads {lost}. Select "
                    "those dtypes, or leave those columns out of the cohort."
                )


def _reads_categories(reader: Any, are_typed: bool) -> bool:
    """Whether an estimator takes categories as they are, by an option or by their dtype."""
    options = reader.get_params(deep=False)
    named = options.get("categorical_features")
    if library(reader) == "lightgbm" or isinstance(named, str):  # it goes by the dtype
        return are_typed
    return named is not None or bool(options.get("enable_categorical"))


def _allows_nan(reader: Any) -> bool:
    if not hasattr(reader, "__sklearn_tags__"):
        return library(reader) == "catboost"
    return get_tags(reader).input_tags.allow_nan


def _may_encode(part: Any) -> bool:
    """Whether a part may encode categories, as an encoder or any code of the user's may."""
    if isinstance(part, FunctionTransformer):
        return not isinstance(part.func, np.ufunc | None)
    if isinstance(part, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return True
    return hasattr(part, "fit") and hasattr(part, "get_params") and library(part) is None


def _as_category(column: pd.Series, summaries: StaySummaries, name: str) -> pd.Series:
    """The column with the `category` dtype, and the same levels whichever stays these are."""
    if column.dtype == "category":
        return column
    codes = summaries.codes[:, list(summaries.levels).index(name)] - 1
    return pd.Series(pd.Categorical.from_codes(codes, summaries.levels[name]), name=column.name)


def _escaped_and_filled(frame: pd.DataFrame, means: NDArray | None) -> pd.DataFrame:
    """The frame with any `means` in place of NaN, and with names that XGBoost and LightGBM accept.

    The signs that those refuse are spelled as in a URL.
    """
    names = [re.sub(r'[][<{}":,]', lambda sign: f"%{ord(sign[0]):X}", str(name)) for name in frame]
    if means is None:
        return frame.set_axis(names, axis=1)
    return pd.DataFrame(np.where(frame.isna(), means, frame), columns=names)
