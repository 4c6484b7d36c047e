"""Any scikit-learn classifier or pipeline as a model. skops stores it, so no pickle is needed."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pydoc import locate
from typing import Any

import numpy as np
import pandas as pd
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ood_icu.errors import UserError
from ood_icu.models.baseline import Baseline, Examples, Fit, StaySummaries

#: Classes that a model from elsewhere may hold, beyond scikit-learn's and those that skops trusts.
TRUSTED = re.compile(
    r"numpy\.dtype|collections\.OrderedDict"
    r"|xgboost\.(core\.Booster|sklearn\.XGB\w+)|lightgbm\.(basic\.Booster|sklearn\.LGBM\w+)"
)


class ScikitLearn(Baseline):
    """`estimator` is an unfitted classifier, or its config. `parameters` go to its `set_params`."""

    needs_stopping = False
    may_be_certain = True

    def __init__(self, estimator: Any, **parameters: Any) -> None:
        self.estimator, self.parameters = estimator, parameters

    def read(self, summaries: StaySummaries) -> StaySummaries:
        return summaries

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        estimator = self.unfitted(seed)
        frame = _frame(estimator, train.summaries)
        # A pipeline does its own imputing. A lone classifier that cannot gets the training means.
        imputes = isinstance(estimator, Pipeline) or get_tags(estimator).input_tags.allow_nan
        means = None if imputes else frame.mean().fillna(0).to_numpy()
        estimator.fit(_filled(frame, means), train.labels)
        return Fit(_Fitted(estimator, means), 1, None)

    def refit(self, stays: Examples, first: Fit, seed: int) -> Fit:
        return self.fit(stays, stays, seed)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: StaySummaries) -> NDArray:
        estimator, means = weights.parts if isinstance(weights, _Fitted) else _load(weights)
        frame = _filled(_frame(estimator, summaries), means)
        if hasattr(estimator, "predict_proba"):
            return logit(estimator.predict_proba(frame)[:, 1].astype(float))
        return estimator.decision_function(frame).astype(float)

    def unfitted(self, seed: int) -> Any:
        """A new estimator, with `seed` wherever the user has set no `random_state`."""
        estimator = self.estimator
        try:
            if isinstance(estimator, Mapping):
                estimator = instantiate(estimator, _convert_="all")
            estimator = clone(estimator).set_params(**self.parameters)
        except (InstantiationException, TypeError, ValueError) as error:
            cause = str(error.__cause__ or error).rstrip(".")[:200]
            raise UserError(f"Cannot build the model: {cause}. Check model.* and tune.*.") from None
        if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
            raise UserError(
                f"{type(estimator).__name__} has neither predict_proba nor decision_function. "
                "Give a classifier."
            )
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))


def untrusted_types(weights: Mapping[str, NDArray], modules: Collection[str]) -> list[str]:
    """What a stored estimator holds that is neither known to be safe nor from one of `modules`."""
    from skops.io import get_untrusted_types

    own = tuple(f"{module}." for module in modules)
    found = get_untrusted_types(data=weights["skops"].tobytes())
    return [name for name in found if not (name.startswith(own) or _is_safe(name))]


def _is_safe(name: str) -> bool:
    """No function is, since a pipeline would call it; nor what scikit-learn merely imports."""
    if not re.match(r"sklearn\.(?!datasets|.*test)", name):
        return bool(TRUSTED.fullmatch(name))
    found = locate(name)
    return isinstance(found, type) and found.__module__ == name.rpartition(".")[0]


class _Fitted(Mapping[str, NDArray]):
    """A fitted estimator as a model's weights. It is serialised only if it is to be stored."""

    def __init__(self, estimator: Any, means: NDArray | None) -> None:
        self.parts = estimator, means

    @cached_property
    def _arrays(self) -> dict[str, NDArray]:
        from skops.io import dumps  # it takes a second to import

        return {"skops": np.frombuffer(dumps(self.parts), np.uint8)}

    def __getitem__(self, name: str) -> NDArray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return 1


def _load(weights: Mapping[str, NDArray]) -> tuple[Any, NDArray | None]:
    """This trusts the weights. Those from elsewhere have been through `untrusted_types`."""
    from skops.io import get_untrusted_types, loads

    content = weights["skops"].tobytes()
    return loads(content, trusted=get_untrusted_types(data=content))


def _frame(estimator: Any, summaries: StaySummaries) -> pd.DataFrame:
    """Categories come one-hot, unless a pipeline starts by picking its own columns."""
    if isinstance(estimator, Pipeline) and isinstance(estimator[0], ColumnTransformer):
        return summaries.frame()
    # XGBoost and LightGBM refuse these signs in a name, so they are spelled as in a URL.
    names = [re.sub(r'[][<{}":,]', lambda m: f"%{ord(m[0]):X}", name) for name in summaries.names]
    return pd.DataFrame(summaries.dense(), columns=names)


def _filled(frame: pd.DataFrame, means: NDArray | None) -> pd.DataFrame:
    if means is None:
        return frame
    return pd.DataFrame(np.where(frame.isna(), means, frame), columns=frame.columns)
