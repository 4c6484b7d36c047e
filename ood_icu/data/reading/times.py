"""Columns of dates, times and durations."""

import re
import warnings
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ood_icu.config import TimeUnit, spellings
from ood_icu.data.reading.input_table import TEXT_TYPES, InputTable, parse_numbers
from ood_icu.data.reading.names import column_key
from ood_icu.errors import UserError

_CLOCK = r"[0-9]:[0-9]{2}|T[0-9]{4}"
_BEFORE_ZONE, _OFFSET = r":[0-9.]+|T[0-9.]{4,}", r" ?(?:Z|UTC|GMT|[+-][0-9:]{2,5})$"
_ZONE = f"(?:{_BEFORE_ZONE}){_OFFSET}"
#: As pandas, PostgreSQL and spreadsheets write a length of time: `1 days 02:30:00`, `26:30`.
_DURATION = (
    r"^(?:(?P<days>-?[0-9]+) days?,? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>[0-9]+):(?P<minutes>[0-9]{2})(?::(?P<seconds>[0-9.]+))?)?$"
)
#: Spellings of SAS, Stata, Oracle and Excel that pandas does not guess. Any day takes any time.
_DAYS = (
    *("%d%b%Y", "%d%b%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d %Y", "%b %d, %Y"),
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y-%m-%d", "%Y/%m/%d", "%b%Y", "%Ym%m"),
)
_TIMES = (
    *("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", ":%H:%M", ":%H:%M:%S", ":%H:%M:%S.%f"),
    *(" %I:%M %p", " %I:%M:%S %p", " %I:%M%p"),
)
#: The `time_format` of Excel's serial numbers, which count days.
EXCEL = "excel"
_SERIALS = 30_000, 60_000
_IS_A_SERIAL = (
    f"looks like one of Excel's serial numbers for dates. If so, set time_format={EXCEL}."
)
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ELAPSED = "lengths of time"
#: A time that passed through a float can fall this far short of its second.
_JITTER = np.timedelta64(5, "ms")
#: A date is a stray if it lies beyond the middle half by this many times its length, and this far
#: from every date that does not.
STRAY_REACH, STRAY_GAP = 3, np.timedelta64(3 * 365, "D")
#: Outside these years a stray is a placeholder however common it is, and within them if it is rare.
REAL_YEARS, RARE = (np.datetime64("1971"), np.datetime64("2099")), 0.02


class Timestamps(NamedTuple):
    #: From 1970, in UTC if there is a zone, and NaN where blank.
    seconds: NDArray[np.float64]
    #: None if there is no value to tell from.
    has_zone: bool | None


class Times(NamedTuple):
    seconds: NDArray[np.float64]
    #: What the column holds, in words. Two columns can be compared only if they are of one kind.
    kind: str

    @property
    def are_dates(self) -> bool:
        return self.kind != _ELAPSED


def read_times(table: InputTable, name: str, *, may_be_unknown: bool = False) -> Times:
    """A whole column of dates, of durations, or of numbers in `time_unit`, which is else hours."""
    if holds_dates(table, name) or table.reading.time_format:
        seconds, has_zone = read_timestamps(table, name)
        _refuse_stray_dates(table, name, seconds.astype("datetime64[s]"))
        times = Times(seconds, "dates with a time zone" if has_zone else "dates with no time zone")
    else:
        unit = table.reading.time_unit or TimeUnit.hours
        elapsed = read_seconds(table, name, unit, may_be_unknown)
        assert elapsed is not None
        times = Times(elapsed, _ELAPSED)
        numbers = elapsed[~np.isnan(elapsed)] / unit.in_seconds
        are_serials = len(numbers) and _SERIALS[0] <= numbers.min() and numbers.max() < _SERIALS[1]
        if are_serials and not table.reading.time_unit:
            table.refuse(name, ~np.isnan(elapsed), f"{_IS_A_SERIAL} If not, set time_unit.")
    if not may_be_unknown:
        table.refuse_blanks(name, np.isnan(times.seconds))
    return times


def unit_in_name(name: str) -> TimeUnit | None:
    """The unit that a column's name ends with, as `onset_minutes` does."""
    return TimeUnit.__members__.get(column_key(name).split("_")[-1].removesuffix("s") + "s")


def holds_durations(table: InputTable, name: str) -> bool:
    kind = table.column(name).type
    if kind not in TEXT_TYPES:
        return pa.types.is_duration(kind)
    return bool(_first_values(table, name).str.contains(":|day").any())


