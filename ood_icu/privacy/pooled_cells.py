"""Cells that are too small at their own sites, and can be shown once added up over sites."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ood_icu.privacy.policy import ROUNDING, DisclosureControl
from ood_icu.privacy.site_cells import SiteCells
from ood_icu.stats.stays import Array, Stays


def pool_withheld(
    stays: Stays,
    sites: Sequence[SiteCells],
    groupings: Sequence[tuple[Array, Array]],
    policy: DisclosureControl,
) -> list[Array]:
    """For each grouping, the codes of its withheld stays that pass once added up over sites.

    A grouping comes as its stays' codes where they are shown, and where they are withheld. The cap
    on leverage now spans the sites, and is the highest that still proves the rule.
    """

    def is_spread(rows: Array) -> bool:
        """Whether these stays differ from any one site's by enough patients."""
        firsts = rows[np.unique(stays.patient[rows], return_index=True)[1]]
        patients = np.bincount(stays.group[firsts])
        return policy.allows(patients.sum() - patients.max(initial=0))

    cells = [
        (number, code, rows)
        for number, (_, withheld) in enumerate(groupings)
        for code, rows in pd.Series(withheld).groupby(withheld).indices.items()
        if code >= 0 and is_spread(rows)
    ]
    pooled = [np.full(len(stays.row), -1) for _ in groupings]
    if not cells:
        return pooled
    unknown, leverage = _left_unknown(stays, sites, [rows for *_, rows in cells])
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
        is_new = squares.sum() > ROUNDING
        added = squares / squares.sum() if is_new else 0
        most = np.bincount(stays.patient, leverage + added).max()
        if most * ((policy.min_patients - 1) // 2) < 1 - ROUNDING and not any(
            _differ_by_few(stays, one, other, policy) for one in own_sets for other in sets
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


def _left_unknown(
    stays: Stays, sites: Sequence[SiteCells], cells: Sequence[Array]
) -> tuple[Any, Array]:
    """`SiteCells.residualise` over all sites: a matrix of stays by `cells`, and the leverages."""
    member = np.concatenate(cells)
    cell = np.arange(len(cells)).repeat([*map(len, cells)])
    entries, leverage = [], np.zeros(len(stays.row))
    for site, own in pd.Series(member).groupby(stays.group[member]).indices.items():
        rows = stays.slices[site]
        present, column = np.unique(cell[own], return_inverse=True)
        members = np.zeros((rows.stop - rows.start, len(present)))
        members[member[own] - rows.start, column] = 1
        left, leverage[rows] = sites[site].residualise(members)
        row, column = np.nonzero(left)
        entries.append((left[row, column], row + rows.start, present[column]))
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, places), (len(stays.row), len(cells))), leverage


def _differ_by_few(stays: Stays, one: Array, other: Array, policy: DisclosureControl) -> bool:
    if abs(len(one) - len(other)) >= policy.min_patients * stays.most_stays:
        return False
    return policy.are_few(stays.patient[np.setxor1d(one, other, assume_unique=True)])
