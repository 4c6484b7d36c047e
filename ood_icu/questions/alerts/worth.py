"""What the alerts do: the answer over all sites, and each card's rows."""

from collections.abc import Iterator

import pandas as pd

from ood_icu.reporting import words
from ood_icu.reporting.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.reporting.decision_rows import Site, corrected_threshold
from ood_icu.reporting.findings import Findings

QUESTION = "Are its alerts worth it?"
WORTH = {
    "better": "Yes: better than alerting for everyone or no one",
    "unclear": "Not shown to beat alerting for {other}",
    "worse": "No: worse than alerting for {other}",
}


def alerts_answer(findings: Findings) -> Answer | None:
    """Over the sites that show their alerts."""
    threshold = findings.summary.get("alert_threshold")
    if threshold is None or not findings.summary["totals"]["stays"]:
        return None
    sites = findings.sites.dropna(subset="alert_rate")
    if sites.empty:
        return Answer(QUESTION, f"{_why_withheld(findings)}.")
    alerts, events = sites["alert_rate"] @ sites["stays"], sites["events"].sum()
    caught = sites["sensitivity"].fillna(0) @ sites["events"]
    if not alerts:
        return Answer(QUESTION, f"It never alerts from {_as_issued(threshold, findings)}.")
    headline = f"They catch {caught / max(events, 1):.0%} of {findings.outcome.event}s."
    if "alerts" in sites:
        better = (sites["alerts"] == "better").sum()
        among = words.counted(len(sites), "site")
        headline = f"They clearly help at {better:,} of the {among} that can show them."
        if len(findings.sites) == 1 or not better:
            headline = "Yes." if better else "They are not shown to help."
    shares = alerts / sites["stays"].sum(), caught / max(events, 1), caught / alerts
    row = [_as_issued(threshold, findings), *(f"{100 * share:.0f}" for share in shares)]
    return Answer(QUESTION, headline, SmallTable(["From", *_headings(findings)], [row]))


def alert_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    if (threshold := findings.summary.get("alert_threshold")) is None:
        return
    for site in findings.sites.to_dict("records"):
        if site["group"] != "failed" and not site["unlabelled"]:
            yield from ((site["environment"], row) for row in _rows(site, threshold, findings))


def _rows(site: Site, threshold: float, findings: Findings) -> Iterator[CardRow]:
    scales = _as_issued(threshold, findings)
    if site["group"] == "corrected":
        scales += " as issued"
        if pd.notna(site["corrected_threshold"]):
            percent = corrected_threshold(site["corrected_threshold"], 100)
            scales += f", which is {percent}% once corrected"
    yield CardRow("Alerts from", scales, Place.if_in_use)
    if pd.isna(site["alert_rate"]):
        yield CardRow("Worth it?", _why_withheld(findings), Place.if_in_use)
        return
    if pd.notna(site.get("alerts")):
        said = WORTH[site["alerts"]].format(
            other="everyone" if site["net_benefit_all"] > 0 else "no one"
        )
        if "alerts" in words.listed(site["concerns"]):
            yield CardRow("Alerts worth it?", f"{said}, even once corrected", Place.problem)
        else:
            stop = ". Keep them off." if site["alerts"] == "worse" else ""
            yield CardRow("Worth it?", said + stop, Place.if_in_use)
    shares = (site[name] for name in ("alert_rate", "sensitivity", "ppv"))
    row = [words.number(100 * share, ".0f") for share in shares]
    yield CardRow("What alerts do", SmallTable(_headings(findings), [row]), Place.details)


def _headings(findings: Findings) -> list[str]:
    events = f"{findings.outcome.event.capitalize()}s"
    return ["Stays alerted, %", f"{events} caught, %", "Alerts that are right, %"]


def _why_withheld(findings: Findings) -> str:
    if findings.summary.get("monitored_months"):
        return "Withheld under monitor: some months have too few patients"
    return "Withheld: the figures would describe too few patients"


def _as_issued(threshold: float, findings: Findings) -> str:
    return (
        f"{100 * threshold:g}%"
        if findings.summary["probabilities"]
        else f"a score of {threshold:g}"
    )
