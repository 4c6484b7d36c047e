"""The cohort's hourly charts, filled from eICU's measurement tables in one pass over each."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.builder import CohortBuilder, Readings, in_range, shared_index
from ood_icu.data.cohort.contents import (
    ALL_ROWS,
    ALL_VALUES,
    VALID_VALUES,
    AttritionStep,
    rows_left_by,
    table_steps,
)
from ood_icu.data.eicu.layouts import STAY, EicuLayout, decode
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.scan import scan
from ood_icu.errors import UserError
from ood_icu.privacy.texts import TextCounts

#: No real stay comes near this; it keeps a mistyped length from filling the memory.
LONGEST_STAY_MINUTES = 60 * 24 * 365 * 2


class SignalReadings(NamedTuple):
    """Timed values of a table's signals, several of which may be one feature."""

    #: A position among the stays.
    stay: NDArray[np.intp]
    minute: NDArray[np.float64]
    entered: NDArray[np.float64]
    #: A position in the layout's `features`.
    signal: NDArray[np.intp]
    #: NaN where the text is unreadable.
    value: NDArray[np.float64]

    def take(self, rows: NDArray) -> "SignalReadings":
        return SignalReadings(*(column[rows] for column in self))


class Extract(NamedTuple):
    """What one block of a table gave."""

    readings: SignalReadings
    rows_left: dict[str, int]
    unread_labels: TextCounts
    unread_texts: TextCounts


def _named_signals(
    layout: EicuLayout, block: InputTable, stay: NDArray, labels: TextCounts, texts: TextCounts
) -> tuple[NDArray, NDArray, NDArray]:
    """The rows that hold a feature, with their signals and values. What is not read is tallied."""
    positions = {key: i for i, key in enumerate(layout.signals)}
    codes, keys = _distinct_keys(block, layout.keys)
    signal_of_key = [positions.get(key, positions.get(key[:1], -1)) for key in keys]
    signal = np.array(signal_of_key, np.intp)[codes]
    spelled = [" / ".join(dict.fromkeys(key)) for key in keys]
    labels.count(codes[signal < 0], spelled, stay[signal < 0])

    row = np.flatnonzero(signal >= 0)
    signal = signal[row]
    block = block.take(row)
    value, *fallbacks = (_decode(layout, signal, block, name) for name in layout.values)
    # Some numeric results of FiO2 are 100 times their text, which is the right one.
    is_fio2 = (np.array(layout.features) == "fio2")[signal]
    for fallback in fallbacks:
        value = np.where(np.isnan(value) | (is_fio2 & ~np.isnan(fallback)), fallback, value)
    is_deficit = np.array([key in layout.deficits for key in layout.signals], bool)[signal]
    value = np.where(is_deficit, 0 - np.abs(value), value)
    is_unread = np.isnan(value)
    texts.count(*_distinct(block.take(is_unread), layout.values[-1]), stay[row[is_unread]])
    return row, signal, value


