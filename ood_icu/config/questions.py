"""The keys of the further questions: alerts, alarms, subgroups, drift and monitoring."""

import math
from enum import StrEnum
from typing import Any

from ood_icu.config.keys import Keys, as_list, key
from ood_icu.errors import UserError

MOST_THRESHOLDS = 100


def _numbers(value: Any) -> float | list[float] | None:
    try:
        numbers = [*dict.fromkeys(map(float, as_list(value)))]
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)) or len(numbers) > MOST_THRESHOLDS:
        raise UserError(
            f"threshold is {value!r}. Give a number, or up to {MOST_THRESHOLDS} of them."
        )
    return numbers if len(numbers) > 1 else next(iter(numbers), None)


class AlertOptions(Keys):
    threshold: Any = key(
        None, "The score from which the model alerts, or a list, of which the first leads", _numbers
    )

    @property
    def thresholds(self) -> list[float]:
        return as_list(self.threshold)

    @property
    def main_threshold(self) -> float | None:
        return next(iter(self.thresholds), None)


_YEAR = 24 * 366


class AlarmRules(Keys, group="alarms"):
    window: float = key(
        24, "A score is meant to warn of an event within these hours", gt=0, le=_YEAR
    )
    silence: float = key(
        8, "The hours after an alarm in which that stay has no other", ge=0, le=_YEAR
    )
    lead: float = key(0, "A score fewer hours than this before the event is too late", ge=0)
    budget: float | None = key(
        None, "The false alarms per 100 patient-days that a site will bear", gt=0
    )

    def check(self) -> None:
        if self.lead >= self.window:
            raise UserError("alarms.lead must be shorter than alarms.window. Change one.")


class AlarmOptions(AlertOptions):
    alarms: AlarmRules = key()


class SubgroupOptions(Keys):
    by: list[str] = key([], "Columns to form subgroups by")
    bands: dict[str, list[int | float]] = key({}, "Where to cut a number: '+bands.age=[50,65,80]'")

    def check(self) -> None:
        for name, cuts in self.bands.items():
            if not cuts or cuts != sorted(set(cuts)):
                raise UserError(f"bands.{name} is {cuts}. Give rising numbers, such as [50,65,80].")


class Period(StrEnum):
    month = "month"
    quarter = "quarter"
    year = "year"


class DriftOptions(Keys):
    period: Period | None = key(None, "Of drift: month, quarter or year; null goes by the dates")


class MonitorOptions(Keys):
    monitor: int | None = key(
        None, "The months to watch each site for, from its first", ge=1, le=240
    )
    #: Not counted from the data, where a site that joined would move the others' earlier signals.
    monitor_sites: int = key(
        20, "The most sites that will ever be watched, which share its 5% of false alarms", ge=1
    )
