"""The alarms as a ward would feel them: in words, two figures and a table."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.reporting import vega, words
from ood_icu.reporting.charts import POINT
from ood_icu.reporting.exhibits import WHERE, Column, Figure, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.site_sentences import on_corrected_scale
from ood_icu.reporting.vega import Axis, Layer, Panel, guide, marks
from ood_icu.reporting.words import Conclusion, counted
from ood_icu.stats.stays import FEWEST_EVENTS

RATE = "false_alarms_per_100_days"
#: Up to this many sites have a line of their own.
MOST_LINES = 12
#: A point of the curve over all sites needs the sites that hold this share of the events.
MOST_EVENTS = 0.9
HEIGHT = 280
Row = Mapping[Any, Any]


def of_alarms(findings: Findings) -> Conclusion | None:
    if not (rules := findings.summary.get("alarms")) or not findings.summary["totals"]["stays"]:
        return None
    if not (rules["thresholds"] or rules["budget"]):
        cure = "give threshold, or alarms.budget to find each site's own; the curve is under Alarms"
        return Conclusion("That depends on the threshold", cure)
    table = findings.table("alarms")
    if table is None or (row := _leading(table[table["overall"]])) is None:
        fewest = findings.summary["min_stays"]
        why = f"each site's figures would rest on under {fewest} patients or {FEWEST_EVENTS} events"
        if rules["budget"] and findings.table("alarm_curve") is not None:
            why = "no threshold that can be shown keeps to the budget"
        return Conclusion("That cannot be said", why)
    if row["chosen"]:
        how = f"{_budget(rules)}, each site has its own threshold, "
        how += "tried on patients who did not choose it"
    else:
        how = f"that is from a score of {row['threshold']:g}"
        how += (
            f", and {words.percent(row['true_share'])} of its alarms are true"
            if row["alarms"]
            else ""
        )
    if row["sites"] < len(findings.sites):
        how += f"; it holds for the {counted(row['sites'], 'site')} with such figures"
    return Conclusion(words.capitalised(_felt(row, findings)), how)


def at_sites(findings: Findings) -> Iterator[tuple[str, str]]:
    if (table := findings.table("alarms")) is None:
        return
    rules = findings.summary["alarms"]
    groups = findings.sites.set_index("environment")["group"].to_dict()
    for name, rows in table[~table["overall"]].groupby("environment"):
        main = rows["threshold"].isin(rules["thresholds"][:1])
        if (row := _leading(rows[main | rows["chosen"]])) is None:
            continue
        corrected = row.get("corrected_threshold")
        threshold = f"{row['threshold']:g}{on_corrected_scale(corrected, groups[name])}"
        lead_in = f"From a score of {threshold},"
        if row["chosen"]:
            lead_in = f"{words.capitalised(_budget(rules))}, its threshold is {threshold}. "
            lead_in += "Tried on patients who did not choose it:"
        elif rules["budget"]:
            lead_in = f"No threshold keeps to the budget here. {lead_in}"
        yield str(name), f"{lead_in} {_felt(row, findings)}."


def how_scored(findings: Findings) -> Iterator[str]:
    if rules := findings.summary.get("alarms"):
        yield (
            f"Stays are scored again and again. A score should be high in the {rules['window']:g} "
            f"hours before the event, and an alarm silences its stay for {rules['silence']:g}. "
            "AUROC, the curves, groups and periods are by row; their intervals come from the "
            "patients."
        )
        if unscored := findings.sites["unscored_events"].sum():
            yield f"Not counted, for having no score in that window: {counted(unscored, 'event')}."


def _leading(rows: pd.DataFrame) -> Row | None:
    """The row at the threshold that the budget chose, or else the first."""
    return next(
        iter(rows.sort_values("chosen", ascending=False, kind="stable").to_dict("records")), None
    )


def _budget(rules: Row) -> str:
    return f"for at most {rules['budget']:g} false alarms in 100 patient-days"


def _felt(row: Row, findings: Findings) -> str:
    prefix = "held_out_" * row["chosen"]
    share, lead, rate = (row[prefix + name] for name in ("caught_share", "lead_hours", RATE))
    false = "no false alarm"
    if rate > 200 / 3:
        false = f"{counted(rate / 100, 'false alarm')} for each patient-day"
    elif rate > 0:
        false = f"one false alarm for each {counted(100 / rate, 'patient-day')}"
    if pd.isna(share):
        return f"it raised {false}, and there was no event to warn of"
    ahead = f", a median of {counted(lead, 'hour')} ahead" if pd.notna(lead) else ""
    outcome = findings.outcome
    patients = "who died" if outcome.event == "death" else f"with {outcome.name or 'the event'}"
    return f"of 100 patients {patients} it warned of {100 * share:.0f}{ahead}, with {false}"


def trade_off(findings: Findings) -> Figure | None:
    if (table := findings.table("alarm_curve")) is None:
        return None
    table = table.dropna(subset=[RATE, "caught_share"]).assign(y=lambda t: 100 * t["caught_share"])
    whole = table[table["overall"]]
    whole = whole[whole["events"] >= MOST_EVENTS * whole["events"].max()]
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
        f"its 95% band, is over all sites, and its numbers are thresholds.{_grey(findings)}"
        + " The dashed line is the budget."
        * bool(rules["budget"]),
        [Panel(layers, vega.WIDE, HEIGHT)],
    )


def how_early(findings: Findings) -> Figure | None:
    table, alarms = findings.table("alarm_leads"), findings.table("alarms")
    if table is None or alarms is None or (row := _leading(alarms[alarms["overall"]])) is None:
        return None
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
        f"blue line is over all sites.{_grey(findings)}",
        [Panel([*_site_lines(table, findings, **at), whole], vega.WIDE, HEIGHT)],
    )


def _site_lines(table: pd.DataFrame, findings: Findings, **encoding: Any) -> list[Layer]:
    style = {"color": vega.GREY, "strokeWidth": 1, "opacity": 0.7}
    own = table[~table["overall"] & bool(_grey(findings))]
    return [marks("line", own, style, **encoding, detail="environment")]


def _grey(findings: Findings) -> str:
    return " Each grey line is a site." * (1 < len(findings.sites) <= MOST_LINES)


def alarm_table(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("alarms")) is None:
        return None
    chosen = (
        " A chosen threshold is the site's lowest within the budget. The last two columns are for "
        "patients who had no say in that choice, and are what to expect."
    )
    return Table(
        "alarms",
        "The alarms",
        "An alarm is true if the event follows within the window, and the event is then caught. "
        "Lead is the median time from its first true alarm. False alarms are per 100 patient-days. "
        f"Brackets hold 95% intervals.{chosen * bool(rows['chosen'].any())}",
        rows.assign(chosen=rows["chosen"].where(rows["chosen"])),
        [
            WHERE,
            Column("threshold", "Threshold", "g"),
            Column("corrected_threshold", "Once corrected", ".4g"),
            Column("chosen", "Chosen", names={True: "yes"}),
            Column("events", "Events", ",.0f"),
            Column("caught_share", "Caught", ".0%", ends="caught_share"),
            Column("lead_hours", "Lead, hours", ".3g", ends="lead_hours"),
            Column("alarms", "Alarms", ",.0f"),
            Column("true_share", "True", ".1%", ends="true_share"),
            Column(RATE, "False alarms", ".1f", ends=RATE),
            Column(
                "held_out_caught_share", "Caught, in others", ".0%", ends="held_out_caught_share"
            ),
            Column(f"held_out_{RATE}", "False alarms, in others", ".1f", ends=f"held_out_{RATE}"),
        ],
        sortable=True,
    )