def _distinct_keys(
    block: InputTable, columns: tuple[str, ...]
) -> tuple[NDArray[np.intp], list[tuple[str, ...]]]:
    """Each row's position among the distinct keys in these columns, and those keys."""
    codes, names = _distinct(block, columns[0])
    keys: list[tuple[str, ...]] = [(name,) for name in names]
    for column in columns[1:]:
        next_codes, names = _distinct(block, column)
        codes, pairs = pd.factorize(codes * len(names) + next_codes)
        keys = [(*keys[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()]
    return codes, keys


def _column_signals(layout: EicuLayout, block: InputTable) -> tuple[NDArray, NDArray, NDArray]:
    """The row, signal and value of each filled cell, where each signal has a column."""
    rows, values = [], []
    for column, feature in layout.columns.items():
        codes, texts = _distinct(block, column)
        rows.append(np.flatnonzero(np.array([text != "" for text in texts], bool)[codes]))
        values.append(np.array([decode(feature, text) for text in texts])[codes[rows[-1]]])
    signal = np.arange(len(rows)).repeat([len(row) for row in rows])
    return np.concatenate(rows), signal, np.concatenate(values)


def _decode(layout: EicuLayout, signal: NDArray, block: InputTable, column: str) -> NDArray:
    """Each row's value. Millions of rows hold a few thousand texts, and each is decoded once."""
    codes, texts = _distinct(block, column)
    features = layout.features
    codes, pairs = pd.factorize(codes * len(features) + signal)
    which_text, which_signal = np.divmod(pairs, len(features))
    distinct = zip(which_signal.tolist(), which_text.tolist(), strict=True)
    return np.array([decode(features[i], texts[j]) for i, j in distinct], np.float64)[codes]


def _distinct(block: InputTable, column: str) -> tuple[NDArray[np.intp], list[str]]:
    """`InputTable.distinct`, with the texts as a list."""
    codes, texts = block.distinct(column)
    return codes, texts.tolist()


class EicuMeasurements:
    """Reads tables of measurements into a builder.

    With `whole_stay`, later readings are also read, but only to count the hours charted.
    """

    def __init__(self, builder: CohortBuilder, whole_stay: bool, min_patients: int) -> None:
        self.steps: list[AttritionStep] = []
        self._builder, self._whole_stay, self._min_patients = builder, whole_stay, min_patients
        self._keys = shared_index(builder.stays["key"].astype(np.float64))
        self._window = 60 * builder.hours
        longest = LONGEST_STAY_MINUTES if whole_stay else self._window
        self._until = builder.stays["minutes"].to_numpy().clip(max=longest)
        # A flag for each hour of each stay, with the stays end to end, and where each starts.
        self._first_hour = np.append(0, np.ceil(self._until / 60).cumsum()).astype(np.intp)
        self._charted = np.zeros(self._first_hour[-1], bool)

    def read(self, layout: EicuLayout, path: Path) -> None:
        """Chart one table's readings, and add its attrition to `steps`."""
        layout = layout.limited_to([feature.name for feature in self._builder.hourly])
        if not layout.features:
            return
        rows_left, values_left = Counter[str](), Counter[str]()
        labels, texts = TextCounts(self._min_patients), TextCounts(self._min_patients)
        revisable = []  # held back, since a later block may revise them
        work = partial(self._extract, layout)
        columns = [*layout.number_columns, *layout.text_columns]
        for extract in scan(path, columns, (), work, numbers=layout.number_columns):
            rows_left.update(extract.rows_left)
            labels.add(extract.unread_labels)
            texts.add(extract.unread_texts)
            readings = extract.readings
            if self._whole_stay:
                self._mark_charted(self._by_feature(layout, readings))
            readings = readings.take(np.maximum(readings.minute, readings.entered) < self._window)
            values_left[ALL_VALUES] += len(readings.stay)
            if layout.has_revisions:
                revisable.append(readings)
            else:
                values_left[VALID_VALUES] += self._builder.add(self._by_feature(layout, readings))
        if not rows_left[ALL_ROWS]:
            raise UserError(f"{path} has a header and no rows. Leave it out of data.tables.")
        if layout.has_revisions:
            latest = _latest_revisions(revisable)
            values_left["latest revision"] = len(latest.stay)
            values_left[VALID_VALUES] = self._builder.add(self._by_feature(layout, latest))
        note = labels.note("commonest labels not read", 20)
        self.steps += table_steps(layout.name, rows_left, "rows", note)
        note = texts.note("commonest texts not read", 20)
        self.steps += table_steps(layout.name, values_left, "values", note)

    def charted_hours(self) -> NDArray[np.intp]:
        """For each stay, the hours from admission to discharge that hold a valid reading."""
        return np.add.reduceat(self._charted, self._first_hour[:-1], dtype=np.intp)

    def _extract(self, layout: EicuLayout, table: InputTable) -> Extract:
        """A block's readings of the cohort's stays, from minute 0 to each one's `_until`."""
        stay = self._keys.get_indexer(table.numbers(STAY, allow_missing=True))
        minute = table.numbers(layout.offset, allow_missing=True)
        entered = table.numbers(layout.entered, allow_missing=True) if layout.entered else minute
        entered = np.where(np.isnan(entered), minute, entered)

        rows = np.flatnonzero((stay >= 0) & (minute >= 0) & (minute < self._until[stay]))
        block = table.take(rows)
        # The cohort has one stay for each patient, so to count stays is to count patients.
        labels, texts = TextCounts(self._min_patients), TextCounts(self._min_patients)
        if layout.keys:
            row, signal, value = _named_signals(layout, block, stay[rows], labels, texts)
        else:
            row, signal, value = _column_signals(layout, block)
        row = rows[row]
        of_feature = np.zeros(len(table), bool)
        of_feature[row] = True
        rules = {
            "of a stay in the cohort": stay >= 0,
            f"in the first {self._builder.hours} h": (minute >= 0) & (minute < self._window),
            f"entered or revised before {self._builder.hours} h": entered < self._window,
            "of a feature": of_feature,
        }
        readings = SignalReadings(stay[row], minute[row], entered[row], signal, value)
        return Extract(readings, rows_left_by(rules), labels, texts)

    def _by_feature(self, layout: EicuLayout, readings: SignalReadings) -> Readings:
        names = [feature.name for feature in self._builder.hourly]
        feature = np.array([names.index(name) for name in layout.features])[readings.signal]
        return Readings(readings.stay, readings.minute, feature, readings.value)

    def _mark_charted(self, readings: Readings) -> None:
        hour = self._first_hour[readings.stay] + readings.minute.astype(np.intp) // 60
        for i, feature in enumerate(self._builder.hourly):
            rows = np.flatnonzero(readings.feature == i)
            self._charted[hour[rows][in_range(feature, readings.value[rows])]] = True


def _latest_revisions(blocks: list[SignalReadings]) -> SignalReadings:
    """The readings that were entered last, among those of one stay, signal and minute."""
    readings = SignalReadings(*map(np.concatenate, zip(*blocks, strict=True)))
    result = [readings.stay, readings.signal, readings.minute]
    latest = pd.Series(readings.entered).groupby(result, sort=False).transform("max")
    return readings.take(readings.entered == latest.to_numpy())
