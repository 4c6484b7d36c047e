"""What a study finds out about each site: whether remedies help, the causes of a drop in AUROC,
the inputs that differ, and how well models transfer between sites.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.drawing import names, vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import (
    MOST_IN_A_FOREST,
    POINT,
    forest_panels,
    forest_rows,
    labelled_rows,
)
from ood_icu.drawing.exhibits import SITE, Column, Figure, Table, render
from ood_icu.drawing.vega import Axis, Panel, marks
from ood_icu.drawing.words import CAUSES, interval, number, printable, shortened
from ood_icu.questions.findings import Findings

Row = Mapping[Any, Any]


class Remedy(NamedTuple):
    """How one remedy is judged and shown."""

    label: str
    #: The column of remedies.csv that judges it, what that is a change in, and its format.
    column: str
    measure: str
    form: str


REMEDIES = {
    "retrain": Remedy("Retraining", "delta_auroc", "AUROC", "+.3f"),
    "recalibrate": Remedy("Correction", "delta_brier", "Brier score", "+.4f"),
}
PANEL_TITLES = {
    "retrain": "Retraining: change in AUROC (right is better)",
    "recalibrate": "Recalibration: change in Brier (left is better)",
}
#: The width in pixels of a card's bars of causes.
BAR_SPAN = 170
#: The most sites in the heat map of transfer, and the most with which its cells show numbers.
MOST_SITES, MOST_NUMBERED = 26, 8
INPUTS_SHOWN, COVERAGES_SHOWN = 4, 2
#: Smaller gaps are not worth a line: in the share of stays charted, and in standard deviations.
COVERAGE_GAP, MEAN_GAP = 0.1, 0.1
_CAUSES = {
    "charting": "Inputs are charted less often here",
    "case_mix": "The patients here are more alike",
    "relation": "Inputs relate differently to the outcome here",
}
_EITHER = "The patients here are more alike, or inputs relate differently to the outcome"
#: The headline, by whether corrections help and whether retraining does.
_HEADLINES = {
    (True, True): "Yes. Corrections improve the risks, and retraining helps at some sites.",
    (True, False): "Yes. Corrections improve the risks.",
    (False, True): "Yes. Retraining helps at some sites.",
    (False, False): "It was not shown to help.",
}


def remedies_answer(findings: Findings) -> Answer | None:
    table = findings.table("remedies")
    if table is None:
        return None
    corrected = table[table["remedy"] == "recalibrate"].dropna(subset="delta_brier_low")
    retrained = table[table["remedy"] == "retrain"].dropna(subset="delta_auroc_low")
    together = findings.facts.get("correction_gain") or {}
    corrections_help = bool(together.get("helps") or corrected["helps"].any())
    headline = _HEADLINES[corrections_help, bool(retrained["helps"].any())]
    if together.get("hurts"):
        headline = "The corrections make the risks worse."
    rows = [
        [name, f"{len(tried):,}", f"{tried['helps'].sum():,}", f"{tried['hurts'].sum():,}"]
        for name, tried in (("Correction", corrected), ("Retraining", retrained))
    ]
    headings = "Remedy", "Sites tried", "Shown to help there", "Shown to harm there"
    return Answer("Does local data help?", headline, SmallTable(headings, rows))


def remedy_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    """Sites, each with a row for its card: on a remedy, a cause, or the inputs that differ."""
    for site, results in _rows_by_site(findings, "remedies").items():
        for result in results:
            if pd.notna(result[f"{REMEDIES[result['remedy']].column}_low"]):
                yield site, _tested_row(result)
    inputs = _rows_by_site(findings, "cause_features")
    for site, (cause,) in _rows_by_site(findings, "causes").items():
        for row in _cause_rows(cause, inputs[site]):
            yield site, row
    missing = findings.sites.set_index("environment")["missing_features"].map(words.listed)
    for site, shifts in _rows_by_site(findings, "feature_shift").items():
        charted = [shift for shift in shifts if shift["feature"] not in missing.get(site, ())]
        if gaps := _widest_gaps(charted):
            table = SmallTable(("Input", "Here", "Others", "Gap, SD"), gaps)
            yield site, CardRow("Inputs that differ", table, Place.details)


def _rows_by_site(findings: Findings, name: str) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    table = findings.table(name)
    if table is not None:
        for row in table.to_dict("records"):
            rows[row["environment"]].append(row)
    return rows


def _tested_row(result: Row) -> CardRow:
    """What one remedy did on patients of the site that it was not learnt from."""
    remedy = REMEDIES[result["remedy"]]
    effect = "No clear gain"
    if result["helps"]:
        effect = "Helps"
    elif result["hurts"]:
        effect = "Harms"
    value, low, high = (result[remedy.column + end] for end in ("", "_low", "_high"))
    change = f"{remedy.measure} {interval(value, low, high, remedy.form)}"
    return CardRow(f"{remedy.label}, tested", f"{effect}: {change}", Place.details)


def _cause_rows(cause: Row, inputs: Sequence[Row]) -> Iterator[CardRow]:
    """The largest cause of a site's drop in AUROC, and the inputs behind it."""
    # Where the patients are more alike, case mix cannot be told from a changed relation.
    is_unclear = cause["alike"]
    largest = cause["largest"]
    if is_unclear and largest != "charting":
        yield CardRow("Possible cause", _EITHER, Place.details)
    else:
        label = "Main cause" if cause[f"{largest}_low"] > 0 else "Possible cause"
        yield CardRow(label, _CAUSES[largest], Place.details)
    sparse = [names.feature(row["feature"]) for row in inputs if row["cause"] == "charting"]
    if sparse and cause["charting_low"] > 0:
        yield CardRow("Charted less often", ", ".join(sparse), Place.details)
    ratios = [
        [names.feature(row["feature"]), f"{row['odds_here']:.2f}", f"{row['odds_elsewhere']:.2f}"]
        for row in inputs
        if row["cause"] == "relation"
    ]
    if ratios and not is_unclear:
        table = SmallTable(("Input", "Here", "Others"), ratios)
        yield CardRow("Odds ratio per SD", table, Place.details)


