"""Scored stays in numbered groups, so that one pass of NumPy serves every site at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
#: With fewer events, or fewer non-events, than this, no test or paired interval is given.
FEWEST_EVENTS = 5
#: The weight, in events, of assuming that a patient's stays are copies of each other.
_PRIOR_EVENTS = 30
#: Weighted counts are rounded, so that five events are not 4.999.
_DIGITS = 9
_BLOCK = 1 << 16


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """`top / bottom`, and NaN where `bottom` is zero."""
    return np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))


def are_probabilities(score: Array) -> bool:
    """Whether scores lie from 0 to 1 and are more than a yes or no."""
    return bool(((score >= 0) & (score <= 1)).all() and ((score > 0) & (score < 1)).any())


@dataclass(frozen=True)
class Tally:
    """Events and non-events by level of score, which is all that a rank statistic needs.

    Both have the shape (..., levels), where a leading axis is of bootstrap draws. Each group's
    levels rise from its place in `starts`. Figures have the shape (..., groups).
    """

    events: Array
    others: Array
    starts: Array = field(default_factory=lambda: np.zeros(1, int))

    @cached_property
    def sizes(self) -> tuple[Array, Array]:
        """The numbers of events and of non-events."""
        return self._total(self.events), self._total(self.others)

    @cached_property
    def auroc(self) -> Array:
        events, others = self.sizes
        in_earlier_groups = others.cumsum(axis=-1) - others
        concordant = self._total(self.events * _below(self.others)) - events * in_earlier_groups
        return ratio(concordant, events * others).clip(0, 1)  # weights can round it past the ends

    @property
    def shares(self) -> Array:
        """Each group's weight in `within_auroc`: events x non-events / stays, over their sum."""
        events, others = self.sizes
        weights = events * others / np.maximum(events + others, 1)
        return ratio(weights, weights.sum(axis=-1, keepdims=True))

    @property
    def within_auroc(self) -> Array:
        """The groups' mean AUROC, which rests on pairs of stays of one group."""
        return np.minimum((self.shares * np.nan_to_num(self.auroc)).sum(axis=-1), 1)

    @property
    def auprc(self) -> Array:
        """Average precision, as scikit-learn defines it; undefined with one class."""
        found, raised = self._from_top(self.events), self._from_top(self.events + self.others)
        precision = found / np.where(raised > 0, raised, 1)
        events, others = self.sizes
        return ratio(self._total(self.events * precision), events * (others > 0))

    @property
    def placements(self) -> tuple[Array, Array]:
        """At each level: the non-events below it and the events above it, a tie counting half."""
        others_below = self._at_levels(self.sizes[1]) - self._from_top(self.others)
        return others_below + self.others / 2, self._from_top(self.events) - self.events / 2

    def _total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def _at_levels(self, values: Array) -> Array:
        return values.repeat(np.diff(self.starts, append=self.events.shape[-1]), axis=-1)

    def _from_top(self, counts: Array) -> Array:
        """How many of a level's group lie at it or above."""
        to_end = self._at_levels(self._total(counts).cumsum(axis=-1))
        return to_end - counts.cumsum(axis=-1) + counts


def _places(values: ArrayLike) -> Array:
    """Each value's place among the distinct ones, in their order."""
    return pd.factorize(np.asarray(values), sort=True)[0]


def _below(counts: Array) -> Array:
    return counts.cumsum(axis=-1) - counts / 2


