"""The sites compared: funnel and forest plots, and the tables of sites, pooling and regions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.drawing.charts import MOST_IN_A_FOREST, forest_panels, forest_rows, scatter
from ood_icu.drawing.exhibits import SITE, Column, Figure, Table
from ood_icu.drawing.vega import Axis, Key, Layer, Panel, guide, marks
from ood_icu.drawing.words import FLAGS, VERDICTS, counted
from ood_icu.questions.findings import Findings, Site
from ood_icu.stats.stays import FEWEST_EVENTS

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
USUAL_SPREAD_NOTE = (
    " The dashed lines also allow for how much most sites really differ, and a site outside that "
    "usual spread has a ring."
)
LINES_NOTE = " The lines are for an average site; each mark rests on the site's own stays."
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
LABELS = {
    "auroc": "AUROC",
    "oe_ratio": "O/E",
    "intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}


def funnel(findings: Findings) -> Figure | None:
    """The funnel plot of each site's AUROC against its events."""
    band = findings.table("funnel")
    sites = _funnel_points(findings, "auroc", "verdict", "events")
    if band is None or sites.empty:
        return None
    band = band[band["events"] >= min(sites["x"].min(), band["events"].max()) / 2]
    x = Axis.around(f"{findings.outcome.event.capitalize()}s", sites["x"], band["events"], log=True)
    y = Axis.around("AUROC", sites["y"], band[["low", "high"]], most=1.01)
    centre = marks("line", band, {"color": vega.BLUE}, x=x("events"), y=y("in_domain"))
    usual = USUAL_SPREAD_NOTE if _has_usual_spread(band) else ""
    where = "where the model was trained" if findings.is_leave_one_out else "at a typical site"
    return Figure(
        "funnel",
        "Is a low AUROC real, or luck?",
        f"Each point is a site. The blue line is the AUROC {where}, and chance alone keeps 95% of "
        f"sites within the band around it, which is wide at small sites.{usual}"
        f"{LINES_NOTE} A site within the band can still be flagged, by its calibration slope.",
        [_funnel_panel(sites, band.assign(x=band["events"]), centre, x, y)],
    )


def observed_and_expected(findings: Findings) -> Figure | None:
    """The funnel plot of each site's O/E against its predicted events."""
    sites = _funnel_points(findings, "oe_ratio", "calibration", "expected_events")
    if sites.empty:
        return None
    events = f"{findings.outcome.event}s"
    band = findings.table("oe_funnel")
    if band is None:
        band = pd.DataFrame(columns=["expected_events", "low", "high"], dtype=float)
    x = Axis.around(f"Predicted {events}", sites["x"], band["expected_events"], log=True)
    y = Axis.around(f"Observed over predicted {events}", sites["y"], [0.5, 2], log=True)
    caption = (
        "A model can order patients well and still be wrong about how many will have the outcome. "
        f"At 1 it predicts as many {events} as occur; at 0.5, twice as many."
    )
    if not band.empty:
        usual = USUAL_SPREAD_NOTE if _has_usual_spread(band) else ""
        caption += f" Chance alone keeps 95% of sites within the band.{usual}{LINES_NOTE}"
    if (sites["y"] == 0).any():
        caption += f" A site with no {events} is drawn at the bottom edge."
    sites = sites.assign(y=sites["y"].clip(lower=y.low))
    centre = guide("y", y, 1) | {"mark": {"type": "rule", "color": vega.BLUE}}
    panel = _funnel_panel(sites, band.assign(x=band["expected_events"]), centre, x, y)
    return Figure("observed_expected", "Is the level of risk right?", caption, [panel])


def _funnel_panel(
    sites: pd.DataFrame, band: pd.DataFrame, centre: Layer, x: Axis, y: Axis
) -> Panel:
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


def _has_usual_spread(band: pd.DataFrame) -> bool:
    return "usual_low" in band and bool(band["usual_low"].notna().any())


