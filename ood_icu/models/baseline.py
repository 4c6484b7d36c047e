"""Models that read a row of summaries per stay, and need no training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from numpy.typing import NDArray


class Examples(NamedTuple):
    """Summaries, (stays, columns) with NaN for the unknown, and their labels."""

    summaries: NDArray
    labels: NDArray


class Fit(NamedTuple):
    weights: dict[str, NDArray]
    rounds: int
    parameters: int


class Baseline(ABC):
    @abstractmethod
    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        """Learn from `train`. `val` may only choose among settings, or when to stop."""

    @abstractmethod
    def log_odds(self, weights: Mapping[str, NDArray], summaries: NDArray) -> NDArray: ...
