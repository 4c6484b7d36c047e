"""Each scenario's paired difference from ERM."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.rows import labelled_rows
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Panel, guide, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import number


def paired_differences(findings: Findings) -> Figure | None:
    rows = findings.scenarios(findings.site_splits[:1])
    if rows is None or (rows := rows.dropna(subset="baseline")).empty:
        return None
    varied = [key for key in ("model", "sampling") if rows[key].nunique() > 1]
    rows = rows.assign(row=range(len(rows)), label=rows[["method", *varied]].agg(", ".join, axis=1))
    matched = ""
    if (rows["baseline"] == "erm_matched").any():
        matched = " Another algorithm is compared with the ERM that drew the same batches."
    panels = [
        _forest(rows, column, title, axis)
        for column, title, axis in (
            (
                "within_delta",
                "Ordering of patients",
                "Change in within-site AUROC (right is better)",
            ),
            ("brier_delta", "Accuracy of the risks", "Change in Brier score (left is better)"),
        )
        if rows[column].notna().any()
    ]
    return Figure(
        "paired_differences",
        "What each scenario changes",
        "Each row is compared with ERM, which saw no local stay, on the same test stays and with "
        "the same seeds. Bars are 95% intervals: one that crosses the dashed line cannot be told "
        "from no change. Unlike the sentence above, the bars make no allowance "
        f"for trying several scenarios.{matched}",
        panels,
    )


def _forest(rows: pd.DataFrame, column: str, title: str, axis: str) -> Panel:
    low, high = f"{column}_low", f"{column}_high"
    x = Axis.around(axis, rows[[column, low, high]], [0])
    y, labels = labelled_rows(list(rows["label"]))
    rows = rows.assign(about=rows["label"] + ": " + rows[column].map(lambda v: number(v, "+.3f")))
    bar, dot = {"color": vega.BLUE, "size": 2}, POINT | {"color": vega.BLUE, "size": 90}
    layers = [
        guide("x", x, 0),
        marks("rule", rows.dropna(subset=low), bar, x=x(low), x2=high, y=y("row")),
        marks(
            "point", rows.dropna(subset=column), dot, x=x(column), y=y("row"), description="about"
        ),
        labels,
    ]
    return Panel(layers, vega.HALF, 26 * len(rows) + 6, title)
