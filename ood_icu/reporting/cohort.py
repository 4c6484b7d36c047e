"""The cohort and its model: who was left out, who the patients were, and the model's equation."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.drawing import names, words
from ood_icu.drawing.exhibits import Column, Table
from ood_icu.questions.findings import Findings

#: With more sites, the table has only the column over all of them.
MOST_SITES = 6


def attrition(findings: Findings) -> Table | None:
    steps = findings.table("attrition")
    if steps is None:
        return None
    columns = [
        Column("step", "Rule"),
        Column("dropped", "Dropped", ",.0f"),
        Column("left", "Left", ",.0f"),
        Column("note", "Note"),
    ]
    if steps["unit"].nunique() > 1:
        columns.insert(1, Column("unit", "Counts"))
    steps = steps.assign(note=steps["note"].where(steps["note"] != ""))
    caption = "What each rule removed, in the order in which they were applied."
    return Table("attrition", "Attrition", caption, steps, columns)


def characteristics(findings: Findings) -> Table | None:
    """A paper's first table: the patients' inputs and outcomes, overall and by site."""
    table = findings.table("characteristics")
    if table is None:
        return None
    groups = [rows for _, rows in table.groupby(["overall", "environment"], sort=False)]
    if len(groups) > 1 + MOST_SITES:
        groups = groups[:1]
    overall = groups[0].reset_index(drop=True)
    inputs = overall["feature"] + ("=" + overall["level"]).fillna("")
    outcome = words.capitalised(findings.target or "the outcome")
    data = pd.DataFrame({"characteristic": ["Stays", outcome, *map(_label, inputs)]})
    columns = [Column("characteristic", "Characteristic")]
    for rows in groups:
        is_all, site, stays = rows[["overall", "environment", "stays"]].iloc[0]
        key = "all" if is_all else f"site {site}"
        events = _events_cell(None if is_all else site, stays, findings)
        data[key] = [f"{stays:,.0f}", events, *map(_input_cell, rows.itertuples())]
        columns.append(Column(key, "All" if is_all else words.printable(site)))
    data["missing"] = [None, None, *overall["missing"].mask(overall["feature"].duplicated())]
    data["missing"] = data["missing"].map(words.percent, na_action="ignore")
    columns.insert(2, Column("missing", "Missing"))

    caption = (
        "Mean ± standard deviation, or the number of stays and their share of those with a value."
    )
    if findings.facts.get("hours"):
        caption += " An hourly input is each stay's own mean."
    caption += " A figure that would describe a few patients is left out."
    if data["all"].str.endswith("*").any():
        caption += " * Without the few sites that withhold it."
    caption += f" characteristics.csv in the run's folder has each {findings.environment}."
    return Table("characteristics", "The patients", caption, data, columns)


def _label(name: str) -> str:
    label = names.feature_with_unit(name)
    return label if label[1:2].isupper() else words.capitalised(label)  # as in pH


def _events_cell(site: str | None, stays: float, findings: Findings) -> str:
    """The events among these stays of a site, or of all sites."""
    counts: Mapping[Any, Any] = findings.summary["totals"]
    if site is not None and findings.traits is not None:
        counts = dict(findings.traits.loc[site])
    if counts.get("stays") != stays:  # the ranking has other stays, as where a fold failed
        return words.MISSING
    if findings.is_weighted:  # a share would count the lost as survivors
        return f"{counts['events']:,.0f}"
    return _count_and_share(counts["events"], stays)


def _count_and_share(count: float, among: float) -> str:
    return f"{count:,.0f} ({words.percent(count / among)})"


def _input_cell(row: Any) -> str:
    """A level's count and share, or a number's mean ± SD. A star says that sites are left out."""
    star = "*" if row.partial else ""
    if pd.notna(row.share):
        if row.partial or pd.isna(row.missing):  # then the number with a value is not known
            return words.percent(row.share) + star
        with_value = row.stays * (1 - row.missing)
        return _count_and_share(row.share * with_value, with_value)
    if pd.isna(row.mean):
        return words.MISSING
    if row.sd >= 1:
        form = ",.1f"
    elif row.sd >= 0.1 or row.sd == 0:
        form = ".2f"
    else:
        form = ".3g"
    return f"{words.number(row.mean, form)} ± {words.number(row.sd, form)}{star}"


def coefficients(findings: Findings) -> Table | None:
    """A logistic model's equation, which is complete only with the imputed values."""
    table = findings.table("coefficients")
    if table is None or "imputed" not in table:
        return None
    # A limit for clipping that lies beyond the valid values is never reached.
    table = table.assign(
        input=table["feature"].map(_label),
        clip_low=table["clip_low"].mask(table["clip_low"] <= table["valid_low"]),
        clip_high=table["clip_high"].mask(table["clip_high"] >= table["valid_high"]),
    )
    caption = (
        "The risk is 1 / (1 + exp(-x)), where x is the intercept plus each input times its "
        "coefficient. A number that is missing or not valid takes the imputed value, and is then "
        "clipped, which only holds back absurd values. "
        "A level counts 1 if the stay has it, so a missing or unlisted one adds nothing."
    )
    folds = table["models"].max()
    if folds > 1:
        caption += f" These are means over {folds} folds."
        caption += " train scenario=final gives one model's own."
    return Table(
        "coefficients",
        "The model's equation",
        caption,
        table,
        [
            Column("input", "Input"),
            Column("feature", "In the data"),
            Column("coefficient", "Coefficient", ".5g"),
            Column("imputed", "Imputed", ".5g"),
            Column("valid_low", "Valid from", "g"),
            Column("valid_high", "Valid to", "g"),
            Column("clip_low", "Clipped from", "g"),
            Column("clip_high", "Clipped to", "g"),
        ],
    )
