"""Does the model change over time? The dates are in `columns.time`."""

from enum import StrEnum

from ood_icu.keys import Keys, key


class Period(StrEnum):
    month = "month"
    quarter = "quarter"
    year = "year"


class DriftOptions(Keys):
    period: Period | None = key(None, "Of drift: month, quarter or year; null goes by the dates")
