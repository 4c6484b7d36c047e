"""Columns of dates, times and durations."""

import re
import warnings
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ood_icu.config import spellings
from ood_icu.data.parsing.input_table import MISSING, TEXT_TYPES, InputTable, parse_numbers
from ood_icu.data.parsing.names import as_whole_numbers
from ood_icu.errors import UserError

_CLOCK = r"[0-9]:[0-9]{2}|T[0-9]{4}"
_ZONE = r"(?::[0-9.]+|T[0-9.]{4,}) ?(?:Z|UTC|GMT|[+-][0-9:]{2,5})$"
#: As pandas, PostgreSQL and spreadsheets write a length of time: `1 days 02:30:00`, `26:30`.
_DURATION = (
    r"^(?:(?P<days>-?[0-9]+) days?,? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>[0-9]+):(?P<minutes>[0-9]{2})(?::(?P<seconds>[0-9.]+))?)?$"
)


class TimeUnit(StrEnum):
    milliseconds = "milliseconds"
    seconds = "seconds"
    minutes = "minutes"
    hours = "hours"
    days = "days"

    @property
    def in_seconds(self) -> float:
        return pd.Timedelta(1, self.value).total_seconds()


class Timestamps(NamedTuple):
    #: From 1970, in UTC if there is a zone, and NaN where blank.
    seconds: NDArray[np.float64]
    #: None if there is no value to tell from.
    has_zone: bool | None


def holds_dates(table: InputTable, name: str) -> bool:
    """Whether a column holds dates, as opposed to numbers or lengths of time."""
    kind = table.column(name).type
    if kind not in TEXT_TYPES:
        return pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    text = _first_values(table, name)
    is_date = parse_numbers(text).unreadable & ~text.str.match(_DURATION).to_numpy()
    return bool(is_date.sum() > len(text) / 2)


def read_seconds(table: InputTable, name: str, unit: TimeUnit | None) -> NDArray[np.float64] | None:
    """A column of durations, or of numbers in `unit`. None for numbers without a unit."""
    column = table.column(name)
    if pa.types.is_duration(column.type):
        return column.to_numpy() / np.timedelta64(1, "s")
    if column.type in TEXT_TYPES and _first_values(table, name).str.contains(":|day").any():
        codes, text = _known_text(table, name)
        parts = text.str.extract(_DURATION)
        sign = np.where(parts.pop("sign") == "-", -1, 1)
        parts = parts.apply(pd.to_numeric, errors="coerce").astype(float)
        unread = parts.isna().all(axis=1).to_numpy()
        wrong = unread & text.notna().to_numpy()
        table.refuse(name, wrong[codes], "is not a length of time such as 1 days 02:30:00.")
        days, hours, minutes, seconds = parts.fillna(0).to_numpy().T
        total = 86400 * days + sign * (3600 * hours + 60 * minutes + seconds)
        return np.where(unread, np.nan, total)[codes]
    if unit is None:
        return None
    # To the second, so that 0.0416667 days is the start of hour 1 and not the end of hour 0.
    return np.round(table.numbers(name, allow_missing=True) * unit.in_seconds)


def read_timestamps(table: InputTable, name: str, *, need_clock: bool = True) -> Timestamps:
    """A column of dates. `need_clock` refuses a date with no time of day."""
    column = table.column(name)
    if pa.types.is_timestamp(column.type):
        return Timestamps(seconds_of(column.to_numpy()), column.type.tz is not None)
    codes, text = _known_text(table, name)
    given = text.notna().to_numpy()
    parsed = _parse_dates(text, table.reading.time_format)
    wrong = parsed.isna().to_numpy()
    if need_clock and not re.search("%[HIXc]", table.reading.time_format or ""):
        # Dates alone would let in readings from up to a day after the last hour. A few among
        # times are midnights, as R writes them.
        has_clock = text.str.contains(_CLOCK, na=False).to_numpy()
        if has_clock[codes].sum() <= given[codes].sum() / 2:
            wrong = wrong | ~has_clock
    example = "and time such as 2024-03-01 14:30" if need_clock else "such as 2024-03-01"
    table.refuse(
        name,
        (given & wrong)[codes],
        f"is not a date {example}, or could be read in two ways. Give the order, as in "
        f"\"time_format='%d/%m/%Y{' %H:%M' * need_clock}'\".",
    )
    zoned = text.str.contains(_ZONE, na=False).to_numpy()
    if need_clock and zoned.any():
        unzoned = (given & ~zoned)[codes]
        table.refuse(name, unzoned, "has no time zone, and others do. Give all a zone.")
    seconds = seconds_of(parsed.dt.tz_localize(None).to_numpy())
    return Timestamps(seconds[codes], bool(zoned.any()) if given.any() else None)


def seconds_of(times: NDArray[np.datetime64]) -> NDArray[np.float64]:
    return (times.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _parse_dates(text: pd.Series, time_format: str | None) -> pd.Series:
    """In `time_format`, or ISO 8601, or any other spelling that can be read in one way only."""

    def parse(text: pd.Series, spelling: str) -> pd.Series:
        return pd.to_datetime(text, format=spelling, utc=True, errors="coerce")

    if time_format:
        try:
            return parse(text, time_format)
        except ValueError as error:
            raise UserError(f"time_format is {time_format!r}: {error}") from None
    iso = parse(text.str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True), "ISO8601")
    if iso.notna().any() or text.isna().all():
        return iso
    with warnings.catch_warnings(action="ignore"):  # that a date fits only the other order
        first = text.dropna().iloc[0]
        guesses = {guess_datetime_format(first, dayfirst=order) for order in (True, False)}
    readings = [parse(text, spelling) for spelling in guesses if spelling and "%Y" in spelling]
    whole = [dates for dates in readings if dates.count() == text.count()]
    return whole[0] if whole and whole[0].equals(whole[-1]) else iso


def _known_text(table: InputTable, name: str) -> tuple[NDArray[np.intp], pd.Series]:
    codes, text = table.distinct(name)
    unknown = text.str.lower().isin([*MISSING, *spellings(table.reading.missing)])
    return codes, as_whole_numbers(text).mask(unknown)


def _first_values(table: InputTable, name: str) -> pd.Series:
    rows = np.flatnonzero(table.column(name).is_valid().to_numpy())[:1000]
    return _known_text(table.take(rows), name)[1].dropna()
