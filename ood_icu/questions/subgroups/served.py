"""Which groups the model serves worse, in words, a figure and a table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.errors import listing
from ood_icu.questions.cells import FIGURE_COLUMNS, count_columns
from ood_icu.reporting import vega, words
from ood_icu.reporting.charts import NAMED, forest_panel, forest_rows
from ood_icu.reporting.exhibits import WHERE, Column, Figure, Q, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import Conclusion, counted, printable

#: Each column's title, the stem of its interval's columns, and the value that is right.
MEASURES = {"auroc": ("AUROC", "auroc", None), "oe_ratio": ("Observed over predicted", "oe", 1)}
MOST_SAID = 4


def of_subgroups(findings: Findings) -> Conclusion | None:
    if (table := findings.table("subgroups")) is None:
        return None
    flagged = table.dropna(subset="flag").sort_values("q_value", kind="stable")
    overall, local = flagged[flagged["overall"]], flagged[~flagged["overall"]]
    if len(findings.sites) == 1:  # a group is then flagged twice, or as the one kind of row
        overall, local = flagged.drop_duplicates(["by", "group"]), flagged[:0]
    parts = [about_group(row, findings) for row in overall.to_dict("records")[:3]]
    for row in local.to_dict("records")[: MOST_SAID - len(parts)]:
        parts.append(f"at {words.places([row['environment']], 1)}, {about_group(row, findings)}")
    if more := len(overall) + len(local) - len(parts):
        parts.append(f"{more} more {'are' if more > 1 else 'is'} under Subgroups")
    if len(rows := overall if len(overall) else local):
        names = dict.fromkeys(map(group_name, rows["by"], rows["group"]))
        where = "" if len(overall) else f" at {words.places(local['environment'].unique(), 3)}"
        return Conclusion(f"It does worse for {listing(names, 3)}{where}", "; ".join(parts))
    by = words.joined([words.printable(name) for name in table["by"].unique()])
    lacking = _lacking(table, findings)
    if table["q_value"].isna().all():
        return Conclusion("There are too few events to tell", f"no group by {by} could be tested")
    return Conclusion(
        "No group was shown to do worse",
        f"groups by {by} were each compared with the other patients of the same site"
        + (f", less {lacking} whose group is unknown or too small to show" if lacking else ""),
    )


def about_group(row: Mapping[Any, Any], findings: Findings) -> str:
    """Of a flagged row."""
    name = f"patients with {group_name(row['by'], row['group'])}"
    where = "over all sites, " * (row["overall"] and len(findings.sites) > 1)
    if row["flag"] == "worse_discrimination":
        aurocs = f"AUROC {row['auroc']:.2f}, against {row['auroc_of_rest']:.2f} for the others"
        return f"{where}it ranks {name} worse ({aurocs})"
    way = "understates" if row["flag"] == "underpredicts" else "overstates"
    said = f"{where}it {way} the risk of {name}"
    if pd.isna(row["expected_events"]) or findings.row == "row":
        return (
            f"{said}: at the same score, their odds are {row['odds_ratio']:.2f} times the others'"
        )
    return f"{said} ({words.predicted(row['expected_events'], row['events'], findings.outcome)})"


def group_name(by: str, group: str) -> str:
    return printable(f"{by.replace('_', ' ')} {group}")


def group_forests(findings: Findings) -> Figure | None:
    if (table := findings.table("subgroups")) is None:
        return None
    rows = table[table["overall"] & ~table["withheld"]].head(NAMED)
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
            forest_panel(
                forest_rows(rows, name, stem), title, right, {}, "Flagged", right == 1, vega.HALF
            )
            for name, (title, stem, right) in MEASURES.items()
            if rows[name].notna().any()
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
