"""The alarms as a question: from each site's counts to their shares, and each site's threshold."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Amount, Count, Stored
from ood_icu.audit.sites import ALL, Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.config.questions import AlarmOptions
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions.alarm_counts import PARTS, Raised, Ward, lead_steps, median_ranks
from ood_icu.questions.alarms_page import (
    alarm_rows,
    alarm_table,
    alarms_answer,
    how_early,
    how_scored,
    site_charts,
    trade_off,
)
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question
from ood_icu.stats.intervals import Interval, count_interval, wilson
from ood_icu.stats.stays import FEWEST_EVENTS, Array, ratio
from ood_icu.store.contents import Section

#: The thresholds of the curve, for risks. Hourly risks are mostly small.
RISKS = (
    *(step / 10_000 for step in (10, 15, 20, 30, 50, 70, 100, 120, 150, 200, 250, 300, 400, 500)),
    *(percent / 100 for percent in (6, 7, 8, 9, 10, 12, 14, 16, 18, *range(20, 100, 5))),
)
#: About how many thresholds the curve has, for points.
STEPS = 30
SUMS = ["events", "days", "caught", "alarms", "true_alarms", "false_variance", "true_variance"]
BY_STAY = [f"auroc_by_stay{end}" for end in ("", "_low", "_high")]


class Lead(Stored):
    """In hours, from a caught event's first true alarm."""

    hours: Amount
    low: Amount
    high: Amount
    #: The events that were caught by each of the `lead_steps`.
    caught: list[Count]
    #: Those of them that an earlier site had caught.
    moved_caught: list[Count] | None = None


class Counts(Stored):
    caught: Count
    alarms: Count
    true_alarms: Count
    #: The events that were caught here, and had been at an earlier site.
    moved_caught: Count | None = None
    false_variance: Amount
    true_variance: Amount
    lead: Lead | None = None


class AtThreshold(Counts):
    threshold: float


class Watched(Stored):
    days: Amount
    #: Events with no row in their window.
    unscored: Count
    thresholds: list[AtThreshold] = Field(default_factory=list)
    #: The lowest threshold within the budget, and what such a choice does on other patients.
    chosen: float | None = None
    held_out: Counts | None = None


