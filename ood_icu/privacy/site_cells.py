"""The cells that one site shows, each admitted only if it is safe beside those before it."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ood_icu.privacy.policy import ROUNDING, DisclosureControl
from ood_icu.stats.stays import Array, Stays


class _Partition(NamedTuple):
    #: Each stay's cell.
    cells: Array
    #: (sets, cells): the unions of cells that are shown, of which the cells themselves come first.
    sets: Array


class SiteCells:
    """The cells that have been admitted at one `site`, which is a group of `stays`.

    The site's stays are in order of score, so a cut is the place of the first stay above it.
    """

    def __init__(self, stays: Stays, site: int, policy: DisclosureControl) -> None:
        rows = stays.slices[site]
        score, patient = stays.score[rows], stays.patient[rows]
        self._score, self._policy = score, policy
        stays_of_patient = stays.stays_of_patient[rows]
        self._most_stays = int(stays_of_patient.max(initial=1))
        repeats = self._most_stays > 1
        self._patient = np.unique(patient, return_inverse=True)[1] if repeats else None
        # Any positive weights serve the proof. These let each patient count once.
        self._weight = 1 / stays_of_patient
        self._cuts = [0, len(score)]
        self._spans: list[tuple[int, int]] = []
        self._groupings: list[_Partition] = []

    def admit_groups(self, codes: Array, count: int) -> Array:
        """Each stay's code, from 0 to `count` - 1, with -1 where its group must be withheld."""
        is_shown = self._groups(codes, count)
        return np.where(np.append(is_shown, False)[codes], codes, -1)

    def admit_bins(self, count: int) -> list[int]:
        """The edges of up to `count` bins of about equal size. Tied scores share a bin."""
        tops = self._score[np.arange(1, count) * len(self._score) // count - 1]
        return self._cut(self._score.searchsorted(tops, "right").tolist())

    def admit_thresholds(self, wanted: Sequence[float]) -> list[float]:
        """The `wanted` thresholds whose stays above may be shown, from the lowest."""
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
        shown, step = self._policy.allows(patients), 1
        others = [*self._groupings, *([self._bands()[1]] if len(self._cuts) > 2 else [])]
        while len(chosen := np.flatnonzero(shown)):
            if len(chosen) == 1 and (codes == chosen[0]).all():  # the site itself
                break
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
        exposing[new.cells[leverage > self._policy.max_leverage]] = True

        # A difference weighs at most its number of patients, so only light ones need a count.
        old = block_diag(*(each.sets for each in others))
        ours, theirs = new.sets @ gram.diagonal()[:own], old @ gram.diagonal()[own:]
        apart = ours[:, None] + theirs - 2 * new.sets @ gram[:own, own:] @ old.T
        for differ, weight in (True, apart), (False, self._weight.sum() - apart):
            for i, j in np.argwhere(self._policy.is_small_cell(weight.round(6))):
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
        scale = np.outer(*[np.maximum(gram.diagonal(), ROUNDING) ** -0.5] * 2)
        inverse = np.linalg.inv(gram * scale + 1e-10 * np.eye(count)) * scale
        leverage = sum(inverse.take(count * cell + cells).sum(0) for cell in cells)
        return cells, gram, inverse, self._weight * leverage

    def _is_large(self, start: int, end: int) -> bool:
        if not self._policy.allows(end - start):
            return False
        least_patients = (end - start) / self._most_stays
        return self._policy.allows(least_patients) or not self._are_few(slice(start, end))

    def _are_few(self, stays: Array | slice) -> bool:
        if self._patient is None:
            return self._policy.is_small_cell(len(self._score[stays]))
        return self._policy.are_few(self._patient[stays])
