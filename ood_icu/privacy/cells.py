"""Admitting cells one by one, each only if it is safe beside those before it.

A site shows its own cells first. Those that are too small there may then be pooled over sites.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag

from ood_icu.privacy.policy import ROUNDING, DisclosureControl
from ood_icu.stats.stays import Array, Stays


class _Partition(NamedTuple):
    """One division of a site's stays into cells."""

    #: Each stay's cell.
    cells: Array
    #: (sets, cells): the unions of cells that are shown, of which the cells themselves come first.
    sets: Array


class SiteCells:
    """The cells that have been admitted at one `site`, which is a group of `stays`.

    The site's stays are in order of score, so a cut is the place of the first stay above it. A band
    is the stays between two neighbouring cuts, and a span is a run of bands.
    """

    def __init__(self, stays: Stays, site: int, policy: DisclosureControl) -> None:
        rows = stays.slices[site]
        self._policy = policy
        self._score = stays.score[rows]
        self._codes_of_patients = stays.patient[rows]
        self._most_stays = int(stays.stays_of_patient[rows].max(initial=1))
        # Any positive weights serve the proof. These let each patient count once.
        self._weight = 1 / stays.stays_of_patient[rows]
        self._cuts = [0, len(self._score)]
        self._spans: list[tuple[int, int]] = []
        self._groupings: list[_Partition] = []

    @cached_property
    def _patient(self) -> Array:
        """Each stay's patient, counted from 0 at this site."""
        return pd.factorize(self._codes_of_patients)[0]

    def admit_groups(self, codes: Array, count: int) -> Array:
        """Each stay's code, from 0 to `count` - 1, with -1 where its group must be withheld.

        The stays outside the groups that are shown are a cell too, by subtraction.
        """
        patient_and_code = pd.unique(self._patient * (count + 1) + codes + 1)
        patients = np.bincount(patient_and_code % (count + 1), minlength=count + 1)[1:]
        is_shown = self._policy.allows(patients)
        earlier = self._groupings.copy()
        if len(self._cuts) > 2:
            earlier.append(self._bands()[1])
        to_withhold = 1
        while is_shown.any():
            shown = np.flatnonzero(is_shown)
            if len(shown) == 1 and (codes == shown[0]).all():  # the site itself
                break
            outside = len(shown)  # the last cell
            cells = np.append(np.where(is_shown, is_shown.cumsum() - 1, outside), outside)[codes]
            partition = _Partition(cells, np.eye(outside + 1))
            if not self._is_small_cell(cells == outside):
                is_exposing = self._exposing(partition, earlier)
                if not is_exposing.any():
                    self._groupings.append(partition)
                    break
                if is_exposing[:outside].any():
                    is_shown[shown[is_exposing[:outside]]] = False
                    continue
            # Only the cell outside is unsafe, so the smallest groups join it.
            is_shown[shown[patients[shown].argsort(kind="stable")[:to_withhold]]] = False
            to_withhold *= 2
        return np.where(np.append(is_shown, False)[codes], codes, -1)

    def admit_bins(self, count: int) -> list[int]:
        """The edges of up to `count` bins of about equal size. Tied scores share a bin."""
        tops = self._score[np.arange(1, count) * len(self._score) // count - 1]
        return self._cut(self._score.searchsorted(tops, "right").tolist())

    def admit_thresholds(self, wanted: Sequence[float]) -> list[float]:
        """The `wanted` thresholds whose stays above may be shown, from the lowest."""
        places = self._score.searchsorted(wanted).tolist()
        cuts = set(self._cut(places))
        # Two thresholds with one count bracket the scores beside them, which must be a crowd's.
        ordered = sorted(set(places))

        def has_cuts_beside(place: int) -> bool:
            i = bisect_left(ordered, place)
            return cuts.issuperset(ordered[max(i - 1, 0) : i + 2])

        taken = {0, len(self._score)}
        admitted = []
        for threshold, place in zip(wanted, places, strict=True):
            if place in cuts and (place not in taken or has_cuts_beside(place)):
                taken.add(place)
                admitted.append(threshold)
        return sorted(admitted)

    def residualise(self, columns: Array) -> tuple[Array, Array]:
        """What the admitted cells leave unknown of these columns, and each stay's leverage."""
        cells, gram, inverse, leverage = self._least_squares([self._bands()[1], *self._groupings])
        sums = np.zeros((len(gram), columns.shape[1]))
        for cell in cells:
            np.add.at(sums, cell, columns * self._weight[:, None])
        coefficients = inverse @ sums
        residuals = columns - sum(coefficients[cell] for cell in cells)
        return residuals * np.sqrt(self._weight)[:, None], leverage

    def _cut(self, places: Sequence[int]) -> list[int]:
        """Cut the scores at these places where that is safe, and give those cuts and the ends.

        All cuts make one division into bands, since two could be subtracted from each other.
        """
        new = []
        for place in dict.fromkeys(places):
            i = bisect_left(self._cuts, place)
            below, above = self._cuts[i - 1], self._cuts[i]
            if place != above and self._is_large(below, place) and self._is_large(place, above):
                self._cuts.insert(i, place)
                new.append(place)
        while True:
            kept = sorted({0, len(self._score), *places}.intersection(self._cuts))
            if not (new and self._groupings):
                break
            spans, bands = self._bands(pairwise(kept))
            exposing = spans[self._exposing(bands, self._groupings)].tolist()
            if not exposing:
                break
            # Each span loses its less wanted new end. If none has one, half the new cuts go.
            rank = {place: i for i, place in enumerate(new)}
            least_wanted = {max(rank.get(end, -1) for end in span) for span in exposing}
            dropped = {new[i] for i in least_wanted - {-1}} or set(new[len(new) // 2 :])
            new = [place for place in new if place not in dropped]
            self._cuts = sorted(set(self._cuts) - dropped)
        self._spans += pairwise(kept)
        return kept

    def _bands(self, more: Iterable[tuple[int, int]] = ()) -> tuple[Array, _Partition]:
        """The spans that are shown, as (first stay, end), and the partition into bands.

        They are each band, all that lies above each cut, the wider spans so far, and `more`.
        """
        cuts = self._cuts
        above = ((cut, cuts[-1]) for cut in cuts[1:-1])
        spans = np.array([*dict.fromkeys([*pairwise(cuts), *above, *self._spans, *more])])
        holds_band = (spans[:, :1] <= cuts[:-1]) & (spans[:, 1:] > cuts[:-1])
        band = np.arange(len(cuts) - 1).repeat(np.diff(cuts))
        return spans, _Partition(band, holds_band.astype(float))

    def _exposing(self, new: _Partition, earlier: Sequence[_Partition]) -> Array:
        """Which of the new sets would, beside the `earlier` partitions, isolate a few patients."""
        is_exposing = np.zeros(len(new.sets), bool)
        if not earlier:
            return is_exposing
        cells, gram, _, leverage = self._least_squares([new, *earlier])
        of_patient = np.bincount(self._patient, leverage)[self._patient]
        is_exposing[new.cells[of_patient > self._policy.max_leverage]] = True

        # Each new set is then compared with each old set, and with all that lies outside it. A
        # difference weighs at most its number of patients, so only light ones need a count.
        count = new.sets.shape[1]
        old_sets = block_diag(*(each.sets for each in earlier))
        sizes = (new.sets @ gram.diagonal()[:count])[:, None] + old_sets @ gram.diagonal()[count:]
        difference = sizes - 2 * new.sets @ gram[:count, count:] @ old_sets.T
        for is_complement, weight in (False, difference), (True, self._weight.sum() - difference):
            for i, j in np.argwhere(self._policy.is_small_count(weight.round(6))):
                if not is_exposing[i]:
                    differs = new.sets[i, new.cells] != old_sets[j, cells[1:] - count].sum(0)
                    is_exposing[i] = self._is_small_cell(~differs if is_complement else differs)
        return is_exposing

    def _least_squares(self, partitions: Sequence[_Partition]) -> tuple[Array, Array, Array, Array]:
        """Regression on the cells: each stay's cells, the Gram matrix, its inverse, leverages."""
        *starts, count = np.cumsum([0, *(each.sets.shape[1] for each in partitions)])
        cells = np.array([each.cells for each in partitions]) + np.c_[starts]
        weights = np.tile(self._weight, len(cells))
        gram = np.zeros((count, count))
        for cell in cells:
            pairs = count * cell + cells
            gram += np.bincount(pairs.ravel(), weights, count**2).reshape(count, count)
        norms = np.maximum(gram.diagonal(), ROUNDING) ** -0.5
        scale = np.outer(norms, norms)
        inverse = np.linalg.inv(gram * scale + 1e-10 * np.eye(count)) * scale
        leverage = sum(inverse.take(count * cell + cells).sum(0) for cell in cells)
        return cells, gram, inverse, self._weight * leverage

    def _is_large(self, start: int, end: int) -> bool:
        """Whether the stays between two cuts have enough patients."""
        if self._policy.allows((end - start) / self._most_stays):
            return True
        return self._policy.allows(end - start) and not self._is_small_cell(slice(start, end))

    def _is_small_cell(self, stays: Array | slice) -> bool:
        return self._policy.is_small_cell(self._patient[stays])


def pool_withheld(
    stays: Stays,
    sites: Sequence[SiteCells],
    shown: Sequence[Array],
    withheld: Sequence[Array],
    policy: DisclosureControl,
) -> list[Array]:
    """For each grouping, the codes of its withheld stays that pass once added up over sites.

    `shown` and `withheld` have each grouping's codes of the stays that their own sites show, and
    withhold. The cap on leverage now spans the sites, and is the highest that proves the rule.
    """
    cells = [
        (grouping, code, rows)
        for grouping, codes in enumerate(withheld)
        for code, rows in pd.Series(codes).groupby(codes).indices.items()
        if code >= 0 and _spans_sites(stays, rows, policy)
    ]
    pooled = [np.full(len(stays.row), -1) for _ in withheld]
    if not cells:
        return pooled
    residuals, leverage = _residualise_all(stays, sites, [rows for *_, rows in cells])
    gram = (residuals.T @ residuals).toarray()
    basis: list[int] = []  # the admitted cells that the others do not add up to
    admitted: list[Array] = []
    for j, (grouping, code, rows) in enumerate(cells):
        # Gram-Schmidt: what is new in this cell, beside those that have passed.
        mix = np.zeros(len(cells))
        mix[j] = 1
        mix[basis] = -np.linalg.solve(gram[np.ix_(basis, basis)], gram[basis, j])
        squares = (residuals @ mix) ** 2
        is_new = squares.sum() > ROUNDING
        with_cell = leverage + squares / squares.sum() if is_new else leverage
        highest = np.bincount(stays.patient, with_cell).max()
        if not highest * ((policy.min_patients - 1) // 2) < 1 - ROUNDING:
            continue
        sets = [rows, np.append(rows, np.flatnonzero(shown[grouping] == code))]
        if any(_differ_by_few(stays, a, b, policy) for a, b in product(sets, admitted)):
            continue
        leverage = with_cell
        admitted += sets
        if is_new:
            basis.append(j)
        pooled[grouping][rows] = code
    for pooled_codes, shown_codes in zip(pooled, shown, strict=True):
        _protect_rest(stays, pooled_codes, shown_codes, policy)
    return pooled


def _spans_sites(stays: Stays, rows: Array, policy: DisclosureControl) -> bool:
    """Whether these stays have enough patients outside whichever site has most of them."""
    first_stays = rows[np.unique(stays.patient[rows], return_index=True)[1]]
    patients = np.bincount(stays.group[first_stays])
    return policy.allows(patients.sum() - patients.max(initial=0))


def _protect_rest(stays: Stays, pooled: Array, shown: Array, policy: DisclosureControl) -> None:
    """Withhold the smallest `pooled` cell if the stays in no cell, which subtract out, are few."""
    rest = np.flatnonzero((pooled < 0) & (shown < 0) & (stays.group < stays.groups - 1))
    if len(rest) and not _spans_sites(stays, rest, policy):
        sizes = pd.Series(pooled[pooled >= 0]).value_counts()
        pooled[np.isin(pooled, sizes.index[-1:])] = -1


def _residualise_all(
    stays: Stays, sites: Sequence[SiteCells], cells: Sequence[Array]
) -> tuple[Any, Array]:
    """`SiteCells.residualise` over all sites: a matrix of stays by `cells`, and the leverages."""
    member = np.concatenate(cells)
    cell = np.arange(len(cells)).repeat([*map(len, cells)])
    leverage = np.zeros(len(stays.row))
    entries = []
    for site, at_site in pd.Series(member).groupby(stays.group[member]).indices.items():
        rows = stays.slices[site]
        present, column = np.unique(cell[at_site], return_inverse=True)
        members = np.zeros((rows.stop - rows.start, len(present)))
        members[member[at_site] - rows.start, column] = 1
        residuals, leverage[rows] = sites[site].residualise(members)
        row, column = np.nonzero(residuals)
        entries.append((residuals[row, column], row + rows.start, present[column]))
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, places), (len(stays.row), len(cells))), leverage


def _differ_by_few(stays: Stays, one: Array, other: Array, policy: DisclosureControl) -> bool:
    if abs(len(one) - len(other)) >= policy.min_patients * stays.most_stays:
        return False
    return policy.is_small_cell(stays.patient[np.setxor1d(one, other, assume_unique=True)])
