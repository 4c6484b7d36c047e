"""What a study adds to the cards and the first screen: remedies, causes and inputs that differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
QUESTION = "Does local data help?"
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
    if (table := findings.table("remedies")) is None:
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
    return Answer(QUESTION, headline, SmallTable(headings, rows))


def remedy_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    for name, remedies in _by_site(findings, "remedies").items():
        yield from ((name, row) for row in map(_tried, remedies) if row)
    inputs = _by_site(findings, "cause_features")
    narrow = findings.sites.query("verdict == 'narrow_scores'")["environment"].tolist()
    for name, (cause,) in _by_site(findings, "causes").items():
        is_unclear = cause.get("alike", name in narrow)
        yield from ((name, row) for row in _causes(cause, inputs[name], is_unclear))
    missing = findings.sites.set_index("environment")["missing_features"].map(words.listed)
    for name, shift in _by_site(findings, "feature_shift").items():
        if rows := _differences([r for r in shift if r["feature"] not in missing.get(name, ())]):
            table = SmallTable(("Input", "Here", "Others", "Gap, SD"), rows)
            yield name, CardRow("Inputs that differ", table, Place.details)


def _by_site(findings: Findings, name: str) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    if (table := findings.table(name)) is not None:
        for row in table.to_dict("records"):
            rows[row["environment"]].append(row)
    return rows


def _tried(row: Row) -> CardRow | None:
    """What one remedy did on patients of the site that it was not learnt from."""
    label, measure, name, form = {
        "retrain": ("Retraining, tested", "AUROC", "delta_auroc", "+.3f"),
        "recalibrate": ("Correction, tested", "Brier score", "delta_brier", "+.4f"),
    }[row["remedy"]]
    if pd.isna(row[f"{name}_low"]):
        return None
    effect = "Helps" if row["helps"] else "Harms" if row["hurts"] else "No clear gain"
    change = interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)
    return CardRow(label, f"{effect}: {measure} {change}", Place.details)


def _causes(cause: Row, inputs: Sequence[Row], is_unclear: bool) -> Iterator[CardRow]:
    """`is_unclear` says that case mix cannot be told from a changed relation."""
    largest = cause["largest"]
    label = "Main cause" if cause[f"{largest}_low"] > 0 else "Possible cause"
    if is_unclear and largest != "charting":
        yield CardRow("Possible cause", _EITHER, Place.details)
    else:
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


def _differences(shift: Sequence[Row]) -> list[list[str]]:
    """The widest gaps in how often an input is charted, and then those in its mean."""

    def gap(row: Row) -> float:
        return abs(row["coverage"] - row["coverage_rest"])

    charted = sorted((row for row in shift if gap(row) >= COVERAGE_GAP), key=gap, reverse=True)
    shifted = [row for row in shift if abs(row["difference"]) >= MEAN_GAP]
    widest: dict[str, Row] = {}  # of a category, only one level
    for row in sorted(shifted, key=lambda row: -abs(row["difference"])):
        widest.setdefault(row["feature"].partition("=")[0], row)
    return [*map(_coverage, charted[:COVERAGES_SHOWN]), *map(_mean, widest.values())][:INPUTS_SHOWN]


def _coverage(row: Row) -> list[str]:
    shares = f"{row['coverage']:.0%}", f"{row['coverage_rest']:.0%}"
    return [f"{names.feature(row['feature'])} charted", *shares, ""]


def _mean(row: Row) -> list[str]:
    form = ".0%" if "=" in row["feature"] else ".2f" if abs(row["mean_rest"]) < 10 else ",.1f"
    means = number(row["mean"], form), number(row["mean_rest"], form)
    return [names.feature_with_unit(row["feature"]), *means, number(row["difference"], "+.1f")]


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
