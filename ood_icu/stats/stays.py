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
_STAYS_PER_BLOCK = 1 << 16


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """`top / bottom`, and NaN where `bottom` is zero."""
    return np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))


def are_probabilities(score: Array) -> bool:
    """Whether scores lie from 0 to 1 and are more than a yes or no."""
    return bool(((score >= 0) & (score <= 1)).all() and ((score > 0) & (score < 1)).any())


@dataclass(frozen=True)
class Tally:
    """Events and non-events at each distinct score, which is all that a rank statistic needs.

    Both have the shape (..., scores), where a leading axis is of bootstrap draws. Each group's
    scores rise from its place in `starts`. Figures have the shape (..., groups).
    """

    events: Array
    non_events: Array
    starts: Array = field(default_factory=lambda: np.zeros(1, int))

    @cached_property
    def class_sizes(self) -> tuple[Array, Array]:
        """Each group's numbers of events and of non-events."""
        return self._total(self.events), self._total(self.non_events)

    @cached_property
    def auroc(self) -> Array:
        events, non_events = self.class_sizes
        below = self.non_events.cumsum(axis=-1) - self.non_events / 2  # a tie counts half
        in_earlier_groups = non_events.cumsum(axis=-1) - non_events
        concordant = self._total(self.events * below) - events * in_earlier_groups
        return ratio(concordant, events * non_events).clip(0, 1)  # weights can round past the ends

    @property
    def shares(self) -> Array:
        """Each group's weight in `within_auroc`: events x non-events / stays, over their sum."""
        events, non_events = self.class_sizes
        weights = events * non_events / np.maximum(events + non_events, 1)
        return ratio(weights, weights.sum(axis=-1, keepdims=True))

    @property
    def within_auroc(self) -> Array:
        """The groups' mean AUROC, which rests on pairs of stays of one group."""
        return np.minimum((self.shares * np.nan_to_num(self.auroc)).sum(axis=-1), 1)

    @property
    def auprc(self) -> Array:
        """Average precision, as scikit-learn defines it; undefined with one class."""
        positives = self._at_or_above(self.events + self.non_events)
        precision = self._at_or_above(self.events) / np.where(positives > 0, positives, 1)
        events, non_events = self.class_sizes
        return ratio(self._total(self.events * precision), np.where(non_events > 0, events, 0))

    @property
    def placements(self) -> tuple[Array, Array]:
        """At each score: the non-events below it and the events above it, a tie counting half."""
        below = self._at_each_score(self.class_sizes[1]) - self._at_or_above(self.non_events)
        return below + self.non_events / 2, self._at_or_above(self.events) - self.events / 2

    def _total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def _at_each_score(self, by_group: Array) -> Array:
        return by_group.repeat(np.diff(self.starts, append=self.events.shape[-1]), axis=-1)

    def _at_or_above(self, counts: Array) -> Array:
        """At each score, the sum of its group's `counts` from there up."""
        to_end_of_group = self._at_each_score(self._total(counts).cumsum(axis=-1))
        return to_end_of_group - counts.cumsum(axis=-1) + counts


