"""A cohort as the arrays that every model shares. Nothing here looks across stays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.features import Feature
from ood_icu.errors import UserError
from ood_icu.models.inputs import CohortArrays
from ood_icu.training.original_features import GivenColumn

MOST_HOURLY_LEVELS, MOST_STATIC_LEVELS = 256, 20_000
STAYS_AT_A_TIME = 4096
SUMMARIES = ("min", "max", "mean", "last")


@dataclass(frozen=True, eq=False)
class ImputedCohort:
    cohort: Cohort
    arrays: CohortArrays
    #: The (feature, level) of each code. Code 0 is a missing value.
    levels: tuple[tuple[str, str], ...]
    #: Whether the hourly numbers end with two more for each hourly feature. See `for_model`.
    masks: bool = False

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        """Fill forward within each stay, and with the normal value before the first."""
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

        def codes(feature: Feature, values: Any, most: int) -> NDArray:
            found, names = pd.factorize(values)
            if len(names) > most:
                raise UserError(
                    f"The category {feature.name} has {len(names)} levels; the limit is {most}. "
                    "Treat it as a number, or leave it out."
                )
            first = len(levels)
            levels.extend((feature.name, str(name)) for name in names)
            return np.where(found < 0, 0, first + found)

        for i, feature in enumerate(hourly_numbers):
            arrays.hourly_values[:, :, i] = fill_forward(cohort, feature)
        for i, feature in enumerate(hourly_categories):
            values = fill_forward(cohort, feature).ravel()
            arrays.hourly_codes[:, :, i] = codes(feature, values, MOST_HOURLY_LEVELS).reshape(hours)
        for i, feature in enumerate(static_numbers):
            values = cohort.stays[feature.name].astype(float)
            arrays.static_values[:, i] = values.fillna(_normal(feature))
        for i, feature in enumerate(static_categories):
            arrays.static_codes[:, i] = codes(
                feature, cohort.stays[feature.name], MOST_STATIC_LEVELS
            )
        return cls(cohort, arrays, tuple(levels))

    def for_model(self, masks: bool) -> "ImputedCohort":
        """With `masks`: whether each feature was measured in each hour, and the hours since."""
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
        return self.cohort.stays["patient_id"].factorize()[0]

    @cached_property
    def given(self) -> dict[str, GivenColumn]:
        stays, own = self.cohort.stays, self.cohort.given
        return {f.name: GivenColumn(f, stays[f.name], own.get(f.name)) for f in self.cohort.static}

    @cached_property
    def extremes(self) -> dict[int, tuple[NDArray, NDArray]]:
        """Each stay's lowest and highest value of the numbers that have no valid range to hold
        them, by their place among the hourly and then the static numbers."""
        hourly, static = self.arrays.hourly_values, self.arrays.static_values[:, None]
        found = {}
        for first, values, features in (
            (0, hourly, self.cohort.hourly),
            (hourly.shape[2], static, self.cohort.static),
        ):
            for i, feature in enumerate(split_kinds(features)[0]):
                if feature.low is None or feature.high is None:
                    own = values[:, :, i]
                    found[first + i] = np.fmin.reduce(own, axis=1), np.fmax.reduce(own, axis=1)
        return found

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
    """The numbers that a baseline reads."""
    names = [f"{feature.name}_{summary}" for feature in hourly for summary in SUMMARIES]
    if masks:
        names += [f"{f.name}_{mask}" for mask in ("measured", "hours_since") for f in hourly]
    return names + [feature.name for feature in split_kinds(static)[0]]


def split_kinds(features: tuple[Feature, ...]) -> tuple[list[Feature], list[Feature]]:
    """The numbers and the categories."""
    return [f for f in features if not f.categorical], [f for f in features if f.categorical]


def fill_forward(cohort: Cohort, feature: Feature, use_normal: bool = True) -> NDArray[np.float32]:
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
