"""The paper's Figure Suppl. 3: performance by region, teaching status and size."""

import re

import numpy as np
import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.rows import labelled_rows
from ood_icu.reporting.drawing.vega import Axis, Panel, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import capitalised, printable, shortened

MOST_GROUPS = 12


def grouped_performance(findings: Findings) -> Figure | None:
    if (traits := findings.traits) is None:
        return None
    sites = findings.sites.dropna(subset="out_of_domain")
    x = Axis.around(f"Out-of-domain {findings.measure}", sites["out_of_domain"], most=1.01)
    groupings = {
        name: sites["environment"].map(traits[name]).astype("str").fillna("Missing")
        for name in findings.facts["attributes"]
    }
    groupings = {name: g for name, g in groupings.items() if 1 < g.nunique() <= MOST_GROUPS}
    height = 34 * max((groups.nunique() for groups in groupings.values()), default=0)
    return Figure(
        "suppl3_groups",
        "Figure Suppl. 3. Performance by kind of site",
        "Each point is a site, the box holds the middle half of its group, and the bar is the "
        "median. The number of sites is in brackets. Groups of small sites spread more by chance.",
        [_boxes(sites, groups, x, height, name) for name, groups in groupings.items()],
    )


def _boxes(sites: pd.DataFrame, groups: pd.Series, x: Axis, height: int, title: str) -> Panel:
    names, counts = sorted(set(groups), key=_by_size), groups.value_counts()
    y, labels = labelled_rows([f"{shortened(printable(n), 14)} ({counts[n]})" for n in names])
    row = groups.map(names.index)
    boxes = sites.groupby(row)["out_of_domain"].quantile(np.array([0.25, 0.5, 0.75])).unstack()
    boxes = boxes.set_axis(["low", "median", "high"], axis=1).assign(row=range(len(names)))
    sites = sites.assign(row=row + np.random.default_rng(0).uniform(-0.16, 0.16, len(sites)))
    box, bar = {"color": vega.BAND, "size": 22}, {"color": vega.INK, "size": 22, "thickness": 2}
    dot = {"color": vega.BLUE, "size": 28, "opacity": 0.7}
    layers = [
        marks("rule", boxes, box, x=x("low"), x2="high", y=y("row")),
        marks("tick", boxes, bar | {"orient": "vertical", "opacity": 1}, x=x("median"), y=y("row")),
        marks("circle", sites, dot, x=x("out_of_domain"), y=y("row"), description="name"),
        labels,
    ]
    return Panel(layers, vega.THIRD, height, capitalised(printable(title).replace("_", " ")))


def _by_size(name: str) -> tuple[bool, float, bool, str]:
    """Puts "<100" before "100 - 249" before ">= 500", and "Missing" last."""
    digits = re.search(r"\d{1,9}", name)
    return name == "Missing", int(digits[0]) if digits else np.inf, "<" not in name, name
