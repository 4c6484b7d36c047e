"""How tables are read."""

import codecs
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from ood_icu.config.keys import Keys, as_list, key
from ood_icu.config.questions import AlarmRules
from ood_icu.errors import UserError, listing


class Scale(StrEnum):
    """What a score is. Points are any numbers that only rank."""

    probability = "probability"
    percent = "percent"
    logit = "logit"
    points = "points"


def spellings(values: list[Any]) -> set[str]:
    """Values from the config, in the form in which they are compared with a table's text."""
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return {str(value).strip().lower() for value in whole}


def _codec(encoding: str | None) -> str:
    try:
        "".encode(encoding or "utf-8")
        return codecs.lookup(encoding or "utf-8").name
    except (LookupError, TypeError):
        raise UserError(
            f"encoding is {encoding!r}. Name one such as utf-8, cp1252 or utf-16."
        ) from None


class TimeUnit(StrEnum):
    milliseconds = "milliseconds"
    seconds = "seconds"
    minutes = "minutes"
    hours = "hours"
    days = "days"
    months = "months"
    years = "years"

    @property
    def in_seconds(self) -> float:
        day, year = 86_400, 365.25 * 86_400
        return dict(zip(TimeUnit, (0.001, 1, 60, 3600, day, year / 12, year), strict=True))[self]


class PatientIds(StrEnum):
    """What the ids of patients mean."""

    shared = "shared"  # one id is one patient at any site
    per_site = "per_site"  # each site numbers its own
    none = "none"  # there are none: every row is another patient


class TableOptions(Keys):
    """What a table cannot say about itself."""

    encoding: str = key(None, "Of a file's text; null is UTF-8, or what the file says", read=_codec)
    missing: list[Any] = key([], 'Values that mean "not known", such as [-1]')
    event: list[Any] = key([], "The values of a label that count as 1, such as [EXPIRED]")
    non_event: list[Any] = key([], "The values of a label that count as 0")
    time_format: str | None = key(None, "Of dates that are not ISO 8601, such as '%d/%m/%Y'")
    time_unit: TimeUnit | None = key(
        None, "Of times that are given as numbers or durations, and of the horizon"
    )
    patient_ids: PatientIds | None = key(
        None, "Whether ids are shared by all sites, per_site, or none; null goes by the data"
    )
    max_dropped: float = key(
        0.5, "A run stops if more of its rows or stays are lost; 1 confirms any loss", ge=0, le=1
    )

    def check(self) -> None:
        if both := spellings(self.event) & spellings(self.non_event):
            raise UserError(f"event and non_event both list {listing(both)}. Keep it in one.")


class ParseOptions(TableOptions):
    scale: Scale | None = key(None, "Of the scores: probability, percent, logit or points")


class Columns(Keys, group="columns"):
    site: str | None = key("site", "The column of sites; null takes all rows for one site's")
    label: str | None = key("label", "The column of outcomes; null if there are none yet")
    score: Any = key("score", "The column of scores, or a list: the one judged, then its rivals")
    patient: str | None = key(None, "The column of ids, if a patient can have several rows")
    time: str | None = key(None, "A column of dates, to look for drift")
    weight: str | None = key(None, "A column of case weights, if the stays are a weighted sample")
    follow_up: str | None = key(None, "A column of the time to the event or to the last contact")
    stay: str | None = key(None, "The column of stays' ids, if a stay is scored again and again")
    scored_at: str | None = key(None, "Then the time of each score, as a date or a number")
    event_at: str | None = key(None, "And the time of the stay's event, blank if it had none")

    def check(self) -> None:
        if bool(self.stay) != bool(self.scored_at) or (self.event_at and not self.stay):
            raise UserError("Repeated scores need both columns.stay and columns.scored_at.")
        if self.stay and self.label not in ("label", None):
            raise UserError(
                "Repeated scores take their label from the event's time. Name that with "
                "columns.event_at, and leave out columns.label."
            )
        if not self.scores:
            raise UserError("columns.score is empty. Name the column of scores.")

    @property
    def scores(self) -> list[str]:
        return [str(name) for name in as_list(self.score)]


class HorizonOptions(Keys):
    horizon: float | None = key(
        None, "The score is the risk by then, in the follow-up's unit", gt=0
    )
    competing: list[Any] = key([], "The values of a label that are other events, which rule it out")


def _prevalence(value: Any) -> float | dict[str, float] | None:
    shares = value.values() if isinstance(value, Mapping) else as_list(value)
    if isinstance(value, list) or not all(isinstance(s, int | float) and 0 < s < 1 for s in shares):
        raise UserError(
            f"prevalence is {value!r}. Give a share between 0 and 1, or one for each site, as in "
            "'prevalence={North:0.1,South:0.15}'."
        )
    return {str(site): s for site, s in value.items()} if isinstance(value, Mapping) else value


class PredictionOptions(HorizonOptions, ParseOptions):
    predictions: Path | None = key(None, "A table with a row for each stay")
    columns: Columns = key()
    site_table: Path | None = key(None, "A table of ids and sites, for predictions with no site")
    events: Path | None = key(None, "For repeated scores, a table of stays and their events' times")
    alarms: AlarmRules = key()
    prevalence: Any = key(
        None,
        "If controls were sampled, the true share of events: overall, or each site's",
        _prevalence,
    )

    def check(self) -> None:
        columns = self.columns
        if bool(self.horizon) != bool(columns.follow_up) or (self.competing and not self.horizon):
            raise UserError("A time to the event needs both horizon and columns.follow_up.")
        if self.prevalence and (columns.weight or self.horizon):
            other = "columns.weight" if columns.weight else "horizon"
            raise UserError(
                f"prevalence cannot go with {other}. Put the weights in columns.weight."
            )
        if columns.stay and (columns.weight or self.horizon or self.prevalence):
            raise UserError(
                "Repeated scores take no weights, prevalence or horizon. Leave that out."
            )
        if not self.columns.stay and (self.events or self.alarms != AlarmRules()):
            raise UserError(
                f"{'events' if self.events else 'alarms'} is for repeated scores. Name their "
                "columns with columns.stay and columns.scored_at."
            )
