"""The answers of the paper's scenarios, and of the local-data curve."""

from collections.abc import Mapping
from typing import Any

from ood_icu.reporting import words
from ood_icu.reporting.blocks import Answer, SmallTable
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import interval, number

_AUROC_HEADLINES = {
    "helps": "Local data helps to rank patients (AUROC).",
    "hurts": "Local data makes the ranking of patients worse (AUROC).",
    "cannot_tell": "The scenarios cannot tell whether local data helps to rank patients (AUROC).",
}
_CURVE_UNKNOWN = "This study cannot tell how many local stays are enough."


def main_scenario_answer(findings: Findings) -> Answer | None:
    found = findings.facts.get("scenario_answers", {}).get(findings.facts.get("main_split"))
    return scenario_answer(found) if found else None


def scenario_answer(found: Mapping[str, Any]) -> Answer:
    """From the result of `study.comparison.scenario_answer`."""
    question, headline = "Do the paper's scenarios find that local data helps?", ""
    if "headline" in found:
        return _as_stored(question, found)
    rows = []
    if "shortage" in found:
        rows.append(["The test set has", found["shortage"]])
    if "gain" in found:
        best = words.SCENARIO_NAMES.get(found["best"], found["best"])
        rows += [
            ["Best scenario", f"{best}, of {len(found['tried'])} tried"],
            ["Its change in within-site AUROC", interval(*_ends(found["gain"]), "+.3f")],
            ["Gain in AUROC that is ruled out", _above(found["ceiling"], ".3f")],
            [
                "Model",
                f"{found['model']}, {found['sampling']}, {words.counted(found['seeds'], 'seed')}",
            ],
        ]
        if found["answer"] == "cannot_tell" and found["gain"][1] > 0:
            rows.insert(2, ["Allowing for trying several", "That gain could be luck"])
    if change := found.get("recalibration"):
        _, low, high = change
        effect = "Better" if high < 0 else "Worse" if low > 0 else "No clear change"
        said = f"{effect}: Brier score {interval(*_ends(change), '+.4f')}"
        rows.insert(0, ["The risks after recalibration", said])
        if "gain" not in found:
            headline = "Only recalibration was tried, which cannot change AUROC."
    rows = rows or [["The scenarios need", "ERM, and one that trains on local stays"]]
    table = SmallTable(("Against ERM", "Result"), rows)
    return Answer(question, headline or _AUROC_HEADLINES[found["answer"]], table)


def curve_answer(found: Mapping[str, Any]) -> Answer:
    """From the `curve_answer` of `study.local_curve.local_data_curve`."""
    question, headline = "How many local stays does it take?", _CURVE_UNKNOWN
    if "headline" in found:
        return _as_stored(question, found)
    if "shortage" in found:
        rows = [["The test set has", found["shortage"]]]
    elif "largest" not in found:
        rows = [["The curve needs", "ERM, and a scenario that uses local stays"]]
    elif "gain" not in found:
        rows = [
            ["Most local stays tried", f"{found['largest']:,}"],
            ["Gain in the Brier score that is ruled out", _above(found["ceiling"], ".4f")],
        ]
    else:
        stays, remedy = found["stays"], words.SCENARIO_NAMES[found["scenario"]]
        rows = [
            ["Remedy", f"{remedy}, with {stays:,} local stays"],
            ["Gain in the Brier score", interval(*_ends(found["gain"]), ".4f")],
            ["Most local stays tried", f"{found['largest']:,}"],
        ]
        if found["enough"] and stays == found["largest"]:
            headline = f"It took all {stays:,} local stays, and more may help further."
        elif found["enough"]:
            headline = f"{stays:,} local stays were enough."
    return Answer(question, headline, SmallTable(("Against ERM", "Result"), rows))


def _as_stored(question: str, found: Mapping[str, str]) -> Answer:
    """An answer that a folder holds only in words."""
    table = SmallTable(["As it was given"], [[found["detail"]]]) if found["detail"] else None
    return Answer(question, f"{found['headline']}.", table)


def _ends(figure: Any) -> tuple[float, float, float]:
    value, low, high = figure
    return value, low, high


def _above(ceiling: float, form: str) -> str:
    return f"Above {number(ceiling, form)}" if ceiling > 0 else "Any"
