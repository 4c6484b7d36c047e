"""Grouping stays into environments, and each environment's stays into three parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from hashlib import blake2b

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import EnvironmentRule
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.reading.follow_up import judging_weights
from ood_icu.errors import UserError, listing
from ood_icu.privacy.policy import NO_CONTROL, DisclosureControl

#: Stays, as row numbers in the cohort.
Rows = NDArray[np.int64]
MOST_ENVIRONMENTS = 2_000


def union(*rows: Rows) -> Rows:
    """The distinct rows of all these arrays, in ascending order."""
    return np.unique(np.concatenate(rows))


class Part(IntEnum):
    train = 0
    val = 1
    test = 2


@dataclass(frozen=True, eq=False)
class Environments:
    """For each stay of a cohort: its environment (an index into `names`, or -1) and its part."""

    names: tuple[str, ...]
    codes: NDArray[np.int32]
    parts: NDArray[np.int8]
    patients: NDArray[np.int64]
    #: Whether the stay's group is known, even if that group is too small to be an environment.
    known: NDArray[np.bool_]
    policy: DisclosureControl = NO_CONTROL
    #: Each stay's censoring weight for testing, or None if no stay is censored. The weights are NaN
    #: throughout an environment that follows too few patients to the horizon.
    censoring: NDArray[np.float64] | None = None

    def rows(self, names: Iterable[str], *parts: Part) -> Rows:
        """The stays of these environments, in the given parts or in all."""
        wanted = set(names)
        is_named = np.array([*(name in wanted for name in self.names), False])  # last is code -1
        is_in_parts = np.array([not parts or part in parts for part in Part])
        return np.flatnonzero(is_named.take(self.codes) & is_in_parts.take(self.parts))

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """Each stay's weight in any figure: 0 if its outcome is unknown, 1 with no censoring."""
        if self.censoring is None:
            return np.ones(len(self.codes))
        return np.nan_to_num(self.censoring)

    @cached_property
    def countable(self) -> NDArray[np.bool_]:
        """Whether totals may count each stay.

        Three kinds of stay have no figures of their own: those of no known group, of environments
        that are left out, and of environments too small to show. Subtraction would reveal a kind
        that has only a few patients, so such a kind is not counted.
        """
        uncensored, groups = self._uncensored, self.of()
        too_small = self.policy.small_groups(self.patients[uncensored], groups[uncensored])
        countable = np.ones(len(self.codes), bool)
        for kind in ~self.known, self.known & (self.codes < 0), groups.isin(too_small):
            if self.policy.is_small_cell(self.patients[kind & uncensored]):
                countable[kind] = False
        return countable

    @cached_property
    def _uncensored(self) -> NDArray[np.bool_]:
        return np.ones(len(self.codes), bool) if self.censoring is None else self.censoring != 0

    def counted_patients(self, rows: Rows) -> NDArray[np.int64]:
        """The patients of these stays, for disclosure control, which skips censored stays."""
        return self.patients[rows[self._uncensored[rows]]]

    @property
    def short_follow_up(self) -> list[str]:
        """The environments that follow too few patients to the horizon for any figure."""
        if self.censoring is None:
            return []
        codes = np.unique(self.codes[np.isnan(self.censoring)])
        return [self.names[code] for code in codes if code >= 0]

    def sizes(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))
        return dict(zip(self.names, counts.tolist(), strict=True))

    def of(self, rows: Rows | slice = slice(None)) -> pd.Categorical:
        """The environment of each of these stays."""
        return pd.Categorical.from_codes(self.codes[rows], self.names)


def assign_environments(
    cohort: Cohort, rule: EnvironmentRule, split_seed: int, policy: DisclosureControl = NO_CONTROL
) -> Environments:
    """The groups by `rule.by` that have `rule.min_stays`, and each stay's part."""
    group = _groups(cohort.stays, rule.by, columns=("site", *cohort.attributes))
    sizes = group.value_counts(sort=False)
    names = tuple(sizes.index[sizes >= max(1, rule.min_stays)])
    if len(names) < 2:
        raise UserError(
            f"Only {len(names)} of the {len(sizes)} environments by {rule.by} have "
            f"{rule.min_stays} stays or more, and a comparison needs two. Lower "
            "environment.min_stays, or group differently, as with environment=region."
        )
    if len(names) > MOST_ENVIRONMENTS:
        raise UserError(
            f"There are {len(names)} environments by {rule.by}; the limit is {MOST_ENVIRONMENTS}. "
            "Check the site column, or raise environment.min_stays."
        )
    codes = pd.Index(names).get_indexer(group).astype(np.int32)
    patients = cohort.stays["patient_id"]
    parts = assign_parts(patients, split_seed)
    is_grouped = group.notna().to_numpy()
    censoring = None
    if cohort.horizon:
        weights = judging_weights(cohort.stays, cohort.horizon, group.cat.codes.to_numpy())
        censoring = None if (weights == 1).all() else weights
    return Environments(names, codes, parts, patients.factorize()[0], is_grouped, policy, censoring)


def assign_parts(patient_ids: Iterable[str], seed: int) -> NDArray[np.int8]:
    """Each stay's `Part`, 70/10/20 by a hash of its patient: labels and row order have no say."""
    digests = b"".join(
        blake2b(f"{seed}:{patient}".encode(), digest_size=8).digest() for patient in patient_ids
    )
    return np.digitize(np.frombuffer(digests, "<u8") / 2.0**64, [0.7, 0.8]).astype(np.int8)


def _groups(stays: pd.DataFrame, by: str, columns: tuple[str, ...]) -> pd.Series:
    """Each stay's group: its value in one of `columns`, or its age band, from young to old."""
    if by in columns:
        return stays[by].astype("category")
    needs = {"age": {"age"}, "age_gender": {"age", "gender"}}
    possible = [*columns, *(name for name, needed in needs.items() if needed <= set(stays))]
    if by not in possible:
        raise UserError(f"This cohort cannot be grouped by {by}. Choose from: {listing(possible)}.")
    years = np.floor(stays["age"].dropna())
    strata = [("age", years)] if by == "age" else years.groupby(stays["gender"])
    deciles = [_deciles(ages, prefix) for prefix, ages in strata]
    bands = pd.concat(deciles) if deciles else pd.Series([], dtype=str)
    return bands.reindex(stays.index).astype(pd.CategoricalDtype(bands.unique()))


def _deciles(years: pd.Series, prefix: str) -> pd.Series:
    """Bands such as `age_18_44`, in order of age. One year of age is never divided."""
    years = years.sort_values()
    band = years.groupby((years.rank(method="min") - 1) * 10 // max(1, len(years)))
    youngest, oldest = (band.transform(end).astype(int).astype(str) for end in ("min", "max"))
    return f"{prefix}_" + youngest + "_" + oldest