@dataclass(frozen=True, eq=False)
class Stays:
    """Arrays with a value for each stay, sorted by group and then by score.

    A figure, such as `auroc`, has a value for each group, and is NaN where it is undefined.
    """

    groups: int
    group: Array
    label: Array
    score: Array
    #: A code counted from 0. A patient seen in two groups has a code in each.
    patient: Array
    #: Where the stay stood in the arrays that were given.
    row: Array
    #: Case weights, which every sum, rank and variance follows. Counts of patients do not.
    weight: Array | None = None
    #: The scores as they were given, if that was as log-odds. Above 37, their risks all round to 1.
    log_odds: Array | None = None

    @classmethod
    def of(
        cls,
        label: ArrayLike,
        score: ArrayLike,
        patient: ArrayLike | None = None,
        group: ArrayLike | None = None,
        groups: int | None = None,
        weight: ArrayLike | None = None,
        log_odds: ArrayLike | None = None,
    ) -> Self:
        """`group` holds codes counted from 0. The order of the rows makes no difference."""
        label, score = np.asarray(label, bool), np.asarray(score, float)
        group = np.zeros(len(label), int) if group is None else np.asarray(group, int)
        groups = int(group.max(initial=0)) + 1 if groups is None else groups
        codes, ties = None, 1 * label
        if patient is not None and len(label):
            codes = _places(patient)
            codes = _places(group * (codes.max() + 1) + codes)
            ties = ties * (codes.max() + 1) + codes
        exact = score if log_odds is None else np.asarray(log_odds, float)
        order = exact.argsort()
        if not (rises := np.diff(exact[order], prepend=-np.inf) != 0).all():
            order = order[(rises.cumsum() * (ties.max() + 1) + ties[order]).argsort()]
        if groups > 1:  # small integers are sorted by radix
            order = order[group[order].astype(np.min_scalar_type(groups)).argsort(kind="stable")]
        codes = np.arange(len(label)) if codes is None else codes[order]
        weight = None if weight is None else np.asarray(weight, float)[order]
        log_odds = None if log_odds is None else exact[order]
        return cls(groups, group[order], label[order], score[order], codes, order, weight, log_odds)

    def where(self, kept: Array | slice) -> Self:
        """The stays that a mask or a slice keeps, in the same groups."""
        group, label, score = self.group[kept], self.label[kept], self.score[kept]
        weight = None if self.weight is None else self.weight[kept]
        log_odds = None if self.log_odds is None else self.log_odds[kept]
        patient, row = self.patient[kept], self.row[kept]
        return type(self)(self.groups, group, label, score, patient, row, weight, log_odds)

    def regrouped(self, group: Array, groups: int) -> Self:
        """The same stays in other groups. `group` is in their present order."""
        patient = self.patient if self.repeats else None
        new = self.of(self.label, self.score, patient, group, groups, self.weight, self.log_odds)
        return replace(new, row=self.row[new.row])

    def rescaled(self) -> Self:
        """Without the stays that weigh nothing, and with each group's events weighing 1 on average.

        So `events` stays a count of them, whatever the unit of the weights.
        """
        if self.weight is None:
            return self
        own = self.where(self.weight > 0)
        plain = replace(own, weight=None)
        scale = np.where(
            own.events > 0, ratio(plain.events, own.events), ratio(plain.stays, own.stays)
        )
        weight = own._weighed(scale[own.group])
        return plain if np.allclose(weight, 1, rtol=1e-12, atol=0) else replace(own, weight=weight)

    def alone(self, group: int) -> Self:
        """One group's stays, as the only group."""
        own = self.where(self.slices[group])
        patient = np.unique(own.patient, return_inverse=True)[1]
        return replace(own, groups=1, group=np.zeros_like(own.group), patient=patient)

    def blocks(self) -> Iterator[Self]:
        """Runs of whole groups, each numbered from 0, that fit the processor's cache."""
        edges = self.group.searchsorted(range(self.groups + 1))
        firsts = np.unique(edges[:-1] // _BLOCK, return_index=True)[1].tolist()
        for first, end in pairwise([*firsts, self.groups]):
            own = self.where(slice(edges[first], edges[end]))
            patient = own.patient - (own.patient.min() if len(own.patient) else 0)
            yield replace(own, groups=end - first, group=own.group - first, patient=patient)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each group's stays lie."""
        edges = self.group.searchsorted(range(self.groups + 1)).tolist()
        return [slice(*ends) for ends in pairwise(edges)]

    def total(self, values: Array) -> Array:
        """The sum of a value per stay, for each group."""
        totals, (starts, filled) = np.zeros(self.groups), self._starts
        totals[filled] = np.add.reduceat(np.asarray(self._weighed(values), float), starts)
        return totals

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        """The first stay of each group that has any, and those groups."""
        starts = np.flatnonzero(np.diff(self.group, prepend=-1))
        return starts, self.group[starts]

    def mean(self, values: Array) -> Array:
        return ratio(self.total(values), self.stays)

    @cached_property
    def stays(self) -> Array:
        return np.bincount(self.group, self.weight, self.groups).astype(float).round(_DIGITS)

    @cached_property
    def events(self) -> Array:
        return self.total(self.label).round(_DIGITS)

    @cached_property
    def patients(self) -> Array:
        return np.bincount(self.group, 1 / self.stays_of_patient, self.groups).round()

    @cached_property
    def rarer_class(self) -> Array:
        """How many patients had the event, or how many did not: whichever is fewer."""
        group = np.zeros(self.patient.max(initial=0) + 1, int)
        group[self.patient] = self.group
        classes = (
            np.bincount(self.patient, own, len(group)) > 0 for own in (self.label, ~self.label)
        )
        return np.minimum(*(np.bincount(group, own, self.groups) for own in classes))[: self.groups]

    @cached_property
    def stays_of_patient(self) -> Array:
        return np.bincount(self.patient)[self.patient].astype(float)

    @cached_property
    def most_stays(self) -> int:
        """Of any one patient."""
        return int(self.stays_of_patient.max(initial=1))

    @property
    def repeats(self) -> bool:
        return self.most_stays > 1

    @cached_property
    def level(self) -> Array:
        """Each stay's place in `tally`. A group opens with an empty level, so that it has one."""
        exact = self.score if self.log_odds is None else self.log_odds
        changes = np.append(True, (np.diff(exact) != 0) | (np.diff(self.group) != 0))
        return changes.cumsum()[: len(self.score)] + self.group

    @cached_property
    def tally(self) -> Tally:
        ties = np.bincount(self.group[np.diff(self.level, prepend=-1) > 0], minlength=self.groups)
        cells = np.bincount(2 * self.level + self.label, self.weight, 2 * (ties + 1).sum())
        others, events = cells.astype(float).reshape(-1, 2).T
        return Tally(events, others, (ties + 1).cumsum() - ties - 1)

    @property
    def auroc(self) -> Array:
        return self.tally.auroc

    @property
    def auprc(self) -> Array:
        return self.tally.auprc

    @cached_property
    def placements(self) -> Array:
        """How many stays of the other class each stay is ranked rightly against."""
        by_event, by_other = self.tally.placements
        return np.where(self.label, by_event[self.level], by_other[self.level])

    @cached_property
    def auroc_influence(self) -> Array:
        """Each stay's part in its group's error in AUROC (DeLong), and 0 if there is no AUROC."""
        events, others = self.events[self.group], (self.stays - self.events)[self.group]
        alike, unlike = np.where(self.label, [events, others], [others, events])
        error = ratio(self.placements, unlike) - self.auroc[self.group]
        error[np.abs(error) < 10.0 ** (1 - _DIGITS)] = 0  # it is the weighted counts' rounding
        return np.nan_to_num(ratio(error, np.sqrt(alike * np.maximum(alike - 1, 1))))

    @cached_property
    def auroc_variance(self) -> Array:
        """DeLong's, times `rank_effect`."""
        return self.rank_effect * self.total(self.auroc_influence**2)

    @property
    def loss(self) -> Array:
        return (self.label - self.score) ** 2

    @property
    def brier(self) -> Array:
        return self.mean(self.loss)

    @property
    def mean_square_loss(self) -> Array:
        return self.mean(self.loss**2)

    @property
    def oe_ratio(self) -> Array:
        return ratio(self.events, self.total(self.score))

    @cached_property
    def rank_effect(self) -> Array:
        """The design effect on a rank statistic."""
        return self.design_effect(self.auroc_influence)

    @cached_property
    def outcome_effect(self) -> Array:
        """The design effect on the number of events, given the scores."""
        return self.count_effect(self.label - self.score * self.oe_ratio[self.group])

    def variance(self, errors: Array) -> Array:
        """Of a sum of `errors`. A patient's are added before they are squared."""
        return self.total(errors * np.bincount(self.patient, self._weighed(errors))[self.patient])

    def design_effect(self, errors: Array) -> Array:
        """By how much weights and repeated stays multiply the variance of a sum of `errors`."""
        if self.weight is None:
            return self._effect_of_repeats(errors)
        squares = errors**2 + 1e-24  # where there is no error, weights alone count
        of_weights = ratio(self.total(self.weight * squares), self.total(squares))
        return np.fmax(1, of_weights * self._effect_of_repeats(errors))

    def count_effect(self, residuals: Array) -> Array:
        """The design effect on the number of events, from each stay's label less its risk.

        With a few patients in a class, their residuals would be nearly all of it, and would give
        their scores away. It is then their mean weight, with a patient's stays taken for copies.
        """
        effect = self.design_effect(residuals)
        is_sparse = (self.rarer_class > 0) & (self.rarer_class < FEWEST_EVENTS)
        if not is_sparse.any() or (self.weight is None and not self.repeats):
            return effect
        rarer = self.where(self.in_rarer_class)
        weight = ratio(rarer.stays, np.bincount(rarer.group, minlength=self.groups))
        copies = np.bincount(self.group, self.stays_of_patient, self.groups)
        copies = ratio(copies, np.bincount(self.group, minlength=self.groups))
        return np.where(is_sparse, np.fmax(1, weight) * copies, effect)

    @cached_property
    def in_rarer_class(self) -> Array:
        """Whether each stay has the outcome that fewer of its group's stays have."""
        events, stays = (np.bincount(self.group, each, self.groups) for each in (self.label, None))
        return self.label == (2 * events <= stays)[self.group]

    def _effect_of_repeats(self, errors: Array) -> Array:
        """A few events say little about this, so it is drawn towards its worst case, in which a
        patient's stays are copies. Hourly scores are far from that, so it never passes what the
        patients show by more than their number leaves in doubt."""
        if not self.repeats:
            return np.ones(self.groups)
        worst = self.mean(self.stays_of_patient)
        seen = ratio(self.variance(errors), self.total(self._weighed(errors**2)))
        evidence = np.minimum(self.events, self.stays - self.events) / worst
        blended = (evidence * seen + _PRIOR_EVENTS * worst) / (evidence + _PRIOR_EVENTS)
        return np.fmax(1, np.where(np.isnan(seen), worst, np.fmin(blended, self._doubt * seen)))

    @property
    def _doubt(self) -> Array:
        """By what factor a variance that is taken from this many patients may fall short."""
        return ratio(self.rarer_class + 2, np.maximum(self.rarer_class - 3, 0))

    def _weighed(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight
