"""The times in the user's tables, as minutes from each stay's admission."""

import numpy as np
from numpy.typing import NDArray

from ood_icu.data.table.columns import ColumnMap
from ood_icu.data.tabular.names import column_key
from ood_icu.data.tabular.table import InputTable
from ood_icu.data.tabular.times import (
    Timestamps,
    TimeUnit,
    holds_dates,
    read_seconds,
    read_timestamps,
)
from ood_icu.errors import UserError


class Clock:
    """Times count from admission, unless admissions are given as dates or from another origin."""

    def __init__(self, columns: ColumnMap) -> None:
        self._unit = columns.settings.time_unit
        self._time_column = columns.column("time")
        self._admission: Timestamps | None = None
        self.is_dated = False

    def set_admission(self, table: InputTable, name: str, rows: NDArray[np.intp]) -> None:
        """`rows` is each stay's row of `table`, or -1."""
        self.is_dated = bool(table.reading.time_format) or holds_dates(table, name)
        seconds, has_zone = self._read(table, name)
        self._admission = Timestamps(np.where(rows < 0, np.nan, seconds[rows]), has_zone)

    def minutes(self, table: InputTable, name: str, stay: NDArray[np.intp]) -> NDArray[np.float64]:
        """`stay` is each row's position among the stays."""
        seconds, has_zone = self._read(table, name)
        if self._admission is None:
            return seconds / 60
        if {has_zone, self._admission.has_zone} == {True, False}:
            raise UserError(
                f"{table.origin}: of its times and the admission times, only one has a time zone. "
                "Give both a zone, or neither."
            )
        return (seconds - self._admission.seconds[stay]) / 60

    def _read(self, table: InputTable, name: str) -> Timestamps:
        if self.is_dated:
            return read_timestamps(table, name)
        unit = self._unit or _unit_in_name(name) or _unit_in_name(self._time_column)
        seconds = None if holds_dates(table, name) else read_seconds(table, name, unit)
        if seconds is None:
            raise UserError(
                f"{table.origin}, column {name!r}: say how to read it. For numbers, set "
                "data.time_unit to milliseconds, seconds, minutes, hours or days. For dates and "
                "times, set data.columns.admission to the stays' column of admission times."
            )
        return Timestamps(seconds, None)


def _unit_in_name(name: str) -> TimeUnit | None:
    return TimeUnit.__members__.get(column_key(name).removesuffix("s") + "s")
