"""Which groups the model serves worse: the answer, the cards' rows, a figure and a table."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import forest_panels, forest_rows
from ood_icu.drawing.exhibits import WHERE, Column, Figure, Q, Table
from ood_icu.drawing.words import counted, printable
from ood_icu.questions.cells import FIGURE_COLUMNS, count_columns, flagged_at_sites
from ood_icu.questions.findings import Findings

#: Each column's title, the stem of its interval's columns, and the value that is right.
MEASURES = {"auroc": ("AUROC", "auroc", None), "oe_ratio": ("Observed over predicted", "oe", 1)}
QUESTION = "Does it do worse for some patients?"


def subgroups_answer(findings: Findings) -> Answer | None:
    if (table := findings.table_by_site("subgroups")) is None:
        return None
    if findings.is_one_site:  # a group may be flagged as either kind of row
        table = findings.tables["subgroups"].assign(where=findings.sites["name"].iloc[0])
    if table["q_value"].isna().all():
        return Answer(QUESTION, "There are too few events to tell.")
    flagged = table.dropna(subset="flag").drop_duplicates(["where", "by", "group"])
    if flagged.empty:
        return Answer(QUESTION, "No group was shown to do worse.")
    flagged = flagged.sort_values(["overall", "q_value"], ascending=[False, True])
    rows = [
        [row["where"], group_name(row["by"], row["group"]), _problem(row, findings)]
        for row in flagged.to_dict("records")
    ]
    headline = f"Yes, at {counted(flagged['where'].nunique(), 'site')}."
    if findings.is_one_site or flagged["overall"].any():
        headline = "Yes." if findings.is_one_site else "Yes, over all sites."
    return Answer(QUESTION, headline, SmallTable(("Site", "Patients", "What is wrong"), rows))


def group_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    for name, row in flagged_at_sites(findings, "subgroups", "flag"):
        label = words.capitalised(group_name(row["by"], row["group"]))
        yield name, CardRow(label, _problem(row, findings), Place.problem)


def _problem(row: Mapping[Any, Any], findings: Findings) -> str:
    """How a flagged group fares, against the other patients of the same site."""
    if row["flag"] == "worse_discrimination":
        return f"Ranked worse: AUROC {row['auroc']:.2f}, against {row['auroc_of_rest']:.2f}"
    said = "Risk understated" if row["flag"] == "underpredicts" else "Risk overstated"
    if pd.isna(row["expected_events"]) or findings.row != "stay":
        return f"{said}: at the same score, {row['odds_ratio']:.2f} times the others' odds"
    return f"{said}: {words.predicted(row['expected_events'], row['events'], findings.outcome)}"


def group_name(by: str, group: str) -> str:
    return printable(f"{by.replace('_', ' ')} {group}")


def group_forests(findings: Findings) -> Figure | None:
    if (table := findings.table("subgroups")) is None:
        return None
    rows = table[table["overall"] & ~table["withheld"]]
    rows = rows.assign(
        name=[*map(group_name, rows["by"], rows["group"])], marked=rows["flag"].notna()
    )
    return Figure(
        "subgroups",
        "The model in each group",
        "Over all sites, with 95% intervals. AUROC compares patients of the same group and site. "
        "It is lower in a group whose patients are alike, which is no fault of the model's. So a "
        "group is flagged only if the same score means something else for it than for the other "
        f"patients of the same site.{_caveat(table, findings)}",
        [
            panel
            for name, (title, stem, right) in MEASURES.items()
            if rows[name].notna().any()
            for panel in forest_panels(
                forest_rows(rows, name, stem), title, right, {}, "Flagged", right == 1, vega.HALF
            )
        ],
    )


def group_table(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("subgroups")) is None:
        return None
    rows = rows[rows["overall"] | rows["flag"].notna()]
    return Table(
        "subgroups",
        "The groups",
        "Over all sites, and wherever a group is flagged at one; subgroups.csv has every site's. "
        "The odds ratio is that of the outcome against other patients with the same score at the "
        f"same site, and 1 is right.{_caveat(rows, findings)}",
        rows.assign(label=[*map(group_name, rows["by"], rows["group"])]),
        [
            WHERE,
            Column("label", "Group"),
            Column("flag", "Flag", names=words.VERDICTS),
            *count_columns(findings),
            *FIGURE_COLUMNS,
            Column("odds_ratio", "Odds ratio", ".2f", ends="odds_ratio"),
            Q,
        ],
        pinned=2,
        folded=True,
    )


def _lacking(table: pd.DataFrame, findings: Findings) -> str:
    """The stays that the rows over all sites lack, as in "40 stays by age"."""
    counts = table[table["overall"]].groupby("by", sort=False).first().get("unlisted_stays", {})
    return words.joined(
        [
            f"{counted(n, findings.row)} by {words.printable(str(by))}"
            for by, n in counts.items()
            if n
        ]
    )


def _caveat(table: pd.DataFrame, findings: Findings) -> str:
    why = "whose group is not known, or is too small to show"
    lacking = _lacking(table, findings)
    return f" The figures over all sites lack {lacking}, {why}." if lacking else ""
