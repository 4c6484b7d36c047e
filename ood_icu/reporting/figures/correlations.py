"""The paper's Figure Suppl. 1: what goes with doing badly out of domain."""

from itertools import cycle

import numpy as np
import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import scatter
from ood_icu.reporting.drawing.vega import Axis, Key, Panel, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import number, printable, shortened

SIZE = vega.THIRD, 230
STYLES = (
    (vega.BLUE, "circle"),
    (vega.ORANGE, "square"),
    (vega.GREEN, "triangle-up"),
    (vega.PURPLE, "diamond"),
    (vega.INK, "cross"),
    (vega.SKY, "triangle-down"),
)


def correlations(findings: Findings) -> Figure | None:
    if (traits := findings.traits) is None:
        return None
    known = traits.filter(["male_share", "age", "region"])
    sites = findings.sites.dropna(subset="out_of_domain").join(known, on="environment")
    by_region = "region" in sites and sites["region"].nunique(dropna=False) <= len(STYLES)
    sites["kind"] = "Site"
    if by_region:
        sites["kind"] = [
            shortened(printable(name), 12) for name in sites["region"].fillna("Missing")
        ]
    key = Key(dict(zip(sorted(set(sites["kind"])), cycle(STYLES))))
    against = {
        "male_share": "Share of men",
        "age": "Mean age",
        "in_domain": f"In-domain {findings.measure}",
    }
    panels = [
        _trend(sites.assign(x=sites[column]).dropna(subset="x"), title, findings.measure, key)
        for column, title in against.items()
        if column in sites and sites[column].nunique() > 2
    ]
    return Figure(
        "suppl1_correlations",
        "Figure Suppl. 1. Correlations of out-of-domain performance",
        f"Each point is a site{', marked by its region' if by_region else ''}, and the line is a "
        "least-squares fit. Candidates for the test set are drawn larger. Leaving out a hard "
        "site improves the in-domain figure, which by itself makes that trend negative.",
        panels,
    )


def _trend(sites: pd.DataFrame, title: str, measure: str, key: Key) -> Panel:
    sites = sites.assign(y=sites["out_of_domain"], about=sites["name"], named=sites["candidate"])
    x = Axis.around(title, sites["x"])
    ends = np.array([sites["x"].min(), sites["x"].max()])
    fit = pd.DataFrame({"x": ends, "y": np.polyval(np.polyfit(sites["x"], sites["y"], 1), ends)})
    y = Axis.around(f"Out-of-domain {measure}", sites["y"], fit["y"])
    r = sites["x"].corr(sites["y"]) if sites["y"].nunique() > 1 else np.nan
    layers = [
        marks("line", fit, {"color": vega.GREY, "strokeWidth": 1.5}, x=x("x"), y=y("y")),
        *scatter(sites, x, y, key, SIZE[1]),
    ]
    return Panel(layers, *SIZE, f"{title}: r = {number(r, '.2f')}")
