"""From stays and timed readings to a cohort: the last steps of every source."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ood_icu.data.cohort.contents import (
    MEASURED,
    Attrition,
    AttritionStep,
    CohortData,
    Task,
    outcome_in_words,
)
from ood_icu.data.cohort.features import Feature
from ood_icu.data.reading.follow_up import ENDING, FOLLOW_UP
from ood_icu.data.reading.input_table import InputTable
from ood_icu.errors import UserError, listing

#: Stays x hours x features: 8 GB as float32.
MOST_CELLS = 2_000_000_000


class Chart:
    """One feature of every stay, filled from readings that may come in any order and any batches.

    An hour takes its latest valid reading. Several at one time are averaged, or for a category
    the lowest is taken, since the mean of two levels is no level.
    """

    def __init__(self, feature: Feature, stays: int, hours: int) -> None:
        self.feature = feature
        self.shape = (stays, hours)
        #: How many readings of each stay were valid, and how many unreadable or out of range.
        self.valid = np.zeros(stays, np.int64)
        self.rejected = np.zeros(stays, np.int64)
        # For each cell: one more than its latest minute (0 while empty), and a value at that time.
        self._latest = np.zeros(stays * hours, np.float32)
        self._value = np.zeros(stays * hours, np.float32)
        # Further values at that same time. Most cells have none, and untouched zeros take no room.
        # Sums of float32 readings are exact in float64, so their order cannot change a mean.
        self._tied_total = np.zeros(stays * hours, np.float64)
        self._tied_count = np.zeros(stays * hours, np.int32)

    def add(self, stay: NDArray, minute: NDArray, value: NDArray) -> int:
        """Take readings from within the chart's hours, NaN where unreadable; count the valid."""
        valid = in_range(self.feature, value)
        np.add.at(self.rejected, stay[~valid], 1)
        np.add.at(self.valid, stay[valid], 1)
        cell = stay[valid].astype(np.int64) * self.shape[1] + minute[valid].astype(np.int64) // 60
        time = (minute[valid] + 1).astype(np.float32)
        value = value[valid].astype(np.float32)

        # A reading later than any that its cell has had replaces the value, and its ties.
        is_later = time > self._latest[cell]
        np.maximum.at(self._latest, cell, time)
        newest = time == self._latest[cell]
        cell, value, is_later = cell[newest], value[newest], is_later[newest]
        replaces = is_later & ~pd.Index(cell).duplicated()
        replaced = cell[replaces]
        self._value[replaced] = value[replaces]
        had_ties = replaced[self._tied_count[replaced] > 0]
        self._tied_total[had_ties] = self._tied_count[had_ties] = 0

        # The other readings at a cell's latest time are ties.
        cell, value = cell[~replaces], value[~replaces]
        if self.feature.categorical:
            np.minimum.at(self._value, cell, value)
        else:
            np.add.at(self._tied_total, cell, value.astype(np.float64))
            np.add.at(self._tied_count, cell, np.int32(1))
        return len(time)

    def values(self) -> NDArray[np.float32]:
        """Shape (stays, hours), NaN where nothing valid was read."""
        values = np.where(self._latest > 0, self._value, np.float32(np.nan))
        tied = np.flatnonzero(self._tied_count)
        values[tied] = (values[tied] + self._tied_total[tied]) / (1 + self._tied_count[tied])
        return values.reshape(self.shape)


def in_range(feature: Feature, values: NDArray) -> NDArray[np.bool_]:
    """Whether each value is finite and within the feature's range."""
    # Compared as they will be stored, so that a stored value passes the same test again.
    with np.errstate(over="ignore"):
        stored = values.astype(np.float32)
    valid = np.isfinite(stored)
    if feature.low is not None:
        valid &= stored >= np.float32(feature.low)
    if feature.high is not None:
        valid &= stored <= np.float32(feature.high)
    return valid


class Readings(NamedTuple):
    """Timed values, as arrays of one length."""

    #: A position among the builder's stays.
    stay: NDArray[np.intp]
    #: From the start of the first hour, and within the last.
    minute: NDArray[np.float64]
    #: A position among the builder's hourly features.
    feature: NDArray[np.intp]
    #: NaN where the text was unreadable.
    value: NDArray[np.float64]

    def take(self, rows: NDArray) -> "Readings":
        return Readings(*(column[rows] for column in self))


def shared_index(ids: pd.Series | pd.Index) -> pd.Index:
    """An index of `ids` whose hash table is already built, so that threads can share it."""
    index = pd.Index(ids)
    index.get_indexer(index[:1])
    return index


def positions_among(ids: pd.Index, block: InputTable, column: str) -> NDArray[np.intp]:
    """For each row of `block`, the position among `ids` of its value of `column`, or -1."""
    codes, names = block.distinct_names(column)
    return ids.get_indexer(names)[codes]


