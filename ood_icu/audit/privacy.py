"""The one door for privacy. Every figure that can be shared is computed from what has passed it.

`fewest` is `privacy.min_stays`, and counts patients. A reader can add and subtract whatever is
shown, so three things hold of the cells that pass:

- No cell, and no difference of two, has under `fewest` patients.
- No sum or difference of any number of them isolates under half of `fewest`. If one isolated k
  patients, their leverages in the matrix of stays by cells would add up to 1 or more, so one
  patient's would be at least 1/k. A cap on leverage therefore proves it.
- Nothing joins scores with outcomes where only a few patients had the event, or did not.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import block_diag

from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio

#: The columns by which a table names the site that a row describes.
SITE_COLUMNS = ("environment", "site", "tested_on")
#: Of a model, only its test figure describes the site that it left out.
HOLDOUT_FIGURES = ["auroc"]
_ROUNDING = 1e-6


# Whole sites


def small_groups(patients: ArrayLike, groups: ArrayLike, fewest: int) -> set[str]:
    """The names of the groups, such as sites, that have too few patients to be shown."""
    counts = pd.Series(np.asarray(patients)).groupby(np.asarray(groups)).nunique()
    return set(map(str, counts.index[counts < fewest]))


def are_few(patients: ArrayLike, fewest: int) -> bool:
    """Whether these stays' patients are some, but too few to count in any total.

    What is withheld joins the totals only as a whole, and only if that is not so.
    """
    patients = np.asarray(patients)
    parts = patients[: 10 * fewest], patients  # the first stays mostly settle it
    return all(0 < len(pd.unique(part)) < fewest for part in parts)


def few_in_each(stays: Stays, among: Array, fewest: int) -> Array:
    """`are_few`, for the stays of each group that a mask keeps."""
    patients = stays.where(among).patients
    return (patients > 0) & (patients < fewest)


def can_join_scores(stays: Stays) -> Array:
    """Whether each group may show what joins scores with outcomes, such as a Brier score."""
    return (stays.rarer_class >= FEWEST_EVENTS) | ((stays.rarer_class == 0) & (stays.stays > 0))


def has_telling_weights(stays: Stays) -> Array:
    """Whether each group's weighted sums of scores would tell the scores of a few patients.

    Weights go by outcome, so such a sum joins scores with outcomes.
    """
    return ~can_join_scores(stays) & (stays.stays > 0) & (stays.weight is not None)


def with_typical_events(stays: Stays) -> Stays:
    """The stays, with the few outcomes of a group that `has_telling_weights` moved to other stays.

    Those are the stays whose scores are nearest to what such a patient's usually is. So sums of
    scores stay about right, and no longer depend on who had the outcome.
    """
    if stays.weight is None:
        return stays
    label, weight = stays.label.copy(), stays.weight.copy()
    for group in np.flatnonzero(has_telling_weights(stays)):
        rows = np.arange(len(label))[stays.slices[group]]
        is_rare, score = stays.in_rarer_class[rows], stays.score[rows]
        outcome = label[rows][is_rare][0]
        rare_weights = np.sort(weight[rows][is_rare])

        # The few become like all the others.
        label[rows] = not outcome
        weight[rows[is_rare]] = np.median(weight[rows[~is_rare]])

        # The most typical stays take their outcome and their weights.
        chance = np.clip(score if outcome else 1 - score, 1e-12, 1)
        typical = np.abs(score - np.average(score, weights=chance)).argsort(kind="stable")
        chosen = rows[typical[: len(rare_weights)]]
        label[chosen], weight[chosen] = outcome, rare_weights

        # The group keeps its total weight.
        others = rows[label[rows] != outcome]
        weight[others] *= (stays.stays[group] - rare_weights.sum()) / weight[others].sum()
    return replace(stays, label=label, weight=weight)


def can_regress_on(stays: Stays, values: Array, fewest: int) -> Array:
    """Whether each group may show a trend in `values`, which a few odd ones must not carry."""
    squares = (values - stays.mean(values)[stays.group]) ** 2
    leverage = np.nan_to_num(ratio(squares, stays.total(squares)[stays.group]))
    heavy = np.bincount(stays.patient, leverage)[stays.patient] > 2 / fewest + _ROUNDING
    median = pd.Series(values).groupby(stays.group).transform("median").to_numpy()
    return (stays.total(heavy) == 0) & ~few_in_each(stays, values != median, fewest)


def withhold(table: pd.DataFrame, small: Collection[str]) -> pd.DataFrame:
    """The table with no number in the rows of the `small` sites."""
    if key := next((name for name in SITE_COLUMNS if name in table), None):
        numbers = table.select_dtypes("number").columns
    elif "holdout" in table:
        key, numbers = "holdout", table.columns.intersection(HOLDOUT_FIGURES)
    else:
        return table
    if not (hidden := table[key].astype("str").isin(small)).any():
        return table
    whole = table[numbers].select_dtypes("integer").columns
    table = table.astype(dict.fromkeys(whole, "Int64"))
    return table.assign(**{name: table[name].mask(hidden) for name in numbers})


# Cells within a site


class Grouping(NamedTuple):
    """A division of the stays that a question would show. A stay may be in no group."""

    groups: pd.Categorical
    #: Whether it is admitted before the bins of the calibration curve, and not after them.
    first: bool = False


class Passed(NamedTuple):
    """What the door left of a `Grouping`. Each has null for the stays that it does not hold."""

    #: The cells that their own sites may show.
    groups: pd.Categorical
    #: Of the rest, those that may be shown added up over sites, as one more site's.
    pooled: pd.Categorical

    @property
    def codes(self) -> Array:
        """Each stay's group, whichever way it passed, or -1."""
        return np.maximum(self.groups.codes, self.pooled.codes)


