"""Models that need no training loop, and the row of summaries that they read of each stay."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ood_icu.config import Privacy
from ood_icu.privacy.policy import DisclosureControl

#: Beyond this many one-hot columns, a sparse matrix is the smaller and the faster.
MOST_DENSE_LEVELS = 200
#: Up to this share of stays, or this many, may be outliers at either end of a feature.
OUTLIER_SHARE, OUTLIER_STAYS = 0.01, 3
#: A fence stands this many times the range of the other stays beyond them, so that the long tail
#: of a real laboratory value stays inside it.
FENCE_REACH = 3
NO_FENCE = float(np.finfo(np.float32).max)
#: The number of threads that makes LightGBM follow OpenMP's limit, which is set for each thread.
#: It keeps any other number for the whole process, and can crash if that changes as it trains.
OPENMP_LIMIT = 0


@dataclass(frozen=True)
class StaySummaries:
    """Each hourly feature's summaries and the static numbers, then the static categories."""

    numbers: NDArray[np.float32]  # (stays, numbers), NaN where unknown
    number_names: Sequence[str]
    codes: NDArray  # (stays, categories): a place in `levels` counted from 1, or 0 for unknown
    levels: Mapping[str, Sequence[str]]
    #: A number for each stay's patient.
    patients: NDArray
    #: Gives each static feature as the column that the user had, with nothing filled in.
    static: Callable[[], Mapping[str, pd.Series]]
    #: A model that is shared must show no figure of too few patients.
    policy: DisclosureControl = Privacy().policy

    @property
    def names(self) -> list[str]:
        """The columns of `dense` and `matrix`."""
        one_hot = [f"{name}={level}" for name, levels in self.levels.items() for level in levels]
        return [*self.number_names, *one_hot]

    def dense(self) -> NDArray[np.float32]:
        """The numbers, then a column of 0 or 1 for each level."""
        return np.hstack([self.numbers, self._one_hot().toarray()], dtype=np.float32)

    def matrix(self) -> Any:
        """`dense`, or the same as a sparse matrix where there are many levels."""
        if len(self.names) - len(self.number_names) <= MOST_DENSE_LEVELS:
            return self.dense()
        return sparse.csr_matrix(sparse.hstack([self.numbers, self._one_hot()]))

    def frame(self) -> pd.DataFrame:
        """The numbers, and one column for each category."""
        categories = {
            name: pd.Categorical.from_codes(codes - 1, levels)
            for codes, (name, levels) in zip(self.codes.T, self.levels.items(), strict=True)
        }
        return pd.DataFrame(self.numbers, columns=self.number_names).assign(**categories)

    def one_hot_columns(self) -> NDArray:
        """The column of each stay's level of each category. Unknown is one past the last."""
        ends = np.cumsum([len(self.number_names), *map(len, self.levels.values())])
        ends = ends.astype(self.codes.dtype)
        return np.where(self.codes == 0, ends[-1], self.codes + (ends[:-1] - 1))

    def _one_hot(self) -> Any:
        return one_hot_matrix(self.one_hot_columns(), len(self.number_names), len(self.names))


def one_hot_matrix(one_hot_columns: NDArray, first: int, end: int) -> Any:
    """The levels' columns, which run from `first` up to `end`, as a sparse matrix of 0 and 1."""
    rows, categories = np.nonzero(one_hot_columns < end)
    places = rows, one_hot_columns[rows, categories] - first
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, places), (len(one_hot_columns), end - first))


def fences(lowest: NDArray, highest: NDArray) -> tuple[float, float]:
    """The limits at which to clip a feature, from each training stay's lowest and highest value."""
    known = len(lowest) - np.count_nonzero(np.isnan(lowest))
    outliers = max(OUTLIER_STAYS, int(OUTLIER_SHARE * known))
    if known >= 10 * outliers:
        low = float(np.partition(np.fmin(lowest, np.inf), outliers)[outliers])
        high = float(np.partition(np.fmax(highest, -np.inf), -outliers - 1)[-outliers - 1])
        if low < high:  # a rare yes among noes is no outlier
            return low - FENCE_REACH * (high - low), high + FENCE_REACH * (high - low)
    return -NO_FENCE, NO_FENCE


class Examples(NamedTuple):
    """What `Baseline.read` made of some stays' summaries, and their labels."""

    summaries: Any
    labels: NDArray

    @property
    def case_weights(self) -> NDArray | None:
        """The stays' weights: None unless some were censored, and the model takes weights."""
        return None


class WeightedExamples(Examples):
    """`Examples` with case weights, which still unpack as `summaries, labels`."""

    case_weights: NDArray | None = None

    @classmethod
    def of(cls, summaries: Any, labels: NDArray, case_weights: NDArray | None) -> Examples:
        examples = cls(summaries, labels)
        examples.case_weights = case_weights
        return examples


class Fit(NamedTuple):
    """What a baseline learnt, in how many steps or trees, and its number of parameters."""

    weights: Mapping[str, NDArray]
    rounds: int
    parameters: int | None


class Baseline(ABC):
    """A model of stay summaries. A subclass needs only `fit` and `log_odds`."""

    #: False for a model that is worth fitting again with the validation stays added.
    needs_stopping: bool = True
    #: True for a model whose own fit calibrates it, as maximum likelihood does.
    is_calibrated: ClassVar[bool] = False
    #: True for a model that may give a probability of exactly 0 or 1, as a forest does.
    may_be_certain: ClassVar[bool] = False
    #: True for a model whose `fit` and `refit` follow the `case_weights` of their `Examples`.
    takes_weights: ClassVar[bool] = False
    #: How many cores one fit may use. It is set after the model is built.
    threads: int = 1

    def prepare(self) -> None:  # noqa: B027
        """Import what `fit` needs, so that the limit on threads reaches it. Scoring skips this."""

    def cannot_weigh(self) -> str | None:
        """The name of whatever keeps the model from following case weights, or None."""
        return None if self.takes_weights else type(self).__name__

    def read(self, summaries: StaySummaries) -> Any:
        """What `fit` and `log_odds` are given. By default an array, with categories one-hot."""
        return summaries.dense()

    @abstractmethod
    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        """Learn from `train`. `val` may only choose among settings, or when to stop."""

    def refit(self, stays: Examples, first: Fit, seed: int) -> Fit:
        """Learn from more stays, with the settings that `fit` chose. See `needs_stopping`."""
        raise NotImplementedError

    @abstractmethod
    def log_odds(self, weights: Mapping[str, NDArray], summaries: Any) -> NDArray: ...

    def coefficients(self, weights: Mapping[str, NDArray]) -> tuple[NDArray, NDArray] | None:
        """A linear model's log odds ratio for each column: per unit, and per SD."""
        return None
