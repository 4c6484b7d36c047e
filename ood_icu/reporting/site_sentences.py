"""What a card says of one site: the evidence, the next step, and its correction."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.audit.corrections import Correction, WorkedRisk
from ood_icu.audit.decision import BENT_CURVE, Decision, Step, Use
from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import chance, counted, number, percent
from ood_icu.stats.stays import FEWEST_EVENTS

#: A row of `Findings.sites`.
Site = Mapping[Any, Any]
_ARROWS = {"underpredicts": "\N{UPWARDS ARROW}", "overpredicts": "\N{DOWNWARDS ARROW}"}
WAYS = {"overpredicts": "overstates", "underpredicts": "understates"}
_STEPS = {
    Step.replace_model: "Retrain it with local data, or choose another model.",
    Step.retrain: "Retrain it with local data.",
    Step.correct_then_retrain: "Retrain it with local data. Until then, apply the correction.",
    Step.find_cause: "Look for the cause before you retrain it, since its own stays did not mend "
    "it.",
    Step.check_coding: "Check how the score and the outcome are coded: a higher score must mean a "
    "higher risk. If both are right, choose another model.",
    Step.restore_inputs: "Find out why those inputs do not reach the model, and audit it again "
    "once they do. If they cannot be supplied, retrain it without them.",
    Step.check_stuck_input: "Check for an input that is stuck or missing. If there is none, its "
    "patients are simply more alike.",
    Step.apply_correction: "Apply the correction.",
    Step.collect_stays: "Collect more stays.",
    Step.collect_outcomes: "Collect outcomes, with the model's alerts off, and audit it again.",
    Step.audit_again: "Audit it again with more stays.",
    Step.heed_shared_flags: "Allow for what was found over all sites.",
    Step.audit_on_change: "Audit it again when patients or practice change.",
}


def opening(site: Site) -> str:
    """A card's first line."""
    if site["unlabelled"] and site["group"] == "unknown":
        return "Without outcomes, it cannot be said."
    return words.GROUPS[site["group"]].meaning


def evidence(site: Site, decision: Decision | None, findings: Findings) -> list[str]:
    """The sentence behind the site's use comes first."""
    if site["withheld"]:
        fewest = findings.summary["min_stays"]
        said = [f"It has fewer than {fewest} patients, so no figure is shown."]
        if decision and not findings.wording("banner"):
            use = words.USES[decision.use].label.lower()
            said.append(f"It is told what a new site there would be: {use}.")
        return said
    if site["group"] == "failed":
        return [words.capitalised(str(site["reason"]))]
    if site["unlabelled"]:
        return [
            f"Its {counted(site['stays'], 'stay')} have scores, but there are {site['reason']}."
        ]
    ordering, level = _ordering(site, findings), _level(site, findings)
    is_about_order = site["verdict"] in words.FLAGS or site["group"] == "unknown"
    said = [ordering, *level] if is_about_order else [*level, ordering]
    if decision is None:
        return said
    if BENT_CURVE in decision.reasons:
        worst = findings.summary["bent_curves"][site["environment"]]
        said.append(
            f"Its calibration curve is bent: where it predicts {percent(worst['predicted'])}, "
            f"the outcome follows in {percent(worst['observed'])}."
        )
    return said + _chances(site, decision, findings)


def next_step(site: Site, decision: Decision, steps: Mapping[str, str]) -> str:
    """The decision's next step, in words. `steps` has what to do about each concern."""
    step, needed = decision.next_step, decision.stays_needed
    if step == Step.investigate:
        return steps[decision.reasons[0]]
    if step == Step.collect_outcomes and site["reason"] == words.NOT_FOLLOWED:
        return "Follow its patients for longer, or audit a score for a nearer horizon."
    if step == Step.collect_stays and needed:
        return f"Collect more stays: about {needed:,} stays in all would settle it."
    if step == Step.audit_again and needed:
        return f"Audit it again at about {needed:,} stays, when its own patients can confirm this."
    return _STEPS[step]


class WorkedCorrection(NamedTuple):
    examples: str
    #: In the words that SQL and spreadsheets share. It holds for risks of 0 and 1 too.
    formula: str
    has_ranges: bool

    @classmethod
    def of(cls, correction: Correction) -> "WorkedCorrection":
        worked = correction.worked_risks
        factor, slope = map(_four_digits, (np.exp(correction.intercept), correction.slope))
        top = f"{factor} * POWER(risk, {slope})"
        return cls(
            examples=f"a predicted {words.joined([*map(_worked_risk, worked)])}",
            formula=f"{top} / ({top} + POWER(1 - risk, {slope}))",
            has_ranges=any(risk.low is not None for risk in worked),
        )