def _widest_gaps(shifts: Sequence[Row]) -> list[list[str]]:
    """Table rows for the widest gaps in how often an input is charted, and then in its mean."""

    def coverage_gap(row: Row) -> float:
        return abs(row["coverage"] - row["coverage_rest"])

    by_coverage = [row for row in shifts if coverage_gap(row) >= COVERAGE_GAP]
    by_coverage.sort(key=coverage_gap, reverse=True)
    shifted = [row for row in shifts if abs(row["difference"]) >= MEAN_GAP]
    by_mean: dict[str, Row] = {}  # of a category, only one level
    for row in sorted(shifted, key=lambda row: -abs(row["difference"])):
        by_mean.setdefault(row["feature"].partition("=")[0], row)
    rows = [
        *map(_coverage_cells, by_coverage[:COVERAGES_SHOWN]),
        *map(_mean_cells, by_mean.values()),
    ]
    return rows[:INPUTS_SHOWN]


def _coverage_cells(row: Row) -> list[str]:
    shares = f"{row['coverage']:.0%}", f"{row['coverage_rest']:.0%}"
    return [f"{names.feature(row['feature'])} charted", *shares, ""]


def _mean_cells(row: Row) -> list[str]:
    form = ".2f" if abs(row["mean_rest"]) < 10 else ",.1f"
    if "=" in row["feature"]:  # a level of a category, whose mean is a share
        form = ".0%"
    means = number(row["mean"], form), number(row["mean_rest"], form)
    return [names.feature_with_unit(row["feature"]), *means, number(row["difference"], "+.1f")]


