"""Where the stays came from, and what the sites of each split are like."""

from typing import Any

import pandas as pd

from ood_icu.reporting import published
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table
from ood_icu.reporting.words import ROLES, SPLITS


def attrition(findings: Findings) -> Table | None:
    if (steps := findings.table("attrition")) is None:
        return None
    several_units = steps["unit"].nunique() > 1
    return Table(
        "attrition",
        "Attrition",
        "What each rule removed, in the order in which they were applied.",
        steps.assign(note=steps["note"].where(steps["note"] != "")),
        [
            Column("step", "Rule"),
            *[Column("unit", "Counts")] * several_units,
            Column("dropped", "Dropped", ",.0f"),
            Column("left", "Left", ",.0f"),
            Column("note", "Note"),
        ],
    )


def left_out(findings: Findings) -> Table | None:
    if (sites := findings.table("left_out")) is None:
        return None
    return Table(
        "left_out",
        "Rows left out",
        "Each site's rows that could not be judged. Where the share is large, its figures may "
        "describe only its better-recorded patients.",
        sites.sort_values("share", ascending=False, kind="stable"),
        [
            Column("environment", "Site"),
            Column("rows", "Rows", ",.0f"),
            Column("trained_on", "Trained the model", ",.0f"),
            Column("no_score", "No score", ",.0f"),
            Column("no_label", "No label", ",.0f"),
            Column("share", "Share left out", ".1%"),
        ],
        sortable=True,
    )


def split_characteristics(findings: Findings) -> Table | None:
    if (traits := findings.traits) is None or not findings.site_splits:
        return None
    rows = pd.DataFrame(
        {"split": split, "role": label} | _describe(traits.loc[names])
        for split in findings.site_splits
        for role, label in ROLES.items()
        if (names := findings.facts["splits"][split][role])
    )
    if findings.beside_paper:
        paper = pd.DataFrame(published.SPLIT, columns=published.SPLIT_COLUMNS.split())
        rows = pd.concat([rows, paper.assign(split="published")], ignore_index=True)
    names = SPLITS | {"published": "Published"}
    return Table(
        "table_suppl4",
        "Table Suppl. 4. The sites of each split",
        f"Means and standard deviations over sites.{published.caveat(findings)}",
        rows,
        [
            *[Column("split", "Split", names=names)] * (set(rows["split"]) != {"loho"}),
            Column("role", "Role"),
            Column("sites", "Sites", ",.0f"),
            Column("stays", "Stays per site", ",.0f", sd="stays_sd"),
            Column("age", "Age", ".1f", sd="age_sd"),
            Column("male_share", "Share of men", ".2f", sd="male_share_sd"),
            Column("regions", "Regions"),
        ],
    )


def _describe(sites: pd.DataFrame) -> dict[str, Any]:
    row: dict[str, Any] = {"sites": len(sites)}
    for name, values in sites.filter(["stays", "age", "male_share"]).items():
        row |= {str(name): values.mean(), f"{name}_sd": values.std()}
    if "region" in sites:
        counts = sites["region"].astype("str").fillna("Missing").value_counts()
        row["regions"] = ", ".join(f"{region} {count}" for region, count in counts.items())
    return row