def on_corrected_scale(threshold: float | None, use: str, unit: str = "") -> str:
    """What follows a threshold at a site that is told to correct. `unit` may be "%"."""
    if threshold is None or pd.isna(threshold) or use != Use.corrected:
        return ""
    # Rounded down, so that a score exactly at the threshold still alerts.
    step = 10 ** (math.floor(math.log10(threshold)) - 3)
    shown = math.floor(threshold / step) * step * (100 if unit else 1)
    return f" as issued ({_four_digits(shown)}{unit} once corrected)"


def _four_digits(value: float) -> str:
    return np.format_float_positional(value, 4, fractional=False, trim="-")


def _worked_risk(risk: WorkedRisk) -> str:
    said = f"{percent(risk.predicted)} means {percent(risk.corrected)}"
    if risk.low is None or risk.high is None:
        return said
    return f"{said} ({percent(risk.low)} to {percent(risk.high)})"


def in_tiles(findings: Findings) -> list[dict[Any, Any]]:
    """Rows of `Findings.by_use` with the `arrow` of their tile, and like arrows together."""
    sites = findings.by_use
    arrow = sites["calibration"].map(_ARROWS).astype("str").where(sites["group"] != "no")
    return (
        sites.assign(arrow=arrow)
        .sort_values("arrow", kind="stable")
        .fillna({"arrow": ""})
        .to_dict("records")
    )


def shortage(site: Site, outcome: words.Outcome) -> str:
    """What the site has too few of, as in "only 3 survivors"."""
    classes = {outcome.event: site["events"], outcome.non_event: site["stays"] - site["events"]}
    noun = min(classes, key=classes.__getitem__)
    if classes[noun] >= FEWEST_EVENTS:
        return ""
    return f"only {counted(classes[noun], noun)}" if classes[noun] else f"no {noun}s"


def _level(site: Site, findings: Findings) -> list[str]:
    if pd.isna(site["expected_events"]):
        return []
    counts = words.predicted(site["expected_events"], site["events"], findings.outcome)
    flag, slope = site["calibration"], site["calibration_slope"]
    if compared := findings.wording(flag):
        return [f"{words.capitalised(counts)}.", compared]
    if flag in WAYS:
        return [f"It {WAYS[flag]} the risk here: {counts}."]
    if flag != "wrong_slope" or site["group"] == "no":
        return [f"{words.capitalised(counts)}."]
    fault = (
        "too extreme: the high ones are too high, and the low ones too low"
        if slope < 1
        else "too timid: the high ones are too low, and the low ones too high"
    )
    return [
        f"Its risks are {fault} (slope {number(slope, '.2f')}).",
        f"{words.capitalised(counts)}.",
    ]


def _ordering(site: Site, findings: Findings) -> str:
    if short := shortage(site, findings.outcome):
        return f"With {short}, its own stays cannot show how well it ranks patients."
    compared = f"AUROC is {site['auroc']:.2f}"
    if site["verdict"] == "reversed":
        return f"Higher scores go with fewer {findings.outcome.event}s here: {compared}."
    if site["verdict"] == "poor_discrimination":
        if site["auroc"] >= findings.summary["tolerance"]["min_auroc"]:
            return f"{compared}, which is probably luck, as it is lower at the other sites."
        return f"It hardly tells high-risk patients from low: {compared}, and a coin toss has 0.5."
    if pd.notna(site["typical_auroc"]):
        where = "where it was trained" if findings.left_each_out else "at a typical site"
        compared += (
            f", against {site['typical_auroc']:.2f} {findings.wording('compared_with', where)}"
        )
    return {
        "worse_discrimination": f"It tells high-risk patients from low less well here: {compared}.",
        "narrow_scores": f"{compared}. The range of its scores explains part of that: "
        "the patients may be more alike, or an input may be stuck.",
        "missing_inputs": f"{compared}, and inputs that the model uses are missing here.",
    }.get(site["verdict"], f"{compared}.")


def _chances(site: Site, decision: Decision, findings: Findings) -> list[str]:
    """They would only confuse a card on which something else has decided."""
    if pd.isna(site["chance_ranks"]) or decision.use == Use.not_yet:
        return []
    least = findings.summary["tolerance"]["min_auroc"]
    said = f"{chance(site['chance_ranks'])} that it ranks patients well enough "
    said += f"(AUROC {least:g} or more)"
    is_own = decision.own_auroc
    if decision.use == Use.as_is:
        said += f", and {chance(site['chance_calibrated'])} that its risks are about right"
        is_own = is_own and decision.own_level
    elif decision.use in (Use.corrected, Use.provisional):
        helps = site["chance_correction_helps"]
        said += f", and {chance(helps)} that a correction helps" if pd.notna(helps) else ""
        is_own = is_own and decision.own_level
    if len(findings.sites) == 1 or is_own:
        return [f"The chance is {said}."]
    near = f", first those of {words.printable(site['region'])}" if pd.notna(site["region"]) else ""
    own = f"its {counted(site['stays'], 'stay')}"
    return [f"Going by {own} and by the other sites'{near}, the chance is {said}."]