def _funnel_points(findings: Findings, measure: str, verdict: str, size: str) -> pd.DataFrame:
    """The sites as `scatter` takes them, the most notable first. The arguments name columns."""
    sites = findings.sites.dropna(subset=[measure, verdict])
    sites = sites[sites[size] > 0]
    flagged = sites[verdict].isin(FLAGS)
    ringed = sites["unusual"].str.contains(measure, na=False)
    return sites.assign(
        x=sites[size],
        y=sites[measure],
        kind=sites[verdict].map(VERDICTS),
        about=[
            f"{name}: {LABELS[measure]} {value:.2f}, {counted(events, findings.outcome.event)}"
            for name, value, events in sites[["name", measure, "events"]].itertuples(index=False)
        ],
        ringed=ringed,
        has_flag=flagged,
        named=flagged | ringed | (len(sites) <= FEW_SITES),
    ).sort_values(["ringed", "has_flag"], ascending=False, kind="stable")


def forest(findings: Findings) -> Figure | None:
    """A forest plot of the sites for each of `MEASURES`."""
    measured = findings.by_use.dropna(subset=list(MEASURES), how="all")
    chosen = measured.sort_values(["flagged", "stays"], ascending=False).index[:MOST_IN_A_FOREST]
    sites = measured[measured.index.isin(chosen)]
    if len(sites) < 2:
        return None
    which = ""
    if len(measured) > len(sites):
        which = f" The flagged sites and the largest are drawn: {len(sites)} of {len(measured):,}."
    panels = []
    for measure in MEASURES:
        if sites[measure].notna().any():
            panels += _forest_panels(sites, measure, findings.pooled.get(measure, {}))
    return Figure(
        "forest",
        "How much do the sites differ?",
        "Each site has its 95% interval, with an arrow where it runs on. The urgent come first. "
        "Beneath them are the mean over sites with its interval, and the range to expect at a new "
        f"site, where there are sites enough to tell.{which}",
        panels,
    )


def _forest_panels(sites: pd.DataFrame, measure: str, pooled: Mapping[Any, Any]) -> list[Panel]:
    title, stem, ideal = MEASURES[measure]
    flags = {
        "auroc": sites["verdict"].isin(FLAGS),
        "oe_ratio": sites["calibration"].isin(["overpredicts", "underpredicts"]),
        "calibration_slope": sites["calibration"] == "wrong_slope",
    }
    rows = forest_rows(sites.assign(marked=flags[measure]), measure, stem)
    summary = {}
    if pd.notna(pooled.get("mean")):
        summary["Mean"] = pooled["mean"], pooled["mean_low"], pooled["mean_high"]
        summary["New site"] = np.nan, pooled["new_low"], pooled["new_high"]
    return forest_panels(rows, title, ideal, summary, mark="Flagged", log=measure == "oe_ratio")


