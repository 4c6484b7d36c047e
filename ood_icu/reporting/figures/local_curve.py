"""Discrimination and calibration against the number of local stays."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Key, Panel, guide, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.sentences import of_local_curve
from ood_icu.reporting.words import SCENARIO_NAMES

#: Each remedy's colour and shape, and a nudge sideways that keeps their bars apart.
REMEDIES = {
    "recalibrate": (vega.GREEN, "square", 0.92),
    "finetune": (vega.BLUE, "circle", 1.0),
    "ermid": (vega.ORANGE, "diamond", 1.09),
}
KEY = Key({SCENARIO_NAMES[name]: style[:2] for name, style in REMEDIES.items()})
PANELS = (
    ("within_auroc", "within", "Within-site AUROC (higher is better)"),
    ("oe_ratio", "oe", "Observed over expected (1 is right)"),
    ("brier", "brier", "Brier score (lower is better)"),
)


def local_curve(findings: Findings) -> Figure | None:
    table = findings.table("local_data")
    if table is None or (table["scenario"] == "erm").all():
        return None
    return Figure(
        "local_curve",
        "How many local stays does it take?",
        f"{of_local_curve(findings.facts['curve_answer'])} The dashed line is ERM, with no local "
        "stay. Bars are 95% intervals of each point, and overlap more than the paired comparison "
        "does.",
        [_curve(table, *which) for which in PANELS if table[which[0]].notna().any()],
    )


def _curve(table: pd.DataFrame, column: str, ends: str, title: str) -> Panel:
    low, high = f"{ends}_low", f"{ends}_high"
    table = table.dropna(subset=column)
    is_erm, is_ratio = table["scenario"] == "erm", column == "oe_ratio"
    rows = table[~is_erm]
    rows["kind"] = rows["scenario"].map(SCENARIO_NAMES)
    rows["x"] = rows["local_stays"] * rows["scenario"].map(lambda name: REMEDIES[name][2])
    x = Axis.around("Local stays", rows["x"], log=True)
    shown = table[[column, low, high]]
    # A model of a few dozen stays can have an interval that would flatten all the others.
    y = Axis.around(" ", shown.clip(0.2, 5) if is_ratio else shown, table[column], log=is_ratio)
    key = KEY("kind", rows["kind"])
    place, colour = {"x": x("x"), "y": y(column)}, key["color"]
    bars = rows.dropna(subset=low)
    layers = [
        *(guide("y", y, value) for value in table.loc[is_erm, column]),
        marks("rule", bars, {"opacity": 0.35}, x=x("x"), y=y(low), y2=high, color=colour),
        marks("line", rows, {"strokeWidth": 1.6}, **place, color=colour),
        marks("point", rows, POINT | {"size": 50, "opacity": 1}, **place, **key),
    ]
    return Panel(layers, vega.THIRD, 210, title)