def holds_dates(table: InputTable, name: str) -> bool:
    """Whether a column holds dates, as opposed to numbers or lengths of time."""
    kind = table.column(name).type
    if kind not in TEXT_TYPES:
        return pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    text = _first_values(table, name)
    is_date = parse_numbers(text).unreadable & ~text.str.match(_DURATION).to_numpy()
    return bool(is_date.sum() > len(text) / 2)


def read_seconds(
    table: InputTable, name: str, unit: TimeUnit | None, may_be_unknown: bool = False
) -> NDArray[np.float64] | None:
    """The seconds in a column of durations, or of numbers in `unit`. None if they have no unit.

    A number that `missing` lists counts as blank only if the time `may_be_unknown`.
    """
    column = table.column(name)
    if pa.types.is_duration(column.type):
        return np.round(column.to_numpy() / np.timedelta64(1, "s"))
    if holds_durations(table, name):
        codes, text = table.distinct_known(name)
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
    return np.round(
        table.numbers(name, allow_missing=True, or_listed=may_be_unknown) * unit.in_seconds
    )


def read_timestamps(table: InputTable, name: str) -> Timestamps:
    """A column of dates with their times of day."""
    column = table.column(name)
    if pa.types.is_timestamp(column.type):
        dates = _without_listed(table, column.to_numpy())
        return Timestamps(_epoch_seconds(dates), column.type.tz is not None)
    codes, text = table.distinct_known(name)
    parsed = _parse_dates(text, table.reading.time_format)
    is_listed = np.isnat(_without_listed(table, parsed)) & ~np.isnat(parsed)
    parsed[is_listed] = np.datetime64("NaT")
    text = text.mask(is_listed)
    is_filled = text.notna().to_numpy()
    wrong = np.isnat(parsed)
    if not re.search(f"%[HIXc]|{EXCEL}", table.reading.time_format or ""):
        # Dates alone would let in readings from up to a day after the last hour. A few among
        # times are midnights, as R writes them.
        has_clock = text.str.contains(_CLOCK, na=False).to_numpy()
        if has_clock[codes].sum() <= is_filled[codes].sum() / 2:
            wrong = wrong | ~has_clock
    # A placeholder seldom has a time of day, and is the cause to name.
    if (wrong & is_filled).any():
        _refuse_stray_dates(table, name, parsed[codes])
    _refuse_unread_dates(table, name, codes, text.where(wrong), need_clock=True)
    zoned = text.str.contains(_ZONE, na=False).to_numpy()
    if zoned.any():
        unzoned = (is_filled & ~zoned)[codes]
        table.refuse(name, unzoned, "has no time zone, and others do. Give all a zone.")
    return Timestamps(_epoch_seconds(parsed)[codes], bool(zoned.any()) if is_filled.any() else None)


def read_dates(table: InputTable, name: str) -> NDArray[np.datetime64]:
    """Dates by their own zone's calendar, so that each stays in its month. NaT where unknown."""
    column = table.column(name)
    if pa.types.is_timestamp(column.type):
        dates = pc.local_timestamp(column).to_numpy().astype("datetime64[s]")
    else:
        codes, text = table.distinct_known(name)
        local = text.str.replace(f"({_BEFORE_ZONE}){_OFFSET}", r"\1", regex=True)
        parsed = _parse_dates(local, re.sub(" ?%[zZ]$", "", table.reading.time_format or ""))
        _refuse_unread_dates(table, name, codes, text.where(np.isnat(parsed)), need_clock=False)
        dates = parsed[codes]
    dates = _without_listed(table, dates)
    _refuse_stray_dates(table, name, dates)
    return dates


