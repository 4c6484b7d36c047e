"""Each site against its number of events: the fewer, the further chance can move it."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import scatter
from ood_icu.reporting.drawing.vega import Axis, Key, guide, marks, panel
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import VERDICTS

SIZE = vega.WIDE, 320
EVENTS = "Events that the site is judged on"
#: Up to this many sites, all are named and get their intervals; above it, the flagged ones.
FEW_SITES = 12
KEY = Key(
    {
        VERDICTS["worse_discrimination"]: (vega.RED, "triangle-down"),
        VERDICTS["missing_inputs"]: (vega.INK, "cross"),
        VERDICTS["narrow_scores"]: (vega.ORANGE, "diamond"),
        VERDICTS["overpredicts"]: (vega.BLUE, "triangle-down"),
        VERDICTS["underpredicts"]: (vega.RED, "triangle-up"),
        VERDICTS["no_evidence"]: (vega.GREY, "circle"),
        VERDICTS["too_few_events"]: (vega.FAINT, "square"),
    },
    columns=4,
)


def funnel(findings: Findings) -> Figure | None:
    if (band := findings.table("funnel")) is None:
        return None
    sites = _points(findings, "auroc", "verdict", "AUROC")
    band = band[band["events"] >= min(sites["x"].min(), band["events"].max()) / 2]
    x = Axis.around(EVENTS, sites["x"], band["events"], log=True)
    y = Axis.around("AUROC", sites["y"], band[["low", "high"]], most=1.01)
    flag = band[band["flag"] >= y.low]
    dashed = {"color": vega.RED, "strokeDash": [5, 4], "strokeWidth": 1.2}
    layers = [
        marks("area", band, {"color": vega.BAND}, x=x("events"), y=y("low"), y2="high"),
        marks("line", band, {"color": vega.BLUE}, x=x("events"), y=y("in_domain")),
        marks("line", flag, dashed, x=x("events"), y=y("flag")),
        *scatter(sites, x, y, KEY, SIZE),
    ]
    return Figure(
        "funnel",
        "Is a low AUROC real, or luck?",
        "Each point is a site. The blue line is the AUROC elsewhere, and chance alone keeps 95% of "
        "sites within the band around it, which is wide where events are few. A site below the "
        "dashed line would be flagged even if no other were. The lines are for an average site; "
        "each verdict rests on the site's own counts.",
        [panel(layers, *SIZE)],
    )


def observed_and_expected(findings: Findings) -> Figure | None:
    sites = _points(findings, "oe_ratio", "calibration", "observed/expected")
    if sites.empty:
        return None
    x = Axis.around(EVENTS, sites["x"], log=True)
    many = len(sites) > FEW_SITES
    bars = sites[sites["named"]].dropna(subset="oe_low")
    bars = bars.assign(elsewhere=bars["oe_ratio"] / bars["relative_oe"])
    reach = bars[["oe_low", "oe_high", "elsewhere"]].clip(lower=0.1)
    compared = bars.dropna(subset="elsewhere")
    dotted = {"color": vega.GREEN, "strokeDash": [1, 3]}
    dash = {"color": vega.GREEN, "size": 12, "thickness": 2, "orient": "horizontal", "opacity": 1}
    y = Axis.around("Observed over expected events", sites["y"], reach, [0.5, 2], log=True)
    layers = [
        guide("y", y, 1),
        marks("rule", bars, {"color": vega.FAINT}, x=x("x"), y=y("oe_low"), y2="oe_high"),
        marks("rule", compared, dotted, x=x("x"), y=y("y"), y2="elsewhere"),
        marks("tick", compared, dash, x=x("x"), y=y("elsewhere")),
        *scatter(sites, x, y, KEY, SIZE),
    ]
    return Figure(
        "observed_expected",
        "Is the level of risk right?",
        "A model can order patients well and still be wrong about how many will have the event. "
        "At 1 it predicts as many events as occur; at 0.5, twice as many. Bars are 95% intervals. "
        "A site is flagged for departing, not from 1, but from its green dash: what the same "
        f"model's scores bring at the other sites.{' Only the flagged have both drawn.' * many} A "
        "site with no event is left out.",
        [panel(layers, *SIZE)],
    )


def _points(findings: Findings, figure: str, verdict: str, label: str) -> pd.DataFrame:
    sites = findings.sites.dropna(subset=[figure, verdict])
    sites = sites[sites["ranked_events"] > 0]
    flagged = ~sites[verdict].isin(["no_evidence", "too_few_events"])
    about = zip(sites["name"], sites[figure], sites["ranked_events"], strict=True)
    return sites.assign(
        x=sites["ranked_events"],
        y=sites[figure],
        kind=sites[verdict].map(VERDICTS),
        about=[
            f"{name}: {label} {value:.2f}, {events:,.0f} events" for name, value, events in about
        ],
        flagged=flagged,
        named=flagged | (len(sites) <= FEW_SITES),
    ).sort_values("flagged", ascending=False, kind="stable")
