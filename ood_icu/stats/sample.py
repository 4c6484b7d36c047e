"""One set of scored stays."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ood_icu.stats.evidence import Evidence
from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array, Tally, ratio


class Measure(StrEnum):
    """Algorithm 1's performance measure P."""

    auroc = "auroc"
    auprc = "auprc"
    brier = "brier"

    @property
    def sign(self) -> int:
        """1 where higher is better, -1 where lower is."""
        return -1 if self is Measure.brier else 1


def are_probabilities(score: Array) -> bool:
    """Whether scores lie from 0 to 1 and are more than a yes or no."""
    return bool(((score >= 0) & (score <= 1)).all() and ((score > 0) & (score < 1)).any())


@dataclass(frozen=True, eq=False)
class Sample:
    """Per stay: a boolean label, a finite score, and a patient code counted from 0."""

    label: Array
    score: Array
    patient: Array

    @classmethod
    def of(cls, label: ArrayLike, score: ArrayLike, patient: ArrayLike | None = None) -> Self:
        """A sample that is the same whatever the order of the rows."""
        labels, scores = np.asarray(label, dtype=bool), np.asarray(score, dtype=float)
        if patient is None:
            order = np.lexsort((labels, scores))
            return cls(labels[order], scores[order], np.arange(len(order)))
        codes = np.unique(patient, return_inverse=True)[1]
        order = np.lexsort((labels, scores, codes) if _repeats(codes) else (codes,))
        return cls(labels[order], scores[order], codes[order])

    @property
    def stays(self) -> int:
        return len(self.label)

    @cached_property
    def events(self) -> int:
        return int(self.label.sum())

    @cached_property
    def level(self) -> Array:
        """Each stay's place among the distinct scores."""
        return np.unique(self.score, return_inverse=True)[1]

    @cached_property
    def tally(self) -> Tally:
        return Tally.count(self.level, self.label, self.level.max(initial=0) + 1)

    @cached_property
    def auroc(self) -> float:
        return float(self.tally.auroc)

    @cached_property
    def auprc(self) -> float:
        return float(self.tally.auprc)

    @property
    def loss(self) -> Array:
        return (self.label - self.score) ** 2

    @cached_property
    def loss_sums(self) -> Array:
        """The sum of the squared errors, and of their squares."""
        return np.array([self.loss.sum(), (self.loss**2).sum()])

    @property
    def brier(self) -> float:
        return float(ratio(self.loss_sums[0], self.stays))

    @cached_property
    def predicted(self) -> float:
        """The number of events that the scores predict."""
        return float(self.score.sum())

    @property
    def oe_ratio(self) -> float:
        return float(ratio(self.events, self.predicted))

    @property
    def auroc_influence(self) -> Array:
        """Each stay's part in the AUROC's error (DeLong): the squares sum to its variance."""
        of_event, of_other = self.tally.placements
        sizes = np.array([self.stays - self.events, self.events])
        divisor = np.sqrt(sizes * np.maximum(sizes - 1, 1))[self.label.astype(int)]
        placement = np.where(self.label, of_event[self.level], of_other[self.level])
        return (placement - self.auroc) / divisor

    @cached_property
    def auroc_variance(self) -> float:
        """As if all stays were of different patients; multiply by `rank_effect`."""
        return float((self.auroc_influence**2).sum())

    @cached_property
    def rank_effect(self) -> float:
        """By how much patients' repeated stays multiply the variance of a rank statistic."""
        return self.design_effect(self.auroc_influence) if _repeats(self.patient) else 1.0

    @cached_property
    def outcome_effect(self) -> float:
        """The same, for the number of events given the scores."""
        return self.design_effect(self.residuals) if _repeats(self.patient) else 1.0

    @cached_property
    def evidence(self) -> Evidence:
        """Of the stays as one site, whose scores are probabilities."""
        whole = Strata.of(np.zeros(self.stays), self.label, self.score, self.patient)
        return Evidence.of(whole, probabilities=True)

    @property
    def residuals(self) -> Array:
        """Outcome less risk, with the risks scaled to the observed number of events."""
        return self.label - self.score * self.oe_ratio

    def design_effect(self, errors: Array) -> float:
        """The variance of a sum of `errors` over patients, relative to that over stays."""
        whole = Strata.of(np.zeros(self.stays), self.label, self.score, self.patient)
        return float(whole.design_effect(errors[whole.row])[0])


def _repeats(patient: Array) -> bool:
    return bool(np.bincount(patient).max(initial=0) > 1)
