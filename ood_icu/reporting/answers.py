"""The further questions of the first screen, and the same conclusions as run.json holds them."""

from typing import Any

import pandas as pd

from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import ask
from ood_icu.reporting import overview
from ood_icu.reporting.regions import regions_answer
from ood_icu.reporting.remedies import remedies_answer
from ood_icu.reporting.scenarios import curve_answer, main_scenario_answer, scenario_answer

#: A wider range of O/E at a new site says only that the sites are few and unlike.
WIDEST_RANGE = 10
#: The headline for each way in which a typical site's level or slope can be off.
_TYPICAL_FAULTS = {
    ("level", "low"): "It overstates the risk.",
    ("level", "high"): "It understates the risk.",
    ("slope", "low"): "The spread of its risks is too wide.",
    ("slope", "high"): "The spread of its risks is too narrow.",
}


def answers(findings: Findings) -> list[Answer]:
    """A lone site's card stands in for all but the questions that were asked by name."""
    asked = list(asked_answers(findings).values())
    if len(findings.sites) == 1:
        return asked
    local_data = remedies_answer(findings) or main_scenario_answer(findings)
    found = _typical(findings), _evidence(findings), regions_answer(findings), local_data
    return [*filter(None, found), *asked]


def asked_answers(findings: Findings) -> dict[str, Answer]:
    """Each question's answer by its name, where it has one."""
    found = {question.name: question.answer(findings) for question in ask()}
    return {name: answer for name, answer in found.items() if answer}


def as_facts(findings: Findings) -> dict[str, Any]:
    """The words that run.json holds beside the figures."""
    facts = findings.facts
    said = {"sentence": _in_one_line(findings), "notes": list(overview.notes(findings))}
    found: dict[str, Any] = {"ranking": findings.summary | said}
    if scenarios := facts.get("scenario_answers"):
        found["conclusions"] = {split: str(scenario_answer(a)) for split, a in scenarios.items()}
    if "curve_answer" in facts:
        found["local_data"] = str(curve_answer(facts["curve_answer"]))
    asked = {"regions": regions_answer(findings), "remedies": remedies_answer(findings)}
    asked |= asked_answers(findings)
    return found | {name: str(answer) for name, answer in asked.items() if answer}


def _in_one_line(findings: Findings) -> str:
    """Any suspicion, the headline, and the count for each use, naming the sites that must stop."""
    parts = [suspicion.label for suspicion in overview.suspicions(findings)]
    parts.append(overview.headline(findings))
    if len(findings.sites) == 1:
        return " ".join(parts)
    for group, count in overview.counts_by_use(findings).items():
        which = ""
        if group in ("no", "not_yet"):
            which = f" ({listing(findings.summary['use'][group], 6)})"
        parts.append(f"{words.GROUPS[group].label}: {count:,}{which}.")
    return " ".join(parts)


def _typical(findings: Findings) -> Answer | None:
    typical, rows = findings.summary["typical"], []
    if findings.summary["judged"] and typical["auroc"] is not None:
        rows.append(["AUROC", f"{typical['auroc']:.2f}", _at_new_site(findings, "auroc")])
    if typical.get("oe_ratio") is not None:
        label = f"{findings.outcome.event.capitalize()}s per 100 predicted"
        rows.append(
            [label, words.per_hundred(typical["oe_ratio"]), _at_new_site(findings, "oe_ratio")]
        )
    if typical.get("calibration_slope") is not None:
        slope = words.number(typical["calibration_slope"], ".2f")
        rows.append(["Calibration slope", slope, _at_new_site(findings, "calibration_slope")])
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
    for (measure, side), headline in _TYPICAL_FAULTS.items():
        if typical.get(measure) == side:
            return headline
    if not typical.get("level") == typical.get("slope") == "within":
        return f"It ranks patients with an AUROC of {typical['auroc']:.2f}."
    is_off = sites["calibration"].isin(words.MISCALIBRATIONS) | (sites["group"] == "corrected")
    if 2 * is_off.sum() >= len(sites):
        return "Its risks are right only on average."
    return "Its risks are about right."


def _at_new_site(findings: Findings, measure: str) -> str:
    """The range that holds the true value at 95% of sites like these."""
    pooled = findings.pooled.get(measure, {})
    low, high = pooled.get("new_low"), pooled.get("new_high")
    if low is None or high is None or pd.isna(low):
        return words.MISSING
    if measure != "oe_ratio":
        return f"{words.number(low, '.2f')} to {words.number(high, '.2f')}"
    if high >= WIDEST_RANGE * low:
        return words.MISSING
    return f"{words.per_hundred(low)} to {words.per_hundred(high)}"


def _evidence(findings: Findings) -> Answer | None:
    """What each site's decision rests on. The counts add up to all the sites."""
    if findings.decisions is None or findings.is_earlier_release:
        return None
    own, borrowed = "Mostly its own stays", "Partly or mostly other sites"
    withheld, nothing = "Other sites alone: too small to show", "No outcomes, or no model"
    counts = dict.fromkeys((own, borrowed, withheld, nothing), 0)
    sites, has_risks = findings.sites, findings.summary["probabilities"]
    for name, is_withheld, is_unlabelled in sites[
        ["environment", "withheld", "unlabelled"]
    ].to_numpy():
        decision = findings.decisions.sites.get(name)
        if decision is None or is_unlabelled:
            counts[nothing] += 1
        elif is_withheld:
            counts[withheld] += 1
        else:
            is_own = decision.own_auroc and (decision.own_level or not has_risks)
            counts[own if is_own else borrowed] += 1
    if 2 * counts[nothing] >= len(sites):
        return None
    headline = "Most sites are too small to be judged alone."
    if 2 * counts[own] >= len(sites):
        headline = "Most decisions rest on the site's own stays."
    rows = [[basis, f"{count:,}"] for basis, count in counts.items() if count]
    return Answer("How sure are we?", headline, SmallTable(("A decision rests on", "Sites"), rows))
