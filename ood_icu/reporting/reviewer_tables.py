"""What a reviewer asks for: who the patients were, and the model's equation."""

from typing import Any

import pandas as pd

from ood_icu.drawing import names, words
from ood_icu.drawing.exhibits import Column, Table
from ood_icu.questions.findings import Findings

#: With more sites, the table has only the column over all of them.
MOST_SITES = 6


def characteristics(findings: Findings) -> Table | None:
    if (table := findings.table("characteristics")) is None:
        return None
    places = [rows for _, rows in table.groupby(["overall", "environment"], sort=False)]
    has_sites = len(places) <= 1 + MOST_SITES
    overall = places[0].reset_index(drop=True)
    inputs = overall["feature"] + ("=" + overall["level"]).fillna("")
    outcome = words.capitalised(findings.target or "the outcome")
    data = pd.DataFrame({"characteristic": ["Stays", outcome, *map(_label, inputs)]})
    columns = [Column("characteristic", "Characteristic")]
    for rows in places if has_sites else places[:1]:
        is_all, site = rows[["overall", "environment"]].iloc[0]
        key = "all" if is_all else f"site {site}"
        stays = rows["stays"].iloc[0]
        outcomes = _outcomes(None if is_all else site, stays, findings)
        data[key] = [f"{stays:,.0f}", outcomes, *map(_cell, rows.itertuples())]
        columns.append(Column(key, "All" if is_all else words.printable(site)))
    data["missing"] = [None, None, *overall["missing"].mask(overall["feature"].duplicated())]
    data["missing"] = data["missing"].map(words.percent, na_action="ignore")
    columns.insert(2, Column("missing", "Missing"))
    said = [
        "Mean ± standard deviation, or the number of stays and their share of those with a value.",
        "An hourly input is each stay's own mean." * bool(findings.facts.get("hours")),
        "A figure that would describe a few patients is left out.",
        "* Without the few sites that withhold it." * data["all"].str.endswith("*").any().item(),
        f"characteristics.csv in the run's folder has each {findings.environment}.",
    ]
    return Table("characteristics", "The patients", " ".join(filter(None, said)), data, columns)


def _label(name: str) -> str:
    label = names.feature_with_unit(name)
    return label if label[1:2].isupper() else words.capitalised(label)  # as in pH


def _outcomes(site: str | None, stays: float, findings: Findings) -> str:
    """The events among these stays of a site, or of all sites."""
    counts = findings.summary["totals"]
    if site is not None and findings.traits is not None:
        counts = dict(findings.traits.loc[site])
    if counts.get("stays") != stays:  # the ranking has other stays, as where a fold failed
        return words.MISSING
    if findings.summary.get("weighted"):  # a share would count the lost as survivors
        return f"{counts['events']:,.0f}"
    return _count(counts["events"], stays)


def _count(count: float, among: float) -> str:
    return f"{count:,.0f} ({words.percent(count / among)})"


def _cell(row: Any) -> str:
    if pd.notna(row.share):
        if row.partial or pd.isna(row.missing):  # then the number with a value is not known
            return words.percent(row.share) + ("*" if row.partial else "")
        with_value = row.stays * (1 - row.missing)
        return _count(row.share * with_value, with_value)
    if pd.isna(row.mean):
        return words.MISSING
    form = ",.1f" if row.sd >= 1 else ".2f" if row.sd >= 0.1 or not row.sd else ".3g"
    return f"{words.number(row.mean, form)} ± {words.number(row.sd, form)}{'*' * row.partial}"


def coefficients(findings: Findings) -> Table | None:
    table = findings.table("coefficients")
    if table is None or "imputed" not in table:  # an earlier release's has no equation
        return None
    folds = table["models"].max()
    # A limit for clipping that lies beyond the valid values is never reached.
    table = table.assign(
        input=table["feature"].map(_label),
        clip_low=table["clip_low"].mask(table["clip_low"] <= table["valid_low"]),
        clip_high=table["clip_high"].mask(table["clip_high"] >= table["valid_high"]),
    )
    mean = f" These are means over {folds} folds. train scenario=final gives one model's own."
    return Table(
        "coefficients",
        "The model's equation",
        "The risk is 1 / (1 + exp(-x)), where x is the intercept plus each input times its "
        "coefficient. A number that is missing or not valid takes the imputed value, and is then "
        "clipped, which only holds back absurd values. "
        "A level counts 1 if the stay has it, so a missing or unlisted one adds nothing."
        + mean
        * bool(folds > 1),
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
