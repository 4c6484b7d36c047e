"""In words: why a site differs, and what its own stays were shown to mend."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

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
    """The answer to "does local data help?"."""

    headline: str
    details: list[str]

    def __str__(self) -> str:
        return " ".join([self.headline, *self.details])


def of_remedies(findings: Findings) -> Remedies | None:
    if (table := findings.table("remedies")) is None:
        return None
    retrained = table[table["remedy"] == "retrain"].dropna(subset="delta_auroc_low")
    recalibrated = table[table["remedy"] == "recalibrate"].dropna(subset="delta_brier_low")
    overall, found = findings.facts.get("correction_gain"), []
    if overall and (overall["helps"] or overall["hurts"]):
        effect = "improve" if overall["helps"] else "worsen"
        found.append(f"the corrections {effect} the risks where they are given")
    elif mended := recalibrated["helps"].sum():
        found.append(f"a correction helps at {counted(mended, 'site')}")
    if helps := retrained["helps"].sum():
        found.append(f"retraining helps at {counted(helps, 'site')}")
    headline = words.capitalised(", and ".join(found)) or "Local data was not shown to help"
    details = _level(recalibrated, overall), _ordering(retrained), beside_scenarios(findings)
    return Remedies(f"{headline}.", [*filter(None, details)])


def beside_scenarios(findings: Findings) -> str:
    """Why the paper's scenarios cannot tell, where a remedy was shown to help."""
    facts, table = findings.facts, findings.table("remedies")
    found = facts.get("scenario_answers", {}).get(facts.get("main_split"))
    if table is None or not found or found.get("answer", "cannot_tell") != "cannot_tell":
        return ""
    if not (table["helps"].any() or facts.get("correction_gain", {}).get("helps")):
        return ""
    return (
        "The paper's scenarios cannot tell because they test only a fifth of a few sites' stays, "
        "so trust the remedies, which test every stay."
    )


def tried_at(remedies: Sequence[Row], has_correction: bool, findings: Findings) -> list[str]:
    """For a card: what each remedy did on the site's own stays."""
    said = []
    for row in (row for row in remedies if pd.notna(row["delta_brier_low"])):
        if row["remedy"] == "retrain" and pd.notna(row["delta_auroc_low"]):
            effect, change = _effect(row), _change(row, "delta_auroc", "+.3f")
            said.append(f"Retraining with its own stays {effect} the ordering: AUROC {change}.")
        elif row["remedy"] == "recalibrate" and has_correction:
            said.append(_correction_at(row, findings.facts.get("correction_gain")))
        elif row["remedy"] == "recalibrate" and row["hurts"]:
            said.append("A correction was tried, and made the risks worse, so none is given.")
    return said


def _correction_at(row: Row, overall: Row | None) -> str:
    change = f"Brier score {_change(row, 'delta_brier', '+.4f')}"
    if overall is None:  # an earlier release tested a correction from the site's stays alone
        return f"Recalibration {_effect(row)} its risks: {change}."
    shared = " Taken together, the sites' corrections improve the risks." * overall["helps"]
    if not (row["helps"] or row["hurts"]):
        return f"Its own stays cannot show whether the correction helps: {change}.{shared}"
    tested = f"On patients that it was not learnt from, the correction {_effect(row)} the risks"
    return f"{tested}: {change}."


def why(site: Row, cause: Row, rows: Sequence[Row]) -> str:
    """For a card: the largest part of the site's drop in AUROC, and the inputs of its `rows`."""
    largest, drop = cause["largest"], number(cause["drop"], ".2f")
    sure = "is" if cause[f"{largest}_low"] > 0 else "may be"
    said = [f"The largest part of its drop of {drop} {sure} from {_BECAUSE[largest]}."]
    is_unclear = cause.get("alike", site["verdict"] == "narrow_scores")
    either = f"from {_BECAUSE['case_mix']}, or from {_BECAUSE['relation']}"
    if is_unclear and largest == "charting":
        said.append(f"The rest may be {either}.")
    elif is_unclear:
        said = [f"Its drop of {drop} may be {either}. The data cannot tell those apart."]
    if cause["charting_low"] > 0 and (sparse := [r for r in rows if r["cause"] == "charting"]):
        names = words.joined([words.feature(row["feature"]) for row in sparse])
        said.append(f"Sparse charting costs most in {names}.")
    if is_unclear:
        return words.printable(" ".join(said))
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
        said = f"Retraining brought no clear gain in AUROC at the {tried}"
        return f"{said}{_harm(retrained, 'a loss')}."
    gains = [f"{row.environment} ({row.delta_auroc:+.2f})" for row in helped.itertuples()]
    where = words.places(gains, 4)
    return (
        f"Retraining improves the ordering of patients at {len(helped)} of the {tried}, raising "
        f"AUROC at {where}{_harm(retrained, 'lowering it')}."
    )


def _level(recalibrated: pd.DataFrame, overall: Row | None) -> str:
    if recalibrated.empty:
        return "No site was given a correction and has events enough to test it."
    helped = recalibrated[recalibrated["helps"].eq(True)].sort_values("delta_brier")
    where = f"{len(helped) or 'none'} of {counted(len(recalibrated), 'site')}"
    where += f" ({words.places(helped['environment'], 4)})" if len(helped) else ""
    if not overall:
        return f"Recalibration improves the risks at {where}{_harm(recalibrated, 'worsens them')}."
    return (
        "On patients that they were not learnt from, the corrections change the Brier score by "
        f"{_change(overall, 'delta_brier', '+.4f')}, from {overall['brier']:.4f}; lower is better. "
        f"Taken one by one, they show a gain at {where}{_harm(recalibrated, 'harm')}."
    )


def _harm(rows: pd.DataFrame, does: str) -> str:
    harmed = rows.loc[rows["hurts"].eq(True), "environment"]
    return f", and {does} at {words.places(harmed, 3)}" if len(harmed) else ""


def _effect(row: Row) -> str:
    if row["helps"] or row["hurts"]:
        return "improves" if row["helps"] else "worsens"
    is_sure = row["remedy"] == "retrain" and row["delta_auroc_low"] * row["delta_auroc_high"] > 0
    return "hardly changes" if is_sure else "does not clearly change"


def _change(row: Row, name: str, form: str) -> str:
    return interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)
