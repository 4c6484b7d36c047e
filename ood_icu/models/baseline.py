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
#: Up to this share of stays, or this many, may be wild at either end.
WILD_SHARE, WILD_STAYS = 0.01, 3
#: A fence stands this many times the range of the other stays beyond them, so that the long tail
#: of a real laboratory value stays inside it.
REACH = 3
NO_FENCE = float(np.finfo(np.float32).max)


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
        columns = self.one_hot_columns()
        table = np.zeros((len(columns), len(self.names) + 1), np.float32)
        table[:, : len(self.number_names)] = self.numbers
        np.put_along_axis(table, columns, 1, axis=1)
        return table[:, :-1]

    def matrix(self) -> Any:
        """`dense`, or the same as a sparse matrix where there are many levels."""
        width = len(self.names)
        if width - len(self.number_names) <= MOST_DENSE_LEVELS:
            return self.dense()
        columns = self.one_hot_columns()
        places = np.arange(len(columns)).repeat(columns.shape[1]), columns.ravel()
        ones = np.ones(columns.size, np.float32)
        table = sparse.csr_matrix((ones, places), (len(columns), width + 1))
        return sparse.hstack([self.numbers, table[:, len(self.number_names) : -1]], "csr")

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


def fences(lowest: NDArray, highest: NDArray) -> tuple[float, float]:
    """The limits of one feature, from each training stay's lowest and highest value of it."""
    known = len(lowest) - np.count_nonzero(np.isnan(lowest))
    wild = max(WILD_STAYS, int(WILD_SHARE * known))
    if known >= 10 * wild:
        low = float(np.partition(np.fmin(lowest, np.inf), wild)[wild])
        high = float(np.partition(np.fmax(highest, -np.inf), -wild - 1)[-wild - 1])
        if low < high:  # a rare yes among noes is no wild value
            return low - REACH * (high - low), high + REACH * (high - low)
    return -NO_FENCE, NO_FENCE


class Examples(NamedTuple):
    """What `Baseline.read` made of some stays' summaries, and their labels."""

    summaries: Any
    labels: NDArray

    @property
    def case_weights(self) -> NDArray | None:
        """None unless some stays were censored, and the model is able to weigh the rest."""
        return None


class WeightedExamples(Examples):
    """They still unpack as a pair."""

    case_weights: NDArray | None = None

    @classmethod
    def of(cls, summaries: Any, labels: NDArray, case_weights: NDArray | None) -> Examples:
        examples = cls(summaries, labels)
        examples.case_weights = case_weights
        return examples


class Fit(NamedTuple):
    weights: Mapping[str, NDArray]
    rounds: int
    parameters: int | None


class Baseline(ABC):
    """Subclasses write `fit` and `log_odds`, and override the rest where it helps."""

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
        """The name of what keeps it from following case weights, if anything does."""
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
