"""Charts of the alarms: what they catch for how many false ones, and how early they warn."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.charts import POINT
from ood_icu.drawing.exhibits import Figure, render
from ood_icu.drawing.vega import Axis, Layer, Panel, guide, marks
from ood_icu.questions.findings import Findings, Row

RATE = "false_alarms_per_100_days"
#: The colours of the sites' own lines. More sites than colours have their lines on their cards.
SITE_COLOURS = vega.ORANGE, vega.GREEN, vega.PURPLE, vega.RED, vega.SKY, vega.MUTED
#: A point of the curve over all sites needs the sites that hold this share of the events.
MOST_EVENTS = 0.9
HEIGHT, CARD_WIDTH = 280, 190


def leading_row(rows: pd.DataFrame) -> Row:
    """The row at the threshold that the budget chose, or else the first."""
    return rows.sort_values("chosen", ascending=False, kind="stable").to_dict("records")[0]


def card_curves(findings: Findings, sites: Collection[str]) -> dict[str, str]:
    """For each card: the site's own curve beside the one over all sites, with its thresholds."""
    table = findings.table("alarm_curve")
    if table is None:
        return {}
    table = table.dropna(subset=[RATE, "caught_share"])
    overall, listed = _over_most_sites(table), findings.summary["alarms"]["thresholds"]
    at_sites = table[~table["overall"] & table["environment"].isin(sites)]
    charts = {}
    for site, curve in at_sites.groupby("environment"):
        marked = curve[curve["chosen"] | curve["threshold"].isin(listed)]
        right = max(round(1.3 * marked[RATE].max(), -1), 10) if len(marked) else 100
        charts[str(site)] = render(
            "alarm_curve.svg",
            lines=[(_pixels(overall, right), vega.FAINT), (_pixels(curve, right), vega.BLUE)],
            dots=zip(_pixels(marked, right), marked["threshold"], strict=True),
            right=right,
            width=CARD_WIDTH,
        )
    return charts


def _pixels(curve: pd.DataFrame, right: float) -> list[list[float]]:
    """The curve's points on a card's chart, whose x axis ends at a rate of `right`."""
    points = curve.loc[curve[RATE] <= right, [RATE, "caught_share"]].to_numpy(float)
    return (points * [CARD_WIDTH / right, -vega.SIDE]).round(1).tolist()


def _over_most_sites(curve: pd.DataFrame) -> pd.DataFrame:
    overall = curve[curve["overall"]]
    return overall[overall["events"] >= MOST_EVENTS * overall["events"].max()]


def trade_off(findings: Findings) -> Figure | None:
    """The share of events that are caught, against the rate of false alarms."""
    table = findings.table("alarm_curve")
    if table is None:
        return None
    table = table.dropna(subset=[RATE, "caught_share"])
    table[["y", "low", "high"]] = 100 * table.filter(like="caught_share")
    overall = _over_most_sites(table)
    if len(overall) < 2:
        return None
    rules = findings.summary["alarms"]
    listed = overall[overall["threshold"].isin(rules["thresholds"])]
    must_show = max([*listed[RATE], rules["budget"] or 0])
    right = min(1.05 * overall[RATE].max(), max(100, 2.5 * must_show))
    x = Axis("False alarms per 100 patient-days", 0, max(right, 1.1 * must_show, 0.1))
    y = Axis("Events caught, %", 0, 100)
    overall = overall[overall[RATE] <= x.high]
    labels = listed if len(listed) else overall[:: max(len(overall) // 5, 1)]
    labels = labels.assign(text=labels["threshold"].map("{:g}".format))
    position = {"x": x(RATE), "y": y("y")}
    layers = [
        marks("area", overall, {"color": vega.BAND}, x=x(RATE), y=y("low"), y2="high"),
        *_site_lines(table[table[RATE] <= x.high], findings, **position, order="threshold"),
        *([guide("x", x, rules["budget"])] if rules["budget"] else []),
        marks("line", overall, {"color": vega.BLUE}, **position, order="threshold"),
        marks("point", labels, POINT | {"color": vega.BLUE}, **position),
        marks("text", labels, {"align": "left", "dx": 7, "dy": 10}, **position, text="text"),
    ]
    return Figure(
        "alarm_curve",
        "What is caught, for how many false alarms?",
        "A lower threshold catches more events and raises more false alarms. The blue line, with "
        "its 95% band, is over all sites, and its numbers are thresholds."
        + _site_lines_note(findings)
        + (" The dashed line is the budget." if rules["budget"] else ""),
        [Panel(layers, vega.WIDE, HEIGHT)],
    )


def how_early(findings: Findings) -> Figure | None:
    """The share of events that are caught by each hour before them, at the leading threshold."""
    leads, alarms = findings.table("alarm_leads"), findings.table("alarms")
    if leads is None or alarms is None or not alarms["overall"].any():
        return None
    leading = leading_row(alarms[alarms["overall"]])
    if leading["chosen"]:
        is_drawn = alarms["chosen"]
        threshold = "each site's own threshold"
    else:
        is_drawn = alarms["threshold"] == leading["threshold"]
        threshold = f"a threshold of {leading['threshold']:g}"
    leads = leads.merge(alarms.loc[is_drawn, ["environment", "threshold", "overall"]])
    if not leads["overall"].any():
        return None
    leads["y"] = 100 * leads["caught_share"]
    x = Axis("Hours before the event", leads["hours"].max(), 0)
    y = Axis("Events caught by then, %", 0, 100)
    position = {"x": x("hours"), "y": y("y")}
    overall = marks("line", leads[leads["overall"]], {"color": vega.BLUE}, **position)
    return Figure(
        "alarm_leads",
        "How early does it warn?",
        "The share of events that have had a true alarm by each hour before them, at "
        f"{threshold}. The blue line is over all sites.{_site_lines_note(findings)}",
        [Panel([*_site_lines(leads, findings, **position), overall], vega.WIDE, HEIGHT)],
    )


def _site_lines(table: pd.DataFrame, findings: Findings, **encoding: Any) -> list[Layer]:
    """A thin line for each site, if the caption says that there is one."""
    if not _site_lines_note(findings):
        return []
    sites = sorted(findings.sites["environment"])
    labels = {name: words.shortened(words.printable(name), 20) for name in sites}
    rows = table[~table["overall"]]
    rows = rows.assign(site=rows["environment"].map(labels))
    encoding["color"] = vega.categories("site", list(labels.values()), SITE_COLOURS[: len(sites)])
    return [marks("line", rows, {"strokeWidth": 1.1}, **encoding, detail="environment")]


def _site_lines_note(findings: Findings) -> str:
    return " Each thin line is a site." if 1 < len(findings.sites) <= len(SITE_COLOURS) else ""
