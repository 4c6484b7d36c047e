"""What the alerts do: the answer over all sites, and each card's rows."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.exhibits import SITE, Column, Figure, Table, render
from ood_icu.drawing.vega import SIDE, Axis, Panel, guide, marks
from ood_icu.drawing.words import corrected_threshold
from ood_icu.questions.findings import Findings, Site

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


LINES = {"The model's alerts": vega.BLUE, "Alert for everyone": vega.ORANGE, "No alerts": vega.GREY}


def decision_curve(findings: Findings) -> Figure | None:
    table, threshold = findings.table("decision_curve"), findings.summary.get("alert_threshold")
    if (
        table is None
        or threshold is None
        or len(rows := _in_view(table[table["overall"]], threshold)) < 2
    ):
        return None
    x = Axis("Threshold: the risk at which one would act", 0, rows["threshold"].max())
    top = max(rows["net_benefit_high"].max(), rows["net_benefit_all"].max(), 0.01)
    y = Axis("Net benefit", -0.2 * top, 1.05 * top)
    curves = rows["net_benefit"], rows["net_benefit_all"], 0.0
    lines = pd.concat(
        rows.assign(kind=k, y=values) for k, values in zip(LINES, curves, strict=True)
    )
    colour = {
        "field": "kind",
        "type": "nominal",
        "scale": {"domain": list(LINES), "range": list(LINES.values())},
        "legend": {"title": None, "columns": 3},
    }
    band = {"x": x("threshold"), "y": y("net_benefit_low")}
    layers = [
        marks("area", rows, {"color": vega.BAND}, **band, y2="net_benefit_high"),
        guide("x", x, threshold),
        marks("line", lines[lines["y"] >= y.low], x=x("threshold"), y=y("y"), color=colour),
    ]
    joined = " A site shows its counts at only some thresholds, so the rest are estimated."
    return Figure(
        "decision_curve",
        "Are the alerts worth it?",
        "Net benefit is the true alerts per patient, less the false ones weighed by how little one "
        "minds them: at a threshold of 0.2, four false alerts cancel a true one. The model is of "
        "use where its line, with its 95% band, is above both others. This is over all sites, and "
        f"the dashed line is the chosen threshold.{joined * bool(rows['interpolated'].any())}",
        [Panel(layers, vega.WIDE, 280)],
    )


def small_decision_curve(rows: pd.DataFrame, threshold: float) -> str:
    """For a card, from a template as its calibration curve is. Empty with too few points."""
    if len(rows := _in_view(rows, threshold)) < 2:
        return ""
    right = max(rows["threshold"].max(), threshold)
    top = max(rows["net_benefit_high"].max(), rows["net_benefit_all"].max(), 0.01)
    benefits = rows[["net_benefit", "net_benefit_low", "net_benefit_high", "net_benefit_all"]]
    heights = (benefits.to_numpy() / top + 0.25).clip(0) * SIDE / 1.25
    points = np.column_stack([rows["threshold"] / right * SIDE, heights]).round(1).tolist()
    at = round(threshold / right * SIDE, 1)
    return render(
        "decision_curve.svg", points=points, at=at, right=right, top=top, side=SIDE, vega=vega
    )


def _in_view(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Far above the chosen threshold, a curve is of no interest and swings wildly."""
    return rows[rows["threshold"] <= min(max(3 * threshold, 0.3), (1 + threshold) / 2 + 0.1)]


def alert_table(findings: Findings, shares: Mapping[str, str]) -> Table | None:
    if (threshold := findings.summary.get("alert_threshold")) is None:
        return None
    return Table(
        "alerts",
        f"If the model alerts from a score of {threshold:g}",
        "Sensitivity is the share of events that get an alert, and PPV the share of alerts that "
        "are right, with 95% intervals. Where there is a net benefit, the model is of use at this "
        "threshold only if that is above zero and above that of alerting on everyone. A "
        "site has no figures where they would describe a few patients.",
        findings.by_use,
        [
            SITE,
            Column("alert_rate", "Alerted", ".0%"),
            *(Column(key, label, ".0%", ends=key) for key, label in shares.items()),
            Column("net_benefit", "Net benefit", ".3f"),
            Column("net_benefit_all", "If all alert", ".3f"),
            Column("alerts", "Against both"),
        ],
        sortable=True,
        folded=True,
    )


def threshold_table(findings: Findings, shares: Mapping[str, str]) -> Table | None:
    if (rows := findings.table("thresholds")) is None:
        return None
    return Table(
        "thresholds",
        "At each threshold",
        "The same figures for every threshold that was listed.",
        rows,
        [
            SITE,
            Column("threshold", "Threshold", "g"),
            Column("alert_rate", "Alerted", ".0%"),
            *(Column(key, label, ".0%", ends=key) for key, label in shares.items()),
        ],
        sortable=True,
        pinned=2,
        folded=True,
    )
