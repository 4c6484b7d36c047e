"""Does a monthly check raise a signal? Each site's looks, and which of them signal.

A look is the check of a site's new stays at the end of a month. A site's watch is the run of months
in which it is looked at.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Count, Month, Stored
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.config.questions import MonitorOptions
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import LEVEL, OWN, Answer, CardRow, Place, SmallTable
from ood_icu.drawing.exhibits import SITE, Column, Exhibit, Figure, Table, render
from ood_icu.errors import UserError
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions.findings import Findings
from ood_icu.questions.monitor_cusum import FALSE_ALARMS, Watch, month_of_look
from ood_icu.questions.question import Question
from ood_icu.stats.stays import Array, Stays
from ood_icu.store.contents import Section

QUESTION = "Does a monthly check raise a signal?"
COUNTS = ("stays", "events", "expected_events")
STATES = ("steady", "overrun")
COLUMN_TYPES = {
    **dict.fromkeys(("environment", "period", "signal", "since"), "str"),
    **{"stays": "Int64", "events": "Int64", "expected_events": "float"},
    **dict.fromkeys(STATES, "bool"),
}
MOST_CHARTS, CHART_WIDTH = 12, 200
#: A chart's axis spans at least this many standard deviations either way, so chance looks small.
LEAST_REACH = 3


class Look(Stored):
    """One look at one site. Its counts are all present, or all withheld."""

    period: Month
    signal: Literal["more_events", "fewer_events"] | None = None
    since: Month | None = None
    stays: Count | None = None
    events: Count | None = None
    expected_events: Annotated[float, Field(ge=0)] | None = None

    def model_post_init(self, _: Any) -> None:
        counts = [n for n in (self.stays, self.events, self.expected_events) if n is not None]
        if counts and (len(counts) < len(COUNTS) or max(counts) > counts[0]):
            raise ValueError(f"the counts of {self.period} are impossible")
        if bool(self.signal) != bool(self.since) or (self.since or "") > self.period:
            raise ValueError(f"the signal of {self.period} is impossible")


class SiteLooks(Stored):
    looks: Annotated[list[Look], Field(min_length=1)]
    #: `steady` if it signals for being steadily off, and `overrun` if it has stays past its watch.
    states: list[Literal["steady", "overrun"]] = Field(default_factory=list)


class Signals(NamedTuple):
    """All of one site's signals in one direction."""

    environment: str
    signal: str
    since: str
    first: str
    last: str
    times: int
    steady: bool