class CohortBuilder:
    """Takes readings in any order and any batches, so that a source can stream its files.

    `stays` has passed the rules in `attrition`, and holds the columns of `Cohort.stays`.
    """

    def __init__(
        self,
        stays: pd.DataFrame,
        attrition: Attrition,
        hourly: Sequence[Feature],
        static: Sequence[Feature],
        hours: int,
    ) -> None:
        self.stays = stays.reset_index(drop=True)
        self.attrition = attrition
        self.hourly, self.static, self.hours = tuple(hourly), tuple(static), hours
        #: By feature, each stay's count of values that were valid, and of those that were not.
        self.valid: dict[str, NDArray] = {}
        self.rejected: dict[str, NDArray] = {}
        self._charts: dict[str, Chart] = {}
        self._rules: list[tuple[str, NDArray, str]] = []
        for feature in static:
            values = self.stays[feature.name]
            valid = present = values.notna().to_numpy()
            if not feature.categorical:
                valid = in_range(feature, values.to_numpy(np.float64))
                self.stays[feature.name] = values.astype(float).where(valid)
            self.valid[feature.name] = valid.astype(int)
            self.rejected[feature.name] = (present & ~valid).astype(int)

    def add(self, readings: Readings) -> int:
        """Chart the readings, and return how many were valid."""
        counts = np.bincount(readings.feature, minlength=len(self.hourly))
        present = {feature.name for feature in compress(self.hourly, counts)}
        self._check_size(len(present | self._charts.keys()))
        small_type = np.min_scalar_type(len(self.hourly))  # NumPy sorts these in linear time
        order = np.argsort(readings.feature.astype(small_type), kind="stable")
        valid = 0
        for feature, rows in zip(self.hourly, np.split(order, counts.cumsum()[:-1]), strict=True):
            if len(rows):
                chart = self._chart(feature)
                valid += chart.add(readings.stay[rows], readings.minute[rows], readings.value[rows])
        return valid

    def keep(self, step: str, rule: ArrayLike, note: str = "") -> None:
        """Add a rule, a mask of the stays to keep, which `build` applies."""
        self._rules.append((step, np.asarray(rule), note))

    def build(
        self,
        source: str,
        task: str | None,
        steps: Sequence[AttritionStep] = (),
        attributes: Sequence[str] = (),
        **description: Any,
    ) -> CohortData:
        """The cohort. `steps` count the rows read, and `description` has other fields of it."""
        stays = self.stays.sort_values("stay_id")
        for step, rule, note in self._rules:
            stays = self.attrition.keep(step, stays, rule[stays.index], note)
        if self.hourly:
            stays = self.attrition.keep(MEASURED, stays, self.is_measured()[stays.index])
        self._check_size(len(self.hourly))
        hours = np.full((len(stays), self.hours, len(self.hourly)), np.nan, np.float32)
        for i, feature in enumerate(self.hourly):
            if feature.name in self._charts:  # popped, to free its memory
                hours[:, :, i] = self._charts.pop(feature.name).values()[stays.index, : self.hours]
        names = ["stay_id", "patient_id", "site"]
        if task:
            names += ["label", FOLLOW_UP, ENDING] if description.get("horizon") else ["label"]
        stays = stays[[*names, *(feature.name for feature in self.static), *attributes]]
        description.setdefault("outcome", outcome_in_words(task))
        return CohortData(
            stays.astype({"label": np.int8}) if task else stays,
            hours,
            self.hourly,
            self.static,
            source,
            task or Task.mortality,
            attributes=tuple(attributes),
            attrition=(*self.attrition.steps, *self._static_steps(), *steps),
            rejected=self._rejected_by_site(),
            **description,
        )

    def is_measured(self) -> NDArray[np.bool_]:
        """Whether each stay has any valid hourly value."""
        counts = (chart.valid for chart in self._charts.values())
        return sum(counts, np.zeros(len(self.stays))) > 0

    def charted_hours(self) -> NDArray[np.bool_]:
        """Whether each stay (row) has any valid value in each hour (column)."""
        charted = np.zeros((len(self.stays), self.hours), bool)
        for chart in self._charts.values():
            charted |= ~np.isnan(chart.values()[:, : self.hours])
        return charted

    def _chart(self, feature: Feature) -> Chart:
        """A feature's chart, made on first use: a table may hold few of the features looked for."""
        if feature.name not in self._charts:
            chart = self._charts[feature.name] = Chart(feature, len(self.stays), self.hours)
            self.valid[feature.name] = chart.valid
            self.rejected[feature.name] = chart.rejected
        return self._charts[feature.name]

    def _check_size(self, features: int) -> None:
        if len(self.stays) * self.hours * features > MOST_CELLS:
            raise UserError(
                f"{len(self.stays):,} stays of {self.hours} hours and {features} features pass the "
                f"limit of {MOST_CELLS:,} values. Choose fewer features or hours."
            )

    def _static_steps(self) -> list[AttritionStep]:
        """The step of attrition for static values, if any were rejected."""
        rejected = {f.name: int(self.rejected[f.name].sum()) for f in self.static}
        total = sum(rejected.values())
        if not total:
            return []
        valid = sum(int(self.valid[name].sum()) for name in rejected)
        note = listing(f"{name} ({count:,})" for name, count in rejected.items() if count)
        return [AttritionStep("Stays: valid static value", total, valid, "values", note)]

    def _rejected_by_site(self) -> dict[str, dict[str, int]]:
        totals = pd.DataFrame(self.rejected, self.stays.index).groupby(self.stays["site"]).sum()
        return {
            site: {feature: int(count) for feature, count in row.items() if count}
            for site, row in totals.to_dict("index").items()
            if any(row.values())
        }
