"""Turning a cohort into a model's inputs.

Imputation is shared by every model, and never looks across stays. Scaling and the vocabulary of
categories are learnt for each model, from its own training stays alone.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.features import GENDERS, Feature
from ood_icu.data.reading.names import as_whole_numbers, level_key
from ood_icu.errors import UserError
from ood_icu.models.inputs import CohortArrays
from ood_icu.protocol.environments import Rows

MAX_HOURLY_LEVELS, MAX_STATIC_LEVELS = 256, 20_000
STAYS_AT_A_TIME = 4096
SUMMARIES = ("min", "max", "mean", "last")
#: Stands for each level that too few training patients had. Among codes it is the next below 0.
OTHER = "(other)"


class OriginalColumn:
    """A static feature as the user gave it: with their name, dtype, spellings and missing values.

    `read` is the cohort's column, and `original` that of the user's DataFrame, if there was one.
    """

    def __init__(self, feature: Feature, read: pd.Series, original: pd.Series | None) -> None:
        self.values = read.astype(object if feature.categorical else float)
        self.spellings: dict[str, Any] = {}
        if original is None:
            return
        if feature.categorical:
            self.spellings = _spellings(feature, read, original)
            if self.spellings:
                self.values = _in_dtype(read.map(self.spellings), original.dtype)
        else:
            self.values = _in_dtype(self.values, original.dtype)
        self.values = self.values.rename(original.name)

    def at(self, rows: Rows, vocabulary: Sequence[str] | None) -> pd.Series:
        """These stays' values. Levels outside `vocabulary` are pooled, so no model stores them."""
        values = self.values.iloc[rows].reset_index(drop=True)
        if vocabulary is None:
            return values
        is_category = isinstance(values.dtype, pd.CategoricalDtype)
        levels = values.cat.categories if is_category else values
        if is_bool_dtype(levels):
            return values
        known = [self.spellings.get(level, level) for level in vocabulary]
        other = min([0, *known]) - 1 if is_numeric_dtype(levels) else OTHER
        is_rare = values.notna() & ~values.isin(known)
        if is_category:
            values = values.cat.set_categories([*levels[levels.isin(known)], other])
        return values.mask(is_rare, other)


def _in_dtype(values: pd.Series, dtype: Any) -> pd.Series:
    """The values in `dtype`, unless that would change one, as after a conversion of units."""
    with suppress(TypeError, ValueError):
        typed = values.astype(dtype)
        if typed.isna().equals(values.isna()) and (typed.dropna() == values.dropna()).all():
            return typed
    return values


def _spellings(feature: Feature, read: pd.Series, original: pd.Series) -> dict[str, Any]:
    """The user's value for each of the cohort's levels. Empty if one cannot be traced."""
    values = list(original.dropna().unique())
    keys = as_whole_numbers(pd.Series(map(str, values), dtype="str")).map(level_key)
    by_key = dict(zip(keys.map(GENDERS) if feature.name == "gender" else keys, values, strict=True))
    exact = {str(value): value for value in values}
    spellings = {
        level: exact.get(level, by_key.get(level_key(level))) for level in read.dropna().unique()
    }
    return {} if any(value is None for value in spellings.values()) else spellings