def remedy_figure(findings: Findings) -> Figure | None:
    """A forest plot for each remedy, of what it changed at each site."""
    table = findings.table("remedies")
    if table is None:
        return None
    is_clear = table["helps"].eq(True) | table["hurts"].eq(True)
    table = table.assign(name=table["environment"].map(printable), marked=is_clear)
    summaries: dict[str, dict[str, Any]] = {name: {} for name in REMEDIES}
    together = ""
    gain = findings.facts.get("correction_gain") or {}
    if pd.notna(gain.get("delta_brier_low")):
        ends = gain["delta_brier"], gain["delta_brier_low"], gain["delta_brier_high"]
        summaries["recalibrate"]["Together"] = ends
        change = interval(*ends, "+.4f")
        together = f" Over the corrected sites together, the Brier score changes by {change}."
    panels = []
    for remedy, title in PANEL_TITLES.items():
        column = REMEDIES[remedy].column
        rows = table[table["remedy"] == remedy].dropna(subset=f"{column}_low")
        if len(rows):
            rows = rows.nlargest(MOST_IN_A_FOREST, "stays")
            best_first = rows.sort_values(column, ascending=column == "delta_brier")
            rows = forest_rows(best_first, column)
            mark = "Shown to help or harm"
            panels += forest_panels(rows, title, 0, summaries[remedy], mark, width=vega.HALF)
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
    """For each site's card, the SVG of the parts of its drop in AUROC."""
    causes = _rows_by_site(findings, "causes")
    return {site: _cause_bars(cause) for site, (cause,) in causes.items()}


def _cause_bars(cause: Row) -> str:
    """Each part of the drop as a bar, with its interval."""
    parts = np.array(
        [[cause[name + end] for end in ("", "_low", "_high")] for name in CAUSES], float
    )
    low, high = min(np.nanmin(parts), 0), max(np.nanmax(parts), 0.01)
    pixels = (np.nan_to_num(parts) - low) / (high - low) * BAR_SPAN
    largest = {cause["largest"]}
    if cause["alike"] and "charting" not in largest:
        largest = {"case_mix", "relation"}
    bars = [
        (label, value, *ends.round(1).tolist(), name in largest)
        for (name, label), value, ends in zip(CAUSES.items(), parts[:, 0], pixels, strict=True)
    ]
    return render("causes.svg", bars=bars, zero=round(-low / (high - low) * BAR_SPAN, 1), vega=vega)


def remedy_table(findings: Findings) -> Table | None:
    rows = findings.table("remedies")
    if rows is None:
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


def cause_table(findings: Findings) -> Table | None:
    rows = findings.table("causes")
    if rows is None:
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


def transfer_figure(findings: Findings) -> Figure | None:
    table = findings.table("transfer")
    if table is None:
        return None
    sizes = findings.sites.set_index("environment")["stays"].dropna().sort_values(ascending=False)
    sites = list(sizes.index[:MOST_SITES])
    caption = (
        "Each row is a model trained at one site, and each column the site where it is tested, "
        "from the largest. On the diagonal it is tested on the site's own test stays. A pale row "
        "is a poor site to learn from, and a pale column a hard one to predict at."
    )
    if len(sizes) > len(sites):
        caption += f" The largest {len(sites)} sites are drawn."
    cells = table[table["trained_on"].isin(sites) & table["tested_on"].isin(sites)]
    panels = []
    if cells["auroc"].count():
        panels.append(_heat_map(cells.dropna(subset="auroc"), sites))
    curve = findings.table("transfer_curve")
    if curve is not None and len(curve) > 1:
        panels.append(_auroc_by_training_sites(curve))
    return Figure("transfer", "From one site to another", caption, panels)


def _heat_map(cells: pd.DataFrame, sites: list[str]) -> Panel:
    labels = [shortened(printable(name), 10) for name in sites]
    x = Axis(None, -0.5, len(sites) - 0.5)
    y, row_labels = labelled_rows(labels)
    is_numbered = len(sites) <= MOST_NUMBERED
    column, row = cells["tested_on"].map(sites.index), cells["trained_on"].map(sites.index)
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
        "scale": {"range": ["#f7fbff", vega.SKY if is_numbered else "#08306b"], "zero": False},
        "legend": {"title": "AUROC", "orient": "bottom", "format": ".2f"},
    }
    column_labels = pd.DataFrame({"column": range(len(sites)), "label": labels})
    upright = {"angle": 270, "align": "left", "dx": 5}
    layers = [
        marks("rect", cells, x=x("x"), x2="x2", y=y("y"), y2="y2", fill=shade, description="about"),
        marks("text", cells if is_numbered else cells[:0], x=x("column"), y=y("row"), text="text"),
        marks("text", column_labels, upright, x=x("column"), y={"value": 0}, text="label"),
        row_labels,
    ]
    return Panel(layers, vega.HALF, max(14 * len(sites), min(40 * len(sites), 280)))


def _auroc_by_training_sites(curve: pd.DataFrame) -> Panel:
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