class Alarms(Question):
    name = "alarms"
    section = "alarms", "Alarms"
    entries: ClassVar = {"alarms": Watched}
    logged = ("alarms",)
    chart_caption = "This site is the blue line, with a dot at each threshold. All sites are grey."
    options: AlarmOptions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {"alarms": asdict(self.options.alarms)} if sites.predictions.is_repeated else {}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        if not sites.predictions.is_repeated:
            return {}
        curve = RISKS if sites.probabilities else _round_scores(sites.stays.score)
        # A budget asks for a threshold of the curve, which then goes before groups and periods.
        is_asked = bool(self.options.alarms.budget) and len(self.options.thresholds) < 2
        return {"listed": Cuts(self.options.thresholds, first=True), "curve": Cuts(curve, is_asked)}

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not passed or sites.predictions.unscored_events is None:
            return []
        ward, listed = Ward(sites, self.options.alarms), self.options.thresholds
        shown = [{*own, *more} for own, more in zip(passed["listed"], passed["curve"], strict=True)]
        thresholds = sorted(set().union(*shown))
        raised = dict(zip(thresholds, ward.raised(thresholds), strict=True))
        counts = {threshold: ward.counts(each) for threshold, each in raised.items()}
        chosen, held_out = [None] * len(shown), None
        if self.options.alarms.budget and raised:
            chosen, held_out = _within_budget(
                ward, raised, passed["listed"] if listed[1:] else shown
            )
        tried = held_out and ward.counts(held_out)

        figures, days = pd.DataFrame(ward.figures()).to_dict("records"), ward.total(ward.days)
        by_name = sites.predictions.unscored_events
        unscored = [
            *by_name.reindex(sites.names, fill_value=0),
            by_name.reindex(sites.withheld).sum(),
        ]
        found: list[dict[str, Any]] = [{} for _ in shown]
        for site in np.flatnonzero(ward.stays.stays).tolist():
            rows = [counts[t][site] | {"threshold": t} for t in sorted(shown[site])]
            for row in (row for row in rows if row["threshold"] in (*listed, chosen[site])):
                row["lead"] = ward.lead(raised[row["threshold"]], site)
            watched = {"days": days[site], "unscored": int(unscored[site]), "thresholds": rows}
            if held_out and tried and chosen[site] is not None:
                own = tried[site] | {"lead": ward.lead(held_out, site)}
                watched |= {"chosen": chosen[site], "held_out": own}
            found[site] = {"alarms": watched, "figures": figures[site]}
        return found

    def check(self, site: SiteSummary) -> None:
        if not (watched := site.entries.get("alarms")):
            return
        if not {"stays", "events"} <= site.figures.keys():
            raise ValueError(f"{site.name} lacks its counts of stays and events")
        steps = len(lead_steps(self.options.alarms))
        for row in *watched["thresholds"], *filter(None, [watched.get("held_out")]):
            most = min(row["true_alarms"], site.count("events"))
            has_every_step = "lead" not in row or len(row["lead"]["caught"]) == steps
            if not (row["caught"] <= most <= row["alarms"] and has_every_step):
                raise ValueError(f"the alarms of {site.name} are impossible")

    def columns(self, summaries: SiteSummaries) -> Mapping[str, Any]:
        if "alarms" not in summaries.settings:
            return {}
        figures = pd.DataFrame([s.figures for s in summaries.shown], columns=BY_STAY, dtype=float)
        unscored = [site.entries["alarms"]["unscored"] for site in summaries.shown]
        rows = summaries.evidence.stays.astype(int)
        return {"rows": rows, "unscored_events": unscored, **figures}

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """alarms.csv, alarm_curve.csv and alarm_leads.csv: over all sites, and then at each."""
        if "alarms" not in summaries.settings:
            return Section({}, {})
        rules, listed = self.options.alarms, self.options.thresholds
        facts = {"alarms": asdict(rules) | {"thresholds": listed}}
        if (rows := pd.DataFrame(_rows(summaries))).empty:
            return Section(facts, {})
        curve, held_out = (rows[rows["held_out"] == kind] for kind in (False, True))
        marked = curve[curve["threshold"].isin(listed) | curve["chosen"]]
        steps = lead_steps(rules)
        overall = [_added(own, steps) for _, own in curve.groupby("threshold")]
        marks = [row for threshold in listed for row in overall if row["threshold"] == threshold]
        if len(held_out):  # each site at its own threshold
            own = {"threshold": np.nan, "chosen": True}
            marks.append(_added(marked[marked["chosen"]], steps) | own)
        table = _with_shares(marks, marked)
        if len(held_out):
            tried = _with_shares([_added(held_out, steps)], held_out).set_index(
                ["overall", "environment"]
            )
            tried = tried.filter(regex="^(caught|false_alarms|lead_hours)").add_prefix("held_out_")
            table = table.join(
                table[table["chosen"]].join(tried, ["overall", "environment"])[tried.columns]
            )
        leads = table.assign(hours=[steps] * len(table)).dropna(subset="by_then")
        leads = leads.explode(["hours", "by_then"]).astype({"hours": float, "by_then": float})
        leads = leads[["environment", "threshold", "hours"]].assign(
            caught_share=leads["by_then"] / leads["events"], overall=leads["overall"]
        )
        whole = _with_shares(overall, curve)
        tables = {
            "alarms": table.drop(columns="by_then"),
            "alarm_curve": whole.drop(columns=["by_then", *whole.filter(like="lead_")]),
            "alarm_leads": leads.reset_index(drop=True),
        }
        return Section(facts, {name: table for name, table in tables.items() if len(table)})

    def threshold_at(self, site: SiteSummary, summaries: SiteSummaries) -> float | None:
        if "alarms" not in summaries.settings:
            return None
        if self.options.alarms.budget:
            return site.entries.get("alarms", {}).get("chosen")
        return self.options.main_threshold

    def answer(self, findings: Findings) -> Answer | None:
        return alarms_answer(findings)

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        return alarm_rows(findings)

    def notes(self, findings: Findings) -> Iterable[str]:
        return how_scored(findings)

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        return site_charts(findings, sites)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return trade_off(findings), how_early(findings), alarm_table(findings)


def _round_scores(score: Array) -> list[float]:
    """Evenly spaced round numbers over the higher scores."""
    low, high = np.quantile(score, [0.5, 0.999]) if len(score) else (0, 0)
    if not high > low:
        return []
    unit = 10 ** np.floor(np.log10((high - low) / STEPS))
    step = next(n * unit for n in (1, 2, 5, 10) if (high - low) / (n * unit) <= 1.5 * STEPS)
    return [
        float(f"{n * step:.12g}") for n in range(int(np.ceil(low / step)), int(high / step) + 1)
    ]


