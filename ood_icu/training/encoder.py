"""One model's scaler and vocabulary, learnt from its own training stays alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ood_icu.data.charts import in_range
from ood_icu.data.cohort import Cohort
from ood_icu.data.features import Feature
from ood_icu.errors import UserError, listing
from ood_icu.models.inputs import Shape
from ood_icu.protocol.environments import Rows
from ood_icu.training.filled import Filled, split_kinds


@dataclass(frozen=True)
class Encoder:
    hours: int
    hourly: tuple[Feature, ...]
    static: tuple[Feature, ...]
    #: Of the hourly numbers, then the static ones.
    mean: list[float]
    scale: list[float]
    #: Each category's levels, which take codes from 1. Any other level is 0, "unknown".
    vocabulary: dict[str, list[str]]
    #: Features that no training stay had a value of.
    unmeasured: list[str]

    @classmethod
    def fit(cls, filled: Filled, rows: Rows) -> Self:
        cohort = filled.cohort
        count, total, squares = filled.moments[rows].sum(0)
        mean = total / np.maximum(count, 1)
        spread = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        constant = spread <= 1e-6 * np.abs(mean)

        seen = np.union1d(
            np.flatnonzero(filled.hourly_levels[rows].any(0)), filled.arrays.static_codes[rows]
        )
        vocabulary: dict[str, list[str]] = {
            feature.name: [] for feature in cohort.hourly + cohort.static if feature.categorical
        }
        for name, level in sorted(filled.levels[code] for code in seen if code):
            vocabulary[name].append(level)
        return cls(
            cohort.hours.shape[1],
            cohort.hourly,
            cohort.static,
            mean.tolist(),
            np.where(constant, 1, spread).tolist(),
            vocabulary,
            list(filled.measured.columns[~filled.measured.to_numpy()[rows].any(0)]),
        )

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        kinds = {key: tuple(Feature(**f) for f in saved[key]) for key in ("hourly", "static")}
        return cls(**{**saved, **kinds})

    @property
    def shape(self) -> Shape:
        sizes: list[Any] = []
        for numbers, categories in map(split_kinds, (self.hourly, self.static)):
            sizes += [len(numbers), tuple(1 + len(self.vocabulary[f.name]) for f in categories)]
        return Shape(self.hours, *sizes)

    def lookup(self, filled: Filled) -> NDArray[np.int32]:
        """This model's code for each of a cohort's codes."""
        own = {
            (name, level): code
            for name, levels in self.vocabulary.items()
            for code, level in enumerate(levels, 1)
        }
        return np.array([own.get(level, 0) for level in filled.levels], np.int32)

    def conform(self, cohort: Cohort, unmeasured: Collection[str] = ()) -> Cohort:
        """Another cohort, cut to this model's hours and features, with their ranges and normals.

        A feature with no value at all must be named in `unmeasured`, unless training had none.
        """
        hourly = [feature.name for feature in cohort.hourly]
        static = {(feature.name, feature.categorical) for feature in cohort.static}
        lacking = [f.name for f in self.hourly if f.name not in hourly]
        lacking += [f.name for f in self.static if (f.name, f.categorical) not in static]
        if lacking:
            raise UserError(
                f"The model needs {listing(lacking, 60)}, which this cohort lacks. Add them, or "
                "train a model on the features that the cohort has."
            )
        if cohort.hours.shape[1] < self.hours:
            raise UserError(
                f"The model reads {self.hours} hours and this cohort has {cohort.hours.shape[1]}. "
                "Prepare it with more hours, or train a model on fewer."
            )
        hours = cohort.hours[:, : self.hours, [hourly.index(f.name) for f in self.hourly]]
        stays = cohort.stays.copy()
        for i, feature in enumerate(self.hourly):
            hours[:, :, i][~in_range(feature, hours[:, :, i])] = np.nan
        for feature in split_kinds(self.static)[0]:
            stays.loc[~in_range(feature, stays[feature.name].to_numpy()), feature.name] = np.nan
        cohort = replace(cohort, stays=stays, hours=hours, hourly=self.hourly, static=self.static)
        measured = cohort.measured().any()
        if empty := [
            n for n in measured.index[~measured] if n not in {*self.unmeasured, *unmeasured}
        ]:
            raise UserError(
                f"The model needs {listing(empty, 60)}, of which this cohort has no valid value. "
                f"Check names and units, or score without them: unmeasured=[{','.join(empty)}]."
            )
        return cohort
