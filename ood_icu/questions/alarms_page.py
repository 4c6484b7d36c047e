"""The alarms as a ward would feel them: the answer, the cards' rows, figures and a table."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import POINT
from ood_icu.drawing.exhibits import WHERE, Column, Figure, Table, render
from ood_icu.drawing.vega import SIDE, Axis, Layer, Panel, guide, marks
from ood_icu.drawing.words import corrected_threshold, counted
from ood_icu.questions.findings import Findings
from ood_icu.stats.stays import FEWEST_EVENTS

RATE = "false_alarms_per_100_days"
QUESTION = "What would its alarms be like?"
#: The colours of the sites' own lines. More sites than colours have their lines on their cards.
SITE_COLOURS = vega.ORANGE, vega.GREEN, vega.PURPLE, vega.RED, vega.SKY, vega.MUTED
#: A point of the curve over all sites needs the sites that hold this share of the events.
MOST_EVENTS = 0.9
HEIGHT, CARD_WIDTH = 280, 190
Row = Mapping[Any, Any]


def alarms_answer(findings: Findings) -> Answer | None:
    if not (rules := findings.summary.get("alarms")) or not findings.summary["totals"]["stays"]:
        return None
    if not (rules["thresholds"] or rules["budget"]):
        return Answer(QUESTION, "Give a threshold, or alarms.budget to find each site's own.")
    table = findings.table("alarms")
    if table is None or not table["overall"].any():
        return Answer(QUESTION, f"{_why_no_figures(findings)}.")
    overall = table[table["overall"]]
    leading = _leading(overall)
    headline = "That depends on the threshold."
    if leading["chosen"] or len(overall) == 1:
        headline = f"It warns of {_felt(leading)[0]} in 100 {findings.outcome.event}s."
    if pd.isna(leading["caught_share"]):
        headline = f"There was no {findings.outcome.event} to warn of."
    rows = [
        [
            "Each site's own" if row["chosen"] else f"{row['threshold']:g}",
            *_felt(row),
            f"{row['sites']:,}",
        ]
        for row in overall.to_dict("records")
    ]
    return Answer(
        QUESTION, headline, SmallTable(("Threshold", *_headings(findings), "Sites"), rows)
    )


def alarm_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    """Each site's thresholds with what they do, and the rules that a ward must set."""
    rules = findings.summary.get("alarms")
    if not rules or not (rules["thresholds"] or rules["budget"]):
        return
    by_site: dict[str, list[Row]] = {}
    for row in findings.site_rows("alarms", "threshold"):
        by_site.setdefault(row["environment"], []).append(row)
    for name, use, is_unlabelled in findings.sites[
        ["environment", "group", "unlabelled"]
    ].to_numpy():
        if is_unlabelled:
            continue
        rows = by_site.get(name, [])
        value: str | SmallTable = _why_no_figures(findings)
        if rows:
            value = _site_table(rows, use == "corrected", findings)
        elif name in findings.withheld:
            value = "Withheld"
        yield name, CardRow("Alarms", value, Place.if_in_use)
        if rules["budget"] and rows:
            budget = f"{rules['budget']:g} false alarms per 100 patient-days"
            kept = "The starred threshold was chosen for it, and checked on other patients"
            if not any(row["chosen"] for row in rows):
                kept = "No threshold keeps to it"
            yield name, CardRow("Budget", f"{budget}. {kept}.", Place.if_in_use)
        window = f"The {rules['window']:g} hours before the event"
        if rules["lead"]:
            window += f", less the last {rules['lead']:g}"
        yield name, CardRow("Window", window, Place.if_in_use)
        silence = f"{counted(rules['silence'], 'hour')} after each alarm"
        yield name, CardRow("Silence", silence, Place.if_in_use)


def _site_table(rows: list[Row], is_corrected: bool, findings: Findings) -> SmallTable:
    scales = ["Threshold as issued", "Once corrected"] if is_corrected else ["Threshold"]
    lines = []
    for row in rows:
        thresholds = [f"{row['threshold']:g}{'*' if row['chosen'] else ''}"]
        if is_corrected:
            thresholds.append(_corrected(row.get("corrected_threshold")))
        lines.append([*thresholds, *_felt(row)])
    return SmallTable([*scales, *_headings(findings)], lines)