class Cuts(NamedTuple):
    """Thresholds at which a question would show the stays above, the most wanted first."""

    thresholds: Sequence[float]
    first: bool = False


class _Partition(NamedTuple):
    #: Each stay's cell.
    cells: Array
    #: (sets, cells): the unions of cells that are shown, of which the cells themselves come first.
    sets: Array


class Door:
    """Admits the cells of one site, each in the light of those admitted before it.

    `site` is its group among `stays`. Unless it `may_cut`, no band of scores passes.
    """

    def __init__(self, stays: Stays, site: int, fewest: int, may_cut: bool) -> None:
        rows = stays.slices[site]
        score, patient = stays.score[rows], stays.patient[rows]
        self._rows, self._score, self._fewest, self._may_cut = rows, score, fewest, may_cut
        self._is_a_site = site < stays.groups - 1
        stays_of_patient = stays.stays_of_patient[rows]
        self._most_stays = int(stays_of_patient.max(initial=1))
        repeats = self._most_stays > 1
        self._patient = np.unique(patient, return_inverse=True)[1] if repeats else None
        # Any positive weights serve the proof. These let each patient count once.
        self._weight = 1 / stays_of_patient
        self._cuts = [0, len(score)]
        self._spans: list[tuple[int, int]] = []
        self._groupings: list[_Partition] = []

    def admit(self, offer: Grouping | Cuts) -> Any:
        """The thresholds that pass, or else each stay's group, with -1 for one that does not."""
        if isinstance(offer, Cuts):
            return self._thresholds(offer.thresholds) if self._may_cut else []
        # The small sites together are in no group, which compares patients of one site.
        codes = np.where(self._is_a_site, offer.groups.codes[self._rows], -1).astype(int)
        shown = self._groups(codes, len(offer.groups.categories))
        return np.where(np.append(shown, False)[codes], codes, -1)

    def bins(self, count: int) -> list[int]:
        """The edges of up to `count` bins of about equal size. Tied scores share a bin."""
        if not self._may_cut:
            return []
        tops = self._score[np.arange(1, count) * len(self._score) // count - 1]
        return self._cut(self._score.searchsorted(tops, "right").tolist())

    def _thresholds(self, wanted: Sequence[float]) -> list[float]:
        """Those that pass, from the lowest."""
        places = self._score.searchsorted(wanted).tolist()
        kept, ordered = set(self._cut(places)), sorted(set(places))
        # Thresholds with one count bracket the scores beside them, which must be a crowd's.
        beside = {at: ordered[max(i - 1, 0) : i + 2] for i, at in enumerate(ordered)}
        taken, passed = {0, len(self._score)}, []
        for threshold, at in zip(wanted, places, strict=True):
            if at in kept and (at not in taken or kept.issuperset(beside[at])):
                taken.add(at)
                passed.append(threshold)
        return sorted(passed)

    def _cut(self, places: Sequence[int]) -> list[int]:
        """Cut the scores before these stays where that is safe, and give those cuts and the ends.

        All cuts make one division into bands, since two could be subtracted from each other.
        """
        cuts, new = self._cuts, []
        for at in places:
            i = bisect_left(cuts, at)
            if cuts[i] != at and self._is_large(cuts[i - 1], at) and self._is_large(at, cuts[i]):
                cuts.insert(i, at)
                new.append(at)
        while True:
            kept = sorted({0, len(self._score), *places}.intersection(self._cuts))
            if not (new and self._groupings):
                break
            spans, bands = self._bands(pairwise(kept))
            if not (exposing := self._exposing(bands, self._groupings)).any():
                break
            # Each loses the less wanted of its ends. If those are all older, half the new cuts go.
            turn = {at: i for i, at in enumerate(new)}
            latest = {max(turn.get(at, -1) for at in span) for span in spans[exposing].tolist()}
            dropped = {new[i] for i in latest - {-1}} or set(new[len(new) // 2 :])
            new = [at for at in new if at not in dropped]
            self._cuts = sorted(set(self._cuts) - dropped)
        self._spans += pairwise(kept)
        return kept

    def _groups(self, codes: Array, count: int) -> Array:
        """Which of `count` groups pass. The stays outside them are a cell too, by subtraction."""
        if self._patient is None:
            present = codes
        else:
            present = np.unique(self._patient * (count + 1) + codes + 1) % (count + 1) - 1
        patients = np.bincount(present + 1, minlength=count + 1)[1:]
        shown, step = patients >= self._fewest, 1
        others = [*self._groupings, *([self._bands()[1]] if len(self._cuts) > 2 else [])]
        while len(chosen := np.flatnonzero(shown)):
            cells = np.append(np.where(shown, shown.cumsum() - 1, len(chosen)), len(chosen))[codes]
            partition = _Partition(cells, np.eye(len(chosen) + 1))
            if self._are_few(cells == len(chosen)):
                exposing = partition.sets[-1] > 0
            elif not others or not (exposing := self._exposing(partition, others)).any():
                self._groupings.append(partition)
                break
            if exposing[:-1].any():
                shown[chosen[exposing[:-1]]] = False
            else:  # the smallest groups join those outside
                shown[chosen[patients[chosen].argsort(kind="stable")[:step]]] = False
                step *= 2
        return shown

    def _bands(self, more: Iterable[tuple[int, int]] = ()) -> tuple[Array, _Partition]:
        """Each set's first stay and end: the bands, all above each cut, and wider spans shown."""
        cuts = self._cuts
        above = ((at, cuts[-1]) for at in cuts[1:-1])
        spans = np.array([*dict.fromkeys([*pairwise(cuts), *above, *self._spans, *more])])
        sets = (spans[:, :1] <= cuts[:-1]) & (spans[:, 1:] > cuts[:-1])
        return spans, _Partition(np.arange(len(cuts) - 1).repeat(np.diff(cuts)), 1.0 * sets)

    def _exposing(self, new: _Partition, others: Sequence[_Partition]) -> Array:
        """Which of the new sets would, beside the others, set a few patients apart."""
        own = new.sets.shape[1]
        columns, gram, _, leverage = self._fit([new, *others])
        if self._patient is not None:
            leverage = np.bincount(self._patient, leverage)[self._patient]
        exposing = np.zeros(len(new.sets), bool)
        exposing[new.cells[leverage > 2 / self._fewest + _ROUNDING]] = True

        # A difference weighs at most its number of patients, so only light ones need a count.
        old = block_diag(*(each.sets for each in others))
        ours, theirs = new.sets @ gram.diagonal()[:own], old @ gram.diagonal()[own:]
        apart = ours[:, None] + theirs - 2 * new.sets @ gram[:own, own:] @ old.T
        for differ, weight in (True, apart), (False, self._weight.sum() - apart):
            for i, j in np.argwhere((weight > _ROUNDING) & (weight < self._fewest - _ROUNDING)):
                if not exposing[i]:
                    unlike = new.sets[i, new.cells] != old[j, columns[1:] - own].sum(0)
                    exposing[i] = self._are_few(unlike == differ)
        return exposing

    def residualise(self, columns: Array) -> tuple[Array, Array]:
        """What the admitted cells leave unknown of these columns, and each stay's leverage."""
        cells, gram, inverse, leverage = self._fit([self._bands()[1], *self._groupings])
        sums = np.zeros((len(gram), columns.shape[1]))
        for cell in cells:
            np.add.at(sums, cell, columns * self._weight[:, None])
        fitted = inverse @ sums
        return (columns - sum(fitted[c] for c in cells)) * np.sqrt(self._weight)[:, None], leverage

    def _fit(self, partitions: Sequence[_Partition]) -> tuple[Array, Array, Array, Array]:
        """Least squares on the cells: each stay's, their Gram matrix, its inverse, and leverage."""
        *starts, count = np.cumsum([0, *(each.sets.shape[1] for each in partitions)])
        cells = np.array([each.cells for each in partitions]) + np.c_[starts]
        weights, pairs = np.tile(self._weight, len(cells)), (count * c + cells for c in cells)
        gram = sum(np.bincount(each.ravel(), weights, count**2) for each in pairs)
        gram = np.reshape(gram, (count, count))
        scale = np.outer(*[np.maximum(gram.diagonal(), _ROUNDING) ** -0.5] * 2)
        inverse = np.linalg.inv(gram * scale + 1e-10 * np.eye(count)) * scale
        leverage = sum(inverse.take(count * cell + cells).sum(0) for cell in cells)
        return cells, gram, inverse, self._weight * leverage

    def _is_large(self, start: int, end: int) -> bool:
        if end - start < self._fewest:
            return False
        is_sure = end - start >= self._fewest * self._most_stays
        return is_sure or not self._are_few(slice(start, end))

    def _are_few(self, stays: Array | slice) -> bool:
        if self._patient is None:
            return 0 < len(self._score[stays]) < self._fewest
        return are_few(self._patient[stays], self._fewest)


# Cells that their sites withhold


def pool_withheld(
    stays: Stays, doors: Sequence[Door], groupings: Sequence[tuple[Array, Array]], fewest: int
) -> list[Array]:
    """For each grouping, the codes of its withheld stays that pass once added up over sites.

    A grouping comes as its stays' codes where they are shown, and where they are withheld. The cap
    on leverage now spans the sites, and is the highest that still proves the rule.
    """

    def is_spread(rows: Array) -> bool:
        """So that it differs from any one site's cell by patients enough."""
        firsts = rows[np.unique(stays.patient[rows], return_index=True)[1]]
        patients = np.bincount(stays.group[firsts])
        return patients.sum() - patients.max(initial=0) >= fewest

    cells = [
        (number, code, rows)
        for number, (_, withheld) in enumerate(groupings)
        for code, rows in pd.Series(withheld).groupby(withheld).indices.items()
        if code >= 0 and is_spread(rows)
    ]
    pooled = [np.full(len(stays.row), -1) for _ in groupings]
    if not cells:
        return pooled
    unknown, leverage = _left_unknown(stays, doors, [rows for *_, rows in cells])
    kept: list[int] = []
    sets: list[Array] = []
    gram = (unknown.T @ unknown).toarray()
    for j, (number, code, rows) in enumerate(cells):
        own_sets = [rows, np.append(rows, np.flatnonzero(groupings[number][0] == code))]
        # Gram-Schmidt: what is new in this cell, beside those that have passed.
        mix = np.zeros(len(cells))
        mix[j] = 1
        mix[kept] = -np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, j])
        squares = (unknown @ mix) ** 2
        is_new = squares.sum() > _ROUNDING
        added = squares / squares.sum() if is_new else 0
        most = np.bincount(stays.patient, leverage + added).max()
        if most * ((fewest - 1) // 2) < 1 - _ROUNDING and not any(
            _differ_by_few(stays, one, other, fewest) for one in own_sets for other in sets
        ):
            leverage, sets = leverage + added, sets + own_sets
            if is_new:
                kept.append(j)
            pooled[number][rows] = code
    for codes, (shown, _) in zip(pooled, groupings, strict=True):
        rest = np.flatnonzero((codes < 0) & (shown < 0) & (stays.group < stays.groups - 1))
        if len(rest) and not is_spread(rest):  # subtraction gives it, so the smallest cell joins it
            codes[codes == pd.Series(codes[codes >= 0]).value_counts().index[-1:].max()] = -1
    return pooled


def _left_unknown(stays: Stays, doors: Sequence[Door], cells: Sequence[Array]) -> tuple[Any, Array]:
    """`Door.residualise` over all sites: a sparse matrix of stays by `cells`, and the leverages."""
    member = np.concatenate(cells)
    cell = np.arange(len(cells)).repeat([*map(len, cells)])
    entries, leverage = [], np.zeros(len(stays.row))
    for site, own in pd.Series(member).groupby(stays.group[member]).indices.items():
        rows = stays.slices[site]
        present, column = np.unique(cell[own], return_inverse=True)
        members = np.zeros((rows.stop - rows.start, len(present)))
        members[member[own] - rows.start, column] = 1
        left, leverage[rows] = doors[site].residualise(members)
        row, column = np.nonzero(left)
        entries.append((left[row, column], row + rows.start, present[column]))
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, places), (len(stays.row), len(cells))), leverage


def _differ_by_few(stays: Stays, one: Array, other: Array, fewest: int) -> bool:
    if abs(len(one) - len(other)) >= fewest * stays.most_stays:
        return False
    return are_few(stays.patient[np.setxor1d(one, other, assume_unique=True)], fewest)
