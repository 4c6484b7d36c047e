"""A site's scores and alerts beside the other sites': all that can be had with no outcome."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ood_icu.audit.analysis import Amount, Count, Share, Stored
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import Sites, SiteSummaries
from ood_icu.config import AuditOptions
from ood_icu.config.questions import AlarmOptions
from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.exhibits import SITE, Column, Exhibit, Table
from ood_icu.privacy.policy import with_typical_events
from ood_icu.questions.alarm_counts import AlarmCounter
from ood_icu.questions.findings import Findings, Row
from ood_icu.questions.question import Question
from ood_icu.stats.intervals import Z
from ood_icu.stats.regression import log_odds_of
from ood_icu.stats.stays import ratio
from ood_icu.store.contents import Section

#: A site's scores are unlike the others' if their mean lies beyond all of theirs and this many
#: standard deviations from their mean, or if their spread is this many times narrower.
FAR, NARROW = 1.0, 3.0
_DAYS_A_MONTH = 365.25 / 12


class Scores(Stored):
    stays: Count
    patients: Count
    mean_score: float
    #: The mean and the standard deviation of the scores, or of the log-odds of risks.
    centre: float
    spread: Amount
    #: At the threshold. Repeated scores have only the second, and the third needs dates.
    alert_rate: Share | None = None
    alarms_per_100_days: Amount | None = None
    alerts_a_day: Amount | None = None


class Unlabelled(Question):
    name = "scores"
    next_step = words.NextStep(
        "Find out why its scores are unlike the other sites', such as by an input's units.",
        "Collect outcomes with the alerts off, and audit it again.",
    )
    section = "unlabelled", "Before outcomes"
    entries: ClassVar = {"scores": Scores}
    options: AlarmOptions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        # Among summaries, a site with no outcomes may be in another hospital's file.
        if not (sites.unlabelled or sites.is_federated):
            return []
        by_name = self._scores(sites)
        if sites.unlabelled:
            by_name |= self._scores(sites.unlabelled)
        return [{"scores": by_name.get(name)} for name in sites.names]

    def _scores(self, sites: Sites) -> dict[str, dict[Any, Any]]:
        """The `Scores` of each site that has stays."""
        stays, threshold = with_typical_events(sites.stays), self.options.main_threshold
        is_repeated = sites.predictions.is_repeated
        counter = AlarmCounter(sites, self.options.alarms)  # it counts nothing until it is asked
        x = log_odds_of(stays.score) if sites.probabilities else stays.score
        count = counter.stays.stays if is_repeated else np.bincount(stays.group, None, stays.groups)
        table = pd.DataFrame({"stays": count, "patients": stays.patients})
        table = table.assign(mean_score=stays.mean(stays.score), centre=stays.mean(x))
        table["spread"] = np.sqrt(stays.mean((x - stays.mean(x)[stays.group]) ** 2))
        if threshold is not None:
            alert = stays.score >= threshold
            is_small = sites.policy.is_small_cell_by_group(stays, alert)
            is_small |= sites.policy.is_small_cell_by_group(stays, ~alert)
            if is_repeated:
                (raised,) = counter.alarms_at([threshold])
                alerts = np.where(is_small, np.nan, counter.total(raised.alarms))
                table["alarms_per_100_days"] = 100 * ratio(alerts, counter.total(counter.days))
            else:
                alerts = np.where(is_small, np.nan, stays.total(alert))
                table["alert_rate"] = ratio(alerts, stays.stays)
            if "time" in sites.predictions.stays:  # whole months, lest a patient's date be known
                months = sites.column(sites.predictions.stays["time"]).dt.to_period("M")
                days = _DAYS_A_MONTH * months.groupby(stays.group).nunique().reindex(table.index)
                table["alerts_a_day"] = ratio(alerts, days.to_numpy())
        rows = zip(sites.names, table.to_dict("records"), strict=False)
        return {name: row for name, row in rows if row["stays"]}

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """scores.csv, where some site has no outcomes."""
        if not any(site.is_unlabelled for site in summaries.sites):
            return Section({}, {})
        sites = [site for site in summaries.sites if "scores" in site.entries]
        table = pd.DataFrame([s.entries["scores"] for s in sites]).dropna(axis=1, how="all")
        table = table.astype({"stays": int, "patients": int})
        table.insert(0, "environment", [site.name for site in sites])
        table["has_outcomes"] = [bool(site.evidence) for site in sites]
        table["unlike"] = _how_unlike(table)
        return Section({}, {"scores": table})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        table = answer.tables.get("scores")
        return () if table is None else table.dropna(subset="unlike")["environment"]

    def answer(self, findings: Findings) -> Answer | None:
        unlabelled = _unlabelled_rows(findings)
        if len(findings.sites) == 1 or not unlabelled:
            return None
        until = "more patients reach the horizon" if findings.horizon else "outcomes arrive"
        rows = [
            [findings.site_name(row["environment"]), _unlike_text(row)]
            for row in sorted(unlabelled, key=lambda row: pd.isna(row["unlike"]))
        ]
        return Answer(
            "What of the sites with no outcomes?",
            f"{words.counted(len(rows), 'site')} cannot be judged until {until}.",
            SmallTable(("Site", "Its scores"), rows),
        )

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        for row in _unlabelled_rows(findings):
            name = row["environment"]
            if pd.notna(row["unlike"]):
                yield name, CardRow("Scores", _unlike_text(row), Place.problem)
            yield name, CardRow("Before outcomes", _comparison(row, findings))

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        table = findings.table("scores")
        if table is None:
            return ()
        caption = (
            "Scores that look like the other sites' cannot show that they mean the same there. "
            "Scores that do not are a reason to look at the inputs."
        )
        columns = [
            SITE,
            Column("has_outcomes", "Outcomes", names={True: "yes", False: "not yet"}),
            Column("stays", "Stays", ",.0f"),
            Column("mean_score", "Mean score", ".3g"),
            Column("alert_rate", "Alerted", ".1%"),
            Column("alarms_per_100_days", "Alarms in 100 patient-days", ".1f"),
            Column("alerts_a_day", "Alarms a day", ".1f"),
            Column("unlike", "Unlike the others"),
        ]
        rows = table.sort_values("has_outcomes", kind="stable")
        return [Table("scores", "Each site's scores", caption, rows, columns, sortable=True)]


def _how_unlike(table: pd.DataFrame) -> pd.Series:
    """How each site with no outcomes differs from those with them: higher, lower or narrower."""
    labelled = table[table["has_outcomes"]]
    unlike = pd.Series(index=table.index, dtype="str")
    if labelled.empty:
        return unlike
    centre = np.average(labelled["centre"], weights=labelled["stays"])
    spread = np.average(labelled["spread"], weights=labelled["stays"])
    margin = FAR * spread + Z * table["spread"] / np.sqrt(table["patients"])
    unlike[table["spread"] * NARROW < min(spread, NARROW * labelled["spread"].min())] = "narrower"
    unlike[table["centre"] > np.maximum(centre + margin, labelled["centre"].max())] = "higher"
    unlike[table["centre"] < np.minimum(centre - margin, labelled["centre"].min())] = "lower"
    return unlike.mask(table["has_outcomes"])


def _unlabelled_rows(findings: Findings) -> list[dict[Any, Any]]:
    table = findings.table("scores")
    return [] if table is None else table[~table["has_outcomes"]].to_dict("records")


def _unlike_text(row: Row) -> str:
    if pd.isna(row["unlike"]):
        return "Nothing unusual was found"
    return f"Much {row['unlike']} than at the sites with outcomes"


def _comparison(row: Row, findings: Findings) -> SmallTable:
    """The site's figures, and their means over the stays of the sites with outcomes."""
    labelled = findings.tables["scores"].query("has_outcomes")
    mean = ("Mean risk, %", 100) if findings.summary["probabilities"] else ("Mean score", 1)
    rows = []
    for name, (label, factor) in {
        "mean_score": mean,
        "alert_rate": ("Stays alerted, %", 100),
        "alarms_per_100_days": ("Alarms per 100 patient-days", 1),
        "alerts_a_day": ("Alarms a day", 1),
    }.items():
        if pd.notna(row.get(name)):
            others = labelled.dropna(subset=name)
            is_comparable = len(others) and name != "alerts_a_day"  # that goes by a site's size
            usual = np.average(others[name], weights=others["stays"]) if is_comparable else np.nan
            rows.append([label, _figure(factor * row[name]), _figure(factor * usual)])
    return SmallTable(("Measure", "Here", "Sites with outcomes"), rows)


def _figure(value: float) -> str:
    """A figure as text. One alarm a month must not read as 0.0 a day."""
    return words.number(value, ".2g" if 0 < abs(value) < 1 else ",.1f")