@dataclass(frozen=True, eq=False)
class ImputedCohort:
    """A cohort as arrays, with gaps filled and categories coded."""

    cohort: Cohort
    arrays: CohortArrays
    #: The (feature, level) of each code. Code 0 is a missing value.
    levels: tuple[tuple[str, str], ...]
    #: Whether the hourly numbers end with two more for each hourly feature. See `for_model`.
    masks: bool = False

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        """Fill each stay's values forward, with the normal value before its first measurement."""
        hourly_numbers, hourly_categories = split_kinds(cohort.hourly)
        static_numbers, static_categories = split_kinds(cohort.static)
        hours = cohort.hours.shape[:2]
        arrays = CohortArrays(
            np.empty((*hours, len(hourly_numbers)), np.float32),
            np.empty((*hours, len(hourly_categories)), np.int16),
            np.empty((len(cohort), len(static_numbers)), np.float32),
            np.empty((len(cohort), len(static_categories)), np.int32),
        )
        levels = [("", "")]

        def codes(feature: Feature, values: Any, limit: int) -> NDArray:
            places, names = pd.factorize(values)
            if len(names) > limit:
                raise UserError(
                    f"The category {feature.name} has {len(names)} levels; the limit is {limit}. "
                    "Treat it as a number, or leave it out."
                )
            first = len(levels)
            levels.extend((feature.name, str(name)) for name in names)
            return np.where(places < 0, 0, first + places)

        for i, feature in enumerate(hourly_numbers):
            arrays.hourly_values[:, :, i] = fill_forward(cohort, feature)
        for i, feature in enumerate(hourly_categories):
            values = fill_forward(cohort, feature).ravel()
            arrays.hourly_codes[:, :, i] = codes(feature, values, MAX_HOURLY_LEVELS).reshape(hours)
        for i, feature in enumerate(static_numbers):
            values = cohort.stays[feature.name].astype(float)
            arrays.static_values[:, i] = values.fillna(_normal(feature))
        for i, feature in enumerate(static_categories):
            values = cohort.stays[feature.name]
            arrays.static_codes[:, i] = codes(feature, values, MAX_STATIC_LEVELS)
        return cls(cohort, arrays, tuple(levels))

    def for_model(self, masks: bool) -> "ImputedCohort":
        """The inputs, to which `masks` adds whether each hour was measured, and the hours since."""
        return self._masked if masks and not self.masks else self

    @cached_property
    def _masked(self) -> "ImputedCohort":
        measured = ~np.isnan(self.cohort.hours)
        hour = np.arange(1, measured.shape[1] + 1, dtype=np.float32)[:, None]
        since = hour - np.maximum.accumulate(measured * hour, axis=1)  # or since admission
        values = np.concatenate([self.arrays.hourly_values, measured, since], axis=2)
        return replace(self, arrays=self.arrays._replace(hourly_values=values), masks=True)

    @cached_property
    def patients(self) -> NDArray:
        """A code for each stay's patient."""
        return self.cohort.stays["patient_id"].factorize()[0]

    @cached_property
    def original_columns(self) -> dict[str, OriginalColumn]:
        stays, originals = self.cohort.stays, self.cohort.given
        return {
            feature.name: OriginalColumn(feature, stays[feature.name], originals.get(feature.name))
            for feature in self.cohort.static
        }

    @cached_property
    def extremes(self) -> dict[int, tuple[NDArray, NDArray]]:
        """Each stay's lowest and highest value of each number that has no valid range.

        The keys are places among the hourly and then the static numbers.
        """
        hourly, static = self.arrays.hourly_values, self.arrays.static_values[:, None]
        extremes = {}
        for first, values, features in (
            (0, hourly, self.cohort.hourly),
            (hourly.shape[2], static, self.cohort.static),
        ):
            for i, feature in enumerate(split_kinds(features)[0]):
                if feature.low is None or feature.high is None:
                    hours = values[:, :, i]
                    extremes[first + i] = np.fmin.reduce(hours, 1), np.fmax.reduce(hours, 1)
        return extremes

    @cached_property
    def labels(self) -> NDArray[np.int8]:
        return self.cohort.labels.copy()

    @cached_property
    def measured(self) -> pd.DataFrame:
        return self.cohort.measured()

    @cached_property
    def moments(self) -> NDArray:
        """Each stay's count, sum and sum of squares of each number, hourly and then static.

        A scaler then costs a sum over stays instead of a pass over all their hours.
        """
        blocks = []
        for start in range(0, len(self.cohort), STAYS_AT_A_TIME):
            stays = slice(start, start + STAYS_AT_A_TIME)
            parts = self.arrays.hourly_values[stays], self.arrays.static_values[stays, None]
            blocks.append(np.concatenate([_moments(part) for part in parts], -1))
        return np.concatenate(blocks)

    @cached_property
    def hourly_levels(self) -> NDArray[np.bool_]:
        """Whether each stay (row) ever has each hourly code (column)."""
        codes = self.arrays.hourly_codes
        present = np.zeros((len(codes), codes.max(initial=0) + 1), bool)
        for hour in range(codes.shape[1]):
            np.put_along_axis(present, codes[:, hour], True, axis=1)
        return present

    @cached_property
    def summaries(self) -> NDArray[np.float32]:
        """The columns that `summary_names` lists."""
        columns = []
        for feature in self.cohort.hourly:
            hours = pd.DataFrame(fill_forward(self.cohort, feature, use_normal=False))
            summary = [hours.min(axis=1), hours.max(axis=1), hours.mean(axis=1), hours.iloc[:, -1]]
            columns += [column.fillna(_normal(feature)) for column in summary]
        if self.masks:
            masks = self.arrays.hourly_values[:, :, -2 * len(self.cohort.hourly) :]
            measured, since = np.split(masks, 2, axis=2)
            columns += [measured.mean(1), since[:, -1]]
        return np.column_stack([*columns, self.arrays.static_values]).astype(np.float32)


def summary_names(
    hourly: tuple[Feature, ...], static: tuple[Feature, ...], masks: bool
) -> list[str]:
    """The names of the numbers that a baseline reads."""
    names = [f"{feature.name}_{summary}" for feature in hourly for summary in SUMMARIES]
    if masks:
        names += [f"{f.name}_{mask}" for mask in ("measured", "hours_since") for f in hourly]
    return names + [feature.name for feature in split_kinds(static)[0]]


def split_kinds(features: tuple[Feature, ...]) -> tuple[list[Feature], list[Feature]]:
    """The numeric features, and the categorical ones."""
    return [f for f in features if not f.categorical], [f for f in features if f.categorical]


def fill_forward(cohort: Cohort, feature: Feature, use_normal: bool = True) -> NDArray[np.float32]:
    """An hourly feature, (stays, hours), with each gap filled by the stay's latest value."""
    values = cohort.hours[:, :, cohort.hourly.index(feature)].T.copy()
    latest = np.float32(_normal(feature) if use_normal else np.nan)
    for hour in values:
        np.copyto(hour, latest, where=np.isnan(hour))
        latest = hour
    return values.T


def _normal(feature: Feature) -> float:
    return np.nan if feature.normal is None else feature.normal


def _moments(values: NDArray) -> NDArray:
    known = ~np.isnan(values)
    exact = np.where(known, values, 0).astype(float)
    return np.stack([known.sum(1), exact.sum(1), np.square(exact).sum(1)], 1)