class Monitor(Question):
    name = "monitor"
    next_step = words.NextStep(
        "Find out what changed. Then audit the months since then on their own.",
        "Still audit the months since then on their own, and follow that audit.",
    )
    section = "time", "Over time"
    entries: ClassVar = {"monitor": SiteLooks}
    logged = ("monitor",)
    chart_caption = (
        "The line is level while the risks are right. A dot is a signal, and shading starts where "
        "a change probably did."
    )
    options: MonitorOptions

    def select(self, predictions: Predictions, policy: DisclosureControl) -> Predictions:
        """Each site's stays up to its last look, with the month of their `look`.

        So two runs differ by whole looks, and never by a few patients.
        """
        if not self.options.monitor or "time" not in predictions.stays or predictions.is_repeated:
            return predictions
        look = _look_of_rows(predictions.stays, policy)
        predictions = replace(predictions, stays=predictions.stays.assign(look=look))
        kept = np.isfinite(look)
        if len(kept) and not kept.any():
            raise UserError(
                f"monitor can check nothing yet: each site has {policy.too_few} in months that "
                "have ended. Run it again once one has more, or leave monitor out."
            )
        ledger = predictions.ledger.leaving_out(predictions.stays[~kept], "after_last_look")
        unlabelled = predictions.unlabelled
        if unlabelled:
            unlabelled = unlabelled.take(np.isfinite(_look_of_rows(unlabelled.stays, policy)))
        return replace(predictions.take(kept), ledger=ledger, unlabelled=unlabelled)

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return vars(self.options) if self.options.monitor else {}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        """The looks are no further cells, since every other cell is checked look by look."""
        if self.options.monitor:
            _check_can_be_monitored(sites)
        elif self.options != MonitorOptions():
            raise UserError("monitor_sites needs the months to watch for, as in monitor=36.")
        return {}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        if sites.looks is None:
            return []
        watch = Watch.of(sites.stays, sites.looks, self.options.monitor or 0)
        self._check_site_count(watch.is_look[:-1].any(axis=1).sum())
        sums = [watch.total(values) for values in (None, watch.stays.label, watch.stays.score)]
        counts = np.dstack(sums).tolist()
        periods = (watch.start[:, None] + range(watch.months)).astype("M8[M]").astype(str).tolist()
        looks: list[dict[int, dict[str, Any]]] = [{} for _ in periods]
        for site, month in np.argwhere(watch.is_look).tolist():
            named_counts = dict(zip(COUNTS, counts[site][month], strict=True))
            looks[site][month] = {"period": periods[site][month], **named_counts}
        has_signal = np.zeros(len(periods), bool)
        for site, month, since, kind in watch.signals(self.options.monitor_sites):
            looks[site][month] |= {"signal": kind, "since": periods[site][since]}
            has_signal[site] = True
        has_state = {"steady": has_signal & watch.is_steadily_off(), "overrun": watch.overrun}
        entries: list[dict[str, Any]] = [{} for _ in sites.names]
        for site, entry in enumerate(entries):
            if looks[site]:
                states = [state for state in STATES if has_state[state][site]]
                entry["monitor"] = {"looks": list(looks[site].values()), "states": states}
        return entries

    def _check_site_count(self, count: int) -> None:
        if count > self.options.monitor_sites:
            raise UserError(
                f"monitor has {count:,} sites to watch, and its false alarms are shared among "
                f"{self.options.monitor_sites:,}. Set monitor_sites to the most that will ever "
                f"join, {count:,} or more, and keep it the same in every run and every summary."
            )

    def check(self, site: SiteSummary) -> None:
        looks = site.entries.get("monitor", {}).get("looks", ())
        periods = [look["period"] for look in looks]
        stays_left = site.evidence["stays"] - sum(look.get("stays", 0) for look in looks)
        events_left = site.evidence["events"] - sum(look.get("events", 0) for look in looks)
        in_order = periods == sorted(set(periods)) and len(periods) <= (self.options.monitor or 0)
        if not (in_order and 0 <= events_left <= stays_left):
            raise ValueError(f"the monitored months of {site.name} are impossible")

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """monitor.csv: a row for each look at each site."""
        if not self.options.monitor:
            return Section({}, {})
        watched = {s.name: s.entries["monitor"] for s in summaries.shown if "monitor" in s.entries}
        self._check_site_count(len(watched))
        rows = [
            {"environment": name, **look} | {state: state in entry["states"] for state in STATES}
            for name, entry in watched.items()
            for look in entry["looks"]
        ]
        table = pd.DataFrame(rows, columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES)
        return Section({"monitored_months": self.options.monitor}, {"monitor": table})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        """The sites that changed. One that is steadily off gets a correction from the verdicts."""
        table = answer.tables.get("monitor")
        if table is None:
            return ()
        return table["environment"][table["signal"].notna() & ~table["steady"]]

    def answer(self, findings: Findings) -> Answer | None:
        if not findings.summary.get("monitored_months"):
            return None
        table = findings.table("monitor")
        if table is None:
            return Answer(QUESTION, "No site has a whole month of enough stays yet.")
        rows = []
        for site, change in _latest_changes(table).items():
            _, since = _looks_before_and_since(change, table)
            counts = (f"{since[column].sum():,.0f}" for column in ("events", "expected_events"))
            rows.append([findings.site_name(site), words.month(change.since), *counts])
        if rows:
            headings = "Site", "Since about", findings.outcome.heading, "Predicted"
            headline = f"Yes: {words.counted(len(rows), 'site')} changed."
            return Answer(QUESTION, headline, SmallTable(headings, rows))
        until = f"up to {words.month(table['period'].max())}"
        if _signals(table):
            return Answer(QUESTION, f"Only where the risks are steadily off. No change {until}.")
        return Answer(QUESTION, f"No signal {until}.")

    def notes(self, findings: Findings) -> Iterator[str]:
        """A run past the end of its watch must not pass for one that found no signal."""
        table = findings.table("monitor")
        if table is not None and table["overrun"].any():
            months = words.counted(findings.summary["monitored_months"], "month")
            sites = words.counted(table.loc[table["overrun"], "environment"].nunique(), "site")
            yield f"The watch of {months} has ended at {sites}. Start another on the later stays."

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        table = findings.table("monitor")
        if table is None:
            return
        changes = _latest_changes(table)
        steady_sites = {signals.environment for signals in _signals(table) if signals.steady}
        last_looks = table.groupby("environment")[["period", "overrun"]].last()
        for site, period, overrun in last_looks.itertuples():
            last_month = words.month(period)
            status = f"No signal up to {last_month}"
            if site in changes:
                for row in _change_rows(changes[site], table, findings.outcome):
                    yield site, row
                status = f"First signal in {words.month(changes[site].first)}"
            elif site in steady_sites:
                status = "Steadily off, with no change. Monitor the corrected risks."
            yield site, CardRow("Monthly check", status)
            if overrun:
                yield site, CardRow("Watch ended", f"Stays after {last_month} are not checked")

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        return _charts(findings, dict.fromkeys(sites, ""))

    def exhibits(self, findings: Findings) -> Iterable[Exhibit]:
        table = findings.table("monitor")
        if table is None or not _signals(table):
            return ()
        return _changes_figure(table, findings), _signal_table(table, findings)


