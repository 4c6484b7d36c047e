"""Which model is better: the answer, the cards' rows, a figure and a table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import MOST_IN_A_FOREST, forest_panels, forest_rows
from ood_icu.drawing.exhibits import WHERE, Column, Figure, Q, Table
from ood_icu.drawing.vega import Panel
from ood_icu.drawing.words import printable, shortened
from ood_icu.questions.findings import Findings

QUESTION = "Which model is better?"


def rivals_answer(findings: Findings) -> Answer | None:
    if (table := findings.table("rivals")) is None:
        return None
    overall = table[table["overall"]].dropna(subset="delta_auroc")
    if overall.empty:
        return Answer(QUESTION, "No site has enough events to compare them.")
    headline = "No model clearly ranks patients best."
    if (overall["better"] == "first").all():
        headline = f"{findings.model} ranks patients best."
    elif (overall["better"] == "rival").any():
        headline = f"A rival ranks patients better than {findings.model}."
    rows = []
    for row in overall.to_dict("records"):
        sites = table[~table["overall"] & (table["rival"] == row["rival"])]
        oe = row.get("rival_oe", np.nan)
        rows.append(
            [
                row["rival"],
                f"{_verdict(row, findings)}: {_rivals_gain(row)}",
                f"{(sites['better'] == 'rival').sum():,}",
                words.MISSING if pd.isna(oe) else words.per_hundred(oe),
            ]
        )
    events = f"{findings.outcome.event.capitalize()}s per 100 that it predicts"
    headings = "Rival", f"AUROC against {findings.model}", "Sites where it is better", events
    return Answer(QUESTION, headline, SmallTable(headings, rows))


def rival_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    for row in findings.site_rows("rivals", "delta_auroc"):
        said = f"{_verdict(row, findings)}: AUROC {row['rival_auroc']:.2f}"
        place = Place.shown if row["better"] == "rival" else Place.details
        yield row["environment"], CardRow(f"Rival {row['rival']}", said, place)


def _verdict(row: Mapping[Any, Any], findings: Findings) -> str:
    """Of the rival. A difference that is beyond chance and within the tolerance is slight."""
    if pd.isna(row["better"]):
        return "No clear difference"
    is_large = abs(row["delta_auroc"]) > findings.summary["tolerance"]["auroc"]
    side = "better" if row["better"] == "rival" else "worse"
    return f"{'Clearly' if is_large else 'Slightly'} {side}"


def _rivals_gain(row: Mapping[Any, Any]) -> str:
    ends = -row["delta_auroc"], -row["delta_auroc_high"], -row["delta_auroc_low"]
    return words.interval(*ends, "+.3f")


def rival_forests(findings: Findings, titles: Mapping[str, str]) -> Figure | None:
    if (table := findings.table("rivals")) is None:
        return None
    return Figure(
        "rivals",
        f"{findings.model} against its rivals",
        f"Each figure of {findings.model} less the rival's, on the same patients, with 95% "
        "intervals. To the right is better for AUROC and net benefit, and to the left for the "
        "Brier score. A site's difference in AUROC is marked only after allowing for their number.",
        [
            panel
            for rival, rows in table.groupby("rival", sort=False)
            for column, title in titles.items()
            if column in rows and rows[column].notna().any()
            for panel in _differences(
                rows, column, f"{title}, less {shortened(printable(str(rival)), 16)}'s"
            )
        ],
    )


def _differences(rows: pd.DataFrame, column: str, title: str) -> list[Panel]:
    rows = rows.assign(
        name=rows["environment"].map(printable),
        marked=rows["better"].notna() & (column == "delta_auroc"),
        width=rows[f"{column}_high"] - rows[f"{column}_low"],
    )
    sites = rows[~rows["overall"]].dropna(subset="delta_auroc")
    sites = sites.nsmallest(MOST_IN_A_FOREST, "width").sort_values("delta_auroc")
    _, _, *pooled = forest_rows(rows[rows["overall"]], column).iloc[0]
    summary = {"All sites": (pooled[0], pooled[1], pooled[2])}
    return forest_panels(forest_rows(sites, column), title, 0, summary, "Beyond chance")


def rival_table(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("rivals")) is None:
        return None
    return Table(
        "rivals",
        "The differences",
        f"{findings.model} less the rival, with 95% intervals. Over all sites it is the mean of "
        "random effects. A site with too few events is left out.",
        rows.dropna(subset="delta_auroc"),
        [
            WHERE,
            Column("rival", "Rival"),
            Column("delta_auroc", "AUROC", "+.3f", ends="delta_auroc"),
            Q,
            Column("better", "Better", names={"first": findings.model, "rival": "the rival"}),
            Column("rival_oe", "The rival's O/E", ".2f"),
            Column("delta_brier", "Brier", "+.4f", ends="delta_brier"),
            Column("delta_net_benefit", "Net benefit", "+.3f", ends="delta_net_benefit"),
        ],
        sortable=True,
        pinned=2,
        folded=True,
    )
