"""How a model trained at one site does at each other, and what more training sites bring."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.rows import labelled_rows
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Panel, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import printable, shortened

MOST_SITES, NUMBERED = 26, 8


def transfer(findings: Findings) -> Figure | None:
    if (table := findings.table("transfer")) is None:
        return None
    sizes = findings.sites.set_index("environment")["stays"].dropna().sort_values(ascending=False)
    names = list(sizes.index[:MOST_SITES])
    cut = f" The largest {len(names)} sites are drawn." * (len(sizes) > len(names))
    cells = table[table["trained_on"].isin(names) & table["tested_on"].isin(names)]
    curve = findings.table("transfer_curve")
    return Figure(
        "transfer",
        "From one site to another",
        "Each row is a model trained at one site, and each column the site where it is tested, "
        "from the largest. On the diagonal it is tested on the site's own test stays. A pale row "
        f"is a poor site to learn from, and a pale column a hard one to predict at.{cut}",
        [
            *([_heat_map(cells.dropna(subset="auroc"), names)] if cells["auroc"].count() else []),
            *([] if curve is None or len(curve) < 2 else [_more_sites(curve)]),
        ],
    )


def _heat_map(cells: pd.DataFrame, names: list[str]) -> Panel:
    labels = [shortened(printable(name), 10) for name in names]
    x, (y, row_labels) = Axis(None, -0.5, len(names) - 0.5), labelled_rows(labels)
    column, row = cells["tested_on"].map(names.index), cells["trained_on"].map(names.index)
    cells = cells.assign(
        x=column - 0.48,
        x2=column + 0.48,
        y=row - 0.48,
        y2=row + 0.48,
        column=column,
        row=row,
        text=cells["auroc"].map("{:.2f}".format),
        about=[
            printable(f"Trained at {cell.trained_on}, tested at {cell.tested_on}: {cell.auroc:.2f}")
            for cell in cells.itertuples()
        ],
    )
    shade = {
        "field": "auroc",
        "type": "quantitative",
        "scale": {
            "range": ["#f7fbff", vega.SKY if len(names) <= NUMBERED else "#08306b"],
            "zero": False,
        },
        "legend": {"title": "AUROC", "orient": "bottom", "format": ".2f"},
    }
    tops = pd.DataFrame({"column": range(len(names)), "label": labels})
    upright = {"angle": 270, "align": "left", "dx": 5}
    layers = [
        marks("rect", cells, x=x("x"), x2="x2", y=y("y"), y2="y2", fill=shade, description="about"),
        marks(
            "text",
            cells if len(names) <= NUMBERED else cells[:0],
            x=x("column"),
            y=y("row"),
            text="text",
        ),
        marks("text", tops, upright, x=x("column"), y={"value": 0}, text="label"),
        row_labels,
    ]
    return Panel(layers, vega.HALF, max(14 * len(names), min(40 * len(names), 280)))


def _more_sites(curve: pd.DataFrame) -> Panel:
    spread = curve["auroc_sd"].fillna(0)
    curve = curve.assign(low=curve["auroc"] - spread, high=curve["auroc"] + spread)
    x = Axis.around("Sites trained on", curve["sites"], log=True)
    y = Axis.around("AUROC at other sites, ± SD over draws", curve[["low", "high"]])
    blue = {"color": vega.BLUE}
    layers = [
        marks("rule", curve, blue | {"opacity": 0.35}, x=x("sites"), y=y("low"), y2="high"),
        marks("line", curve, blue, x=x("sites"), y=y("auroc")),
        marks("point", curve, POINT | blue, x=x("sites"), y=y("auroc")),
    ]
    return Panel(layers, vega.HALF, 260, "What more training sites bring")
