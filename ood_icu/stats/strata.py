"""Scored stays in numbered groups, so that one pass of NumPy serves every site at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ood_icu.stats.tally import Array, ratio

#: The weight, in events, of assuming that a patient's stays are copies of each other.
_PRIOR_EVENTS = 30


@dataclass(frozen=True, eq=False)
class Strata:
    """Arrays with a value per stay, sorted by group and then by score.

    `patient` is a code counted from 0. A patient seen in two groups has a code in each. `row` is
    where each stay stood in the arrays that were given.
    """

    groups: int
    group: Array
    label: Array
    score: Array
    patient: Array
    row: Array

    @classmethod
    def of(
        cls,
        group: ArrayLike,
        label: ArrayLike,
        score: ArrayLike,
        patient: ArrayLike | None = None,
        groups: int | None = None,
    ) -> Self:
        """`group` and `patient` are integer codes. The order of the rows makes no difference."""
        group, label, score = np.asarray(group, int), np.asarray(label, bool), np.asarray(score)
        groups = int(group.max(initial=0)) + 1 if groups is None else groups
        order = np.lexsort((label, score, group))
        codes = np.arange(len(order))
        if patient is not None:
            pairs = np.asarray(patient, int)[order] * groups + group[order]
            codes = np.unique(pairs, return_inverse=True)[1]
        return cls(groups, group[order], label[order], score[order].astype(float), codes, order)

    def where(self, kept: Array) -> Self:
        """The stays that the mask keeps, in the same groups."""
        columns = self.group, self.label, self.score, self.patient, self.row
        return type(self)(self.groups, *(column[kept] for column in columns))

    def total(self, values: Array) -> Array:
        """The sum of a value per stay, for each group."""
        return np.bincount(self.group, values, self.groups).astype(float)

    def mean(self, values: Array, weights: Array) -> Array:
        return ratio(self.total(values * weights), self.total(weights))

    @cached_property
    def stays(self) -> Array:
        return np.bincount(self.group, minlength=self.groups).astype(float)

    @cached_property
    def events(self) -> Array:
        return self.total(self.label)

    @cached_property
    def patients(self) -> Array:
        return self.total(1 / self._stays_of_patient).round()

    @cached_property
    def rarer_class(self) -> Array:
        """How many patients had the event, or how many did not: whichever is fewer."""
        return np.minimum(self.where(self.label).patients, self.where(~self.label).patients)

    def design_effect(self, errors: Array) -> Array:
        """By how much patients' repeated stays multiply the variance of a sum of `errors`.

        A few events say little about this, so it is drawn towards its worst case.
        """
        if self._stays_of_patient.max(initial=1) == 1:
            return np.ones(self.groups)
        worst = ratio(self.total(self._stays_of_patient), self.stays)
        of_patient = np.bincount(self.patient, errors)[self.patient]
        seen = ratio(self.total(errors * of_patient), self.total(errors**2))
        evidence = np.minimum(self.events, self.stays - self.events) / worst
        blended = (evidence * seen + _PRIOR_EVENTS * worst) / (evidence + _PRIOR_EVENTS)
        return np.fmax(1, np.where(np.isnan(seen), worst, blended))

    def auroc(self) -> tuple[Array, Array]:
        """Each group's AUROC, and each stay's part in its error (DeLong).

        Within a group the squares of those parts sum to the AUROC's variance.
        """
        changes = (np.diff(self.score) != 0) | (np.diff(self.group) != 0)
        tie = np.concatenate([[0], changes.cumsum()])[: len(self.score)]
        others = self.stays - self.events

        def share_below(members: Array, totals: Array) -> Array:
            counts = np.bincount(tie, members)
            in_earlier_groups = (totals.cumsum() - totals)[self.group]
            below = (counts.cumsum() - counts / 2)[tie] - in_earlier_groups
            return ratio(below, totals[self.group])

        # A placement is the share of the other class that a stay is ranked rightly against.
        placement = np.where(
            self.label, share_below(~self.label, others), 1 - share_below(self.label, self.events)
        )
        auroc = ratio(self.total(np.where(self.label, placement, 0)), self.events)
        alike = np.where(self.label, self.events[self.group], others[self.group])
        return auroc, (placement - auroc[self.group]) / np.sqrt(alike * np.maximum(alike - 1, 1))

    @cached_property
    def _stays_of_patient(self) -> Array:
        return np.bincount(self.patient)[self.patient].astype(float)
