"""The signals: the answer, the cards' rows and charts, a figure and a table."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import LEVEL, OWN, Answer, CardRow, Place, SmallTable
from ood_icu.drawing.exhibits import SITE, Column, Figure, Table, render
from ood_icu.drawing.vega import SIDE, Drawn
from ood_icu.drawing.words import counted
from ood_icu.questions.findings import Findings
from ood_icu.questions.monitor_cusum import FALSE_ALARMS

WAYS = {"more_events": "more", "fewer_events": "fewer"}
QUESTION = "Does a monthly check raise a signal?"
MOST_DRAWN = 12
WIDTH = 200
#: The chart's axis spans at least this many standard deviations either way, so chance looks small.
LEAST_REACH = 3


class Signals(NamedTuple):
    """All of one site's signals in one direction."""

    environment: str
    signal: str
    since: str
    first: str
    last: str
    times: int
    steady: bool


def _signals(findings: Findings) -> list[Signals]:
    """Changes come first, and of those the latest."""
    if (table := findings.table("monitor")) is None:
        return []
    found = table.groupby(["environment", "signal"], as_index=False).agg(
        since=("since", "first"),
        first=("period", "first"),
        last=("period", "last"),
        times=("period", "size"),
        steady=("steady", "first"),
    )
    found = found.sort_values(["steady", "last"], ascending=[True, False], kind="stable")
    return [Signals(*row) for row in found.itertuples(index=False)]


def _latest_changes(findings: Findings) -> dict[str, Signals]:
    """Of each site that has changed, its latest signals."""
    changes: dict[str, Signals] = {}
    for each in _signals(findings):
        if not each.steady:
            changes.setdefault(each.environment, each)
    return changes