def _within_budget(
    ward: Ward, raised: Mapping[float, Raised], allowed: Sequence[Iterable[float]]
) -> tuple[list[Any], Raised]:
    """Each site's lowest `allowed` threshold that keeps to the budget, or None; and the alarms that
    each part of its patients has at the threshold that the other parts would choose."""
    cell, thresholds = ward.site * PARTS + ward.part, list(raised)

    def without_each_part(values: Array) -> Array:
        """Sites by parts, and last the whole site."""
        parts = np.bincount(cell, values, len(allowed) * PARTS).reshape(-1, PARTS)
        return parts.sum(axis=1, keepdims=True) - np.pad(parts, [(0, 0), (0, 1)])

    false = np.array(
        [without_each_part(each.alarms - each.true_alarms) for each in raised.values()]
    )
    fits = 100 * false <= ward.rules.budget * without_each_part(ward.days)
    fits &= np.array([np.isin(thresholds, list(own)) for own in allowed]).T[:, :, None]
    choice = np.where(fits.any(axis=0), fits.argmax(axis=0), -1)
    own = choice[ward.site, ward.part]
    held_out = Raised(0 * own, 0 * own, np.full(len(own), np.nan))
    for place, each in enumerate(raised.values()):
        for values, found in zip(held_out, each, strict=True):
            np.copyto(values, found, where=own == place)
    return [thresholds[place] if place >= 0 else None for place in choice[:, -1]], held_out


def _rows(summaries: SiteSummaries) -> Iterator[dict[str, Any]]:
    for site in summaries.counted:
        watched = site.entries["alarms"]
        about = {
            "environment": site.name,
            "events": int(site.count("events")),
            "days": watched["days"],
        }
        about["is_site"] = not any(site is each for each in summaries.together)
        tried = [watched["held_out"] | {"threshold": np.nan}] if "held_out" in watched else []
        for row in *watched["thresholds"], *tried:
            lead = row.get("lead") or {}
            yield (
                about
                | {name: row[name] for name in ("threshold", *SUMS[2:])}
                | {
                    "lead_hours": lead.get("hours", np.nan),
                    "lead_hours_low": lead.get("low", np.nan),
                    "lead_hours_high": lead.get("high", np.nan),
                    "moved_events": int(site.figures.get("moved_events", 0)),
                    "moved_caught": row.get("moved_caught", 0),
                    "moved_by_then": lead.get("moved_caught", 0),
                    "by_then": lead.get("caught"),
                    "chosen": row["threshold"] == watched.get("chosen"),
                    "held_out": np.isnan(row["threshold"]),
                }
            )


def _added(rows: pd.DataFrame, steps: Array) -> dict[str, Any]:
    """Over the sites that show this row. The median lead is known only to the step."""
    if len(rows) == 1:
        return rows.iloc[0].to_dict() | {"environment": ALL, "sites": 1, "chosen": False}
    found = {"environment": ALL, "threshold": rows["threshold"].iloc[0], "chosen": False}
    found |= {name: rows[name].sum() for name in SUMS} | {"sites": int(rows["is_site"].sum())}
    for name in "events", "caught":  # a patient who was moved counts once
        found[name] -= rows[f"moved_{name}"].sum()
    timed = rows.dropna(subset="by_then")
    by_then = np.zeros(len(steps), int)
    for caught, moved in zip(timed["by_then"], timed["moved_by_then"], strict=True):
        by_then += np.subtract(caught, moved).astype(int)
    if by_then[0] >= FEWEST_EVENTS:
        hours = steps.repeat(-np.diff(by_then, append=0))
        low, high = (hours[rank] for rank in median_ranks(len(hours)))
        found |= {"lead_hours": np.median(hours), "lead_hours_low": low, "lead_hours_high": high}
        # Sites that caught only a few do not say when, and are taken to be like the rest.
        found["by_then"] = list(by_then * found["caught"] / by_then[0])
    return found


def _with_shares(overall: Sequence[Mapping[str, Any]], sites: pd.DataFrame) -> pd.DataFrame:
    own = sites[sites["is_site"]].assign(sites=1)
    table = pd.DataFrame([*overall, *own.to_dict("records")], columns=list(own))
    caught, alarms, true, events, days = (
        table[name].to_numpy(float)
        for name in ("caught", "alarms", "true_alarms", "events", "days")
    )
    ppv, false = ratio(true, alarms), alarms - true
    trials = np.fmin(
        alarms, ratio(alarms**2 * ppv * (1 - ppv), table["true_variance"].to_numpy(float))
    )
    rate = count_interval(false, table["false_variance"].to_numpy(float))
    first = ["environment", "threshold", "events", "caught", "alarms", "true_alarms"]
    return (
        table[[*first, *table.filter(like="lead_hours")]]
        .assign(
            **Interval(*ratio(100 * np.array(rate), days)).columns("false_alarms_per_100_days"),
            **wilson(ratio(caught, events), events).columns("caught_share"),
            **wilson(ppv, trials).columns("true_share"),
            **table[["days", "sites", "chosen", "by_then"]],
            overall=table.index < len(overall),
        )
        .astype({"chosen": bool})
    )