def _corrected(threshold: float | None) -> str:
    return corrected_threshold(threshold) if threshold and pd.notna(threshold) else words.MISSING


def _why_no_figures(findings: Findings) -> str:
    if findings.summary["alarms"]["budget"] and findings.table("alarm_curve") is not None:
        return "No threshold that can be shown keeps to the budget"
    few = f"{findings.summary['min_stays']} patients or {FEWEST_EVENTS} events"
    return f"Withheld: the figures would rest on fewer than {few}"


def _headings(findings: Findings) -> tuple[str, str, str]:
    events = f"{findings.outcome.event.capitalize()}s"
    return f"{events} caught, %", "Hours ahead, median", "False alarms per 100 patient-days"


def _felt(row: Row) -> list[str]:
    """The figures under `_headings`. A chosen threshold has those of patients who had no say."""
    prefix = "held_out_" if row["chosen"] else ""
    share, lead, rate = (row[prefix + name] for name in ("caught_share", "lead_hours", RATE))
    return [words.number(100 * share, ".0f"), words.number(lead, ".3g"), words.number(rate, ",.1f")]


def how_scored(findings: Findings) -> Iterator[str]:
    if findings.summary.get("alarms"):
        yield (
            "Stays are scored again and again. AUROC, the curves, groups and periods count each "
            "score, and their intervals allow for that."
        )
        if unscored := findings.sites["unscored_events"].sum():
            yield f"Not counted, for having no score in the window: {counted(unscored, 'event')}."


def _leading(rows: pd.DataFrame) -> Row:
    """The row at the threshold that the budget chose, or else the first."""
    return rows.sort_values("chosen", ascending=False, kind="stable").to_dict("records")[0]


def site_charts(findings: Findings, sites: Collection[str]) -> dict[str, str]:
    """For each card: the site's own curve beside the one over all sites, with its thresholds."""
    if (table := findings.table("alarm_curve")) is None:
        return {}
    table, rules = table.dropna(subset=[RATE, "caught_share"]), findings.summary["alarms"]
    whole = _over_most_sites(table)
    own = table[~table["overall"] & table["environment"].isin(sites)]
    charts = {}
    for name, curve in own.groupby("environment"):
        marked = curve[curve["chosen"] | curve["threshold"].isin(rules["thresholds"])]
        right = max(round(1.3 * marked[RATE].max(), -1), 10) if len(marked) else 100
        charts[str(name)] = render(
            "alarm_curve.svg",
            lines=[(_pixels(whole, right), vega.FAINT), (_pixels(curve, right), vega.BLUE)],
            dots=zip(_pixels(marked, right), marked["threshold"], strict=True),
            right=right,
            width=CARD_WIDTH,
            side=SIDE,
            vega=vega,
        )
    return charts


def _pixels(curve: pd.DataFrame, right: float) -> list[list[float]]:
    points = curve.loc[curve[RATE] <= right, [RATE, "caught_share"]].to_numpy(float)
    return (points * [CARD_WIDTH / right, -SIDE]).round(1).tolist()


def _over_most_sites(curve: pd.DataFrame) -> pd.DataFrame:
    whole = curve[curve["overall"]]
    return whole[whole["events"] >= MOST_EVENTS * whole["events"].max()]