def _looks_around(change: Signals, findings: Findings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The site's looks before the change, and since. Format 3 withheld the counts of some."""
    table = findings.tables["monitor"]
    looks = table[table["environment"] == change.environment].dropna(subset="events")
    is_since = looks["period"] >= change.since
    return looks[~is_since], looks[is_since]


def monitor_answer(findings: Findings) -> Answer | None:
    if not findings.summary.get("monitored_months"):
        return None
    if (table := findings.table("monitor")) is None:
        return Answer(QUESTION, "No site has a whole month of enough stays yet.")
    changes, until = _latest_changes(findings), words.month(table["period"].max())
    rows = []
    for name, change in changes.items():
        since = _looks_around(change, findings)[1]
        counts = (f"{since[column].sum():,.0f}" for column in ("events", "expected_events"))
        rows.append([findings.site_name(name), words.month(change.since), *counts])
    if rows:
        headings = "Site", "Since about", f"{findings.outcome.event.capitalize()}s", "Predicted"
        headline = f"Yes: {counted(len(rows), 'site')} changed."
        return Answer(QUESTION, headline, SmallTable(headings, rows))
    if _signals(findings):
        return Answer(QUESTION, f"Only where the risks are steadily off. No change up to {until}.")
    return Answer(QUESTION, f"No signal up to {until}.")


def ended_watches(findings: Findings) -> Iterator[str]:
    """A run past the end of its watch must not pass for one that found no signal."""
    if (table := findings.table("monitor")) is None:
        return
    if ended := table.loc[table["overrun"], "environment"].nunique():
        months = counted(findings.summary["monitored_months"], "month")
        yield (
            f"The watch of {months} has ended at {counted(ended, 'site')}. "
            "Start another on the later stays."
        )


def monitor_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    """A site that has changed gets its level of risk since then, and not over all months."""
    if (table := findings.table("monitor")) is None:
        return
    changes, label = _latest_changes(findings), "Monthly check"
    steady = {each.environment for each in _signals(findings) if each.steady}

    def counts(looks: pd.DataFrame) -> str:
        sums = looks["expected_events"].sum(), looks["events"].sum()
        return words.predicted(*sums, findings.outcome)

    latest = table.groupby("environment")[["period", "overrun"]].last()
    for name, period, overrun in latest.itertuples():
        if change := changes.get(name):
            before, since = _looks_around(change, findings)
            way = "Understated" if change.signal == "more_events" else "Overstated"
            said = f"{way} since {words.month(change.since)}: {counts(since)}"
            yield name, CardRow(LEVEL, said, Place.problem, OWN)
            if len(before):
                earlier = f"Level before {words.month(change.since)}"
                yield name, CardRow(earlier, counts(before), basis=OWN)
                yield name, CardRow("These figures cover", "All the months", Place.details)
            yield name, CardRow(label, f"First signal in {words.month(change.first)}")
        elif name in steady:
            yield name, CardRow(label, "Steadily off, with no change. Monitor the corrected risks.")
        else:
            yield name, CardRow(label, f"No signal up to {words.month(period)}")
        if overrun:
            yield name, CardRow("Watch ended", f"Stays after {words.month(period)} are not checked")


def changes_figure(findings: Findings) -> Figure | None:
    """Figures over all sites would pool one site's change away, so each has its own."""
    changed = list(_latest_changes(findings))[:MOST_DRAWN]
    drawn = charts(findings, changed, are_named=True)
    return Figure(
        "changes",
        "The sites that changed",
        f"Each site's {findings.outcome.event}s beyond those predicted, added up month by month. "
        "The line is level while the risks are right. A dot is a signal, and the shading starts "
        "where the change probably did.",
        [Drawn(drawn[name]) for name in changed if name in drawn],
    )


def signal_table(findings: Findings) -> Table | None:
    if not (found := _signals(findings)):
        return None
    events = f"{findings.outcome.event}s"
    return Table(
        "signals",
        "Signals of the monthly check",
        f"Each site's {events} are compared with its predicted risks at the end of each month, by "
        f"a risk-adjusted CUSUM. If the risks are right, the chance of any signal at any site in "
        f"{counted(findings.summary['monitored_months'], 'month')} is at most {FALSE_ALARMS:.0%}. "
        "It signals again every so often while they stay wrong.",
        pd.DataFrame(found),
        [
            SITE,
            Column("signal", "Signal", names={k: f"{v.title()} {events}" for k, v in WAYS.items()}),
            Column("steady", "Kind", names={False: "A change", True: "Steadily off"}),
            Column("since", "From about"),
            Column("first", "First signal"),
            Column("last", "Last signal"),
            Column("times", "Signals", ",.0f"),
        ],
    )


def charts(findings: Findings, sites: Collection[str], are_named: bool = False) -> dict[str, str]:
    if (table := findings.table("monitor")) is None:
        return {}
    table = table[table["environment"].isin(sites)]
    return {
        str(site): _chart(
            looks, findings.outcome.event, findings.site_name(str(site)) if are_named else ""
        )
        for site, looks in table.groupby("environment")
        if looks["events"].count() > 1
    }


def _chart(looks: pd.DataFrame, event: str, title: str) -> str:
    """Observed less predicted events, added up over the looks that show them. The rest are gaps."""
    period, since = (looks[name].to_numpy("M8[M]", na_value="NaT") for name in ("period", "since"))
    opening = period[0] - 1
    step = WIDTH / (period[-1] - opening).astype(int)
    excess = (looks["events"] - looks["expected_events"]).fillna(0).cumsum().to_numpy()
    reach = np.ceil(max(*np.abs(excess), LEAST_REACH * looks["expected_events"].sum() ** 0.5, 1))
    x, y = (period - opening).astype(int) * step, excess / reach * SIDE / 2
    points = np.column_stack([x, y, looks["events"].notna()]).round(1)
    signals = looks["signal"].notna().to_numpy()
    starts = (since[signals] - 1 - opening).astype(int) * step
    return render(
        "monitored_months.svg",
        points=points.tolist(),
        signals=np.column_stack([starts.round(1), points[signals, :2]]).tolist(),
        ends=[
            f"{name[:3]} {name[-4:]}" for name in map(words.month, looks["period"].iloc[[0, -1]])
        ],
        has_gaps=not points[:, 2].all(),
        is_change=not looks["steady"].any(),
        title=words.shortened(title, 30),
        event=event,
        reach=reach,
        width=WIDTH,
        side=SIDE,
        vega=vega,
    )
