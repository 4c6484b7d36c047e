"""What the user can choose about the statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Real

import numpy as np

from ood_icu.errors import UserError, listing
from ood_icu.stats.sample import Measure

#: Below this, a 2.5% tail holds a draw or none.
FEWEST_DRAWS = 50
MOST_DRAWS = 100_000


def _check_choice(key: str, value: str, choices: type[StrEnum]) -> None:
    if value not in list(choices):
        raise UserError(f"{key} is {value!r}. Choose from {listing(choices)}.")


class Selection(StrEnum):
    """Which of a held-out environment's stays rank it."""

    independent = "independent"  # its train and validation stays, which no scenario is tested on
    paper = "paper"  # its test stays


class Period(StrEnum):
    month = "month"
    quarter = "quarter"
    year = "year"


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


@dataclass(frozen=True)
class Tolerance:
    """The largest differences that no one would act on."""

    auroc: float = 0.05
    odds: float = 1.25

    def __post_init__(self) -> None:
        if not 0 <= self.auroc < 0.5:
            raise UserError(
                f"tolerance.auroc is {self.auroc}. Give a drop in AUROC from 0 to under 0.5, "
                "such as 0.05."
            )
        if not 1 <= self.odds <= 100:
            raise UserError(
                f"tolerance.odds is {self.odds}. Give a factor from 1 to 100, such as 1.25."
            )


@dataclass(frozen=True)
class Privacy:
    """A site or group of fewer than `min_stays` patients shows no count and no figure."""

    min_stays: int = 10

    def __post_init__(self) -> None:
        if self.min_stays < 1:
            raise UserError(f"privacy.min_stays is {self.min_stays}. Give 1 or more, such as 10.")


@dataclass(frozen=True)
class Rules:
    """Everything that decides how sites are ranked and judged. The fields are the config's keys."""

    ranking: RankingRule = RankingRule()
    intervals: Intervals = Intervals()
    tolerance: Tolerance = Tolerance()
    privacy: Privacy = Privacy()
    selection: Selection = Selection.independent
    #: The score from which the model alerts, if it is used that way.
    threshold: float | None = None
    #: For a column of numbers in `by`, where to cut it.
    bands: Mapping[str, Sequence[float]] = field(default_factory=dict)
    #: None chooses by how long the stays run.
    period: Period | None = None

    def __post_init__(self) -> None:
        if self.period is not None:
            _check_choice("period", self.period, Period)
        for name, cuts in self.bands.items():
            numbers = not np.isscalar(cuts) and all(isinstance(cut, Real) for cut in cuts)
            if not (numbers and len(cuts) and list(cuts) == sorted(set(cuts))):
                raise UserError(f"bands.{name} is {cuts}. Give rising numbers, such as [50,65,80].")