def sorted_codes(values: ArrayLike) -> Array:
    """Each value's place among the distinct values, in their order."""
    return pd.factorize(np.asarray(values), sort=True)[0]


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
    #: The weights that were given, if any. Read them through `case_weight` and `is_weighted`.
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
        """Sort the stays. `group` holds codes counted from 0."""
        label, score = np.asarray(label, bool), np.asarray(score, float)
        group = np.zeros(len(label), int) if group is None else np.asarray(group, int)
        groups = int(group.max(initial=0)) + 1 if groups is None else groups
        # Tied scores go by label and then by patient, so that the rows' order makes no difference.
        codes = None
        tiebreak = label.astype(int)
        if patient is not None and len(label):
            codes = sorted_codes(patient)
            codes = sorted_codes(group * (codes.max() + 1) + codes)
            tiebreak = tiebreak * (codes.max() + 1) + codes
        exact = score if log_odds is None else np.asarray(log_odds, float)
        order = exact.argsort()
        is_new_score = np.diff(exact[order], prepend=-np.inf) != 0
        if not is_new_score.all():
            key = is_new_score.cumsum() * (tiebreak.max() + 1) + tiebreak[order]
            order = order[key.argsort()]
        if groups > 1:  # small integers are sorted by radix
            order = order[group[order].astype(np.min_scalar_type(groups)).argsort(kind="stable")]
        codes = np.arange(len(label)) if codes is None else codes[order]
        weight = None if weight is None else np.asarray(weight, float)[order]
        log_odds = None if log_odds is None else exact[order]
        return cls(groups, group[order], label[order], score[order], codes, order, weight, log_odds)

    @property
    def is_weighted(self) -> bool:
        return self.weight is not None

    @cached_property
    def case_weight(self) -> Array:
        """Each stay's weight, 1 by default. Sums, ranks and variances use it; `patients` do not."""
        return np.ones(len(self.row)) if self.weight is None else self.weight

    def weighted(self, values: Array) -> Array:
        """A value for each stay, times its weight."""
        return values * self.case_weight if self.is_weighted else values

    def where(self, kept: Array | slice) -> Self:
        """The stays that a mask or a slice keeps, in the same groups."""
        row = self.row[kept]
        if len(row) == len(self.row):
            return self
        columns = self.group[kept], self.label[kept], self.score[kept], self.patient[kept]
        weight = None if self.weight is None else self.weight[kept]
        log_odds = None if self.log_odds is None else self.log_odds[kept]
        return type(self)(self.groups, *columns, row, weight, log_odds)

    def regrouped(self, group: Array, groups: int) -> Self:
        """The same stays in other groups. `group` is in their present order."""
        patient = self.patient if self.has_repeats else None
        new = self.of(self.label, self.score, patient, group, groups, self.weight, self.log_odds)
        return replace(new, row=self.row[new.row])

    def renumbered(self) -> Self:
        """The same stays, with their present order as their `row`."""
        return replace(self, row=np.arange(len(self.row)))

    def normalise_weights(self) -> Self:
        """The stays that weigh anything, scaled so that each group's events weigh 1 on average.

        So `events` is still a count, whatever the unit of the weights.
        """
        if not self.is_weighted:
            return self
        kept = self.where(self.case_weight > 0)
        unweighted = replace(kept, weight=None)
        by_events = ratio(unweighted.events, kept.events)
        scale = np.where(kept.events > 0, by_events, ratio(unweighted.stays, kept.stays))
        weight = kept.weighted(scale[kept.group])
        if np.allclose(weight, 1, rtol=1e-12, atol=0):
            return unweighted
        return replace(kept, weight=weight)

    def alone(self, group: int) -> Self:
        """One group's stays, as the only group."""
        kept = self.where(self.slices[group])
        patient = sorted_codes(kept.patient)
        return replace(kept, groups=1, group=np.zeros_like(kept.group), patient=patient)

    def blocks(self) -> Iterator[Self]:
        """Runs of whole groups, each numbered from 0. Fitting by block bounds the memory."""
        edges = self.group.searchsorted(range(self.groups + 1))
        firsts = np.unique(edges[:-1] // _STAYS_PER_BLOCK, return_index=True)[1].tolist()
        for first, end in pairwise([*firsts, self.groups]):
            block = self.where(slice(edges[first], edges[end]))
            patient = block.patient - (block.patient.min() if len(block.patient) else 0)
            yield replace(block, groups=end - first, group=block.group - first, patient=patient)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each group's stays lie."""
        edges = self.group.searchsorted(range(self.groups + 1)).tolist()
        return [slice(*ends) for ends in pairwise(edges)]

    @cached_property
    def _starts(self) -> Array:
        """The first stay of each group that has any."""
        return np.flatnonzero(np.diff(self.group, prepend=-1))

    def total(self, values: Array) -> Array:
        """Each group's weighted sum of a value per stay."""
        totals = np.zeros(self.groups)
        terms = np.asarray(self.weighted(values), float)
        totals[self.group[self._starts]] = np.add.reduceat(terms, self._starts)
        return totals

    def mean(self, values: Array) -> Array:
        return ratio(self.total(values), self.stays)

    @cached_property
    def stays(self) -> Array:
        return np.bincount(self.group, self.weight, self.groups).astype(float).round(_DIGITS)

    @cached_property
    def events(self) -> Array:
        return self.total(self.label).round(_DIGITS)

    @property
    def non_events(self) -> Array:
        return self.stays - self.events

    @cached_property
    def patients(self) -> Array:
        return np.bincount(self.group, 1 / self.stays_of_patient, self.groups).round()

    @cached_property
    def rarer_class(self) -> Array:
        """How many patients had the event, or how many did not: whichever is fewer."""
        cell = 2 * self.group + self.label
        if self.has_repeats:  # a patient counts once in each class
            cell = cell[~pd.Index(2 * self.patient + self.label).duplicated()]
        patients = np.bincount(cell, minlength=2 * self.groups).reshape(-1, 2)
        return patients.min(axis=1).astype(float)

    @cached_property
    def in_rarer_class(self) -> Array:
        """Whether each stay has the outcome that fewer of its group's stays have."""
        events = np.bincount(self.group, self.label, self.groups)
        stays = np.bincount(self.group, minlength=self.groups)
        return self.label == (2 * events <= stays)[self.group]

    @cached_property
    def stays_of_patient(self) -> Array:
        """For each stay, how many stays its patient has."""
        return np.bincount(self.patient)[self.patient].astype(float)

    @cached_property
    def most_stays(self) -> int:
        """The most stays that any one patient has."""
        return int(self.stays_of_patient.max(initial=1))

    @property
    def has_repeats(self) -> bool:
        return self.most_stays > 1

    @cached_property
    def tally_place(self) -> Array:
        """Each stay's place in `tally`. A group opens with an empty place, so none lacks one."""
        exact = self.score if self.log_odds is None else self.log_odds
        changes = np.append(True, (np.diff(exact) != 0) | (np.diff(self.group) != 0))
        return changes.cumsum()[: len(self.score)] + self.group

    @cached_property
    def tally(self) -> Tally:
        is_new_score = np.diff(self.tally_place, prepend=-1) > 0
        places = np.bincount(self.group[is_new_score], minlength=self.groups) + 1
        size = places.sum()
        cells = np.bincount(self.tally_place + size * self.label, self.weight, 2 * size)
        non_events, events = cells.astype(float).reshape(2, size)
        return Tally(events, non_events, places.cumsum() - places)

    @property
    def auroc(self) -> Array:
        return self.tally.auroc

    @property
    def auprc(self) -> Array:
        return self.tally.auprc

    @cached_property
    def placements(self) -> Array:
        """How many stays of the other class each stay is ranked rightly against."""
        of_event, of_non_event = self.tally.placements
        return np.where(self.label, of_event[self.tally_place], of_non_event[self.tally_place])

    @cached_property
    def auroc_influence(self) -> Array:
        """Each stay's part in its group's error in AUROC (DeLong), and 0 if there is no AUROC."""
        events, non_events = self.events[self.group], self.non_events[self.group]
        same_class = np.where(self.label, events, non_events)
        other_class = np.where(self.label, non_events, events)
        error = ratio(self.placements, other_class) - self.auroc[self.group]
        error[np.abs(error) < 10.0 ** (1 - _DIGITS)] = 0  # it is the weighted counts' rounding
        return np.nan_to_num(ratio(error, np.sqrt(same_class * np.maximum(same_class - 1, 1))))

    @cached_property
    def auroc_variance(self) -> Array:
        """DeLong's variance, times `rank_effect`."""
        return self.rank_effect * self.total(self.auroc_influence**2)

    @property
    def loss(self) -> Array:
        """Each stay's squared error."""
        return (self.label - self.score) ** 2

    @property
    def brier(self) -> Array:
        return self.mean(self.loss)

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
        """The cluster-robust variance of each group's sum of `errors`. A patient is a cluster."""
        return self.total(errors * np.bincount(self.patient, self.weighted(errors))[self.patient])

    def design_effect(self, errors: Array) -> Array:
        """By how much weights and repeated stays multiply the variance of a sum of `errors`."""
        if not self.is_weighted:
            return self._effect_of_repeats(errors)
        squares = errors**2 + 1e-24  # where there is no error, weights alone count
        of_weights = ratio(self.total(self.weighted(squares)), self.total(squares))
        return np.fmax(1, of_weights * self._effect_of_repeats(errors))

    def expected_effect(self, risk: Array, term: Array | float = 1.0) -> Array:
        """The design effect of the weights on a sum of residuals times `term`, if `risk` is true.

        It rests on each class's usual weight, and on no one stay's residual.
        """
        if not self.is_weighted:
            return np.ones(self.groups)
        event_weight, non_event_weight = (
            ratio(self.total(self.weighted(in_class)), self.total(in_class))[self.group]
            for in_class in (self.label, ~self.label)
        )
        expected_weight = (1 - risk) * event_weight + risk * non_event_weight
        information = risk * (1 - risk) * term**2
        return ratio(self.total(information * expected_weight), self.total(information))

    def count_effect(self, residuals: Array) -> Array:
        """The design effect on the number of events, from each stay's label less its risk.

        With a few patients in a class, their residuals would be nearly all of it, and would give
        their scores away. It is then `expected_effect`, with a patient's stays taken for copies.
        """
        effect = self.design_effect(residuals)
        is_sparse = (self.rarer_class > 0) & (self.rarer_class < FEWEST_EVENTS)
        if not is_sparse.any():
            return effect
        of_weights = self.expected_effect(np.clip(self.label - residuals, 0, 1))
        copies = replace(self, weight=None).mean(self.stays_of_patient)
        return np.where(is_sparse, np.fmax(1, of_weights) * copies, effect)

    def _effect_of_repeats(self, errors: Array) -> Array:
        """The design effect of a patient's repeated stays on a sum of `errors`.

        A few events say little about it, so it is drawn towards its worst case, in which the stays
        are copies. Hourly scores are far from that, so it is capped at `_doubt` times what is seen.
        """
        if not self.has_repeats:
            return np.ones(self.groups)
        worst = self.mean(self.stays_of_patient)
        seen = ratio(self.variance(errors), self.total(self.weighted(errors**2)))
        evidence = np.minimum(self.events, self.non_events) / worst
        blended = (evidence * seen + _PRIOR_EVENTS * worst) / (evidence + _PRIOR_EVENTS)
        return np.fmax(1, np.where(np.isnan(seen), worst, np.fmin(blended, self._doubt * seen)))

    @property
    def _doubt(self) -> Array:
        """By what factor a variance that is taken from this many patients may fall short."""
        return ratio(self.rarer_class + 2, np.maximum(self.rarer_class - 3, 0))


class Remainder:
    """A stand-in for `Stays` whose groups each lack one site. It takes the pool's design effects.

    Its figures are found by subtraction, so that a thousand sites cost about as much as two.
    """

    def __init__(self, sites: Stays) -> None:
        self._sites = sites
        self._pool = pool = sites.renumbered().regrouped(np.zeros_like(sites.group), 1)
        self.stays, self.events = pool.stays - sites.stays, pool.events - sites.events
        self.non_events = self.stays - self.events
        self.rank_effect, self.outcome_effect = pool.rank_effect, pool.outcome_effect

    @cached_property
    def auroc(self) -> Array:
        pool, sites = self._pool, self._sites
        concordant = pool.total(pool.placements * pool.label)
        with_site = sites.total(self._in_site_order(pool.placements))
        within_site = sites.total(sites.placements * sites.label)  # `with_site` has these twice
        return ratio(concordant - with_site + within_site, self.events * self.non_events)

    @property
    def auroc_variance(self) -> Array:
        """The pool's variance, scaled to the size of what is left."""
        sizes = (ratio(each.events * each.non_events, each.stays) for each in (self._pool, self))
        return self._pool.auroc_variance * ratio(*sizes)

    @cached_property
    def auprc(self) -> Array:
        # Precision is read only at events, so other scores join the next event's below them.
        steps = np.cumsum(self._pool.tally.events > 0)
        cell = 2 * self._in_site_order(steps[self._pool.tally_place]) + self._sites.label
        weight = self._sites.case_weight
        pooled = np.bincount(cell, weight, 2 * steps[-1] + 2)
        auprcs = []
        for rows in self._sites.slices:
            rest = pooled - np.bincount(cell[rows], weight[rows], len(pooled))
            auprcs.append(Tally(events=rest[1::2], non_events=rest[::2]).auprc)
        return np.concatenate(auprcs)

    @property
    def loss(self) -> Array:
        return self._sites.loss

    @property
    def brier(self) -> Array:
        return self.mean(self.loss)

    def mean(self, values: Array) -> Array:
        totals = self._sites.total(values)
        return ratio(totals.sum() - totals, self.stays)

    def _in_site_order(self, in_pool_order: Array) -> Array:
        ordered = np.empty_like(in_pool_order)
        ordered[self._pool.row] = in_pool_order
        return ordered
