"""A block of a measurement table's rows into readings of the cohort's stays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.data.eicu.layouts import STAY, EicuLayout
from ood_icu.data.eicu.values import decode
from ood_icu.data.tabular.table import InputTable
from ood_icu.data.tally import Tally


class SignalReadings(NamedTuple):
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
    readings: SignalReadings
    #: The block's rows, and those left that are of a stay in the cohort, in the window, entered
    #: within it, and of a feature.
    rows_left: list[int]
    unread_labels: Tally
    unread_texts: Tally


@dataclass(frozen=True, eq=False)
class Extractor:
    """Takes the readings of the stays in `keys`, from minute 0 to each one's `until`."""

    layout: EicuLayout
    keys: pd.Index
    until: NDArray
    #: The minutes that a model may read.
    window: int
    min_patients: int

    def __call__(self, table: InputTable) -> Extract:
        layout = self.layout
        stay = self.keys.get_indexer(table.numbers(STAY, allow_missing=True))
        minute = table.numbers(layout.offset, allow_missing=True)
        entered = table.numbers(layout.entered, allow_missing=True) if layout.entered else minute
        entered = np.where(np.isnan(entered), minute, entered)
        in_cohort = stay >= 0
        in_window = in_cohort & (minute >= 0) & (minute < self.window)
        in_time = in_window & (entered < self.window)

        rows = np.flatnonzero(in_cohort & (minute >= 0) & (minute < self.until[stay]))
        block = pa.table({name: table.column(name) for name in layout.text_columns}).take(rows)
        # The cohort has one stay for each patient, so to count stays is to count patients.
        labels, texts = Tally(self.min_patients), Tally(self.min_patients)
        if layout.keys:
            row, signal, value = _named_signals(layout, block, stay[rows], labels, texts)
        else:
            row, signal, value = _column_signals(layout, block)
        row = rows[row]
        of_feature = np.zeros(len(table), bool)
        of_feature[row] = True
        masks = (in_cohort, in_window, in_time, in_time & of_feature)
        left = [len(table), *(int(np.count_nonzero(mask)) for mask in masks)]
        readings = SignalReadings(stay[row], minute[row], entered[row], signal, value)
        return Extract(readings, left, labels, texts)


def _named_signals(
    layout: EicuLayout, block: pa.Table, stay: NDArray, labels: Tally, texts: Tally
) -> tuple[NDArray, NDArray, NDArray]:
    """The rows that hold a feature, with their signals and values. What is not read is tallied."""
    positions = {key: i for i, key in enumerate(layout.signals)}
    codes, names = _distinct(block[layout.keys[0]])
    keys: list[tuple[str, ...]] = [(name,) for name in names]
    for column in layout.keys[1:]:
        more, names = _distinct(block[column])
        codes, pairs = pd.factorize(codes * len(names) + more)
        keys = [(*keys[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()]
    known = [positions.get(key, positions.get(key[:1], -1)) for key in keys]
    signal = np.array(known, np.intp)[codes]
    spelled = [" / ".join(dict.fromkeys(key)) for key in keys]
    labels.count(codes[signal < 0], spelled, stay[signal < 0])

    row = np.flatnonzero(signal >= 0)
    signal = signal[row]
    value, *others = (_decode(layout, signal, block[name].take(row)) for name in layout.values)
    # Some numeric results of FiO2 are 100 times their text, which is the right one.
    is_fio2 = (np.array(layout.features) == "fio2")[signal]
    for text in others:
        value = np.where(np.isnan(value) | (is_fio2 & ~np.isnan(text)), text, value)
    unread = row[np.isnan(value)]
    texts.count(*_distinct(block[layout.values[-1]].take(unread)), stay[unread])
    return row, signal, value


def _column_signals(layout: EicuLayout, block: pa.Table) -> tuple[NDArray, NDArray, NDArray]:
    rows, values = [], []
    for column, feature in layout.columns.items():
        codes, texts = _distinct(block[column])
        rows.append(np.flatnonzero(np.array([text != "" for text in texts], bool)[codes]))
        values.append(np.array([decode(feature, text) for text in texts])[codes[rows[-1]]])
    signal = np.arange(len(rows)).repeat([len(row) for row in rows])
    return np.concatenate(rows), signal, np.concatenate(values)


def _decode(layout: EicuLayout, signal: NDArray, column: pa.ChunkedArray) -> NDArray[np.float64]:
    """Millions of rows hold a few thousand distinct texts, and each is decoded once."""
    codes, texts = _distinct(column)
    features = layout.features
    codes, pairs = pd.factorize(codes * len(features) + signal)
    which_text, which_signal = np.divmod(pairs, len(features))
    distinct = zip(which_signal.tolist(), which_text.tolist(), strict=True)
    return np.array([decode(features[i], texts[j]) for i, j in distinct], np.float64)[codes]


def _distinct(column: pa.ChunkedArray) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's position among the column's distinct values, and those values as text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    values = encoded.dictionary
    if not pa.types.is_binary(values.type):
        values = values.cast(pa.string()).cast(pa.binary())
    texts = [(value or b"").decode(errors="replace").strip() for value in values.to_pylist()]
    return encoded.indices.to_numpy().astype(np.intp), texts
