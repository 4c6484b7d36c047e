"""The paper's tables, and the attrition. On eICU the published figures stand beside this run's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing.exhibits import Column, Table
from ood_icu.drawing.words import (
    FEATURE_SPLITS,
    ROLES,
    SCENARIO_NAMES,
    SCENARIOS,
    SPLITS,
    capitalised,
)
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings

#: What Spathis and Hyland (ML4H 2022, arXiv:2205.13398) published for eICU comes first.
#: AUROC and its 95% interval, by model, sampling and scenario: Tables 1 and 2.
PUBLISHED_AUROC = {
    ("large", "imbalanced"): {
        "erm": (0.71, 0.63, 0.79),
        "merged": (0.72, 0.64, 0.79),
        "ermid": (0.71, 0.64, 0.78),
    },
    ("large", "resampled"): {
        "erm": (0.68, 0.60, 0.76),
        "merged": (0.69, 0.61, 0.77),
        "ermid": (0.67, 0.59, 0.74),
    },
    ("small", "resampled"): {
        "erm": (0.73, 0.66, 0.80),
        "merged": (0.72, 0.64, 0.79),
        "ermid": (0.70, 0.63, 0.78),
    },
}
#: AUROC's mean and standard deviation over seeds: Section 3.1.
PUBLISHED_SEEDS = {"erm": (0.62, 0.01), "merged": (0.61, 0.04), "ermid": (0.58, 0.05)}
#: Appendix D.3 gives numbers for one of its test sets.
PUBLISHED_D3 = {
    "oldest_deciles": "ERMID below ERM and ERMMerged",
    "youngest_decile": "Much as for the oldest",
    "young_women": "ERM 0.81 (0.77 to 0.85), ERMMerged 0.81 (0.77 to 0.86), "
    "ERMID 0.82 (0.78 to 0.86)",
    "old_women": "No sign of a shift",
}
#: Table Suppl. 4: the mean and standard deviation over hospitals, and Appendix A.1's counts.
SPLIT_COLUMNS = "role sites stays stays_sd age age_sd male_share male_share_sd"
PUBLISHED_SPLIT = (
    ("Training", 104, 261.07, 244.06, 64.17, 3.03, 0.54, 0.05),
    ("Validation", 8, 153.62, 99.22, 66.01, 1.38, 0.54, 0.08),
    ("Test", 12, 180.91, 114.43, 65.27, 4.01, 0.55, 0.04),
)
ENDS = ("", "_low", "_high")
SCENARIO = Column("scenario", "Scenario", names=SCENARIO_NAMES)
MEANS = "AUROC as the mean over seeds, with its 95% interval"


def caveat(findings: Findings) -> str:
    """What a caption adds where published figures stand beside this run's."""
    if not findings.beside_paper:
        return ""
    if findings.simulated:
        return " Ours are from simulated data, so the published figures are no check on them."
    return " Published figures are from Spathis and Hyland (2022)."


def defined(rows: pd.DataFrame) -> str:
    """What each scenario among these rows is."""
    terms = [SCENARIOS[name] for name in SCENARIOS if name in set(rows["scenario"])]
    said = [f"{term.label} {term.meaning}" for term in terms]
    if (rows["sampling"] == "resampled").any():
        said.append("A resampled training set is cut to the number of local stays.")
    if (rows["sampling"] == "imbalanced").any():
        said.append("An imbalanced training set is whole.")
    return " ".join([*said, "Local stays are the test sites' own, less those that are tested."])


def tested_on(rows: pd.DataFrame, findings: Findings) -> str:
    """Whose stays each split of these rows tests."""
    said = []
    for row in rows.drop_duplicates("split").to_dict("records"):
        sites = listing(findings.facts["splits"][row["split"]]["test"], 12)
        split = (
            f"{SPLITS[row['split']]} split tests" if rows["split"].nunique() > 1 else "Tested on"
        )
        counts = f"{row['test_stays']:,.0f} stays with {row['test_events']:,.0f} events"
        said.append(f"{split} {counts}, from these sites: {sites}.")
    return " ".join(said)


def selection_remark(findings: Findings) -> str:
    if not (findings.beside_paper and "appendix_a1" in findings.site_splits):
        return ""
    return (
        " On the real eICU, expect Appendix A.1's split to score above the published 0.71. The "
        "paper chose those hospitals for doing badly on the very stays that it then tested on, "
        "which selects bad luck; here their test stays are drawn anew."
    )


def table1(findings: Findings) -> Table | None:
    if (rows := _plain(findings, findings.site_splits)) is None:
        return None
    model = _prefer("large", rows["model"])
    paper = {sampling: ("large", sampling) for sampling in ("imbalanced", "resampled")}
    other = " They are for the large model." * (findings.beside_paper and model != "large")
    return Table(
        "table1",
        "Table 1. Impact of resampling",
        f"{MEANS}, for the {model} model. {tested_on(rows, findings)} {defined(rows)}"
        f"{caveat(findings)}{other}"
        f"{selection_remark(findings)}",
        *_side_by_side(findings, rows[rows["model"] == model], "sampling", paper),
    )