def _without_listed(table: InputTable, dates: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """The dates, with NaT for those on a day that `missing` lists."""
    listed = [day for day in spellings(table.reading.missing) if re.fullmatch(_ISO_DAY, day)]
    if not listed:
        return dates
    days = _in_formats(pd.Series(listed, dtype="str"), ["%Y-%m-%d"])
    return np.where(np.isin(dates.astype("datetime64[D]"), days), np.datetime64("NaT"), dates)


def _refuse_unread_dates(
    table: InputTable, name: str, codes: NDArray, unread: pd.Series, need_clock: bool
) -> None:
    """Stop at any of `unread`: the column's distinct texts, null for those that were read."""
    if not table.reading.time_format:
        is_serial = unread.str.fullmatch(r"[345][0-9]{4}(?:\.[0-9]+)?", na=False)
        table.refuse(name, is_serial.to_numpy()[codes], _IS_A_SERIAL)
    example = "and time such as 2024-03-01 14:30" if need_clock else "such as 2024-03-01"
    table.refuse(
        name,
        unread.notna().to_numpy()[codes],
        f"is not a date {example}, or could be read in two ways. Give the order, as in "
        f"\"time_format='%d/%m/%Y{' %H:%M' if need_clock else ''}'\".",
    )


def _refuse_stray_dates(table: InputTable, name: str, dates: NDArray[np.datetime64]) -> None:
    """Stop at dates far from the rest: three of 1900 would outweigh all others in a trend."""
    days = dates.astype("datetime64[D]")
    day_numbers, counts = np.unique(days.view(np.int64)[~np.isnat(days)], return_counts=True)
    distinct = day_numbers.view(days.dtype)
    if len(distinct) < 3:
        return
    quarter = (len(distinct) + 2) // 4
    low, high = distinct[quarter], distinct[-1 - quarter]
    reach = STRAY_REACH * (high - low)
    usual = distinct[(distinct >= low - reach) & (distinct <= high + reach)]
    is_stray = (distinct < usual[0] - STRAY_GAP) | (distinct > usual[-1] + STRAY_GAP)
    if counts[is_stray].sum() > RARE * counts.sum():
        is_stray &= (distinct < REAL_YEARS[0]) | (distinct >= REAL_YEARS[1])
    if is_stray.any():
        table.refuse(
            name,
            np.isin(days, distinct[is_stray]),
            "lies far from the other dates. Correct it, or if it means that the date is not known, "
            f"set 'missing=[{','.join(map(str, distinct[is_stray][:5]))}]'.",
        )


def _epoch_seconds(times: NDArray[np.datetime64]) -> NDArray[np.float64]:
    whole = (times.astype("datetime64[ms]") + _JITTER).astype("datetime64[s]")
    return (whole - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _parse_dates(text: pd.Series, time_format: str | None) -> NDArray[np.datetime64]:
    """Dates in `time_format`, or ISO 8601, or any other format that gives one reading only."""
    if time_format == EXCEL:
        seconds = np.round(86400 * parse_numbers(text).values).clip(-1e12, 1e12)
        return np.datetime64("1899-12-30") + seconds * np.timedelta64(1, "s")
    if time_format:
        try:
            return _in_formats(text, [time_format])
        except ValueError as error:
            raise UserError(f"time_format is {time_format!r}: {error}") from None
    iso = _in_formats(text.str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True), ["ISO8601"])
    if np.count_nonzero(~np.isnat(iso)) == text.count():
        return iso
    example = text.dropna().iloc[0]
    families = [[day + time for time in _TIMES] for day in _DAYS]
    families = [formats for formats in families if _fits_any(example, formats)]
    if np.isnat(iso).all():
        with warnings.catch_warnings(action="ignore"):  # that a date fits only the other order
            guesses = {guess_datetime_format(example, dayfirst=order) for order in (True, False)}
        families += [[guess] for guess in guesses if guess and "%Y" in guess]
    readings = [_in_formats(text, formats) for formats in families]
    complete = [dates for dates in readings if np.count_nonzero(~np.isnat(dates)) == text.count()]
    if complete and all(np.array_equal(complete[0], dates, equal_nan=True) for dates in complete):
        return complete[0]
    return iso


def _in_formats(text: pd.Series, formats: list[str]) -> NDArray[np.datetime64]:
    """Each date in the first of the `formats` that fits it, and NaT if none does."""
    dates = np.full(len(text), "NaT", "datetime64[s]")
    for time_format in formats:
        unread = np.isnat(dates) & text.notna().to_numpy()
        parsed = pd.to_datetime(text[unread], format=time_format, utc=True, errors="coerce")
        dates[unread] = parsed.dt.tz_localize(None).to_numpy() + _JITTER
    return dates


def _fits_any(text: str, formats: list[str]) -> bool:
    for time_format in formats:
        with suppress(ValueError):
            return bool(datetime.strptime(text, time_format))
    return False


def _first_values(table: InputTable, name: str) -> pd.Series:
    """The distinct known values of the first rows that have one, to tell what a column holds."""
    rows = np.flatnonzero(table.column(name).is_valid().to_numpy())[:1000]
    return table.take(rows).distinct_known(name)[1].dropna()
