"""The user's table of measurements, wide or long, streamed into a cohort's builder."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort.builder import CohortBuilder, Readings, positions_among, shared_index
from ood_icu.data.cohort.contents import (
    ALL_ROWS,
    ALL_VALUES,
    VALID_VALUES,
    AttritionStep,
    rows_left_by,
    table_steps,
)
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
#: Steps of attrition. The number of hours may be known only once the table has been read.
TIMED, IN_WINDOW, NOT_DROPPED = "known time", "in the first {hours} h", "not in data.drop"


class Values(NamedTuple):
    """The cells of a block that hold a feature's value, readable or not."""

    row: NDArray[np.intp]
    feature: NDArray[np.intp]
    numbers: Numbers
    #: The keys of the wanted columns, or of a long table's wanted names, that the block has.
    present: set[str]
    #: A long table's other names.
    unread: TextCounts


class BlockReadings(NamedTuple):
    """What one block of the table gave."""

    #: From admission on, however late.
    readings: Readings
    values: Values
    rows_left: dict[str, int]
    values_left: dict[str, int]
    #: How many values in the window were limits, such as <0.01.
    censored: int
    latest_minute: float


class Measurements:
    """Reads the table into a builder."""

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
        self._ids = shared_index(builder.stays["stay_id"])
        self._patients = pd.factorize(builder.stays["patient_id"])[0]
        self._end = 60 * builder.hours
        self._feature_of = {
            column_key(name): i
            for i, wanted in enumerate(columns.hourly)
            for name in wanted.columns
        }
        self._header = measurement_header(source, columns)
        self._is_long = is_long(self._header, columns)
        #: The time of each stay's last value, however late. -1 if it has none.
        self.last_minute = np.full(len(self._ids), -1.0)
        roles = ["stay_id", "time", "feature", "value"] if self._is_long else ["stay_id", "time"]
        self._required = [columns.column(role) for role in roles]
        self._optional = [] if self._is_long else list(self._feature_of)
        self._used = [*self._required, *self._optional, SIMULATED]
        #: The columns that play no part.
        self.unread = other_columns(self._header, self._used)

    def read(self) -> list[AttritionStep]:
        """Fill the builder, cut it to the features and hours found, and return the attrition."""
        columns, builder = self._columns, self._builder
        rows_left, values_left = Counter[str](), Counter[str]()
        present: set[str] = set()
        unread = TextCounts(columns.settings.min_stays)
        censored = 0
        latest_minute = 0.0
        for block in scan(
            self._source, self._required, self._optional, self._read_block, columns.reading
        ):
            np.maximum.at(self.last_minute, block.readings.stay, block.readings.minute)
            readings = block.readings.take(np.flatnonzero(block.readings.minute < self._end))
            rows_left.update(block.rows_left)
            values_left.update(block.values_left)
            values_left[VALID_VALUES] += builder.add(readings)
            present |= block.values.present
            unread.add(block.values.unread)
            censored += block.censored
            latest_minute = max(latest_minute, block.latest_minute)
        if not rows_left[ALL_ROWS]:
            raise UserError(f"{self._source} has a header and no rows.")
        builder.hourly = tuple(builder.hourly[i] for i in self._features_among(present, unread))
        if not (columns.settings.hours or columns.defaults.hours):
            builder.hours = int(min(HOURS, latest_minute // 60 + 1))
        self._refuse_wrong_time_unit(rows_left[TIMED], rows_left[IN_WINDOW])

        rows = {step.format(hours=builder.hours): count for step, count in rows_left.items()}
        if values_left[NOT_DROPPED] == values_left[ALL_VALUES]:
            del values_left[NOT_DROPPED]
        note = f"{censored:,} were limits such as <0.01, and are read as the limit"
        return [
            *table_steps("Measurements", rows, "rows", unread.note("not used", 40)),
            *table_steps("Measurements", values_left, "values", note if censored else ""),
            unused_columns("Measurements: columns", self._header, self._used),
        ]

    def _read_block(self, block: InputTable) -> BlockReadings:
        stay = positions_among(self._ids, block, self._columns.column("stay_id"))
        minute = self._clock.minutes(block, self._columns.column("time"), stay)
        timed = (stay >= 0) & ~np.isnan(minute)
        wanted = timed & (minute >= 0)
        in_window = wanted & (minute < self._end)
        values = self._long(block, wanted, stay) if self._is_long else self._wide(block, wanted)
        row, numbers = values.row, values.numbers
        readings = Readings(stay[row], minute[row], values.feature, numbers.values)
        converted = self._converter.readings(self._builder.hourly, readings)

        has_value = np.zeros(len(block), bool)
        has_value[row] = True
        rules = {
            "of a stay in the cohort": stay >= 0,
            TIMED: timed,
            IN_WINDOW: in_window,
            "with a feature's value": has_value,
        }
        values_left = {
            ALL_VALUES: int(np.count_nonzero(readings.minute < self._end)),
            NOT_DROPPED: int(np.count_nonzero(converted.minute < self._end)),
        }
        censored = int(np.count_nonzero(numbers.censored & in_window[row]))
        latest = minute[timed].max(initial=0)
        return BlockReadings(converted, values, rows_left_by(rules), values_left, censored, latest)

    def _wide(self, block: InputTable, wanted: NDArray) -> Values:
        """The values in the `wanted` rows of a table with a column for each feature."""
        rows = np.flatnonzero(wanted)
        block = block if wanted.all() else block.take(rows)
        present = set(self._feature_of).intersection(block.columns)
        parts = [(rows[:0], rows[:0], *Numbers.of(np.empty(0)))]  # in case there is no other
        for key in sorted(present):
            filled, numbers = _filled(block.readings(key))
            parts.append((rows[filled], np.full(len(filled), self._feature_of[key]), *numbers))
        row, feature, *rest = map(np.concatenate, zip(*parts, strict=True))
        return Values(row, feature, Numbers(*rest), present, TextCounts(0))

    def _long(self, block: InputTable, wanted: NDArray, stay: NDArray) -> Values:
        """The values in the `wanted` rows of a table that names a feature in each row."""
        codes, names = block.distinct_names(self._columns.column("feature"))
        texts = names.fillna("").tolist()
        keys = list(map(column_key, texts))
        feature = np.array([self._feature_of.get(key, -1) for key in keys], np.intp)[codes]
        is_other = wanted & (feature < 0)
        unread = TextCounts(self._columns.settings.min_stays)
        unread.count(codes[is_other], texts, self._patients[stay[is_other]])
        # Other features' values are never parsed, so nothing in them can stop the run.
        rows = np.flatnonzero(wanted & (feature >= 0))
        filled, numbers = _filled(block.take(rows).readings(self._columns.column("value")))
        present = set(self._feature_of).intersection(keys)
        return Values(rows[filled], feature[rows[filled]], numbers, present, unread)

    def _features_among(self, present: set[str], unread: TextCounts) -> list[int]:
        """The positions of the wanted features that the table has. One asked for must be there."""
        hourly = self._columns.hourly
        positions, absent = [], []
        for i, (_, columns, asked) in enumerate(hourly):
            lacking = [name for name in columns if column_key(name) not in present]
            if lacking != columns:
                positions.append(i)
            if asked and not self._is_long:
                absent += lacking
            elif asked and lacking == columns:  # a long table need have only one of several codes
                absent.append(columns[0])
        if absent:
            problem = f"has no feature {listing(map(repr, absent))}"
        elif not positions:
            problem = f"has none of the usual features ({listing((w.name for w in hourly), 3)})"
        else:
            return positions
        keys = [column_key(self._columns.column(role)) for role in ("stay_id", "time")]
        names = sorted(name for name in self._header if column_key(name) not in keys)
        raise UserError(
            f"{self._source} {problem}. "
            f"It has: {listing(unread.shared() if self._is_long else names, 30) or 'no others'}. "
            "List yours in data.hourly. For a long table, set data.columns.feature and .value."
        )

    def _refuse_wrong_time_unit(self, timed_rows: int, rows_in_window: int) -> None:
        """Stop if so many rows lie so late that their times must be in a smaller unit."""
        last = self.last_minute[self.last_minute >= 0]
        if self._columns.settings.time_unit or not len(last) or rows_in_window > timed_rows / 4:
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


def _filled(numbers: Numbers) -> tuple[NDArray[np.intp], Numbers]:
    """The positions of the cells that are not blank, and their numbers."""
    rows = np.flatnonzero(numbers.unreadable | ~np.isnan(numbers.values))
    return rows, numbers.take(rows)


def all_feature_names(source: TableSource, columns: ColumnMap, stays: pd.DataFrame) -> list[str]:
    """A wide table's columns that play no other part, or a long one's numeric features."""
    names = measurement_header(source, columns)
    if is_long(names, columns):
        names = sorted(_numeric_features(source, columns, stays).shared())
    roles = ("stay_id", "patient_id", "site", "time", "label", "long_stay", "discharge")
    taken = [*map(columns.column, roles), columns.label, *columns.follow_up_columns]
    taken += [*ROW_NUMBERS, SIMULATED]
    taken += [name for wanted in (*columns.static, *columns.attributes) for name in wanted.columns]
    skipped = set(map(column_key, taken))
    feature_of = {column_key(name): w.name for w in columns.hourly for name in w.columns}
    candidates = {column_key(name): name for name in names if column_key(name) not in skipped}
    return list(dict.fromkeys(feature_of.get(key, name) for key, name in candidates.items()))


def _numeric_features(source: TableSource, columns: ColumnMap, stays: pd.DataFrame) -> TextCounts:
    """The names in a long table that have numbers, from a pass of its own over the table."""
    stay_id, feature, value = (columns.column(role) for role in ("stay_id", "feature", "value"))
    ids = shared_index(stays["stay_id"])
    patients = pd.factorize(stays["patient_id"])[0]

    def count(block: InputTable) -> TextCounts:
        stay = positions_among(ids, block, stay_id)
        rows = (stay >= 0) & ~np.isnan(block.readings(value).values)
        codes, names = block.distinct_names(feature)
        tally = TextCounts(columns.settings.min_stays)
        return tally.count(codes[rows], names.fillna("").tolist(), patients[stay[rows]])

    total = TextCounts(columns.settings.min_stays)
    for tally in scan(source, [stay_id, feature, value], (), count, columns.reading):
        total.add(tally)
    return total
