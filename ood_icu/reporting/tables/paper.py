"""The paper's tables of AUROC, from this run. On eICU the published figures stand beside them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ood_icu.reporting import published
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table
from ood_icu.reporting.words import FEATURE_SPLITS, SCENARIO_NAMES, SPLITS, capitalised

ENDS = ("", "_low", "_high")
SCENARIO = Column("scenario", "Scenario", names=SCENARIO_NAMES)
MEANS = "AUROC as the mean over seeds, with its 95% interval"


def table1(findings: Findings) -> Table | None:
    if (rows := _plain(findings, findings.site_splits)) is None:
        return None
    model = _prefer("large", rows["model"])
    paper = {sampling: ("large", sampling) for sampling in ("imbalanced", "resampled")}
    other = " They are for the large model." * (findings.beside_paper and model != "large")
    return Table(
        "table1",
        "Table 1. Impact of resampling",
        f"{MEANS}, for the {model} model. Imbalanced models train on all the stays they may; "
        f"resampled ones on as many as ERMID has.{published.caveat(findings)}{other}"
        f"{published.selection_remark(findings)}",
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
        f"{MEANS}, on {sampling} training sets.{published.caveat(findings)}",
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
        figures = [published.SEED_RUNS.get(name, (np.nan, np.nan)) for name in rows["scenario"]]
        rows[["published", "published_sd"]] = figures
        unknown = " The paper does not say which model and sampling its seed runs used."
    return Table(
        "seed_runs",
        "The seed runs",
        "AUROC when only the training seed changes, as mean and standard deviation. That spread "
        f"leaves out the luck of the test stays.{published.caveat(findings)}{unknown}",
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
        wide["published"] = wide["split"].map(published.FEATURE_SPLITS)
    return Table(
        "appendix_d3",
        "Appendix D.3. Test sets cut by age and gender",
        f"{MEANS}, for the {rows['model'].iloc[0]} model on resampled training sets. ERMID would "
        f"lead if these patients were out of distribution.{published.caveat(findings)}",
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
        if findings.beside_paper and (figures := published.AUROC.get(paper.get(name, ("", "")))):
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
