"""Turning a cohort into a model's inputs.

Imputation is shared by every model, and never looks across stays. Scaling and the vocabulary of
categories are learnt for each model, from its own training stays alone.
"""

from collections.abc import Mapping, Sequence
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
from ood_icu.models.baseline import NO_FENCE, StaySummaries, fences
from ood_icu.models.inputs import CohortArrays, Shape
from ood_icu.privacy.policy import NO_CONTROL, DisclosureControl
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
        stays, originals = self.cohort.stays, self.cohort.user_columns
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


@dataclass(frozen=True)
class Scaler:
    """How one model clips and standardises numbers, and codes categories."""

    hours: int
    hourly: tuple[Feature, ...]
    static: tuple[Feature, ...]
    #: These four are of the hourly numbers, then any masks, then the static numbers. A number is
    #: clipped to lie from `low` to `high`, and then standardised.
    mean: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    #: Each category's levels, which take codes from 1. Any other level is 0, "unknown".
    vocabulary: dict[str, list[str]]
    #: Features that no training stay had a value of.
    unmeasured: list[str]
    masks: bool = False

    @classmethod
    def fit(
        cls, imputed: ImputedCohort, rows: Rows, policy: DisclosureControl = NO_CONTROL
    ) -> Self:
        """The scaler of these stays. A static level is known only if enough patients have it."""
        moments = imputed.moments.take(rows, 0)
        low, high = np.full((2, moments.shape[2]), [[-NO_FENCE], [NO_FENCE]])
        for i, extremes in imputed.extremes.items():
            lowest, highest = (values[rows] for values in extremes)
            low[i], high[i] = fences(lowest, highest)
            moments[(lowest < low[i]) | (highest > high[i]), :, i] = 0  # wild stays set no scale
        count, total, squares = moments.sum(0)
        mean = total / np.maximum(count, 1)
        spread = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        scale = np.where(spread <= 1e-6 * np.abs(mean), 1, spread)
        is_measured = imputed.measured.to_numpy().T.take(rows, 1).any(1)
        return cls(
            imputed.cohort.hours.shape[1],
            imputed.cohort.hourly,
            imputed.cohort.static,
            mean.tolist(),
            scale.tolist(),
            low.tolist(),
            high.tolist(),
            _vocabulary(imputed, rows, policy),
            list(imputed.measured.columns[~is_measured]),
            imputed.masks,
        )

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        kinds = {key: tuple(map(Feature.from_json, saved[key])) for key in ("hourly", "static")}
        count = len(saved["mean"])
        unclipped: dict[str, Any] = {"low": [-NO_FENCE] * count, "high": [NO_FENCE] * count}
        scaler = cls(**{**unclipped, **saved, **kinds})  # format 1 clipped nothing
        limits = np.array([scaler.mean, scaler.scale, scaler.low, scaler.high], float)
        if limits.shape[1] != scaler.shape.hourly_numbers + scaler.shape.static_numbers:
            raise ValueError("its scaler does not fit its features")
        return scaler

    @property
    def shape(self) -> Shape:
        def levels(categories: list[Feature]) -> tuple[int, ...]:
            return tuple(1 + len(self.vocabulary[feature.name]) for feature in categories)

        hourly, hourly_categories = split_kinds(self.hourly)
        static, static_categories = split_kinds(self.static)
        numbers = len(hourly) + (2 * len(self.hourly) if self.masks else 0)
        return Shape(
            self.hours, numbers, levels(hourly_categories), len(static), levels(static_categories)
        )

    def lookup(self, imputed: ImputedCohort) -> NDArray[np.int32]:
        """This model's code for each of a cohort's codes."""
        codes = {
            (name, level): code
            for name, levels in self.vocabulary.items()
            for code, level in enumerate(levels, 1)
        }
        return np.array([codes.get(level, 0) for level in imputed.levels], np.int32)

    def summaries(self, imputed: ImputedCohort, rows: Rows) -> StaySummaries:
        """What a baseline reads of these stays. Its numbers are not scaled."""
        codes = self.lookup(imputed).take(imputed.arrays.static_codes.take(rows, 0).T).T
        names = summary_names(self.hourly, self.static, self.masks)
        levels = {f.name: self.vocabulary[f.name] for f in split_kinds(self.static)[1]}

        def static() -> dict[str, pd.Series]:
            columns = imputed.original_columns
            return {name: column.at(rows, levels.get(name)) for name, column in columns.items()}

        numbers = imputed.summaries.take(rows, 0)
        return StaySummaries(numbers, names, codes, levels, imputed.patients[rows], static)


class ScaledStays:
    """A cohort as one network reads it. Index it with rows to get the arrays of its `Inputs`."""

    def __init__(self, scaler: Scaler, imputed: ImputedCohort) -> None:
        self.scaler, self.arrays = scaler, imputed.arrays
        self.lookup = scaler.lookup(imputed).astype(np.int64)
        limits = np.array([scaler.mean, scaler.scale, scaler.low, scaler.high], np.float32)
        hourly, self.static = np.split(limits, [scaler.shape.hourly_numbers], axis=1)
        # With a row for every hour, NumPy loops over whole stays and not a few numbers at a time.
        self.hourly = hourly[:, None].repeat(self.arrays.hourly_values.shape[1], axis=1)

    def __getitem__(self, rows: Rows) -> CohortArrays:
        return CohortArrays(
            _scaled(self.arrays.hourly_values[rows], *self.hourly),
            self.lookup.take(self.arrays.hourly_codes[rows]),
            _scaled(self.arrays.static_values[rows], *self.static),
            self.lookup.take(self.arrays.static_codes[rows]),
        )


def _scaled(values: NDArray, mean: NDArray, scale: NDArray, low: NDArray, high: NDArray) -> NDArray:
    scaled = (np.minimum(np.maximum(values, low), high) - mean) / scale
    scaled[np.isnan(values)] = 0
    return scaled


def _vocabulary(
    imputed: ImputedCohort, rows: Rows, policy: DisclosureControl
) -> dict[str, list[str]]:
    """Each category's levels: any hourly level of these stays, and their common static ones."""
    codes, patients = imputed.arrays.static_codes.take(rows, 0), imputed.patients[rows]
    if np.bincount(patients).max(initial=0) > 1:  # count a patient once for each level
        pairs = np.unique(patients[:, None] * len(imputed.levels) + codes)
        codes = pairs % len(imputed.levels)
    common = np.flatnonzero(policy.allows(np.bincount(codes.ravel())))
    seen = np.union1d(np.flatnonzero(imputed.hourly_levels[rows].any(0)), common)
    features = imputed.cohort.hourly + imputed.cohort.static
    vocabulary: dict[str, list[str]] = {f.name: [] for f in features if f.categorical}
    for name, level in sorted(imputed.levels[code] for code in seen if code):
        vocabulary[name].append(level)
    return vocabulary
