"""What the user can choose about the statistics."""

from dataclasses import dataclass
from enum import StrEnum

from ood_icu.errors import UserError, listing
from ood_icu.stats.sample import Measure

__all__ = ["IntervalMethod", "Intervals", "Measure", "RankingRule", "Selection"]

#: Below this, a 2.5% tail holds a draw or none.
FEWEST_DRAWS = 50
MOST_DRAWS = 100_000


class Selection(StrEnum):
    """Which of a held-out environment's stays rank it."""

    independent = "independent"  # its train and validation stays, which no scenario is tested on
    paper = "paper"  # its test stays


class IntervalMethod(StrEnum):
    small_sample = "small_sample"  # closed forms that keep their coverage with a few events
    percentile = "percentile"  # the paper's bootstrap


@dataclass(frozen=True)
class Intervals:
    """How 95% intervals are made. `draws` counts only under `percentile`."""

    method: IntervalMethod = IntervalMethod.small_sample
    draws: int = 500

    def __post_init__(self) -> None:
        _check_choice("intervals.method", self.method, IntervalMethod)
        if not FEWEST_DRAWS <= self.draws <= MOST_DRAWS:
            raise UserError(
                f"intervals.draws is {self.draws}. Give {FEWEST_DRAWS} to {MOST_DRAWS:,}."
            )

    @property
    def bootstrap_draws(self) -> int | None:
        """How many resamples to take, or None for the closed forms."""
        return self.draws if self.method == IntervalMethod.percentile else None


@dataclass(frozen=True)
class RankingRule:
    """Algorithm 1's measure P, and its threshold T as the share of environments to pick."""

    measure: Measure = Measure.auroc
    threshold: float = 0.2

    def __post_init__(self) -> None:
        _check_choice("ranking.measure", self.measure, Measure)
        object.__setattr__(self, "measure", Measure(self.measure))
        if not 0 < self.threshold < 1:
            raise UserError(
                f"ranking.threshold is {self.threshold}. Give the share of environments that "
                "become candidates: above 0 and below 1, such as 0.2."
            )

    def candidates(self, environments: int) -> int:
        """How many of that many ranked environments are candidates."""
        return min(environments, max(1, round(self.threshold * environments)))


def _check_choice(key: str, value: str, choices: type[StrEnum]) -> None:
    if value not in list(choices):
        raise UserError(f"{key} is {value!r}. Choose from {listing(choices)}.")
