"""In words: why a site differs, and what its own stays were shown to mend."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.errors import listing
from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import counted, interval, number

Row = Mapping[Any, Any]
_BECAUSE = {
    "charting": "inputs being charted less often here",
    "case_mix": "its patients being more alike",
    "relation": "inputs relating differently to the outcome here",
}


class Remedies(NamedTuple):
    """The answer to "does local data help?", for the ordering of patients and the level of risk."""

    headline: str
    ordering: str
    level: str

    def __str__(self) -> str:
        return " ".join(self)


def of_remedies(findings: Findings) -> Remedies | None:
    if (table := findings.table("remedies")) is None:
        return None
    retrained = table[table["remedy"] == "retrain"].dropna(subset="delta_auroc_low")
    recalibrated = table[table["remedy"] == "recalibrate"].dropna(subset="delta_brier_low")
    if helped := table.loc[table["helps"].eq(True), "environment"].nunique():
        headline = f"Local data helps at {helped} of {counted(len(findings.sites), 'site')}."
    else:
        headline = "Local data was not shown to help."
    return Remedies(headline, _ordering(retrained), _level(recalibrated))


def tried_at(site: Row, remedies: pd.DataFrame) -> list[str]:
    """For a card: each remedy's result, and whether it bears the advice out."""
    found = {row["remedy"]: row for row in remedies.to_dict("records")}
    retrained, recalibrated = found.get("retrain"), found.get("recalibrate")
    said = []
    if retrained and pd.notna(retrained["delta_auroc_low"]):
        effect = _effect(retrained)
        change = _change(retrained, "delta_auroc", "+.3f")
        said.append(f"Retraining with its own stays {effect} the ordering: AUROC {change}.")
    if recalibrated and pd.notna(recalibrated["delta_brier_low"]):
        effect = _effect(recalibrated)
        change = _change(recalibrated, "delta_brier", "+.4f")
        said.append(f"Recalibration {effect} its risks: Brier score {change}.")
    return [*said, *filter(None, [_against_advice(site, found)])]


def why(site: Row, cause: Row, features: pd.DataFrame | None) -> str:
    """For a card: the largest part of the site's drop in AUROC, and the inputs behind the parts."""
    largest, drop = cause["largest"], number(cause["drop"], ".2f")
    sure = "is" if cause[f"{largest}_low"] > 0 else "may be"
    said = [f"The largest part of its drop of {drop} {sure} from {_BECAUSE[largest]}."]
    if site["verdict"] == "narrow_scores" and largest == "relation":
        said.append("But patients who are more alike can look like that too.")
    rows = [] if features is None else features.to_dict("records")
    if cause["charting_low"] > 0 and (sparse := [r for r in rows if r["cause"] == "charting"]):
        names = words.joined([words.feature(row["feature"]) for row in sparse])
        said.append(f"Sparse charting costs most in {names}.")
    if odd := [row for row in rows if row["cause"] == "relation"]:
        ratios = [
            f"{words.feature(row['feature'])} ({row['odds_here']:.2f} here, "
            f"{row['odds_elsewhere']:.2f} elsewhere)"
            for row in odd
        ]
        said.append(f"The odds ratio per SD differs for {words.joined(ratios)}.")
    elif largest == "relation":
        said.append("No one input can be named.")
    return words.printable(" ".join(said))


def _ordering(retrained: pd.DataFrame) -> str:
    if retrained.empty:
        return "Retraining was not tested: it is tried at flagged sites that have events enough."
    tried = f"{counted(len(retrained), 'site')} where it was tried"
    helped = retrained[retrained["helps"].eq(True)].sort_values("delta_auroc", ascending=False)
    if helped.empty:
        said = f"Retraining did not clearly improve the ordering of patients at the {tried}"
        return f"{said}{_harm(retrained)}."
    gains = [f"{row.environment} ({row.delta_auroc:+.2f})" for row in helped.itertuples()]
    where = words.joined(gains) if len(gains) <= 4 else listing(gains, 4)
    return (
        f"Retraining improves the ordering of patients at {len(helped)} of the {tried}, raising "
        f"AUROC at {where}{_harm(retrained)}."
    )


def _level(recalibrated: pd.DataFrame) -> str:
    if recalibrated.empty:
        return "No site has events enough to test recalibration."
    sites = counted(len(recalibrated), "site")
    helped = recalibrated[recalibrated["helps"].eq(True)].sort_values("delta_brier")
    if helped.empty:
        return f"Recalibration did not clearly improve the level of risk at any of {sites}."
    names = listing(helped["environment"], 4)
    return f"Recalibration improves the level of risk at {len(helped)} of {sites}: {names}."


def _harm(rows: pd.DataFrame) -> str:
    harmed = rows.loc[rows["hurts"].eq(True), "environment"]
    return f"; it lowers AUROC at {listing(harmed, 3)}" if len(harmed) else ""


def _effect(row: Row) -> str:
    return "improves" if row["helps"] else "worsens" if row["hurts"] else "does not clearly change"


def _change(row: Row, name: str, form: str) -> str:
    return interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def _against_advice(site: Row, found: Mapping[str, Row]) -> str:
    advised = found.get(site["advice"])
    if advised and pd.notna(advised["delta_brier_low"]) and not advised["helps"]:
        drop = site["typical_auroc"] - site["auroc"]
        too_little = site["advice"] == "retrain" and advised["delta_auroc_high"] < drop / 2
        if advised["hurts"] or too_little:
            return f"This goes against the advice to {site['advice']}, so look for the cause first."
        return f"So the advice to {site['advice']} is not yet proven here."
    if site["advice"] != "retrain" and found.get("retrain", {}).get("helps"):
        return "So retraining is worth doing here, though the advice does not call for it."
    if not site["flagged"] and found.get("recalibrate", {}).get("helps"):
        return "So recalibration is worth doing here, though the site is not flagged."
    return ""