def _look_of_rows(table: pd.DataFrame, policy: DisclosureControl) -> Array:
    """`month_of_look` for each row of a table of predictions."""
    site = pd.factorize(table["site"])[0]
    stays = Stays.of(table["label"], table["score"], table.get("patient"), site)
    look = np.empty(len(table))
    look[stays.row] = month_of_look(stays, table["time"].to_numpy()[stays.row], policy)
    return look


def _check_can_be_monitored(sites: Sites) -> None:
    if sites.predictions.is_repeated:
        raise UserError(
            "monitor needs one score for each stay, and columns.stay says that they are repeated. "
            "Leave monitor out, or give each stay's first score alone."
        )
    if "time" not in sites.predictions.stays:
        raise UserError("monitor needs dates. Name their column with columns.time.")
    if not sites.probabilities:
        raise UserError(
            "monitor compares events with predicted risks, and these scores are not risks. "
            "Give probabilities from 0 to 1, or leave monitor out."
        )
    if sites.stays.is_weighted:
        raise UserError("monitor cannot allow for weighted or censored stays. Leave it out.")


def _signals(table: pd.DataFrame) -> list[Signals]:
    """The signals in monitor.csv. Changes come first, and of those the latest."""
    rows = table.groupby(["environment", "signal"], as_index=False).agg(
        since=("since", "first"),
        first=("period", "first"),
        last=("period", "last"),
        times=("period", "size"),
        steady=("steady", "first"),
    )
    rows = rows.sort_values(["steady", "last"], ascending=[True, False], kind="stable")
    return [Signals(*row) for row in rows.itertuples(index=False)]


def _latest_changes(table: pd.DataFrame) -> dict[str, Signals]:
    """The latest signals of each site that has changed."""
    changes: dict[str, Signals] = {}
    for signals in _signals(table):
        if not signals.steady:
            changes.setdefault(signals.environment, signals)
    return changes


