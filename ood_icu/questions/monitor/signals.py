"""The signals in words, a table, and a chart for each card."""

import calendar
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_icu.questions.monitor.cusum import FALSE_ALARMS
from ood_icu.reporting import vega, words
from ood_icu.reporting.calibration import SIDE
from ood_icu.reporting.exhibits import SITE, Column, Table, render
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import Conclusion, counted

WAYS = {"more_events": "more", "fewer_events": "fewer"}
MOST_NAMED = 3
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

    def what(self, findings: Findings) -> str:
        return f"{WAYS[self.signal]} {findings.outcome.event}s than predicted"

    @property
    def when(self) -> str:
        if self.times == 1:
            return f"signalled in {_named(self.first)}"
        return f"first signalled in {_named(self.first)}, and last in {_named(self.last)}"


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


def _named(period: str) -> str:
    return f"{calendar.month_name[int(period[5:])]} {period[:4]}"


def of_monitoring(findings: Findings) -> Conclusion | None:
    if not (months := findings.summary.get("monitored_months")):
        return None
    if (table := findings.table("monitor")) is None:
        return Conclusion("Nothing can be checked yet", "no site has a whole month of enough stays")
    found = _signals(findings)
    changed, steady = ([each for each in found if each.steady == kind] for kind in (False, True))
    parts = [
        f"at {_places([each])} there were {each.what(findings)} from about "
        f"{_named(each.since)} ({each.when})"
        for each in changed[:MOST_NAMED]
    ]
    if steady:
        parts.append(f"at {_places(steady)} the risks are steadily off, with no sign of a change")
    if len(overrun := table.loc[table["overrun"], "environment"].unique()):
        parts.append(
            f"the {counted(months, 'month')} of the watch have ended at "
            f"{words.places(overrun, MOST_NAMED)}, and later stays were not checked"
        )
    if changed:
        first = changed[0]
        if len({(each.environment, each.signal) for each in changed}) == 1:
            headline = f"Yes, at {_places(changed)}, with {first.what(findings)}"
            headline += f" from about {_named(first.since)}"
            return Conclusion(headline, "; ".join([f"it was {first.when}", *parts[1:]]))
        return Conclusion(f"Yes, at {_places(changed)}", "; ".join(parts))
    until = f"up to {_named(table['period'].max())}"
    if steady:
        return Conclusion(f"Yes, but no change was shown {until}", "; ".join(parts))
    checked = f"{counted(table['environment'].nunique(), 'site')} checked"
    return Conclusion(f"No signal {until}", "; ".join([checked, *parts]))


def _places(found: list[Signals]) -> str:
    return words.places(dict.fromkeys(each.environment for each in found), MOST_NAMED)


def changes(findings: Findings) -> Iterator[tuple[str, str]]:
    """For the cards of the sites that are flagged."""
    for each in sorted(_signals(findings), key=lambda each: each.first):
        if not each.steady:
            said = f"From about {_named(each.since)} there were {each.what(findings)}"
            yield each.environment, f"{said}: this was {each.when}."


def other_sites(findings: Findings) -> Iterator[tuple[str, str]]:
    """For the cards of those that are not flagged, or whose watch has ended."""
    if (table := findings.table("monitor")) is None:
        return
    found = {each.environment: each for each in _signals(findings)}
    latest = table.groupby("environment")[["period", "overrun"]].last()
    for site, period, overrun in latest.itertuples():
        if site not in found:
            yield site, f"The monthly check gave no signal up to {_named(period)}."
        elif found[site].steady:
            said = f"The monthly check signals {found[site].what(findings)}, with no sign of a"
            yield site, f"{said} change over time. To see a change, monitor corrected risks."
        if overrun:
            yield site, f"Its watch has ended, and stays after {_named(period)} were not checked."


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


def charts(findings: Findings, sites: Collection[str]) -> dict[str, str]:
    if (table := findings.table("monitor")) is None:
        return {}
    table = table[table["environment"].isin(sites)]
    return {
        str(site): _chart(looks, findings.outcome.event)
        for site, looks in table.groupby("environment")
        if looks["events"].count() > 1
    }


def _chart(looks: pd.DataFrame, event: str) -> str:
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
        "monitor/months.svg",
        points=points.tolist(),
        signals=np.column_stack([starts.round(1), points[signals, :2]]).tolist(),
        ends=[f"{name[:3]} {name[-4:]}" for name in map(_named, looks["period"].iloc[[0, -1]])],
        has_gaps=not points[:, 2].all(),
        event=event,
        reach=reach,
        width=WIDTH,
        side=SIDE,
        vega=vega,
    )
