"""Each site against its number of events: the fewer, the further chance can move it."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import scatter
from ood_icu.reporting.drawing.vega import Axis, Key, Layer, Panel, guide, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import FLAGS, VERDICTS, counted

HEIGHT = 320
#: Up to this many sites all are named; above it, the flagged and the unusual ones.
FEW_SITES = 12
KEY = Key(
    {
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
