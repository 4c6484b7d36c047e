"""Models that read a row of summaries per stay, and need no training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from ood_icu.models.summaries import Summaries


class Examples(NamedTuple):
    """What `Baseline.read` made of some stays' summaries, and their labels."""

    summaries: Any
    labels: NDArray


class Fit(NamedTuple):
    weights: Mapping[str, NDArray]
    rounds: int
    parameters: int | None


class Baseline(ABC):
    """Subclasses write `fit` and `log_odds`, and override the rest where it helps."""

    #: False for a model that is worth fitting again with the validation stays added.
    needs_stopping: ClassVar[bool] = True
    #: True for a model whose own fit calibrates it, as maximum likelihood does.
    is_calibrated: ClassVar[bool] = False
    #: True for a model that may give a probability of exactly 0 or 1, as a forest does.
    may_be_certain: ClassVar[bool] = False
    #: How many cores one fit may use. It is set after the model is built.
    threads: int = 1

    def read(self, summaries: Summaries) -> Any:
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
