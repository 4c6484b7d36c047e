"""The time of each measurement, as minutes from its stay's admission."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.data.delimited import column_key
from ood_icu.data.table.settings import TimeUnit
from ood_icu.data.tabular import Table
from ood_icu.errors import UserError

SECONDS = {TimeUnit.seconds: 1, TimeUnit.minutes: 60, TimeUnit.hours: 3600, TimeUnit.days: 86400}


class Moments(NamedTuple):
    #: From 1970, and NaN where blank.
    seconds: NDArray[np.float64]
    has_zone: bool


def elapsed_minutes(table: Table, name: str, unit: TimeUnit | None) -> NDArray[np.float64]:
    """A column of durations, or of numbers in a unit that is given or is the column's name."""
    column = table.column(name)
    if pa.types.is_duration(column.type):
        return column.to_numpy() / np.timedelta64(1, "m")
    is_date = pa.types.is_temporal(column.type)
    unit = unit or TimeUnit.__members__.get(column_key(name).removesuffix("s") + "s")
    if unit is None or is_date:
        raise UserError(
            f"{table.path}, column {name!r}: say how to read it. For time since admission, set "
            "data.time_unit to seconds, minutes, hours or days. For dates and times, set "
            "data.columns.admission to the stays' column of admission times."
        )
    # To the second, so that 0.0416667 days is the start of hour 1 and not the end of hour 0.
    return np.round(table.numbers(name, allow_missing=True) * SECONDS[unit]) / 60


def moments(table: Table, name: str, time_format: str | None) -> Moments:
    """A column of dates with times: Parquet's own, ISO 8601, or as `time_format` spells them."""
    column = table.column(name)
    if pa.types.is_timestamp(column.type):
        return Moments(_seconds(column.to_numpy()), column.type.tz is not None)
    text = table.text(name, allow_missing=True)
    given = text.notna().to_numpy()
    try:
        parsed = pd.to_datetime(text, format=time_format or "ISO8601", utc=True, errors="coerce")
    except ValueError as error:
        raise UserError(f"data.time_format is {time_format!r}: {error}") from None
    # A date alone would let in readings from up to a day after the last hour.
    has_time = text.str.contains(r"[0-9]:[0-9]{2}|T[0-9]{4}", na=False).to_numpy()
    table.refuse(
        name,
        given & (parsed.isna().to_numpy() | ~has_time),
        "is not a date and time such as 2024-03-01 14:30. For another order, set "
        "\"data.time_format='%d/%m/%Y %H:%M'\".",
    )
    zoned = text.str.contains(r":[0-9.]+ ?(?:Z|UTC|[+-][0-9:]{2,5})$", na=False).to_numpy()
    if zoned.any():
        table.refuse(name, given & ~zoned, "has no time zone, and others do. Give all a zone.")
    return Moments(_seconds(parsed.dt.tz_localize(None).to_numpy()), bool(zoned.any()))


def _seconds(times: NDArray[np.datetime64]) -> NDArray[np.float64]:
    return (times.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
