"""What would the alarms be like? For stays that are scored again and again, as every hour."""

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
from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.exhibits import WHERE, Column, Exhibit, Table
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions.alarm_charts import RATE, card_curves, how_early, leading_row, trade_off
from ood_icu.questions.alarm_counts import AlarmCounter, lead_steps, median_interval
from ood_icu.questions.findings import Findings, Row
from ood_icu.questions.question import Question
from ood_icu.stats.intervals import Interval, count_interval, wilson
from ood_icu.stats.stays import FEWEST_EVENTS, Array, ratio
from ood_icu.store.contents import Section
from ood_icu.store.facts import Design

QUESTION = "What would its alarms be like?"
#: The thresholds of the curve, if the scores are risks. Hourly risks are mostly small.
RISK_THRESHOLDS = (
    *(step / 10_000 for step in (10, 15, 20, 30, 50, 70, 100, 120, 150, 200, 250, 300, 400, 500)),
    *(percent / 100 for percent in (6, 7, 8, 9, 10, 12, 14, 16, 18, *range(20, 100, 5))),
)
#: About how many thresholds the curve has, if the scores are points.
CURVE_LENGTH = 30
#: The counts at a threshold that add over sites.
SUMS = ["caught", "alarms", "true_alarms", "false_variance", "true_variance"]
LEAD_COLUMNS = ["lead_hours", "lead_hours_low", "lead_hours_high"]


class Lead(Stored):
    """The median hours from a caught event's first true alarm, and its interval."""

    hours: Amount
    low: Amount
    high: Amount
    #: For each of the `lead_steps`, the events that were caught at least that many hours ahead.
    #: The first step is 0 hours, so its count is of every caught event.
    caught: list[Count]
    #: Those of them that an earlier site had caught.
    moved_caught: list[Count] | None = None


class Counts(Stored):
    """What one threshold does at one site."""

    #: The events that had a true alarm.
    caught: Count
    alarms: Count
    true_alarms: Count
    #: The events that were caught here, and had been at an earlier site.
    moved_caught: Count | None = None
    #: The variances of the count of false alarms given the days, and of the count of true alarms
    #: given all alarms. Both allow for one patient's raising many.
    false_variance: Amount
    true_variance: Amount
    lead: Lead | None = None


class AtThreshold(Counts):
    threshold: float


