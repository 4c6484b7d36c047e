"""The user's table of measurements, wide or long, streamed into a cohort's builder."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.builder import CohortBuilder, Readings
from ood_icu.data.cohort.contents import Attrition, AttritionStep, row_steps
from ood_icu.data.cohort.features import HOURS
from ood_icu.data.cohort.from_tables.table_keys import Clock, ColumnMap, unused_columns
from ood_icu.data.cohort.units import Converter
from ood_icu.data.reading.input_table import InputTable, Numbers
from ood_icu.data.reading.names import column_key, other_columns
from ood_icu.data.reading.scan import TableSource, read_header, scan
from ood_icu.errors import UserError, listing
from ood_icu.privacy.texts import TextCounts
from ood_icu.store.folder import SIMULATED

#: If the typical stay is charted for longer than this, its times are in a smaller unit.
LONGEST_USUAL_MINUTES = 14 * 24 * 60
#: What R and pandas call a column of row numbers.
ROW_NUMBERS = ("", "Unnamed: 0")


class Values(NamedTuple):
    """The cells of a block that hold a feature's value, readable or not."""

    row: NDArray[np.intp]
    feature: NDArray[np.intp]
    numbers: Numbers
    #: The keys of the wanted columns, or of a long table's wanted names, that the block has.
    found: set[str]
    unread: TextCounts


class BlockReadings(NamedTuple):
    #: From admission on, however late.
    readings: Readings
    values: Values
    #: How many rows there were, and were left after each rule.
    rows_left: list[int]
    #: How many values in the window were limits, and how many `data.drop` left out.
    censored: int
    dropped: int
    latest_row: float


