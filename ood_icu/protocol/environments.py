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

Rows = NDArray[np.int64]
MOST_ENVIRONMENTS = 2_000


def union(*rows: Rows) -> Rows:
    """In order. For rows, counting is ten times as fast as `np.union1d`."""
    return np.flatnonzero(np.bincount(np.concatenate(rows)))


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
    #: Whether it has a group at all, be that large enough for an environment or not.
    known: NDArray[np.bool_]
    policy: DisclosureControl = NO_CONTROL
    #: What it weighs when it is tested, if any stay is censored. NaN throughout an environment that
    #: follows too few patients to the horizon.
    censoring: NDArray[np.float64] | None = None

    def rows(self, names: Iterable[str], *parts: Part) -> Rows:
        """The stays of these environments, in the given parts or in all."""
        wanted = set(names)
        chosen = np.zeros((len(self.names) + 1, len(Part)), bool)  # the last row is for code -1
        chosen[:-1, list(parts or Part)] = np.array([[name in wanted] for name in self.names])
        return np.flatnonzero(chosen.take(self._cells))

    @cached_property
    def _cells(self) -> NDArray[np.int64]:
        """Each stay's place in a table of environments by parts."""
        return self.codes.astype(np.int64) * len(Part) + self.parts

    @cached_property
    def countable(self) -> NDArray[np.bool_]:
        """The stays that totals may count.

        Three kinds have no figures of their own: those of no known group, of environments that are
        left out, and of environments too small to show. Each kind counts only as a whole.
        """
        counts = self._counts
        small = self.of().isin(self.policy.small_groups(self.patients[counts], self.of()[counts]))
        kinds = ~self.known, self.known & (self.codes < 0), small
        hidden = [kind & self.policy.are_few(self.patients[kind & counts]) for kind in kinds]
        return ~np.any(hidden, axis=0)

    @cached_property
    def _counts(self) -> NDArray[np.bool_]:
        return np.ones(len(self.codes), bool) if self.censoring is None else self.censoring != 0

    def counted_patients(self, rows: Rows) -> NDArray[np.int64]:
        """The patient of each of these stays that privacy counts: not of one that is censored."""
        return self.patients[rows[self._counts[rows]]]

    def weights(self, rows: Rows | slice = slice(None)) -> NDArray[np.float64] | None:
        """Of these stays in any figure. None stands for all 1."""
        return None if self.censoring is None else self._weights[rows]

    @cached_property
    def _weights(self) -> NDArray[np.float64]:
        return np.nan_to_num(np.asarray(self.censoring, float))

    @property
    def short(self) -> list[str]:
        """Those that follow too few patients to the horizon for any figure."""
        codes = self.codes[:0] if self.censoring is None else self.codes[np.isnan(self.censoring)]
        return [self.names[code] for code in np.unique(codes) if code >= 0]

    def count_patients(self, rows: Rows) -> int:
        return len(np.unique(self.patients[rows]))

    def sizes(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))
        return dict(zip(self.names, counts.tolist(), strict=True))

    def of(self, rows: Rows | slice = slice(None)) -> pd.Categorical:
        """The environment of each of these stays."""
        return pd.Categorical.from_codes(self.codes[rows], self.names)


def assign_environments(
    cohort: Cohort, rule: EnvironmentRule, split_seed: int, policy: DisclosureControl = NO_CONTROL
) -> Environments:
    group = _groups(cohort.stays, rule.by, known=("site", *cohort.attributes))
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
    """70/10/20 by a hash of the patient alone, so that labels and row order have no say."""
    digests = b"".join(
        blake2b(f"{seed}:{patient}".encode(), digest_size=8).digest() for patient in patient_ids
    )
    return np.digitize(np.frombuffer(digests, "<u8") / 2.0**64, [0.7, 0.8]).astype(np.int8)


def _groups(stays: pd.DataFrame, by: str, known: tuple[str, ...]) -> pd.Series:
    """Each stay's group, as a categorical whose age bands run from young to old."""
    if by in known:
        return stays[by].astype("category")
    needs = {"age": {"age"}, "age_gender": {"age", "gender"}}
    possible = [*known, *(name for name, columns in needs.items() if columns <= set(stays))]
    if by not in possible:
        raise UserError(f"This cohort cannot be grouped by {by}. Choose from: {listing(possible)}.")
    years = np.floor(stays["age"].dropna())
    strata = {"age": years} if by == "age" else dict(iter(years.groupby(stays["gender"])))
    bands = [_deciles(ages, prefix) for prefix, ages in strata.items()]
    named = pd.concat(bands) if bands else pd.Series([], dtype=str)
    return named.reindex(stays.index).astype(pd.CategoricalDtype(named.unique()))


def _deciles(years: pd.Series, prefix: str) -> pd.Series:
    """Bands such as `age_18_44`, in order of age. One year of age is never divided."""
    years = years.sort_values()
    band = years.groupby((years.rank(method="min") - 1) * 10 // max(1, len(years)))
    youngest, oldest = (band.transform(end).astype(int).astype(str) for end in ("min", "max"))
    return f"{prefix}_" + youngest + "_" + oldest
