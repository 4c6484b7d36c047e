"""The rules of disclosure control: the smallest cell, and what rare outcomes may show."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.stats.stays import Array, Stays, ratio

TOGETHER = "the small sites together"

#: The columns by which a table names the site that a row describes.
SITE_COLUMNS = ("environment", "site", "tested_on")
#: A model's row has these figures of the site that it left out.
HOLDOUT_FIGURES = ["auroc", "held_out_auroc"]
#: The slack that is left for floating-point error.
ROUNDING = 1e-6


@dataclass(frozen=True)
class DisclosureControl:
    """The policy that no figure may describe fewer than `min_patients`.

    Methods that take `patients` want an id for each stay. Those that take a `count` want a number
    of patients, or an array of such numbers.
    """

    #: The key `privacy.min_stays`.
    min_patients: int

    @property
    def too_few(self) -> str:
        """The reason that is given for a withheld figure."""
        return f"fewer than {self.min_patients} patients"

    @property
    def max_leverage(self) -> float:
        """The cap that keeps any sum of cells from isolating under half of `min_patients`."""
        return 2 / self.min_patients + ROUNDING

    def allows(self, count: Any) -> Any:
        """Whether a figure of this many patients may be shown."""
        return count >= self.min_patients

    def is_small_cell(self, count: Any) -> Any:
        """Whether there are some patients, but too few to show. An empty cell reveals nobody."""
        return (count > 0) & (count < self.min_patients)

    def are_few(self, patients: ArrayLike) -> bool:
        """Whether the stays with these patient ids make a small cell."""
        return self.is_small_cell(len(pd.unique(np.asarray(patients))))

    def small_groups(self, patients: ArrayLike, groups: ArrayLike) -> set[str]:
        """The names of the groups, such as sites, that have too few patients to be shown."""
        counts = pd.Series(np.asarray(patients)).groupby(np.asarray(groups)).nunique()
        return set(map(str, counts.index[~self.allows(counts)]))

    def few_in_each(self, stays: Stays, among: Array) -> Array:
        """For each group, whether its stays that the mask `among` keeps make a small cell."""
        return self.is_small_cell(stays.where(among).patients)

    def can_regress_on(self, stays: Stays, values: Array) -> Array:
        """Whether each group may show a trend in `values`, which a few patients must not carry."""
        squares = (values - stays.mean(values)[stays.group]) ** 2
        leverage = np.nan_to_num(ratio(squares, stays.total(squares)[stays.group]))
        is_heavy = np.bincount(stays.patient, leverage)[stays.patient] > self.max_leverage
        median = pd.Series(values).groupby(stays.group).transform("median").to_numpy()
        return (stays.total(is_heavy) == 0) & ~self.few_in_each(stays, values != median)


#: For work whose results are never shared.
NO_CONTROL = DisclosureControl(1)


def suppress_sites(table: pd.DataFrame, small_sites: Collection[str]) -> pd.DataFrame:
    """The table, with no number in the rows of the `small_sites`."""
    site_column = next((name for name in SITE_COLUMNS if name in table), None)
    if site_column:
        numbers = table.select_dtypes("number").columns
    elif "holdout" in table:
        site_column, numbers = "holdout", table.columns.intersection(HOLDOUT_FIGURES)
    else:
        return table
    is_hidden = table[site_column].astype("str").isin(small_sites)
    if not is_hidden.any():
        return table
    counts = table[numbers].select_dtypes("integer").columns
    table = table.astype(dict.fromkeys(counts, "Int64"))
    return table.assign(**{name: table[name].mask(is_hidden) for name in numbers})
