"""What a study adds to the cards and the first screen: remedies, causes and inputs that differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ood_icu.reporting import names, words
from ood_icu.reporting.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import interval, number

Row = Mapping[Any, Any]
QUESTION = "Does local data help?"
INPUTS_SHOWN, COVERAGES_SHOWN = 4, 2
#: Smaller gaps are not worth a line: in the share of stays charted, and in standard deviations.
COVERAGE_GAP, MEAN_GAP = 0.1, 0.1
_CAUSES = {
    "charting": "Inputs are charted less often here",
    "case_mix": "The patients here are more alike",
    "relation": "Inputs relate differently to the outcome here",
}
_EITHER = "The patients here are more alike, or inputs relate differently to the outcome"
#: The headline, by whether corrections help and whether retraining does.
_HEADLINES = {
    (True, True): "Yes. Corrections improve the risks, and retraining helps at some sites.",
    (True, False): "Yes. Corrections improve the risks.",
    (False, True): "Yes. Retraining helps at some sites.",
    (False, False): "It was not shown to help.",
}


def remedies_answer(findings: Findings) -> Answer | None:
    if (table := findings.table("remedies")) is None:
        return None
    corrected = table[table["remedy"] == "recalibrate"].dropna(subset="delta_brier_low")
    retrained = table[table["remedy"] == "retrain"].dropna(subset="delta_auroc_low")
    together = findings.facts.get("correction_gain") or {}
    corrections_help = bool(together.get("helps") or corrected["helps"].any())
    headline = _HEADLINES[corrections_help, bool(retrained["helps"].any())]
    if together.get("hurts"):
        headline = "The corrections make the risks worse."
    rows = [
        [name, f"{len(tried):,}", f"{tried['helps'].sum():,}", f"{tried['hurts'].sum():,}"]
        for name, tried in (("Correction", corrected), ("Retraining", retrained))
    ]
    headings = "Remedy", "Sites tried", "Shown to help there", "Shown to harm there"
    return Answer(QUESTION, headline, SmallTable(headings, rows))


def remedy_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    for name, remedies in _by_site(findings, "remedies").items():
        yield from ((name, row) for row in map(_tried, remedies) if row)
    inputs = _by_site(findings, "cause_features")
    narrow = findings.sites.query("verdict == 'narrow_scores'")["environment"].tolist()
    for name, (cause,) in _by_site(findings, "causes").items():
        is_unclear = cause.get("alike", name in narrow)
        yield from ((name, row) for row in _causes(cause, inputs[name], is_unclear))
    missing = findings.sites.set_index("environment")["missing_features"].map(words.listed)
    for name, shift in _by_site(findings, "feature_shift").items():
        if rows := _differences([r for r in shift if r["feature"] not in missing.get(name, ())]):
            table = SmallTable(("Input", "Here", "Others", "Gap, SD"), rows)
            yield name, CardRow("Inputs that differ", table, Place.details)


def _by_site(findings: Findings, name: str) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    if (table := findings.table(name)) is not None:
        for row in table.to_dict("records"):
            rows[row["environment"]].append(row)
    return rows


def _tried(row: Row) -> CardRow | None:
    """What one remedy did on patients of the site that it was not learnt from."""
    label, measure, name, form = {
        "retrain": ("Retraining, tested", "AUROC", "delta_auroc", "+.3f"),
        "recalibrate": ("Correction, tested", "Brier score", "delta_brier", "+.4f"),
    }[row["remedy"]]
    if pd.isna(row[f"{name}_low"]):
        return None
    effect = "Helps" if row["helps"] else "Harms" if row["hurts"] else "No clear gain"
    change = interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)
    return CardRow(label, f"{effect}: {measure} {change}", Place.details)


def _causes(cause: Row, inputs: Sequence[Row], is_unclear: bool) -> Iterator[CardRow]:
    """`is_unclear` says that case mix cannot be told from a changed relation."""
    largest = cause["largest"]
    label = "Main cause" if cause[f"{largest}_low"] > 0 else "Possible cause"
    if is_unclear and largest != "charting":
        yield CardRow("Possible cause", _EITHER, Place.details)
    else:
        yield CardRow(label, _CAUSES[largest], Place.details)
    sparse = [names.feature(row["feature"]) for row in inputs if row["cause"] == "charting"]
    if sparse and cause["charting_low"] > 0:
        yield CardRow("Charted less often", ", ".join(sparse), Place.details)
    ratios = [
        [names.feature(row["feature"]), f"{row['odds_here']:.2f}", f"{row['odds_elsewhere']:.2f}"]
        for row in inputs
        if row["cause"] == "relation"
    ]
    if ratios and not is_unclear:
        table = SmallTable(("Input", "Here", "Others"), ratios)
        yield CardRow("Odds ratio per SD", table, Place.details)


def _differences(shift: Sequence[Row]) -> list[list[str]]:
    """The widest gaps in how often an input is charted, and then those in its mean."""

    def gap(row: Row) -> float:
        return abs(row["coverage"] - row["coverage_rest"])

    charted = sorted((row for row in shift if gap(row) >= COVERAGE_GAP), key=gap, reverse=True)
    shifted = [row for row in shift if abs(row["difference"]) >= MEAN_GAP]
    widest: dict[str, Row] = {}  # of a category, only one level
    for row in sorted(shifted, key=lambda row: -abs(row["difference"])):
        widest.setdefault(row["feature"].partition("=")[0], row)
    return [*map(_coverage, charted[:COVERAGES_SHOWN]), *map(_mean, widest.values())][:INPUTS_SHOWN]


def _coverage(row: Row) -> list[str]:
    shares = f"{row['coverage']:.0%}", f"{row['coverage_rest']:.0%}"
    return [f"{names.feature(row['feature'])} charted", *shares, ""]


def _mean(row: Row) -> list[str]:
    form = ".0%" if "=" in row["feature"] else ".2f" if abs(row["mean_rest"]) < 10 else ",.1f"
    means = number(row["mean"], form), number(row["mean_rest"], form)
    return [names.feature_with_unit(row["feature"]), *means, number(row["difference"], "+.1f")]
