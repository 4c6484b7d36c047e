"""The further questions of the first screen, and the same conclusions as run.json holds them."""

from typing import Any

import pandas as pd

from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import ask
from ood_icu.reporting.overview import counts_by_use, headline, notes, suspicions
from ood_icu.reporting.remedies import remedies_answer
from ood_icu.reporting.scenarios import curve_answer, main_scenario_answer, scenario_answer
from ood_icu.reporting.sites import regions_answer

#: A wider range of O/E at a new site says only that the sites are few and unlike.
WIDEST_RANGE = 10
#: The headline for each way in which a typical site's level or slope can be off.
_TYPICAL_FAULTS = {
    ("level", "low"): "It overstates the risk.",
    ("level", "high"): "It understates the risk.",
    ("slope", "low"): "The spread of its risks is too wide.",
    ("slope", "high"): "The spread of its risks is too narrow.",
}
_BASES = {
    "own": "Mostly its own stays",
    "borrowed": "Partly or mostly other sites",
    "withheld": "Other sites alone: too small to show",
    "nothing": "No outcomes, or no model",
}


def answers(findings: Findings) -> list[Answer]:
    """The first screen's answers. A lone site's card replaces all but those of the questions."""
    asked = list(asked_answers(findings).values())
    if len(findings.sites) == 1:
        return asked
    standard = [
        _typical_answer(findings),
        _basis_answer(findings),
        regions_answer(findings),
        remedies_answer(findings) or main_scenario_answer(findings),
    ]
    return [answer for answer in standard if answer] + asked


def asked_answers(findings: Findings) -> dict[str, Answer]:
    """Each question's answer by its name, where it has one."""
    by_name = {question.name: question.answer(findings) for question in ask()}
    return {name: answer for name, answer in by_name.items() if answer}


def as_facts(findings: Findings) -> dict[str, Any]:
    """The conclusions in words, which run.json holds beside the figures."""
    in_words = {"sentence": _in_one_line(findings), "notes": list(notes(findings))}
    facts: dict[str, Any] = {"ranking": findings.summary | in_words}
    if scenarios := findings.facts.get("scenario_answers"):
        facts["conclusions"] = {split: str(scenario_answer(a)) for split, a in scenarios.items()}
    if "curve_answer" in findings.facts:
        facts["local_data"] = str(curve_answer(findings.facts["curve_answer"]))
    by_name = {"regions": regions_answer(findings), "remedies": remedies_answer(findings)}
    by_name |= asked_answers(findings)
    return facts | {name: str(answer) for name, answer in by_name.items() if answer}


def _in_one_line(findings: Findings) -> str:
    """Any suspicion, the headline, and the count for each use, naming the sites that must stop."""
    parts = [suspicion.label for suspicion in suspicions(findings)]
    parts.append(headline(findings))
    if len(findings.sites) == 1:
        return " ".join(parts)
    for group, count in counts_by_use(findings).items():
        which = ""
        if group in ("no", "not_yet"):
            which = f" ({listing(findings.summary['use'][group], 6)})"
        parts.append(f"{words.GROUPS[group].label}: {count:,}{which}.")
    return " ".join(parts)


def _typical_answer(findings: Findings) -> Answer | None:
    """How the model does at a typical site, and the range to expect at a new one."""
    typical = findings.summary["typical"]
    labels = {
        "auroc": "AUROC",
        "oe_ratio": f"{findings.outcome.event.capitalize()}s per 100 predicted",
        "calibration_slope": "Calibration slope",
    }
    if not findings.summary["judged"]:
        del labels["auroc"]
    rows = [
        [label, _figure(measure, typical[measure]), _range_at_new_site(findings, measure)]
        for measure, label in labels.items()
        if typical.get(measure) is not None
    ]
    if not rows:
        return None
    return Answer(
        f"How does it do at a typical {findings.environment}?",
        _typical_headline(findings),
        SmallTable(("Measure", "Typical", "At a new site"), rows),
    )


def _typical_headline(findings: Findings) -> str:
    typical, sites = findings.summary["typical"], findings.sites
    if not findings.summary["judged"] or typical["auroc"] is None:
        return "There are too few patients to say."
    if typical["auroc"] < findings.summary.get("tolerance", {}).get("min_auroc", 0):
        return "It ranks patients poorly."
    for (measure, side), fault in _TYPICAL_FAULTS.items():
        if typical.get(measure) == side:
            return fault
    if not typical.get("level") == typical.get("slope") == "within":
        return f"It ranks patients with an AUROC of {typical['auroc']:.2f}."
    is_off = sites["calibration"].isin(words.MISCALIBRATIONS) | (sites["group"] == "corrected")
    if 2 * is_off.sum() >= len(sites):
        return "Its risks are right only on average."
    return "Its risks are about right."


def _figure(measure: str, value: float) -> str:
    return words.per_hundred(value) if measure == "oe_ratio" else words.number(value, ".2f")


def _range_at_new_site(findings: Findings, measure: str) -> str:
    """The range that holds the true value at 95% of sites like these."""
    pooled = findings.pooled.get(measure, {})
    low, high = pooled.get("new_low"), pooled.get("new_high")
    if low is None or high is None or pd.isna(low):
        return words.MISSING
    if measure == "oe_ratio" and high >= WIDEST_RANGE * low:
        return words.MISSING
    return f"{_figure(measure, low)} to {_figure(measure, high)}"


def _basis_answer(findings: Findings) -> Answer | None:
    """Whose stays the sites' decisions rest on. The counts add up to all the sites."""
    if findings.decisions is None or not findings.summary.get("records_basis", True):
        return None
    counts = dict.fromkeys(_BASES, 0)
    has_risks = findings.summary["probabilities"]
    for site in findings.sites.to_dict("records"):
        decision = findings.decisions.sites.get(site["environment"])
        if decision is None or site["unlabelled"]:
            counts["nothing"] += 1
        elif site["withheld"]:
            counts["withheld"] += 1
        elif decision.own_auroc and (decision.own_level or not has_risks):
            counts["own"] += 1
        else:
            counts["borrowed"] += 1
    half = len(findings.sites) / 2
    if counts["nothing"] >= half:
        return None
    verdict = "Most sites are too small to be judged alone."
    if counts["own"] >= half:
        verdict = "Most decisions rest on the site's own stays."
    rows = [[_BASES[basis], f"{count:,}"] for basis, count in counts.items() if count]
    return Answer("How sure are we?", verdict, SmallTable(("A decision rests on", "Sites"), rows))
