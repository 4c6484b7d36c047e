"""What mends each site, why the flagged ones differ, and how models carry between sites."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.reporting import vega, words
from ood_icu.reporting.charts import (
    MOST_IN_A_FOREST,
    POINT,
    forest_panels,
    forest_rows,
    labelled_rows,
)
from ood_icu.reporting.exhibits import SITE, Column, Figure, Table, render
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.vega import Axis, Panel, marks
from ood_icu.reporting.words import CAUSES, printable, shortened

#: The figure that judges each remedy, its title, and whether lower is better.
JUDGED_BY = {
    "retrain": ("delta_auroc", "Retraining: change in AUROC (right is better)", False),
    "recalibrate": ("delta_brier", "Recalibration: change in Brier (left is better)", True),
}
BAR_SPAN = 170
MOST_SITES, NUMBERED = 26, 8


def remedies(findings: Findings) -> Figure | None:
    if (table := findings.table("remedies")) is None:
        return None
    clear = table["helps"].eq(True) | table["hurts"].eq(True)
    table = table.assign(name=table["environment"].map(printable), marked=clear)
    summaries: dict[str, dict[str, Any]] = {remedy: {} for remedy in JUDGED_BY}
    together = ""
    gain = findings.facts.get("correction_gain") or {}
    if pd.notna(gain.get("delta_brier_low")):
        ends = gain["delta_brier"], gain["delta_brier_low"], gain["delta_brier_high"]
        summaries["recalibrate"]["Together"] = ends
        change = words.interval(*ends, "+.4f")
        together = f" Over the corrected sites together, the Brier score changes by {change}."
    panels = []
    for remedy, (column, title, ascending) in JUDGED_BY.items():
        rows = table[table["remedy"] == remedy].dropna(subset=f"{column}_low")
        if len(rows):
            rows = rows.nlargest(MOST_IN_A_FOREST, "stays")
            rows = forest_rows(rows.sort_values(column, ascending=ascending), column)
            panels += forest_panels(
                rows, title, 0, summaries[remedy], "Shown to help or harm", width=vega.HALF
            )
    return Figure(
        "remedies",
        "What each site gains from its own stays",
        "A site's patients are divided five ways. Its model is adapted on four parts and tested on "
        "the fifth, in turn, so every stay is tested once. Bars are 95% intervals. A site is "
        "retrained because it did badly, and a little of that gain is its bad luck undone."
        + together,
        panels,
    )


def cause_charts(findings: Findings) -> dict[str, str]:
    table = findings.table("causes")
    causes = [] if table is None else table.to_dict("records")
    return {cause["environment"]: _cause_bars(cause) for cause in causes}


def _cause_bars(cause: Mapping[Any, Any]) -> str:
    """For a card: each part of the drop as a bar, with its interval."""
    parts = np.array(
        [[cause[name + end] for end in ("", "_low", "_high")] for name in CAUSES], float
    )
    low, high = min(np.nanmin(parts), 0), max(np.nanmax(parts), 0.01)
    pixels = (np.nan_to_num(parts) - low) / (high - low) * BAR_SPAN
    largest = {cause["largest"]}
    if cause.get("alike") and "charting" not in largest:
        largest = {"case_mix", "relation"}
    bars = [
        (label, value, *ends.round(1).tolist(), name in largest)
        for (name, label), value, ends in zip(CAUSES.items(), parts[:, 0], pixels, strict=True)
    ]
    return render("causes.svg", bars=bars, zero=round(-low / (high - low) * BAR_SPAN, 1), vega=vega)


def remedy_table(findings: Findings) -> Table | None:
    if (rows := findings.table("remedies")) is None:
        return None
    rows = rows.sort_values(["helps", "hurts", "remedy"], ascending=False, kind="stable")
    retrained = rows["remedy"] == "retrain"
    return Table(
        "remedies",
        "The remedies, site by site",
        "Changes from the model that never saw the site, with 95% intervals. Recalibration keeps "
        "the order of the patients, so it is judged by the Brier score, where lower is better.",
        rows.assign(
            effect=np.select([rows["helps"], rows["hurts"]], ["helps", "harms"], "not shown"),
            **{name: rows[name].where(retrained) for name in rows.filter(like="delta_auroc")},
        ),
        [
            SITE,
            Column("remedy", "Remedy", names={"retrain": "Retrain", "recalibrate": "Recalibrate"}),
            Column("helps", "Effect", wording="effect"),
            Column("stays", "Stays", ",.0f"),
            Column("delta_auroc", "AUROC", "+.3f", ends="delta_auroc"),
            Column("delta_brier", "Brier", "+.4f", ends="delta_brier"),
        ],
        sortable=True,
        pinned=2,
        folded=True,
    )


def causes(findings: Findings) -> Table | None:
    if (rows := findings.table("causes")) is None:
        return None
    return Table(
        "causes",
        "Why AUROC is lower",
        "Each flagged site's drop, in three parts that add up to it, with 95% intervals. Charting "
        "is what other sites' stays lose when they are charted as sparsely. Case mix is what its "
        "patients' being more alike explains. Relation is the rest.",
        rows,
        [
            SITE,
            Column("drop", "Drop", ".3f", ends="drop"),
            *(Column(name, label, "+.3f", ends=name) for name, label in words.CAUSES.items()),
        ],
    )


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
