"""The sites compared: funnel plots, forest plots, and the tables of the sites and their pooling."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.charts import MOST_IN_A_FOREST, forest_panels, forest_rows, scatter
from ood_icu.drawing.exhibits import SITE, Column, Figure, Table
from ood_icu.drawing.vega import Axis, Key, Layer, Panel, guide, marks
from ood_icu.drawing.words import FLAGS, VERDICTS, counted
from ood_icu.questions.findings import Findings, Site
from ood_icu.reporting.decision_rows import shortage

HEIGHT = 320
#: Up to this many sites all are named; above it, the flagged and the unusual ones.
FEW_SITES = 12
KEY = Key(
    {
        VERDICTS["reversed"]: (vega.INK, "triangle-down"),
        VERDICTS["poor_discrimination"]: (vega.RED, "square"),
        VERDICTS["worse_discrimination"]: (vega.RED, "triangle-down"),
        VERDICTS["missing_inputs"]: (vega.INK, "cross"),
        VERDICTS["narrow_scores"]: (vega.ORANGE, "diamond"),
        VERDICTS["overpredicts"]: (vega.BLUE, "triangle-down"),
        VERDICTS["underpredicts"]: (vega.RED, "triangle-up"),
        VERDICTS["wrong_slope"]: (vega.PURPLE, "diamond"),
        VERDICTS["no_evidence"]: (vega.GREY, "circle"),
        VERDICTS["too_few_events"]: (vega.FAINT, "square"),
    },
    columns=4,
)
USUAL = (
    " The dashed lines also allow for how much most sites really differ, and a site outside that "
    "usual spread has a ring."
)
AVERAGE = " The lines are for an average site; each mark rests on the site's own stays."
#: Each measure's title, the stem of its interval's columns, and the value that is right.
MEASURES = {
    "auroc": ("AUROC", "auroc", None),
    "oe_ratio": ("Observed over predicted", "oe", 1),
    "calibration_slope": ("Calibration slope", "calibration_slope", 1),
}
PLANTED = {
    "none": "",
    "changed_relation": "Changed relation",
    "absent_interface": "Absent interface",
    "narrow_case_mix": "Narrow case mix",
    "other_base_rate": "Other base rate",
}
POOLED = {
    "auroc": "AUROC",
    "oe_ratio": "O/E",
    "intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}


def funnel(findings: Findings) -> Figure | None:
    band, sites = findings.table("funnel"), _points(findings, "auroc", "verdict", "events")
    if band is None or sites.empty:
        return None
    band = band[band["events"] >= min(sites["x"].min(), band["events"].max()) / 2]
    x = Axis.around(f"{findings.outcome.event.capitalize()}s", sites["x"], band["events"], log=True)
    y = Axis.around("AUROC", sites["y"], band[["low", "high"]], most=1.01)
    centre = marks("line", band, {"color": vega.BLUE}, x=x("events"), y=y("in_domain"))
    where = "where the model was trained" if findings.left_each_out else "at a typical site"
    return Figure(
        "funnel",
        "Is a low AUROC real, or luck?",
        f"Each point is a site. The blue line is the AUROC {where}, and chance alone keeps 95% of "
        f"sites within the band around it, which is wide at small sites.{USUAL * _has_usual(band)}"
        f"{AVERAGE} A site within the band can still be flagged, by its calibration slope.",
        [_panel(sites, band.assign(x=band["events"]), centre, x, y)],
    )


def observed_and_expected(findings: Findings) -> Figure | None:
    sites = _points(findings, "oe_ratio", "calibration", "expected_events")
    if sites.empty:
        return None
    events, band = f"{findings.outcome.event}s", findings.table("oe_funnel")
    if band is None:
        band = pd.DataFrame(columns=["expected_events", "low", "high"], dtype=float)
    x = Axis.around(f"Predicted {events}", sites["x"], band["expected_events"], log=True)
    y = Axis.around(f"Observed over predicted {events}", sites["y"], [0.5, 2], log=True)
    chance = " Chance alone keeps 95% of sites within the band." * (not band.empty)
    none = f" A site with no {events} is drawn at the bottom edge." * bool((sites["y"] == 0).any())
    return Figure(
        "observed_expected",
        "Is the level of risk right?",
        "A model can order patients well and still be wrong about how many will have the outcome. "
        f"At 1 it predicts as many {events} as occur; at 0.5, twice as many.{chance}"
        f"{USUAL * _has_usual(band)}{AVERAGE * bool(chance)}{none}",
        [
            _panel(
                sites.assign(y=sites["y"].clip(lower=y.low)),
                band.assign(x=band["expected_events"]),
                guide("y", y, 1) | {"mark": {"type": "rule", "color": vega.BLUE}},
                x,
                y,
            )
        ],
    )


def _panel(sites: pd.DataFrame, band: pd.DataFrame, centre: Layer, x: Axis, y: Axis) -> Panel:
    dashed = {"color": vega.MUTED, "strokeDash": [5, 4], "strokeWidth": 1}
    ring = {"color": vega.INK, "size": 250, "strokeWidth": 1, "opacity": 1}
    limits = [
        marks("line", band[band[end].between(y.low, y.high)], dashed, x=x("x"), y=y(end))
        for end in ("usual_low", "usual_high")
        if end in band
    ]
    layers = [
        marks("area", band, {"color": vega.BAND}, x=x("x"), y=y("low"), y2="high"),
        centre,
        *limits,
        marks("point", sites[sites["ringed"]], ring, x=x("x"), y=y("y")),
        *scatter(sites, x, y, KEY, HEIGHT),
    ]
    return Panel(layers, vega.WIDE, HEIGHT)


def _has_usual(band: pd.DataFrame) -> bool:
    return "usual_low" in band and bool(band["usual_low"].notna().any())


def _points(findings: Findings, figure: str, verdict: str, size: str) -> pd.DataFrame:
    sites = findings.sites.dropna(subset=[figure, verdict])
    sites = sites[sites[size] > 0]
    label, event = "AUROC" if figure == "auroc" else "O/E", findings.outcome.event
    about = zip(sites["name"], sites[figure], sites["events"], strict=True)
    flagged, ringed = sites[verdict].isin(FLAGS), sites["unusual"].str.contains(figure, na=False)
    return sites.assign(
        x=sites[size],
        y=sites[figure],
        kind=sites[verdict].map(VERDICTS),
        about=[f"{name}: {label} {value:.2f}, {counted(n, event)}" for name, value, n in about],
        ringed=ringed,
        named=flagged | ringed | (len(sites) <= FEW_SITES),
        weight=flagged + 2 * ringed.astype(int),
    ).sort_values("weight", ascending=False, kind="stable")


def forest(findings: Findings) -> Figure | None:
    known = findings.by_use.dropna(subset=list(MEASURES), how="all")
    drawn = known.sort_values(["flagged", "stays"], ascending=False).index[:MOST_IN_A_FOREST]
    sites = known[known.index.isin(drawn)]
    if len(sites) < 2:
        return None
    which = ""
    if len(known) > len(sites):
        which = f" The flagged sites and the largest are drawn: {len(sites)} of {len(known):,}."
    measures = [
        _forest(sites, name, findings.pooled.get(name, {}))
        for name in MEASURES
        if sites[name].notna().any()
    ]
    return Figure(
        "forest",
        "How much do the sites differ?",
        "Each site has its 95% interval, with an arrow where it runs on. The urgent come first. "
        "Beneath them are the mean over sites with its interval, and the range to expect at a new "
        f"site, where there are sites enough to tell.{which}",
        [panel for panels in measures for panel in panels],
    )


def _forest(sites: pd.DataFrame, name: str, pooled: Mapping[Any, Any]) -> list[Panel]:
    title, stem, right = MEASURES[name]
    flags = {
        "auroc": sites["verdict"].isin(FLAGS),
        "oe_ratio": sites["calibration"].isin(["overpredicts", "underpredicts"]),
        "calibration_slope": sites["calibration"] == "wrong_slope",
    }
    rows = sites.assign(marked=flags[name])
    summary: dict[str, Any] = {
        label: (value, pooled[f"{end}_low"], pooled[f"{end}_high"])
        for label, end, value in (("Mean", "mean", pooled.get("mean")), ("New site", "new", np.nan))
        if pd.notna(pooled.get("mean"))
    }
    return forest_panels(
        forest_rows(rows, name, stem),
        title,
        right,
        summary,
        mark="Flagged",
        log=name == "oe_ratio",
    )


def sites(findings: Findings) -> Table:
    data, traits = findings.by_use, findings.traits
    planted = traits is not None and "planted" in traits
    if traits is not None and planted:
        data = data.join(traits["planted"], on="environment")
    rows, labels = data.to_dict("records"), {k: term.label for k, term in words.GROUPS.items()}
    data = data.assign(
        use=data["group"].mask(data["group"].isin(words.ADVICE)),
        advice=data["advice"].mask(data["group"] == "withheld"),
        region_name=[
            findings.region_name(name) if pd.notna(name) else "" for name in data["region"]
        ],
        verdict_text=[_verdict(row, "verdict", findings) for row in rows],
        calibration_text=[_verdict(row, "calibration", findings) for row in rows],
    )
    return Table(
        "sites",
        "All sites",
        "In order of urgency, with 95% intervals in brackets. O/E is observed over predicted "
        f"{findings.outcome.event}s. q is that of the site's surest flag, or else of its nearest "
        f"miss.{' Planted is what the simulation put there.' * planted}",
        data,
        [
            SITE,
            Column("region", words.capitalised(findings.within), wording="region_name"),
            Column("use", "Use", names=labels),
            Column("advice", "Advice", names=labels),
            Column("stays", "Stays", ",.0f"),
            Column("events", f"{findings.outcome.event.capitalize()}s", ",.0f"),
            Column("auroc", "AUROC", ".2f", ends="auroc"),
            Column("auroc_by_stay", "AUROC by stay", ".2f", ends="auroc_by_stay"),
            Column("verdict", "Discrimination", wording="verdict_text"),
            Column("oe_ratio", "O/E", ".2f", ends="oe"),
            Column("calibration_slope", "Slope", ".2f", ends="calibration_slope"),
            Column("calibration", "Calibration", wording="calibration_text"),
            Column("flag_q", "q", "p"),
            Column("planted", "Planted", names=PLANTED),
        ],
        sortable=True,
        folded=True,
    )


def pooled(findings: Findings) -> Table | None:
    rows = findings.table("pooled")
    if rows is None or (rows := rows.dropna(subset="mean")).empty:
        return None
    return Table(
        "pooled",
        "Over all sites",
        "Random-effects summaries. The mean has its 95% interval. The spread is the standard "
        "deviation of the sites' true values (for O/E, of its logarithm). The range at a new site "
        "holds the true value at 95% of sites like these. Odd sites move the mean, and not the "
        "typical value.",
        rows,
        [
            Column("measure", "Measure", names=POOLED),
            Column("sites", "Sites", ",.0f"),
            Column("typical", "Typical", ".2f"),
            Column("mean", "Mean", ".2f", ends="mean"),
            Column("sd", "Spread", ".2f"),
            Column("new_low", "New site, from", ".2f"),
            Column("new_high", "to", ".2f"),
        ],
        folded=True,
    )


def _verdict(site: Site, column: str, findings: Findings) -> str:
    if site["withheld"] or site["group"] == "failed":
        return ""
    if site["unlabelled"]:
        return words.capitalised(site["reason"])
    if site[column] == "too_few_events" and (short := shortage(site, findings.outcome)):
        return words.capitalised(short)
    return words.VERDICTS.get(site[column], "")