class Measurements:
    def __init__(
        self,
        source: TableSource,
        columns: ColumnMap,
        builder: CohortBuilder,
        clock: Clock,
        converter: Converter,
    ) -> None:
        self._source, self._columns, self._builder = source, columns, builder
        self._clock, self._converter = clock, converter
        self._ids = pd.Index(builder.stays["stay_id"])
        self._ids.get_indexer(self._ids[:1])  # builds its hash table before threads share it
        self._patients = pd.factorize(builder.stays["patient_id"])[0]
        self._hourly, self._end = builder.hourly, 60 * builder.hours
        self._feature_of = {
            column_key(name): i
            for i, wanted in enumerate(columns.hourly)
            for name in wanted.columns
        }
        self._header = measurement_header(source, columns)
        self._is_long = is_long(self._header, columns)
        #: The time of each stay's last value, however late. -1 if it has none.
        self.last_minute = np.full(len(self._ids), -1.0)
        #: The columns that `read` had no use for.
        self.unread: tuple[str, ...] = ()

    def read(self) -> list[AttritionStep]:
        """Fill the builder, cut it to the features and hours found, and count what was dropped."""
        columns, builder = self._columns, self._builder
        required = [columns.column(role) for role in ("stay_id", "time")]
        required += [columns.column(role) for role in ("feature", "value") if self._is_long]
        optional = [] if self._is_long else list(self._feature_of)
        left, found, unread = np.zeros(5, np.int64), set(), TextCounts(columns.settings.min_stays)
        given = valid = censored = dropped = 0
        latest = 0.0
        for block in scan(self._source, required, optional, self._read_block, columns.reading):
            np.maximum.at(self.last_minute, block.readings.stay, block.readings.minute)
            readings = block.readings.take(np.flatnonzero(block.readings.minute < self._end))
            given, valid = given + len(readings.stay), valid + builder.add(readings)
            left += block.rows_left
            found |= block.values.found
            unread.add(block.values.unread)
            censored, dropped = censored + block.censored, dropped + block.dropped
            latest = max(latest, block.latest_row)
        if not left[0]:
            raise UserError(f"{self._source} has a header and no rows.")
        builder.hourly = tuple(self._hourly[i] for i in self._present(found, unread))
        if not (columns.settings.hours or columns.defaults.hours):
            builder.hours = int(min(HOURS, latest // 60 + 1))
        self._refuse_wrong_time_unit(left[2], left[3])

        window = f"in the first {builder.hours} h"
        rules = ["of a stay in the cohort", "known time", window, "with a feature's value"]
        rows = row_steps("Measurements", left, rules, unread.note("not used", 40))
        values = Attrition("Measurements: values in those rows", given + dropped, "values")
        if dropped:
            values.drop("Measurements: not in data.drop", dropped)
        note = f"{censored:,} were limits such as <0.01, and are read as the limit"
        values.drop("Measurements: valid value", given - valid, note if censored else "")
        used = [*required, *optional, SIMULATED]
        unused = unused_columns("Measurements: columns", self._header, used)
        self.unread = other_columns(self._header, used)
        return [*rows, *values.steps, unused]

    def _read_block(self, block: InputTable) -> BlockReadings:
        codes, ids = block.distinct_names(self._columns.column("stay_id"))
        stay = self._ids.get_indexer(ids)[codes]
        minute = self._clock.minutes(block, self._columns.column("time"), stay)
        timed = (stay >= 0) & ~np.isnan(minute)
        wanted = timed & (minute >= 0)
        in_window = wanted & (minute < self._end)
        values = (self._long if self._is_long else self._wide)(block, wanted, stay)
        has_value = np.zeros(len(block), bool)
        has_value[values.row] = True
        readings = Readings(
            stay[values.row], minute[values.row], values.feature, values.numbers.values
        )
        masks = (stay >= 0, timed, in_window, in_window & has_value)
        converted = self._converter.readings(self._hourly, readings)
        return BlockReadings(
            converted,
            values,
            [len(block), *(int(np.count_nonzero(mask)) for mask in masks)],
            int(np.count_nonzero(values.numbers.censored & in_window[values.row])),
            int((readings.minute < self._end).sum() - (converted.minute < self._end).sum()),
            minute[timed].max(initial=0),
        )

    def _wide(self, block: InputTable, wanted: NDArray, stay: NDArray) -> Values:
        rows = np.flatnonzero(wanted)
        block = block if wanted.all() else block.take(rows)
        found = set(self._feature_of).intersection(block.columns)
        parts = [(rows[:0], rows[:0], *Numbers.of(np.empty(0)))]
        for key in sorted(found):
            own, numbers = _given(block.readings(key))
            parts.append((rows[own], np.full(len(own), self._feature_of[key]), *numbers))
        row, feature, *rest = map(np.concatenate, zip(*parts, strict=True))
        return Values(row, feature, Numbers(*rest), found, TextCounts(0))

    def _long(self, block: InputTable, wanted: NDArray, stay: NDArray) -> Values:
        codes, names = block.distinct_names(self._columns.column("feature"))
        texts = names.fillna("").tolist()
        keys = list(map(column_key, texts))
        feature = np.array([self._feature_of.get(key, -1) for key in keys], np.intp)[codes]
        others = wanted & (feature < 0)
        unread = TextCounts(self._columns.settings.min_stays)
        unread.count(codes[others], texts, self._patients[stay[others]])
        # Other features' values are never parsed, so nothing in them can stop the run.
        rows = np.flatnonzero(wanted & (feature >= 0))
        own, numbers = _given(block.take(rows).readings(self._columns.column("value")))
        found = set(self._feature_of).intersection(keys)
        return Values(rows[own], feature[rows[own]], numbers, found, unread)

    def _present(self, found: set[str], unread: TextCounts) -> list[int]:
        """The positions of the wanted features that the table has."""
        hourly = self._columns.hourly
        present = [
            i for i, w in enumerate(hourly) if found.intersection(map(column_key, w.columns))
        ]
        absent = [w.columns[0] for i, w in enumerate(hourly) if w.asked and i not in present]
        if not self._is_long:  # a long table may simply have no row of one of several codes
            asked = (name for wanted in hourly if wanted.asked for name in wanted.columns)
            absent = [name for name in asked if column_key(name) not in found]
        if absent:
            problem = f"has no feature {listing(map(repr, absent))}"
        elif not present:
            problem = f"has none of the usual features ({listing((w.name for w in hourly), 3)})"
        else:
            return present
        keys = [column_key(self._columns.column(role)) for role in ("stay_id", "time")]
        names = sorted(name for name in self._header if column_key(name) not in keys)
        raise UserError(
            f"{self._source} {problem}. "
            f"It has: {listing(unread.shared() if self._is_long else names, 30) or 'no others'}. "
            "List yours in data.hourly. For a long table, set data.columns.feature and .value."
        )

    def _refuse_wrong_time_unit(self, timed_rows: int, rows_in_window: int) -> None:
        settings, last = self._columns.settings, self.last_minute[self.last_minute >= 0]
        if settings.time_unit or not len(last) or rows_in_window > timed_rows / 4:
            return
        days = np.median(last) / (24 * 60)
        if np.median(last) > LONGEST_USUAL_MINUTES and not self._clock.is_dated:
            raise UserError(
                f"{self._source}: {1 - rows_in_window / timed_rows:.0%} of the rows lie past hour "
                f"{self._builder.hours}, and the typical stay is charted for {days:,.0f} days. If "
                f"column {self._columns.column('time')!r} holds minutes, set data.time_unit=minutes"
                ". If that is all as it should be, set data.time_unit=hours."
            )


def measurement_header(source: TableSource, columns: ColumnMap) -> list[str]:
    roles = [columns.column(role) for role in ("stay_id", "time", "feature", "value")]
    return read_header(source, roles, columns.reading)


def is_long(header: list[str], columns: ColumnMap) -> bool:
    pair = {column_key(columns.column(role)) for role in ("feature", "value")}
    is_mapped = columns.is_mapped("feature") or columns.is_mapped("value")
    return is_mapped or pair <= set(map(column_key, header))


def _given(numbers: Numbers) -> tuple[NDArray[np.intp], Numbers]:
    rows = np.flatnonzero(numbers.unreadable | ~np.isnan(numbers.values))
    return rows, numbers.take(rows)


def all_feature_names(source: TableSource, columns: ColumnMap, stays: pd.DataFrame) -> list[str]:
    """A wide table's columns that play no other part, or a long one's numeric features."""
    names = measurement_header(source, columns)
    if is_long(names, columns):
        names = sorted(_numeric_features(source, columns, stays).shared())
    roles = ("stay_id", "patient_id", "site", "time", "label", "long_stay", "discharge")
    taken = [*map(columns.column, roles), columns.label, *columns.times_of_outcomes]
    taken += [*ROW_NUMBERS, SIMULATED]
    taken += [name for wanted in (*columns.static, *columns.attributes) for name in wanted.columns]
    skipped = set(map(column_key, taken))
    feature_of = {column_key(name): w.name for w in columns.hourly for name in w.columns}
    found = {column_key(name): name for name in names if column_key(name) not in skipped}
    return list(dict.fromkeys(feature_of.get(key, name) for key, name in found.items()))


def _numeric_features(source: TableSource, columns: ColumnMap, stays: pd.DataFrame) -> TextCounts:
    stay_id, feature, value = (columns.column(role) for role in ("stay_id", "feature", "value"))
    ids, patients = pd.Index(stays["stay_id"]), pd.factorize(stays["patient_id"])[0]
    ids.get_indexer(ids[:1])  # builds its hash table before threads share it

    def count(block: InputTable) -> TextCounts:
        codes, distinct = block.distinct_names(stay_id)
        stay = ids.get_indexer(distinct)[codes]
        rows = (stay >= 0) & ~np.isnan(block.readings(value).values)
        codes, names = block.distinct_names(feature)
        tally = TextCounts(columns.settings.min_stays)
        return tally.count(codes[rows], names.fillna("").tolist(), patients[stay[rows]])

    total = TextCounts(columns.settings.min_stays)
    for tally in scan(source, [stay_id, feature, value], (), count, columns.reading):
        total.add(tally)
    return total
