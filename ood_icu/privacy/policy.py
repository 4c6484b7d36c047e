"""The rules of disclosure control: the smallest cell, and what rare outcomes may show."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio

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

    def is_small_count(self, count: Any) -> Any:
        """Whether there are some patients, but too few to show. An empty cell reveals nobody."""
        return (count > 0) & (count < self.min_patients)

    def is_small_cell(self, patients: ArrayLike) -> bool:
        """Whether the stays with these patient ids make a small cell."""
        return self.is_small_count(len(pd.unique(np.asarray(patients))))

    def small_groups(self, patients: ArrayLike, groups: ArrayLike) -> set[str]:
        """The names of the groups, such as sites, that have too few patients to be shown."""
        counts = pd.Series(np.asarray(patients)).groupby(np.asarray(groups)).nunique()
        return set(map(str, counts.index[~self.allows(counts)]))

    def is_small_cell_by_group(self, stays: Stays, among: Array) -> Array:
        """For each group, whether its stays that the mask `among` keeps make a small cell."""
        return self.is_small_count(stays.where(among).patients)

    def can_regress_on(self, stays: Stays, values: Array) -> Array:
        """Whether each group may show a trend in `values`, which a few patients must not carry."""
        squares = (values - stays.mean(values)[stays.group]) ** 2
        leverage = np.nan_to_num(ratio(squares, stays.total(squares)[stays.group]))
        is_heavy = np.bincount(stays.patient, leverage)[stays.patient] > self.max_leverage
        median = pd.Series(values).groupby(stays.group).transform("median").to_numpy()
        return (stays.total(is_heavy) == 0) & ~self.is_small_cell_by_group(stays, values != median)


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


def has_enough_events(stays: Stays) -> Array:
    """Whether each group may show a figure that joins scores with outcomes, such as a Brier score.

    A group whose patients all had the same outcome may, since it has no few to give away.
    """
    return (stays.rarer_class >= FEWEST_EVENTS) | ((stays.rarer_class == 0) & (stays.stays > 0))


def has_telling_weights(stays: Stays) -> Array:
    """Whether each group's weighted sums of scores would tell the scores of a few patients.

    Weights go by outcome, so such a sum joins scores with outcomes.
    """
    return ~has_enough_events(stays) & (stays.stays > 0) & stays.is_weighted


def with_typical_events(stays: Stays) -> Stays:
    """The stays, with the few outcomes of a group that `has_telling_weights` moved to other stays.

    They go to the stays whose scores are nearest to the usual score of such a patient. So sums of
    scores stay about right, and no longer depend on who had the outcome.
    """
    if not stays.is_weighted:
        return stays
    label, weight = stays.label.copy(), stays.case_weight.copy()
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