def trade_off(findings: Findings) -> Figure | None:
    if (table := findings.table("alarm_curve")) is None:
        return None
    table = table.dropna(subset=[RATE, "caught_share"]).assign(y=lambda t: 100 * t["caught_share"])
    whole = _over_most_sites(table)
    if len(whole) < 2:
        return None
    rules = findings.summary["alarms"]
    listed = whole[whole["threshold"].isin(rules["thresholds"])]
    wanted = [*listed[RATE], rules["budget"] or 0]
    right = min(1.05 * whole[RATE].max(), max(100, 2.5 * max(wanted)))
    x = Axis("False alarms per 100 patient-days", 0, max(right, 1.1 * max(wanted), 0.1))
    y, place = Axis("Events caught, %", 0, 100), {"order": "threshold"}
    whole = whole[whole[RATE] <= x.high]
    whole = whole.assign(low=100 * whole["caught_share_low"], high=100 * whole["caught_share_high"])
    labels = listed if len(listed) else whole[:: max(len(whole) // 5, 1)]
    labels = labels.assign(text=labels["threshold"].map("{:g}".format))
    at = {"x": x(RATE), "y": y("y")}
    layers = [
        marks("area", whole, {"color": vega.BAND}, x=x(RATE), y=y("low"), y2="high"),
        *_site_lines(table[table[RATE] <= x.high], findings, **at, **place),
        *([guide("x", x, rules["budget"])] if rules["budget"] else []),
        marks("line", whole, {"color": vega.BLUE}, **at, **place),
        marks("point", labels, POINT | {"color": vega.BLUE}, **at),
        marks("text", labels, {"align": "left", "dx": 7, "dy": 10}, **at, text="text"),
    ]
    return Figure(
        "alarm_curve",
        "What is caught, for how many false alarms?",
        "A lower threshold catches more events and raises more false alarms. The blue line, with "
        f"its 95% band, is over all sites, and its numbers are thresholds.{_own_lines(findings)}"
        + (" The dashed line is the budget." if rules["budget"] else ""),
        [Panel(layers, vega.WIDE, HEIGHT)],
    )


def how_early(findings: Findings) -> Figure | None:
    table, alarms = findings.table("alarm_leads"), findings.table("alarms")
    if table is None or alarms is None or not alarms["overall"].any():
        return None
    row = _leading(alarms[alarms["overall"]])
    drawn = alarms[alarms["chosen"] if row["chosen"] else alarms["threshold"] == row["threshold"]]
    table = table.merge(drawn[["environment", "threshold", "overall"]])
    if not table["overall"].any():
        return None
    table = table.assign(y=100 * table["caught_share"])
    x, y = (
        Axis("Hours before the event", table["hours"].max(), 0),
        Axis("Events caught by then, %", 0, 100),
    )
    at = {"x": x("hours"), "y": y("y")}
    whole = marks("line", table[table["overall"]], {"color": vega.BLUE}, **at)
    where = "each site's own threshold" if row["chosen"] else f"a threshold of {row['threshold']:g}"
    return Figure(
        "alarm_leads",
        "How early does it warn?",
        f"The share of events that have had a true alarm by each hour before them, at {where}. The "
        f"blue line is over all sites.{_own_lines(findings)}",
        [Panel([*_site_lines(table, findings, **at), whole], vega.WIDE, HEIGHT)],
    )


def _site_lines(table: pd.DataFrame, findings: Findings, **encoding: Any) -> list[Layer]:
    if not _own_lines(findings):
        return []
    sites = sorted(findings.sites["environment"])
    labels = {name: words.shortened(words.printable(name), 20) for name in sites}
    own = table[~table["overall"]].assign(site=lambda rows: rows["environment"].map(labels))
    scale = {"domain": list(labels.values()), "range": SITE_COLOURS[: len(sites)]}
    colour = {"field": "site", "type": "nominal", "scale": scale, "legend": {"title": None}}
    return [
        marks("line", own, {"strokeWidth": 1.1}, **encoding, color=colour, detail="environment")
    ]


def _own_lines(findings: Findings) -> str:
    return " Each thin line is a site." if 1 < len(findings.sites) <= len(SITE_COLOURS) else ""


def alarm_table(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("alarms")) is None:
        return None
    corrected = rows.reindex(columns=["corrected_threshold"])["corrected_threshold"]
    chosen = (
        " A chosen threshold is the site's lowest within the budget. The last two columns are for "
        "other patients than those who chose it, and are what to expect."
    )
    return Table(
        "alarms",
        "The alarms",
        "An alarm is true if the event follows within the window, and the event is then caught. "
        "The hours ahead are the median time from its first true alarm. "
        f"Brackets hold 95% intervals.{chosen if rows['chosen'].any() else ''}",
        rows.assign(
            chosen=rows["chosen"].where(rows["chosen"]), corrected=corrected.map(_corrected)
        ),
        [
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
            Column(
                "held_out_caught_share", "Caught, in others", ".0%", ends="held_out_caught_share"
            ),
            Column(
                f"held_out_{RATE}",
                "False alarms per 100 patient-days, in others",
                ".1f",
                ends=f"held_out_{RATE}",
            ),
        ],
        sortable=True,
        pinned=2,
    )
