"""The paper's experiments with scenarios: Tables 1 and 2, the seed runs, and Appendix D.3.

On eICU the published figures stand beside this run's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing.exhibits import Column, Table
from ood_icu.drawing.words import FEATURE_SPLITS, SCENARIO_NAMES, SPLITS, capitalised
from ood_icu.questions.findings import Findings
from ood_icu.reporting.scenarios import definitions, tested_on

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
ENDS = ("", "_low", "_high")
SCENARIO = Column("scenario", "Scenario", names=SCENARIO_NAMES)
MEANS = "AUROC as the mean over seeds, with its 95% interval"


def caveat(findings: Findings) -> str:
    """What a caption adds where published figures stand beside this run's."""
    if not findings.matches_paper:
        return ""
    if findings.simulated:
        return " Ours are from simulated data, so the published figures are no check on them."
    return " Published figures are from Spathis and Hyland (2022)."


def table1(findings: Findings) -> Table | None:
    rows = _erm_rows(findings, findings.site_splits)
    if rows is None:
        return None
    model = _prefer("large", rows["model"])
    caption = f"{MEANS}, for the {model} model. {tested_on(rows, findings)} {definitions(rows)}"
    caption += caveat(findings)
    if findings.matches_paper and model != "large":
        caption += " They are for the large model."
    if findings.matches_paper and "appendix_a1" in findings.site_splits:
        caption += (
            " On the real eICU, expect Appendix A.1's split to score above the published 0.71. The "
            "paper chose those hospitals for doing badly on the very stays that it then tested on, "
            "which selects bad luck; here their test stays are drawn anew."
        )
    published = {name: PUBLISHED_AUROC.get(("large", name)) for name in rows["sampling"]}
    data, columns = _side_by_side(findings, rows[rows["model"] == model], "sampling", published)
    return Table("table1", "Table 1. Impact of resampling", caption, data, columns)


def table2(findings: Findings) -> Table | None:
    rows = _erm_rows(findings, findings.site_splits)
    if rows is None or rows["model"].nunique() < 2:
        return None
    sampling = _prefer("resampled", rows["sampling"])
    caption = f"{MEANS}, on {sampling} training sets. {tested_on(rows, findings)} "
    caption += definitions(rows) + caveat(findings)
    published = {name: PUBLISHED_AUROC.get((name, sampling)) for name in rows["model"]}
    data, columns = _side_by_side(findings, rows[rows["sampling"] == sampling], "model", published)
    return Table("table2", "Table 2. Impact of the model's size", caption, data, columns)


def seed_runs(findings: Findings) -> Table | None:
    means = _erm_rows(findings, findings.site_splits)
    runs = _erm_rows(findings, findings.site_splits, "scenarios")
    if means is None or runs is None or runs["seed"].nunique() < 2:
        return None
    keys = ["split", "model", "sampling", "scenario"]
    by_seed = runs.pivot(index=keys, columns="seed", values="auroc")
    rows = means.join(by_seed.add_prefix("seed_"), on=keys)
    remark = ""
    if findings.matches_paper:
        figures = [PUBLISHED_SEEDS.get(name, (np.nan, np.nan)) for name in rows["scenario"]]
        rows[["published", "published_sd"]] = figures
        remark = " The paper does not say which model and sampling its seed runs used."
    return Table(
        "seed_runs",
        "The seed runs",
        "AUROC when only the training seed changes, as mean and standard deviation. That spread "
        f"leaves out the luck of the test stays.{caveat(findings)}{remark}",
        rows,
        [
            *split_column(rows),
            Column("model", "Model"),
            Column("sampling", "Sampling"),
            SCENARIO,
            Column("auroc", "AUROC", ".3f", sd="auroc_sd"),
            *(Column(f"seed_{seed}", f"Seed {seed}", ".3f") for seed in by_seed),
            Column("published", "Published", ".2f", sd="published_sd"),
        ],
    )


def appendix_d3(findings: Findings) -> Table | None:
    rows = _erm_rows(findings, list(FEATURE_SPLITS))
    if rows is None:
        return None
    wide = _widen(rows, ["split", "test_stays", "test_events"], "scenario")
    if findings.matches_paper:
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
            *(_auroc_column(name, SCENARIO_NAMES[name]) for name in rows["scenario"].unique()),
            Column("published", "Published"),
        ],
    )


def _side_by_side(
    findings: Findings, rows: pd.DataFrame, across: str, published: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[Column]]:
    """A table's data and columns: an AUROC for each value of `across`, then the published one."""
    wide = _widen(rows, ["split", "scenario"], across)
    columns = [*split_column(wide), SCENARIO]
    for name in rows[across].unique():
        columns.append(_auroc_column(name, capitalised(name)))
        if findings.matches_paper and published[name]:
            figures = [published[name].get(key, (np.nan,) * 3) for key in wide["scenario"]]
            wide[[f"published_{name}{end}" for end in ENDS]] = figures
            columns.append(_auroc_column(f"published_{name}", f"Published, {name}"))
    return wide, columns


def _widen(rows: pd.DataFrame, keys: list[str], across: str) -> pd.DataFrame:
    """A row for each of `keys`, with an AUROC and its interval for each value of `across`."""
    wide = rows[keys].drop_duplicates(ignore_index=True)
    for name, part in rows.groupby(across, sort=False):
        figures = part.set_index(keys)[[f"auroc{end}" for end in ENDS]]
        wide = wide.join(figures.set_axis([f"{name}{end}" for end in ENDS], axis=1), on=keys)
    return wide


def _erm_rows(
    findings: Findings, splits: list[str], table: str = "comparisons"
) -> pd.DataFrame | None:
    """The rows of these splits that were trained with ERM's objective, as all the paper's were."""
    rows = findings.scenarios(splits, table)
    if rows is None or not (rows["algorithm"] == "erm").any():
        return None
    return rows[rows["algorithm"] == "erm"]


def _prefer(wanted: str, choices: pd.Series) -> str:
    return wanted if wanted in set(choices) else choices.iloc[0]


def _auroc_column(key: str, label: str) -> Column:
    return Column(key, label, ".2f", ends=key)


def split_column(rows: pd.DataFrame) -> list[Column]:
    """The column that names each row's split, unless all rows are of the ranking's own."""
    if set(rows["split"]) == {"loho"}:
        return []
    return [Column("split", "Split", names=SPLITS | {"published": "Published"})]