def _looks_before_and_since(
    change: Signals, table: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The site's looks before the change and since it, less those whose counts are withheld."""
    looks = table[table["environment"] == change.environment].dropna(subset="events")
    is_since = looks["period"] >= change.since
    return looks[~is_since], looks[is_since]


def _change_rows(change: Signals, table: pd.DataFrame, outcome: words.Outcome) -> Iterator[CardRow]:
    """A site that has changed gets its level of risk since then, and not over all months."""

    def counts(looks: pd.DataFrame) -> str:
        return words.predicted(looks["expected_events"].sum(), looks["events"].sum(), outcome)

    before, since = _looks_before_and_since(change, table)
    month = words.month(change.since)
    error = "Understated" if change.signal == "more_events" else "Overstated"
    yield CardRow(LEVEL, f"{error} since {month}: {counts(since)}", Place.problem, OWN)
    if len(before):
        yield CardRow(f"Level before {month}", counts(before), basis=OWN)
        yield CardRow("These figures cover", "All the months", Place.details)


def _changes_figure(table: pd.DataFrame, findings: Findings) -> Figure:
    """A chart for each site that changed. One over all sites would pool a site's change away."""
    changed = list(_latest_changes(table))[:MOST_CHARTS]
    charts = _charts(findings, {site: findings.site_name(site) for site in changed})
    return Figure(
        "changes",
        "The sites that changed",
        f"Each site's {findings.outcome.event}s beyond those predicted, added up month by month. "
        "The line is level while the risks are right. A dot is a signal, and the shading starts "
        "where the change probably did.",
        [vega.Drawn(charts[site]) for site in changed if site in charts],
    )


def _signal_table(table: pd.DataFrame, findings: Findings) -> Table:
    events = f"{findings.outcome.event}s"
    months = words.counted(findings.summary["monitored_months"], "month")
    directions = {"more_events": f"More {events}", "fewer_events": f"Fewer {events}"}
    return Table(
        "signals",
        "Signals of the monthly check",
        f"Each site's {events} are compared with its predicted risks at the end of each month, by "
        f"a risk-adjusted CUSUM. If the risks are right, the chance of any signal at any site in "
        f"{months} is at most {FALSE_ALARMS:.0%}. "
        "It signals again every so often while they stay wrong.",
        pd.DataFrame(_signals(table)),
        [
            SITE,
            Column("signal", "Signal", names=directions),
            Column("steady", "Kind", names={False: "A change", True: "Steadily off"}),
            Column("since", "From about"),
            Column("first", "First signal"),
            Column("last", "Last signal"),
            Column("times", "Signals", ",.0f"),
        ],
    )


def _charts(findings: Findings, titles: Mapping[str, str]) -> dict[str, str]:
    """An SVG for each of the sites in `titles` that shows the counts of two looks or more."""
    table = findings.table("monitor")
    if table is None:
        return {}
    return {
        str(site): _chart(looks, findings.outcome.event, titles[str(site)])
        for site, looks in table.groupby("environment")
        if site in titles and looks["events"].count() > 1
    }


def _chart(looks: pd.DataFrame, event: str, title: str) -> str:
    """Observed less predicted events, added up over the looks that show them. The rest are gaps."""
    period, since = (looks[name].to_numpy("M8[M]", na_value="NaT") for name in ("period", "since"))
    origin = period[0] - 1
    month_width = CHART_WIDTH / (period[-1] - origin).astype(int)
    excess = (looks["events"] - looks["expected_events"]).fillna(0).cumsum().to_numpy()
    reach = np.ceil(max(*np.abs(excess), LEAST_REACH * looks["expected_events"].sum() ** 0.5, 1))
    x, y = (period - origin).astype(int) * month_width, excess / reach * vega.SIDE / 2
    points = np.column_stack([x, y, looks["events"].notna()]).round(1)
    is_signal = looks["signal"].notna().to_numpy()
    shading_starts = (since[is_signal] - 1 - origin).astype(int) * month_width
    end_months = map(words.month, looks["period"].iloc[[0, -1]])
    return render(
        "monitored_months.svg",
        points=points.tolist(),
        signals=np.column_stack([shading_starts.round(1), points[is_signal, :2]]).tolist(),
        ends=[f"{month[:3]} {month[-4:]}" for month in end_months],  # as in "Jan 2025"
        has_gaps=looks["events"].hasnans,
        is_change=not looks["steady"].any(),
        title=words.shortened(title, 30),
        event=event,
        reach=reach,
        width=CHART_WIDTH,
    )
