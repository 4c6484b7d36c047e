"""Simulated `nurseCharting` and `lab` rows: a cohort's values, among rows that must not count."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import ndtri

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.features import HOURLY, HOURS
from ood_icu.data.eicu.layouts import GCS_WORDS, LAB, NURSE_CHARTING, EicuLayout
from ood_icu.data.eicu.simulate.admissions import SHORTEST_HOURS, WINDOW

_ASSESSED = ["Pain", "Neurological", "Gastrointestinal", "Respiratory", "Eye, Ear, Nose, Throat"]
_CHEMISTRY = {"potassium": 4, "sodium": 139, "chloride": 104, "creatinine": 1.4, "BUN": 25}
_BLOOD_COUNT = {"Hgb": 10, "Hct": 31, "platelets x 1000": 210, "WBC x 1000": 11, "MCV": 90}
#: The values of a signal that is no number.
WORDS = ["WDL", "X", "N/A", "None", "Oral", "nasal cannula", "room air", "ventilator"]
#: Texts that are no valid value of any feature.
INVALID = [
    "0",
    "-1",
    "99999",
    "Unable to score due to medication",
    "Trached or intubated",
    "see note",
]
TRAP_SHARE = 0.02
VALUES_OF_A_SIGNAL = 64


class Signal(NamedTuple):
    """A signal's weight among its table's rows, and its typical values."""

    key: tuple[str, ...]
    weight: float
    mean: float = 0
    sd: float = 0
    decimals: int = 0

    def typical_texts(self) -> list[str]:
        """Evenly spaced quantiles of a normal distribution, or words if the signal is no number."""
        quantiles = ndtri((np.arange(VALUES_OF_A_SIGNAL) + 0.5) / VALUES_OF_A_SIGNAL)
        if not self.mean:
            return [WORDS[int(3 * abs(z))] for z in quantiles]
        return [f"{self.mean + self.sd * z:.{self.decimals}f}" for z in quantiles]


def _pressures(label: str, weight: float) -> list[Signal]:
    parts = {"Systolic": (120, 20), "Diastolic": (64, 13), "Mean": (80, 14)}
    return [Signal((label, f"{label} {part}"), weight, *typical) for part, typical in parts.items()]


#: The background of each table. The weights are estimates of the real mix, not counts of it.
BACKGROUND = {
    NURSE_CHARTING.name: [
        Signal(("Heart Rate", "Heart Rate"), 10, 86, 18),
        Signal(("Respiratory Rate", "Respiratory Rate"), 9, 19, 5),
        Signal(("O2 Saturation", "O2 Saturation"), 8, 96, 2),
        *_pressures("Non-Invasive BP", 8),
        *_pressures("Invasive BP", 2),
        Signal(("Temperature", "Temperature (C)"), 4, 36.9, 0.6, 1),
        Signal(("Temperature", "Temperature (F)"), 4, 98.4, 1.1, 1),
        Signal(("Glasgow coma score", "GCS Total"), 2, 13, 1),
        Signal(("Glasgow coma score", "Eyes"), 1.5, 3.4, 0.4),
        Signal(("Glasgow coma score", "Motor"), 1.5, 5.4, 0.4),
        Signal(("Glasgow coma score", "Verbal"), 1.5, 4, 0.5),
        Signal(("Bedside Glucose", "Bedside Glucose"), 1, 145, 40),
        Signal(("O2 L/%", "O2 L/%"), 4, 4, 1.5),
        Signal(("Pain Score/Goal", "Pain Score"), 4, 3, 1),
        Signal(("Temperature", "Temperature Location"), 4),
        Signal(("O2 Admin Device", "O2 Admin Device"), 5),
        Signal(("Delirium Scale/Score", "Delirium Score"), 2),
        *(Signal((f"{system} Assessment", "Value"), 1.7) for system in _ASSESSED),
    ],
    LAB.name: [
        Signal(("bedside glucose",), 7, 145, 40),
        Signal(("glucose",), 3.5, 135, 40),
        Signal(("pH",), 1, 7.38, 0.07, 2),
        Signal(("FiO2",), 1, 50, 12),
        *(Signal((name,), 10, mean, mean / 8, 1) for name, mean in _CHEMISTRY.items()),
        *(Signal((name,), 7.5, mean, mean / 5, 1) for name, mean in _BLOOD_COUNT.items()),
    ],
}


def spellings(feature: str, value: float) -> list[str]:
    """Texts that all mean `value`."""
    plain = repr(value).removesuffix(".0")
    if feature == "temperature":
        return [plain, repr(round(value * 1.8 + 32, 9))]
    if feature == "fio2":
        return [plain, repr(round(value * 100, 9)).removesuffix(".0")]
    if feature in GCS_WORDS:
        words = [word for word, level in GCS_WORDS[feature].items() if level == value]
        return [plain, f"{plain}-->({feature[4].upper()}{plain}) as charted", *words]
    return [plain]


def cells(table: str, key: tuple[str, ...], text: str) -> str:
    """The part of a CSV line that names the signal and holds its value."""
    if table == NURSE_CHARTING.name:
        label, name = (*key, "Value")[:2]
        category = "Other Vital Signs and Infusions" if name == "Value" else "Vital Signs"
        return ",".join(f'"{c}"' if "," in c else c for c in (category, label, name, text))
    try:
        inflated = key == ("FiO2",) and text.endswith("0")
        result = f"{float(text) * (100 if inflated else 1):.4f}"
    except ValueError:
        result = ""
    return f"1,{key[0]},{result},{text},mg/dL,mg/dL"


class RowMaker:
    """Rows of one table for a block of stays: `stay`, `minute`, `entered`, and `cells`.

    `cells` is a position in `self.texts`. A cohort's value lies in minutes 30 to 58 of its hour,
    so a background row of the first half-hour gives way to it.
    """

    def __init__(self, layout: EicuLayout, cohort: Cohort, rng: np.random.Generator) -> None:
        self.layout = layout.limited_to([feature.name for feature in HOURLY])
        self.cohort = cohort
        self.rng = rng
        self.features = [feature.name for feature in cohort.hourly]
        self._positions: dict[str, int] = {}

    @property
    def texts(self) -> pa.Array:
        return pa.array(list(self._positions), pa.large_string())

    def block(self, stays: NDArray, minutes: NDArray, rows: int) -> pd.DataFrame:
        """At least `rows` rows, grouped by stay and in no order within one, as in the real files.

        `stays` are rows of the patient table, which starts with the cohort's stays.
        """
        in_cohort = np.flatnonzero(stays < len(self.cohort))
        hours = np.full((len(stays), HOURS, len(self.features)), np.nan, np.float32)
        hours[in_cohort] = self.cohort.hours[stays[in_cohort], :HOURS]
        parts = [*self._values(hours), *self._third_day(in_cohort)]
        background = max(0, rows - sum(map(len, parts)))
        table = pd.concat([*parts, self._background(hours, in_cohort, minutes, background)])
        order = self.rng.permutation(len(table))
        stay = table["stay"].to_numpy(np.int16)
        return table.iloc[order[np.argsort(stay[order], kind="stable")]]

    def _values(self, hours: NDArray) -> Iterator[pd.DataFrame]:
        """The rows that hold the cohort's values, in varied spellings, and their traps."""
        for i, feature in enumerate(self.features):
            keys = [key for key, name in self.layout.signals.items() if name == feature]
            stay, hour = np.nonzero(~np.isnan(hours[:, :, i]))
            if feature in LAB.features and feature in NURSE_CHARTING.features:
                in_this_table = (hour % 4 == 0) == (self.layout.name == NURSE_CHARTING.name)
                stay, hour = stay[in_this_table], hour[in_this_table]
            if not keys or not len(stay):
                continue
            distinct, which = np.unique(hours[stay, hour, i], return_inverse=True)
            texts = [spellings(feature, float(str(value))) for value in distinct]
            key = self.rng.integers(len(keys), size=len(stay))
            spelled = self._grid(keys, [way[j % len(way)] for way in texts for j in range(4)])
            minute = 60 * hour + self.rng.integers(30, 59, len(stay))
            rows = _rows(stay, minute, minute, spelled[key, 4 * which + stay % 4])
            yield rows
            yield from self._traps(i, rows, keys, key)

    def _traps(
        self, i: int, rows: pd.DataFrame, keys: list[tuple[str, ...]], key: NDArray
    ) -> Iterator[pd.DataFrame]:
        """Rows that would each replace a true value if one rule were broken."""
        feature = self.cohort.hourly[i]
        chosen = self.rng.random(len(rows)) < TRAP_SHARE
        rows, key = rows[chosen], key[chosen]
        wrong = rows.assign(cells=self._grid(keys, [f"{feature.high:g}"])[key, 0])
        invalid = self._grid(keys, INVALID)[key, self.rng.integers(len(INVALID), size=len(key))]
        last_minute = rows["minute"] // 60 * 60 + 59
        yield rows.assign(minute=last_minute, entered=last_minute, cells=invalid)
        yield wrong.assign(minute=last_minute, entered=WINDOW)
        if self.layout.has_revisions:
            yield wrong.assign(entered=rows["entered"] - 1)
        if feature.categorical:
            yield wrong

    def _third_day(self, in_cohort: NDArray) -> Iterator[pd.DataFrame]:
        """Heart rates from minute 2880 on, which give each stay the paper's 15 charted hours."""
        if self.layout.name == NURSE_CHARTING.name:
            minute = np.tile(60 * np.arange(HOURS, SHORTEST_HOURS), len(in_cohort))
            rate = self._grid([("Heart Rate", "Heart Rate")], ["199"]).item()
            yield _rows(in_cohort.repeat(SHORTEST_HOURS - HOURS), minute, minute, rate)

    def _background(
        self, hours: NDArray, in_cohort: NDArray, minutes: NDArray, count: int
    ) -> pd.DataFrame:
        """`count` rows at any time of the stays, none of which changes the cohort."""
        signals = BACKGROUND[self.layout.name]
        stay = np.arange(len(minutes)).repeat(self.rng.multinomial(count, minutes / minutes.sum()))
        hour = (self.rng.random(count) * (minutes[stay] // 60 + 2)).astype(np.int64) - 2
        minute = 60 * hour + stay % 15 + 15 * self.rng.integers(2, size=count)
        weights = np.array([signal.weight for signal in signals])
        kind = self.rng.choice(np.arange(len(signals)).repeat((10 * weights).astype(int)), count)

        # A feature's row in an hour that the cohort leaves empty becomes a row of no feature.
        names = [self.layout.signals.get(signal.key) for signal in signals]
        column = np.array([self.features.index(n) if n in self.features else -1 for n in names])
        is_feature = np.array([name is not None for name in names])
        in_window = np.isin(stay, in_cohort) & (hour >= 0) & (hour < HOURS)
        rows = np.flatnonzero(in_window & is_feature[kind])
        feature = column[kind[rows]]
        rows = rows[(feature < 0) | np.isnan(hours[stay[rows], hour[rows], feature])]
        kind[rows] = self.rng.choice(np.flatnonzero(~is_feature), len(rows))

        typical = np.concatenate([self._grid([s.key], s.typical_texts()) for s in signals])
        entered = minute + stay % 2 * (hour * 7 % 23)
        text = self.rng.integers(VALUES_OF_A_SIGNAL, size=count)
        return _rows(stay, minute, entered, typical[kind, text])

    def _grid(self, keys: list[tuple[str, ...]], texts: list[str]) -> NDArray:
        """The position in `self.texts` of each signal with each text."""
        lines = [cells(self.layout.name, key, text) for key in keys for text in texts]
        positions = [self._positions.setdefault(line, len(self._positions)) for line in lines]
        return np.reshape(positions, (len(keys), len(texts)))


def _rows(stay: NDArray, minute: NDArray, entered: NDArray, cells: NDArray) -> pd.DataFrame:
    return pd.DataFrame({"stay": stay, "minute": minute, "entered": entered, "cells": cells})