def site_table(findings: Findings) -> Table:
    """The table of all sites, the most urgent first."""
    data, traits = findings.by_use, findings.traits
    caption = (
        "In order of urgency, with 95% intervals in brackets. O/E is observed over predicted "
        f"{findings.outcome.event}s. q is that of the site's surest flag, or else of its nearest "
        "miss."
    )
    if traits is not None and "planted" in traits:
        data = data.join(traits["planted"], on="environment")
        caption += " Planted is what the simulation put there."
    rows = data.to_dict("records")
    labels = {group: term.label for group, term in words.GROUPS.items()}
    data = data.assign(
        use=data["group"].mask(data["group"].isin(words.ADVICE)),
        advice=data["advice"].mask(data["group"] == "withheld"),
        region_name=[
            findings.region_name(name) if pd.notna(name) else "" for name in data["region"]
        ],
        verdict_text=[_verdict_text(row, "verdict", findings) for row in rows],
        calibration_text=[_verdict_text(row, "calibration", findings) for row in rows],
    )
    return Table(
        "sites",
        "All sites",
        caption,
        data,
        [
            SITE,
            Column("region", words.capitalised(findings.region_noun), wording="region_name"),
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


def pooled_table(findings: Findings) -> Table | None:
    rows = findings.table("pooled")
    if rows is None:
        return None
    return Table(
        "pooled",
        "Over all sites",
        "Random-effects summaries. The mean has its 95% interval. The spread is the standard "
        "deviation of the sites' true values (for O/E, of its logarithm). The range at a new site "
        "holds the true value at 95% of sites like these. Odd sites move the mean, and not the "
        "typical value.",
        rows.dropna(subset="mean"),
        [
            Column("measure", "Measure", names=LABELS),
            Column("sites", "Sites", ",.0f"),
            Column("typical", "Typical", ".2f"),
            Column("mean", "Mean", ".2f", ends="mean"),
            Column("sd", "Spread", ".2f"),
            Column("new_low", "New site, from", ".2f"),
            Column("new_high", "to", ".2f"),
        ],
        folded=True,
    )


def _verdict_text(site: Site, column: str, findings: Findings) -> str:
    if site["withheld"] or site["group"] == "failed":
        return ""
    if site["unlabelled"]:
        return words.capitalised(site["reason"])
    too_few = shortage(site, findings.outcome)
    if site[column] == "too_few_events" and too_few:
        return words.capitalised(too_few)
    return words.VERDICTS.get(site[column], "")


def shortage(site: Site, outcome: words.Outcome) -> str:
    """What the site has too few of, as in "only 3 survivors"."""
    counts = {outcome.event: site["events"], outcome.non_event: site["stays"] - site["events"]}
    rarer = min(counts, key=counts.__getitem__)
    if counts[rarer] >= FEWEST_EVENTS:
        return ""
    return f"only {counted(counts[rarer], rarer)}" if counts[rarer] else f"no {rarer}s"


def regions_answer(findings: Findings) -> Answer | None:
    """How much the regions explain, with those where a new site's level is probably off."""
    shares = findings.summary.get("regional_share")
    if not shares:
        return None
    measure = "level of risk" if "level" in shares else "AUROC"
    share = shares.get("level", shares["auroc"])
    if 0.05 < share < 0.95:
        amount = f"About {round(share, 1):.0%}"
    else:
        amount = "Little" if share < 0.5 else "Nearly all"
    headline = (
        f"{amount} of the difference in {measure} between sites goes by {findings.region_noun}."
    )
    rows = [
        [findings.region_name(name), f"{region['sites']:,}", words.per_hundred(region["oe_ratio"])]
        for name, region in findings.regions.items()
        if region.get("calibration") in words.MISCALIBRATIONS
    ]
    events = f"{findings.outcome.event.capitalize()}s per 100 predicted"
    table = SmallTable(("Risks are off in", "Sites", events), rows) if rows else None
    return Answer(f"Does {findings.region_noun} matter?", headline, table)


def region_table(findings: Findings) -> Table | None:
    rows = findings.table("regions")
    if rows is None:
        return None
    return Table(
        "regions",
        f"By {findings.region_noun}",
        "The counts and O/E are over its sites. The use, and the ranges that hold the true figure "
        "95 times in 100, are for a further site there that has no stays of its own to show.",
        rows.assign(
            anchor=[words.anchor("region", name) for name in rows["region"]],
            name=rows["region"].map(findings.region_name),
            auroc_low=rows["auroc_new_low"],
            auroc_high=rows["auroc_new_high"],
        ),
        [
            Column("region", words.capitalised(findings.region_noun), wording="name"),
            Column("use", "At a new site", names={k: term.label for k, term in words.USES.items()}),
            Column("sites", "Sites", ",.0f"),
            Column("stays", "Stays", ",.0f"),
            Column("events", f"{findings.outcome.event.capitalize()}s", ",.0f"),
            Column("oe_ratio", "O/E", ".2f"),
            Column("oe_new_low", "New site's O/E, from", ".2f"),
            Column("oe_new_high", "to", ".2f"),
            Column("auroc", "New site's AUROC", ".2f", ends="auroc"),
        ],
        sortable=True,
        folded=True,
    )
