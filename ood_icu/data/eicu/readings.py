"""A block of a measurement table's rows into readings of the cohort's stays."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.data.eicu.layouts import STAY, Layout
from ood_icu.data.eicu.stays import WINDOW
from ood_icu.data.eicu.values import decode
from ood_icu.data.tabular.table import InputTable

ROW_STEPS = (
    "of a stay in the cohort",
    "in the first 48 h",
    "entered or revised before 48 h",
    "of a feature",
)


class Readings(NamedTuple):
    #: A position among the stays.
    stay: NDArray[np.intp]
    minute: NDArray[np.float64]
    entered: NDArray[np.float64]
    #: A position in the layout's `features`.
    signal: NDArray[np.intp]
    #: NaN where the text is unreadable.
    value: NDArray[np.float64]

    def where(self, keep: NDArray) -> "Readings":
        return Readings(*(column[keep] for column in self))

    def known_by_48_hours(self) -> NDArray[np.bool_]:
        return (self.minute < WINDOW) & (self.entered < WINDOW)


def extract(
    layout: Layout, keys: pd.Index, until: NDArray, table: InputTable
) -> tuple[Readings, list[int]]:
    """The readings of the stays in `keys` from minute 0 to each one's `until`.

    Also how many rows the block has, and how many are left after each of `ROW_STEPS`.
    """
    block = pa.table(table.columns)
    stay = keys.get_indexer(table.numbers(STAY, allow_missing=True))
    minute = table.numbers(layout.offset, allow_missing=True)
    entered = table.numbers(layout.entered, allow_missing=True) if layout.entered else minute
    entered = np.where(np.isnan(entered), minute, entered)
    in_cohort = stay >= 0
    in_window = in_cohort & (minute >= 0) & (minute < WINDOW)
    in_time = in_window & (entered < WINDOW)

    rows = np.flatnonzero(in_cohort & (minute >= 0) & (minute < until[stay]))
    read = _named_signals if layout.keys else _column_signals
    row, signal, value = read(layout, block.select(layout.text_columns).take(rows))
    row = rows[row]
    of_feature = np.zeros(len(block), bool)
    of_feature[row] = True
    masks = (in_cohort, in_window, in_time, in_time & of_feature)
    left = [int(np.count_nonzero(mask)) for mask in masks]
    return Readings(stay[row], minute[row], entered[row], signal, value), [len(block), *left]


def _named_signals(layout: Layout, block: pa.Table) -> tuple[NDArray, NDArray, NDArray]:
    positions = {key: i for i, key in enumerate(layout.signals)}
    codes, names = _distinct(block[layout.keys[0]])
    keys: list[tuple[str, ...]] = [(name,) for name in names]
    for column in layout.keys[1:]:
        more, names = _distinct(block[column])
        codes, pairs = pd.factorize(codes * len(names) + more)
        keys = [(*keys[pair // len(names)], names[pair % len(names)]) for pair in pairs.tolist()]
    known = [positions.get(key, positions.get(key[:1], -1)) for key in keys]
    signal = np.array(known, np.intp)[codes]
    row = np.flatnonzero(signal >= 0)
    signal = signal[row]
    value, *others = (_decode(layout, signal, block[name].take(row)) for name in layout.values)
    # Some numeric results of FiO2 are 100 times their text, which is the right one.
    is_fio2 = (np.array(layout.features) == "fio2")[signal]
    for text in others:
        value = np.where(np.isnan(value) | (is_fio2 & ~np.isnan(text)), text, value)
    return row, signal, value


def _column_signals(layout: Layout, block: pa.Table) -> tuple[NDArray, NDArray, NDArray]:
    rows, values = [], []
    for column, feature in layout.columns.items():
        codes, texts = _distinct(block[column])
        rows.append(np.flatnonzero(np.array([text != "" for text in texts], bool)[codes]))
        values.append(np.array([decode(feature, text) for text in texts])[codes[rows[-1]]])
    signal = np.arange(len(rows)).repeat([len(row) for row in rows])
    return np.concatenate(rows), signal, np.concatenate(values)


def _decode(layout: Layout, signal: NDArray, column: pa.ChunkedArray) -> NDArray[np.float64]:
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
