"""The user's table of measurements, wide or long, into hourly values."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.attrition import Attrition
from ood_icu.data.charts import Chart
from ood_icu.data.cohort import Step
from ood_icu.data.features import HOURLY, HOURS, Feature
from ood_icu.data.table.checks import refuse_if_mostly_rejected, unused_step
from ood_icu.data.table.settings import Plan, Wanted
from ood_icu.data.tabular.names import column_key
from ood_icu.data.tabular.reading import Reading
from ood_icu.data.tabular.scan import read_table
from ood_icu.data.tabular.table import InputTable
from ood_icu.data.tabular.times import Timestamps, TimeUnit, read_seconds, read_timestamps
from ood_icu.data.units import in_standard_unit
from ood_icu.errors import UserError, listing

#: Stays x hours x features: 8 GB as float32.
MOST_CELLS = 2_000_000_000
#: Units are converted only towards these. A feature with another range is in the user's own unit.
PAPER_RANGES = {(feature.name, feature.low, feature.high) for feature in HOURLY}

#: For a feature's name in the table: the rows that hold it, and their values (NaN if unreadable).
Reader = Callable[[str], tuple[NDArray[np.intp], NDArray[np.float64]]]


class Hours(NamedTuple):
    values: NDArray[np.float32]
    features: tuple[Feature, ...]
    rejected: dict[str, NDArray]
    steps: list[Step]


def read_hours(path: Path, plan: Plan, ids: pd.Series, admission: Timestamps | None) -> Hours:
    keys = [plan.column("stay_id"), plan.column("time")]
    pair = [plan.column("feature"), plan.column("value")]
    required = keys + pair if plan.is_mapped("feature") or plan.is_mapped("value") else keys
    table = read_table(
        path,
        required,
        [*pair, *(wanted.column for wanted in plan.hourly)],
        Reading(time_format=plan.settings.time_format),
    )
    is_long = all(column in table for column in pair)
    if is_long:
        names = table.text(pair[0], allow_missing=True).dropna().unique().tolist()
    else:
        names = [name for name in table.header if column_key(name) not in map(column_key, keys)]
    present = _present(path, plan.hourly, names)

    codes, distinct = pd.factorize(table.text(keys[0]))
    stay = pd.Index(ids).get_indexer(distinct)[codes]
    minute = _minutes(table, plan, stay, admission)
    last = np.nanmax(minute[stay >= 0], initial=0)
    hours = plan.settings.hours or plan.defaults.hours or int(min(HOURS, last // 60 + 1))
    if len(ids) * hours * len(present) > MOST_CELLS:
        raise UserError(
            f"{len(ids):,} stays of {hours} hours and {len(present)} features pass the limit of "
            f"{MOST_CELLS:,} values. List fewer features in data.hourly."
        )
    rows = Attrition("Measurements: all rows", len(table), "rows")
    keep = np.ones(len(table), bool)
    for step, rule in {
        "of a stay in the cohort": stay >= 0,
        "known time": ~np.isnan(minute),
        f"in the first {hours} h": (minute >= 0) & (minute < 60 * hours),
    }.items():
        rows.drop(f"Measurements: {step}", (keep & ~rule).sum())
        keep &= rule
    table, stay, minute = table.take(keep), stay[keep], minute[keep]

    read = _long_reader(table, pair[0], pair[1], present) if is_long else _wide_reader(table)
    features = tuple(plan.feature(wanted.name) for wanted in present)
    values = np.empty((len(ids), hours, len(present)), np.float32)
    has_value, found, rejected = np.zeros(len(table), bool), 0, {}
    for i, feature in enumerate(features):
        row, value = read(present[i].column)
        chart = Chart(feature, len(ids), hours)
        if (feature.name, feature.low, feature.high) in PAPER_RANGES:
            value = in_standard_unit(feature.name, value)
        valid = chart.add(stay[row], minute[row], value)
        refuse_if_mostly_rejected(path, feature, valid, len(row) - valid)
        values[:, :, i], rejected[feature.name] = chart.values(), chart.rejected
        has_value[row] = True
        found += len(row)
    rows.drop("Measurements: with a feature's value", (~has_value).sum())
    counts = Attrition("Measurements: values in those rows", found, "values")
    counts.drop("Measurements: valid value", sum(count.sum() for count in rejected.values()))
    unused = unused_step("Measurements: features", "features", names, (w.column for w in present))
    return Hours(values, features, rejected, [*rows.steps, *counts.steps, unused])


def _present(path: Path, hourly: list[Wanted], names: list[str]) -> list[Wanted]:
    keys = set(map(column_key, names))
    present = [wanted for wanted in hourly if column_key(wanted.column) in keys]
    if absent := [wanted.column for wanted in hourly if wanted.asked and wanted not in present]:
        problem = f"has no feature {listing(map(repr, absent))}"
    elif not present:
        problem = f"has none of the usual features ({listing((w.name for w in hourly), most=3)})"
    else:
        return present
    raise UserError(
        f"{path} {problem}. It has: {listing(sorted(names), most=30) or 'none'}. "
        "List yours in data.hourly. For a long table, set data.columns.feature and .value."
    )


def _minutes(table: InputTable, plan: Plan, stay: NDArray, admission: Timestamps | None) -> NDArray:
    if admission is None:
        name = plan.column("time")
        named = TimeUnit.__members__.get(column_key(name).removesuffix("s") + "s")
        if (seconds := read_seconds(table, name, plan.settings.time_unit or named)) is None:
            raise UserError(f"{table.origin}, column {name!r}: set data.time_unit to its unit.")
        return seconds / 60
    times = read_timestamps(table, plan.column("time"))
    if times.has_zone != admission.has_zone:
        raise UserError(
            f"{table.origin}: of its times and the admission times, only one has a time zone. "
            "Give both a zone, or neither."
        )
    return (times.seconds - admission.seconds[stay]) / 60


def _wide_reader(table: InputTable) -> Reader:
    def read(column: str) -> tuple[NDArray, NDArray]:
        values, unreadable, *_ = table.readings(column)
        row = np.flatnonzero(unreadable | ~np.isnan(values))
        return row, values[row]

    return read


def _long_reader(table: InputTable, feature: str, value: str, present: list[Wanted]) -> Reader:
    positions = {column_key(wanted.column): i for i, wanted in enumerate(present)}
    codes, names = pd.factorize(table.text(feature, allow_missing=True).fillna(""))
    which = np.array([positions.get(column_key(name), -1) for name in names], np.int32)[codes]
    # Other features' values are never parsed, so nothing in them can stop the run.
    row, values = _wide_reader(table.take(which >= 0))(value)
    row = np.flatnonzero(which >= 0)[row]
    which = which[row]

    def read(name: str) -> tuple[NDArray, NDArray]:
        own = which == positions[column_key(name)]
        return row[own], values[own]

    return read