def table2(findings: Findings) -> Table | None:
    rows = _plain(findings, findings.site_splits)
    if rows is None or rows["model"].nunique() < 2:
        return None
    sampling = _prefer("resampled", rows["sampling"])
    paper = {model: (model, sampling) for model in ("small", "large")}
    return Table(
        "table2",
        "Table 2. Impact of the model's size",
        f"{MEANS}, on {sampling} training sets. {tested_on(rows, findings)} {defined(rows)}"
        f"{caveat(findings)}",
        *_side_by_side(findings, rows[rows["sampling"] == sampling], "model", paper),
    )


def seed_runs(findings: Findings) -> Table | None:
    means = _plain(findings, findings.site_splits)
    runs = _plain(findings, findings.site_splits, "scenarios")
    if means is None or runs is None or runs["seed"].nunique() < 2:
        return None
    keys = ["split", "model", "sampling", "scenario"]
    each = runs.pivot(index=keys, columns="seed", values="auroc")
    rows = means.join(each.add_prefix("seed_"), on=keys)
    unknown = ""
    if findings.beside_paper:
        figures = [PUBLISHED_SEEDS.get(name, (np.nan, np.nan)) for name in rows["scenario"]]
        rows[["published", "published_sd"]] = figures
        unknown = " The paper does not say which model and sampling its seed runs used."
    return Table(
        "seed_runs",
        "The seed runs",
        "AUROC when only the training seed changes, as mean and standard deviation. That spread "
        f"leaves out the luck of the test stays.{caveat(findings)}{unknown}",
        rows,
        [
            *_split_column(rows),
            Column("model", "Model"),
            Column("sampling", "Sampling"),
            SCENARIO,
            Column("auroc", "AUROC", ".3f", sd="auroc_sd"),
            *(Column(f"seed_{seed}", f"Seed {seed}", ".3f") for seed in each),
            Column("published", "Published", ".2f", sd="published_sd"),
        ],
    )


def appendix_d3(findings: Findings) -> Table | None:
    if (rows := _plain(findings, list(FEATURE_SPLITS))) is None:
        return None
    wide = _widen(rows, ["split", "test_stays", "test_events"], "scenario")
    if findings.beside_paper:
        wide["published"] = wide["split"].map(PUBLISHED_D3)
    return Table(
        "appendix_d3",
        "Appendix D.3. Test sets cut by age and gender",
        f"{MEANS}, for the {rows['model'].iloc[0]} model on resampled training sets. ERMID would "
        f"lead if these patients were out of distribution.{caveat(findings)}",
        wide,
        [
            Column("split", "Test set", names=FEATURE_SPLITS),
            Column("test_stays", "Stays", ",.0f"),
            Column("test_events", "Events", ",.0f"),
            *(_auroc(name, SCENARIO_NAMES[name]) for name in rows["scenario"].unique()),
            Column("published", "Published"),
        ],
    )


def _side_by_side(
    findings: Findings, rows: pd.DataFrame, across: str, paper: Mapping[str, tuple[str, str]]
) -> tuple[pd.DataFrame, list[Column]]:
    """A column for each value of `across`, and after it that of the paper's like setting."""
    wide = _widen(rows, ["split", "scenario"], across)
    columns = [*_split_column(wide), SCENARIO]
    for name in rows[across].unique():
        columns.append(_auroc(name, capitalised(name)))
        if findings.beside_paper and (figures := PUBLISHED_AUROC.get(paper.get(name, ("", "")))):
            known = [figures.get(scenario, (np.nan,) * 3) for scenario in wide["scenario"]]
            wide[[f"published_{name}{end}" for end in ENDS]] = known
            columns.append(_auroc(f"published_{name}", f"Published, {name}"))
    return wide, columns


def _widen(rows: pd.DataFrame, keys: list[str], across: str) -> pd.DataFrame:
    wide = rows[keys].drop_duplicates(ignore_index=True)
    for name, part in rows.groupby(across, sort=False):
        figures = part.set_index(keys)[[f"auroc{end}" for end in ENDS]]
        wide = wide.join(figures.set_axis([f"{name}{end}" for end in ENDS], axis=1), on=keys)
    return wide


def _plain(
    findings: Findings, splits: list[str], table: str = "comparisons"
) -> pd.DataFrame | None:
    """The paper trains with ERM's objective alone."""
    rows = findings.scenarios(splits, table)
    return None if rows is None or (rows := rows[rows["algorithm"] == "erm"]).empty else rows


def _prefer(wanted: str, choices: pd.Series) -> str:
    return wanted if wanted in set(choices) else choices.iloc[0]


def _auroc(key: str, label: str) -> Column:
    return Column(key, label, ".2f", ends=key)


def _split_column(rows: pd.DataFrame) -> list[Column]:
    return [Column("split", "Split", names=SPLITS)] * (set(rows["split"]) != {"loho"})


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
        paper = pd.DataFrame(PUBLISHED_SPLIT, columns=SPLIT_COLUMNS.split())
        rows = pd.concat([rows, paper.assign(split="published")], ignore_index=True)
    names = SPLITS | {"published": "Published"}
    return Table(
        "table_suppl4",
        "Table Suppl. 4. The sites of each split",
        f"Means and standard deviations over sites.{caveat(findings)}",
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
