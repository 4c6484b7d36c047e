"""The DataFrame that a scikit-learn estimator gets."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

from ood_icu.errors import UserError, listing
from ood_icu.models.baseline import StaySummaries
from ood_icu.models.scikit_parts import library, parts, readers

MISSING = "(missing)"


class Layout(NamedTuple):
    """With its defaults, the hourly summaries and then the static columns as the user gave them."""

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
                c.astype(float) for name, c in static.items() if name not in summaries.levels
            ]
            first = len(summaries.number_names)
            levels = pd.DataFrame(summaries.dense()[:, first:], columns=names[first:])
            frame = pd.concat([frame, *numbers, levels], axis=1)
            return _filled(frame.rename(columns=_escaped), self.means)
        for name in summaries.levels:
            if self.missing_is_level:
                static[name] = static[name].astype(object).fillna(MISSING).astype(str)
            elif self.typed:
                static[name] = _as_category(static[name], summaries, name)
        return pd.concat([frame, *static.values()], axis=1)


class FormerLayout(NamedTuple):
    """What the models of release 0.1 were fitted on: float32, with the normal values filled in."""

    one_hot: bool
    means: NDArray | None

    @classmethod
    def of(cls, estimator: Any, means: NDArray | None) -> "FormerLayout":
        picks = isinstance(estimator, Pipeline) and isinstance(estimator[0], ColumnTransformer)
        return cls(not picks, means)

    def frame(self, summaries: StaySummaries) -> pd.DataFrame:
        if not self.one_hot:
            return summaries.frame()
        frame = pd.DataFrame(summaries.dense(), columns=summaries.names)
        return _filled(frame.rename(columns=_escaped), self.means)


def layouts(estimator: Any, summaries: StaySummaries) -> list[Layout]:
    """The frame that the estimator was written for; or two to try, if only a fit can tell."""
    static, first = summaries.static(), readers(estimator)
    has_dtype = [static[name].dtype == "category" for name in summaries.levels]
    if any(parts(estimator, ColumnTransformer)):
        asked = str([vars(selector) for selector in parts(estimator, make_column_selector)]).lower()
        return [Layout(typed="categor" in asked and "object" not in asked and not any(has_dtype))]
    options = [reader.get_params(deep=False) for reader in first]
    if any(each.get("cat_features") is not None for each in options):
        return [Layout(missing_is_level=True)]
    if has_dtype and all(_reads_categories(reader, all(has_dtype)) for reader in first):
        return [Layout(typed=True)]

    # A pipeline does its own imputing. A classifier that cannot gets the training means.
    one_hot = Layout(one_hot=True)
    if not (any(parts(estimator, Pipeline)) or all(map(_allows_nan, first))):
        one_hot = Layout(True, one_hot.frame(summaries).mean().fillna(0).to_numpy())
    return [Layout(), one_hot] if any(map(_may_encode, parts(estimator))) else [one_hot]


def refuse_lost_columns(fitted: Any, frame: pd.DataFrame) -> None:
    """A selector by dtype that finds nothing has missed any columns that no step reads."""
    for step in parts(fitted, ColumnTransformer):
        picked = {name: columns for name, _, columns in getattr(step, "transformers_", ())}
        dropped = picked.get("remainder", ()) if step.remainder == "drop" else ()
        for name, _, selector in step.transformers if len(dropped) else ():
            if isinstance(selector, make_column_selector) and not (
                selector.pattern or picked[name]
            ):
                lost = (c if isinstance(c, str) else step.feature_names_in_[c] for c in dropped)
                found = listing(f"{c} ({frame[c].dtype})" if c in frame else c for c in lost)
                raise UserError(
                    f"The model's step {name} selects no column, and no step reads {found}. Select "
                    "those dtypes, or leave those columns out of the cohort."
                )


def _reads_categories(reader: Any, are_typed: bool) -> bool:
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
    """An encoder may, and so may any code of the user's."""
    if isinstance(part, FunctionTransformer):
        return not isinstance(part.func, np.ufunc | None)
    if isinstance(part, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return True
    return hasattr(part, "fit") and hasattr(part, "get_params") and library(part) is None


def _as_category(column: pd.Series, summaries: StaySummaries, name: str) -> pd.Series:
    """With the same levels whichever stays these are."""
    if column.dtype == "category":
        return column
    codes = summaries.codes[:, list(summaries.levels).index(name)] - 1
    return pd.Series(pd.Categorical.from_codes(codes, summaries.levels[name]), name=column.name)


def _escaped(name: Any) -> str:
    """XGBoost and LightGBM refuse these signs in a name, so they are spelled as in a URL."""
    return re.sub(r'[][<{}":,]', lambda sign: f"%{ord(sign[0]):X}", str(name))


def _filled(frame: pd.DataFrame, means: NDArray | None) -> pd.DataFrame:
    if means is None:
        return frame
    return pd.DataFrame(np.where(frame.isna(), means, frame), columns=frame.columns)
