"""A sweep's results as a paper's table, and as one figure."""

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.charts import MOST_IN_A_FOREST, forest_panels, forest_rows
from ood_icu.drawing.exhibits import Column, Figure, Table

NAME = "results"
OVERALL = {"mean": "Mean", "worst": "Worst"}
_MEANINGS = (
    "Mean and Worst are over the sites with 5 events and 5 non-events or more. Intervals are 95%, "
    "and allow for the stays and, if there are several, for the seeds."
)


def _labelled(results: pd.DataFrame) -> pd.DataFrame:
    """The results with a `label` for each setting, and a `name` for each environment."""
    keys = results.columns[: results.columns.get_loc("environment")]
    labels = [
        ", ".join(_key_label(str(key), value) for key, value in row.items()) or "AUROC"
        for _, row in results[keys].iterrows()
    ]
    names = results["environment"].mask(results["overall"], results["environment"].map(OVERALL))
    return results.assign(label=labels, name=names.map(words.printable))


def _key_label(key: str, value: str) -> str:
    """One swept key in words: a choice by its name, and anything else as key=value."""
    labels = {"algorithm": words.ALGORITHMS, "scenario": words.SCENARIO_NAMES}
    if key in ("algorithm", "scenario", "model", "sampling"):
        return words.printable(labels.get(key, {}).get(value, value))
    return words.printable(f"{key}={value}")


def results_table(results: pd.DataFrame, tested_on: str) -> Table:
    """A row for each environment, with each setting's AUROC and its difference from the first."""
    rows = _labelled(results).set_index(["overall", "name"])
    first = rows["label"].iloc[0]
    parts, aurocs, differences = [], [], []
    for label, setting in rows.groupby("label", sort=False):
        parts.append(setting.filter(regex="^(auroc|difference)").add_prefix(f"{label} "))
        aurocs.append(Column(f"{label} auroc", str(label), ".3f", sd=f"{label} auroc_sd"))
        name = f"{label} difference"
        differences.append(Column(name, f"{label} minus {first}", "+.3f", ends=name))
    # A `Table` leaves out its empty columns, such as the first setting's difference from itself.
    columns = [Column("name", "Site"), *aurocs, *differences]
    data = pd.concat(parts, axis=1).reset_index().sort_values("overall", kind="stable")
    seeds = " to ".join(dict.fromkeys(map(str, results["seeds"].agg(["min", "max"]))))
    over = "for one seed" if seeds == "1" else f"as the mean ± SD over {seeds} seeds"
    paired = "A difference is paired, and is given only on the same stays."
    caption = f"AUROC on {tested_on}, {over}. {paired} {_MEANINGS}"
    return Table(NAME, "Each setting at each held-out site", caption, data, columns)


def results_figure(results: pd.DataFrame, tested_on: str) -> Figure:
    """Each setting's differences from the first. Where nothing is paired, the AUROCs themselves."""
    rows = _labelled(results)
    first = rows["label"].iloc[0]
    is_paired = rows["difference"].notna().any()
    if is_paired:
        column = "difference"
        caption = f"Each setting's AUROC minus that of {first}, on {tested_on}."
        rows["marked"] = (rows["difference_low"] > 0) | (rows["difference_high"] < 0)
    else:
        column = "auroc"
        caption = f"AUROC on {tested_on}. Bars are ± one SD over seeds."
        low, high = rows["auroc"] - rows["auroc_sd"], rows["auroc"] + rows["auroc_sd"]
        rows = rows.assign(marked=False, auroc_low=low, auroc_high=high)
    panels = []
    for label, setting in rows.dropna(subset=column).groupby("label", sort=False):
        overall = forest_rows(setting[setting["overall"]], column).itertuples()
        panels += forest_panels(
            forest_rows(setting[~setting["overall"]][:MOST_IN_A_FOREST], column),
            words.shortened(f"{label} minus {first}" if is_paired else str(label), 40),
            reference=0 if is_paired else None,
            summary={str(row.name): (row.value, row.low, row.high) for row in overall},
            mark="Its interval excludes 0",
            width=vega.THIRD,
        )
    return Figure(NAME, "Each setting at each held-out site", f"{caption} {_MEANINGS}", panels)