class SiteAlarms(Stored):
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
    entries: ClassVar = {"alarms": SiteAlarms}
    logged = ("alarms",)
    chart_caption = "This site is the blue line, with a dot at each threshold. All sites are grey."
    options: AlarmOptions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {"alarms": asdict(self.options.alarms)} if sites.predictions.is_repeated else {}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        if not sites.predictions.is_repeated:
            return {}
        curve = RISK_THRESHOLDS if sites.probabilities else _round_thresholds(sites.stays.score)
        # Disclosure control admits `first` cuts before subgroups and periods can crowd them out.
        curve_cuts = Cuts(curve, first=self._chooses_from_curve)
        return {"listed": Cuts(self.options.thresholds, first=True), "curve": curve_cuts}

    @property
    def _chooses_from_curve(self) -> bool:
        """Whether a budget chooses among all the curve's thresholds, for want of a list of them."""
        return bool(self.options.alarms.budget) and len(self.options.thresholds) < 2

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not admitted or sites.predictions.unscored_events is None:
            return []
        counter = AlarmCounter(sites, self.options.alarms)
        figures = pd.DataFrame(counter.figures()).to_dict("records")
        days, by_name = counter.total(counter.days), sites.predictions.unscored_events
        unscored = by_name.reindex(sites.names, fill_value=0).tolist()
        unscored.append(by_name.reindex(sites.withheld).sum())  # the withheld sites together
        entries: list[dict[str, Any]] = [{} for _ in figures]
        for site, counts in self._counts_by_site(counter, admitted):
            alarms = {"days": days[site], "unscored": int(unscored[site])} | counts
            entries[site] = {"alarms": alarms, "figures": figures[site]}
        return entries

    def _counts_by_site(
        self, counter: AlarmCounter, admitted: Mapping[str, Any]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each site that has stays, with its counts at the `thresholds` that may be shown.

        With a budget it also has the `chosen` threshold. Its `held_out` counts are cross-validated:
        each fold of the site's patients is counted at the threshold that the other folds choose.
        """
        shown = [{*a, *b} for a, b in zip(admitted["listed"], admitted["curve"], strict=True)]
        thresholds = sorted(set().union(*shown))
        raised = dict(zip(thresholds, counter.alarms_at(thresholds), strict=True))
        counts = {threshold: counter.counts(alarms) for threshold, alarms in raised.items()}
        chosen = [None] * len(shown)
        if self.options.alarms.budget and thresholds:
            allowed = shown if self._chooses_from_curve else admitted["listed"]
            chosen, held_out = counter.within_budget(raised, allowed)
            held_out_counts = counter.counts(held_out)
        for site in np.flatnonzero(counter.stays.stays).tolist():
            rows = [counts[t][site] | {"threshold": t} for t in sorted(shown[site])]
            for row in rows:
                if row["threshold"] in (*self.options.thresholds, chosen[site]):
                    row["lead"] = counter.lead(raised[row["threshold"]], site)
            entry: dict[str, Any] = {"thresholds": rows}
            if chosen[site] is not None:
                entry["chosen"] = chosen[site]
                entry["held_out"] = held_out_counts[site] | {"lead": counter.lead(held_out, site)}
            yield site, entry

    def check(self, site: SiteSummary) -> None:
        alarms = site.entries.get("alarms")
        if not alarms:
            return
        if not {"stays", "events"} <= site.figures.keys():
            raise ValueError(f"{site.name} lacks its counts of stays and events")
        steps = len(lead_steps(self.options.alarms))
        for row in _stored_counts(alarms):
            most_caught = min(row["true_alarms"], site.count("events"))
            has_every_step = "lead" not in row or len(row["lead"]["caught"]) == steps
            if not (row["caught"] <= most_caught <= row["alarms"] and has_every_step):
                raise ValueError(f"the alarms of {site.name} are impossible")

    def columns(self, summaries: SiteSummaries) -> Mapping[str, Any]:
        """Each site's hourly rows, its unscored events, and the AUROC of each stay's top score."""
        if summaries.design != Design.hourly:
            return {}
        names = ["auroc_by_stay", "auroc_by_stay_low", "auroc_by_stay_high"]
        aurocs = pd.DataFrame([s.figures for s in summaries.shown], columns=names, dtype=float)
        unscored = [site.entries["alarms"]["unscored"] for site in summaries.shown]
        return {"rows": summaries.evidence.stays.astype(int), "unscored_events": unscored, **aurocs}

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """alarms.csv, alarm_curve.csv and alarm_leads.csv: over all sites, and then at each."""
        if summaries.design != Design.hourly:
            return Section({}, {})
        listed, steps = self.options.thresholds, lead_steps(self.options.alarms)
        facts = {"alarms": asdict(self.options.alarms) | {"thresholds": listed}}
        rows = pd.DataFrame(_flat_rows(summaries))
        if rows.empty:
            return Section(facts, {})
        is_held_out = rows["threshold"].isna()
        curve, held_out = rows[~is_held_out], rows[is_held_out]
        sums = {t: _add_sites(sites, steps) for t, sites in curve.groupby("threshold")}
        overall = [sums[threshold] for threshold in listed if threshold in sums]
        if len(held_out):  # one more row, with each site at its chosen threshold
            at_chosen = _add_sites(curve[curve["chosen"]], steps)
            overall.append(at_chosen | {"threshold": np.nan, "chosen": True})
        alarms = _with_shares(overall, curve[curve["threshold"].isin(listed) | curve["chosen"]])
        if len(held_out):
            alarms = _join_held_out(alarms, _with_shares([_add_sites(held_out, steps)], held_out))
        curve = _with_shares(list(sums.values()), curve)
        tables = {
            "alarms": alarms.drop(columns="caught_by_step"),
            "alarm_curve": curve.drop(columns=["caught_by_step", *LEAD_COLUMNS]),
            "alarm_leads": _lead_table(alarms, steps),
        }
        return Section(facts, {name: table for name, table in tables.items() if len(table)})

    def threshold_at(self, site: SiteSummary, summaries: SiteSummaries) -> float | None:
        if summaries.design != Design.hourly:
            return None
        if self.options.alarms.budget:
            return site.entries.get("alarms", {}).get("chosen")
        return self.options.main_threshold

    def answer(self, findings: Findings) -> Answer | None:
        if not findings.is_repeated or not findings.summary["totals"]["stays"]:
            return None
        if not _has_threshold_or_budget(findings):
            return Answer(QUESTION, "Give a threshold, or alarms.budget to find each site's own.")
        table = findings.table("alarms")
        if table is None or not table["overall"].any():
            return Answer(QUESTION, f"{_why_no_figures(findings)}.")
        overall = table[table["overall"]]
        leading = leading_row(overall)
        if pd.isna(leading["caught_share"]):
            headline = f"There was no {findings.outcome.event} to warn of."
        elif leading["chosen"] or len(overall) == 1:
            headline = f"It warns of {_key_figures(leading)[0]} in 100 {findings.outcome.event}s."
        else:
            headline = "That depends on the threshold."
        rows = []
        for row in overall.to_dict("records"):
            threshold = "Each site's own" if row["chosen"] else f"{row['threshold']:g}"
            rows.append([threshold, *_key_figures(row), f"{row['sites']:,}"])
        headings = "Threshold", *_headings(findings), "Sites"
        return Answer(QUESTION, headline, SmallTable(headings, rows))

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        if not findings.is_repeated or not _has_threshold_or_budget(findings):
            return
        by_site: dict[str, list[Row]] = {}
        for row in findings.site_rows("alarms", "threshold"):
            by_site.setdefault(row["environment"], []).append(row)
        for site in findings.sites[~findings.sites["unlabelled"]].to_dict("records"):
            name = site["environment"]
            for label, value in _card_facts(site, by_site.get(name, []), findings):
                yield name, CardRow(label, value, Place.if_in_use)

    def notes(self, findings: Findings) -> Iterator[str]:
        if not findings.is_repeated:
            return
        yield (
            "Stays are scored again and again. AUROC, the curves, groups and periods count each "
            "score, and their intervals allow for that."
        )
        unscored = findings.sites["unscored_events"].sum()
        if unscored:
            events = words.counted(unscored, "event")
            yield f"Not counted, for having no score in the window: {events}."

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        return card_curves(findings, sites)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return trade_off(findings), how_early(findings), _alarm_table(findings)


def _round_thresholds(score: Array) -> list[float]:
    """Evenly spaced round numbers over the higher half of the scores."""
    low, high = np.quantile(score, [0.5, 0.999]) if len(score) else (0, 0)
    if not high > low:
        return []
    unit = 10 ** np.floor(np.log10((high - low) / CURVE_LENGTH))
    step = next(n * unit for n in (1, 2, 5, 10) if (high - low) / (n * unit) <= 1.5 * CURVE_LENGTH)
    multiples = range(int(np.ceil(low / step)), int(high / step) + 1)
    return [float(f"{n * step:.12g}") for n in multiples]


def _stored_counts(alarms: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A site's `Counts` at each threshold, and then any held-out ones, whose threshold is NaN."""
    held_out = [alarms["held_out"] | {"threshold": np.nan}] if "held_out" in alarms else []
    return [*alarms["thresholds"], *held_out]


def _flat_rows(summaries: SiteSummaries) -> Iterator[dict[str, Any]]:
    """Every site's `_stored_counts`, as the rows of one table."""
    for site in summaries.counted:
        alarms = site.entries["alarms"]
        for counts in _stored_counts(alarms):
            lead = counts.get("lead") or {}
            yield {
                "environment": site.name,
                "is_site": not any(site is small_sites for small_sites in summaries.together),
                "events": int(site.count("events")),
                "days": alarms["days"],
                **{name: counts[name] for name in ("threshold", *SUMS)},
                "chosen": counts["threshold"] == alarms.get("chosen"),
                "lead_hours": lead.get("hours", np.nan),
                "lead_hours_low": lead.get("low", np.nan),
                "lead_hours_high": lead.get("high", np.nan),
                "caught_by_step": lead.get("caught"),
                "moved_events": int(site.figures.get("moved_events", 0)),
                "moved_caught": counts.get("moved_caught", 0),
                "moved_by_step": lead.get("moved_caught", 0),
            }


def _add_sites(rows: pd.DataFrame, steps: Array) -> dict[str, Any]:
    """The sum of `_flat_rows` of different sites. Its median lead is known only to the step."""
    if len(rows) == 1:
        return rows.iloc[0].to_dict() | {"environment": ALL, "sites": 1, "chosen": False}
    total = {"environment": ALL, "threshold": rows["threshold"].iloc[0], "chosen": False}
    total |= {name: rows[name].sum() for name in ("events", "days", *SUMS)}
    total["sites"] = int(rows["is_site"].sum())
    for name in "events", "caught":  # a patient who was moved counts once
        total[name] -= rows[f"moved_{name}"].sum()
    timed = rows.dropna(subset="caught_by_step")
    by_step = np.zeros(len(steps), int)
    for caught, moved in zip(timed["caught_by_step"], timed["moved_by_step"], strict=True):
        by_step += np.subtract(caught, moved).astype(int)
    if by_step[0] >= FEWEST_EVENTS:
        hours = steps.repeat(-np.diff(by_step, append=0))
        total |= Interval(*median_interval(hours)).columns("lead_hours")
        # Sites that caught only a few do not say when, and are taken to be like the rest.
        total["caught_by_step"] = list(by_step * total["caught"] / by_step[0])
    return total


def _with_shares(overall: Sequence[Row], sites: pd.DataFrame) -> pd.DataFrame:
    """The rows over all sites and then the sites' own, with shares, rates and their intervals."""
    sites = sites[sites["is_site"]].assign(sites=1)
    table = pd.DataFrame([*overall, *sites.to_dict("records")], columns=list(sites))
    caught, alarms, true_alarms, false_variance, true_variance = table[SUMS].to_numpy(float).T
    events, days = table[["events", "days"]].to_numpy(float).T
    ppv = ratio(true_alarms, alarms)
    # How many independent alarms would give the share of true ones the same variance.
    effective_alarms = np.fmin(alarms, ratio(alarms**2 * ppv * (1 - ppv), true_variance))
    false_alarms = count_interval(alarms - true_alarms, false_variance)
    counts = ["environment", "threshold", "events", "caught", "alarms", "true_alarms"]
    return table[counts + LEAD_COLUMNS].assign(
        **Interval(*ratio(100 * np.array(false_alarms), days)).columns(RATE),
        **wilson(ratio(caught, events), events).columns("caught_share"),
        **wilson(ppv, effective_alarms).columns("true_share"),
        **table[["days", "sites", "chosen", "caught_by_step"]].astype({"chosen": bool}),
        overall=table.index < len(overall),
    )


def _join_held_out(alarms: pd.DataFrame, held_out: pd.DataFrame) -> pd.DataFrame:
    """The table, with `held_out_` columns in the rows of the chosen thresholds."""
    keys = ["overall", "environment"]
    held_out = held_out.drop(columns="caught_by_step").set_index(keys)
    held_out = held_out.filter(regex="^(caught|false_alarms|lead_hours)").add_prefix("held_out_")
    return alarms.join(alarms[alarms["chosen"]].join(held_out, keys)[held_out.columns])


def _lead_table(alarms: pd.DataFrame, steps: Array) -> pd.DataFrame:
    """alarm_leads.csv: the share of events that are caught by each step, for each row of alarms."""
    rows = alarms.assign(hours=[steps] * len(alarms)).dropna(subset="caught_by_step")
    rows = rows.explode(["hours", "caught_by_step"], ignore_index=True).astype({"hours": float})
    rows["caught_share"] = rows["caught_by_step"].astype(float) / rows["events"]
    return rows[["environment", "threshold", "hours", "caught_share", "overall"]]


def _has_threshold_or_budget(findings: Findings) -> bool:
    return bool(findings.summary["alarms"]["thresholds"] or findings.summary["alarms"]["budget"])


def _card_facts(
    site: Row, rows: list[Row], findings: Findings
) -> Iterator[tuple[str, str | SmallTable]]:
    """What a site's thresholds do, from its rows of alarms.csv, and the rules that a ward sets."""
    rules = findings.summary["alarms"]
    if rows:
        yield "Alarms", _site_table(rows, site["group"] == "corrected", findings)
    else:
        yield "Alarms", "Withheld" if site["withheld"] else _why_no_figures(findings)
    if rules["budget"] and rows:
        choice = "No threshold keeps to it"
        if any(row["chosen"] for row in rows):
            choice = "The starred threshold was chosen for it, and checked on other patients"
        yield "Budget", f"{rules['budget']:g} false alarms per 100 patient-days. {choice}."
    too_late = f", less the last {rules['lead']:g}" if rules["lead"] else ""
    yield "Window", f"The {rules['window']:g} hours before the event{too_late}"
    yield "Silence", f"{words.counted(rules['silence'], 'hour')} after each alarm"


def _site_table(rows: list[Row], is_corrected: bool, findings: Findings) -> SmallTable:
    """A card's table. A site that recalibrates its scores needs the threshold on both scales."""
    scales = ["Threshold as issued", "Once corrected"] if is_corrected else ["Threshold"]
    lines = []
    for row in rows:
        thresholds = [f"{row['threshold']:g}{'*' if row['chosen'] else ''}"]
        if is_corrected:
            thresholds.append(_corrected_text(row.get("corrected_threshold", np.nan)))
        lines.append([*thresholds, *_key_figures(row)])
    return SmallTable([*scales, *_headings(findings)], lines)


def _corrected_text(threshold: float) -> str:
    """A threshold on recalibrated risks, as text. It is NaN where a site has no correction."""
    return words.corrected_threshold(threshold) if threshold > 0 else words.MISSING


def _why_no_figures(findings: Findings) -> str:
    if findings.summary["alarms"]["budget"] and findings.table("alarm_curve") is not None:
        return "No threshold that can be shown keeps to the budget"
    few = f"{findings.summary['min_stays']} patients or {FEWEST_EVENTS} events"
    return f"Withheld: the figures would rest on fewer than {few}"


def _headings(findings: Findings) -> tuple[str, str, str]:
    caught = f"{findings.outcome.heading} caught, %"
    return caught, "Hours ahead, median", "False alarms per 100 patient-days"


def _key_figures(row: Row) -> list[str]:
    """The figures under `_headings`. For a chosen threshold they are the held-out ones."""
    prefix = "held_out_" if row["chosen"] else ""
    share, lead, rate = (row[prefix + name] for name in ("caught_share", "lead_hours", RATE))
    return [words.number(100 * share, ".0f"), words.number(lead, ".3g"), words.number(rate, ",.1f")]


def _alarm_table(findings: Findings) -> Table | None:
    rows = findings.table_by_site("alarms")
    if rows is None:
        return None
    caption = (
        "An alarm is true if the event follows within the window, and the event is then caught. "
        "The hours ahead are the median time from its first true alarm. "
        "Brackets hold 95% intervals."
    )
    if rows["chosen"].any():
        caption += (
            " A chosen threshold is the site's lowest within the budget. The last two columns are "
            "for other patients than those who chose it, and are what to expect."
        )
    rows = rows.assign(chosen=rows["chosen"].where(rows["chosen"]))
    if "corrected_threshold" in rows:
        rows["corrected"] = rows["corrected_threshold"].map(_corrected_text)
    held_caught, held_rate = "held_out_caught_share", f"held_out_{RATE}"
    columns = [
        WHERE,
        Column("threshold", "Threshold", "g"),
        Column("corrected_threshold", "Once corrected", ".4g", wording="corrected"),
        Column("chosen", "Chosen", names={True: "yes"}),
        Column("events", "Events", ",.0f"),
        Column("caught_share", "Caught", ".0%", ends="caught_share"),
        Column("lead_hours", "Hours ahead", ".3g", ends="lead_hours"),
        Column("alarms", "Alarms", ",.0f"),
        Column("true_share", "True alarms", ".1%", ends="true_share"),
        Column(RATE, "False alarms per 100 patient-days", ".1f", ends=RATE),
        Column(held_caught, "Caught, in others", ".0%", ends=held_caught),
        Column(held_rate, "False alarms per 100 patient-days, in others", ".1f", ends=held_rate),
    ]
    return Table("alarms", "The alarms", caption, rows, columns, sortable=True, pinned=2)
