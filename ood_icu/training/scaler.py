"""One model's scaler and vocabulary, learnt from its own training stays alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.features import Feature
from ood_icu.models.baseline import NO_FENCE, StaySummaries, fences
from ood_icu.models.inputs import CohortArrays, Shape
from ood_icu.privacy.policy import NO_CONTROL, DisclosureControl
from ood_icu.protocol.environments import Rows
from ood_icu.training.imputed import ImputedCohort, split_kinds, summary_names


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
