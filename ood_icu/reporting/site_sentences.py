"""What a card says of one site: the evidence, the next step, and its correction."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from ood_icu.audit.corrections import corrected
from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import chance, counted, number, percent
from ood_icu.stats.evidence import FEWEST_EVENTS

#: A row of `Findings.sites`.
Site = Mapping[Any, Any]
_ROUND_RISKS = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 50, 70, 80, 90, 95]) / 100
_ARROWS = {"underpredicts": "\N{UPWARDS ARROW}", "overpredicts": "\N{DOWNWARDS ARROW}"}
WAYS = {"overpredicts": "overstates", "underpredicts": "understates"}


def opening(site: Site) -> str:
    """A card's first line."""
    if site["unlabelled"] and site["group"] == "unknown":
        return "Without outcomes, it cannot be said."
    return words.GROUPS[site["group"]].meaning


def evidence(site: Site, findings: Findings) -> list[str]:
    """The sentence behind the site's use comes first."""
    if site["withheld"]:
        fewest = findings.summary["min_stays"]
        return [f"It has fewer than {fewest} patients, so no figure is shown."]
    if site["group"] == "failed":
        return [words.capitalised(str(site["reason"]))]
    if site["unlabelled"]:
        return [
            f"Its {counted(site['stays'], 'stay')} have scores, but there are {site['reason']}."
        ]
    ordering, level = _ordering(site, findings), _level(site, findings)
    is_about_order = site["verdict"] in words.FLAGS or site["group"] == "unknown"
    said = [ordering, *level] if is_about_order else [*level, ordering]
    return said + _chances(site, findings)


def next_step(site: Site, steps: Mapping[str, str], findings: Findings) -> str:
    """`steps` has what to do about each concern."""
    use, advice = site["group"], site["advice"]
    needed = "" if pd.isna(n := site["stays_needed"]) else f"about {n:,.0f} stays"
    if advice == "check_inputs":
        return _what_to_check(site)
    if advice == "investigate":
        return f"{steps[words.listed(site['concerns'])[0]]}."
    if site["unlabelled"]:
        if site["reason"] == words.NOT_FOLLOWED:
            return "Follow its patients for longer, or audit a score for a nearer horizon."
        return "Collect outcomes, with the model's alerts off, and audit it again."
    if advice == "retrain":
        return {
            "no": "Retrain it with local data, or choose another model.",
            "corrected": "Retrain it with local data. Until then, apply the correction.",
        }.get(use, "Retrain it with local data.")
    if advice == "recalibrate":
        return "Apply the correction."
    if use == "corrected":
        return f"Apply the correction, and audit it again at {needed or 'more stays'}."
    if advice == "holds":
        return "Audit it again when patients or practice change."
    if use in words.USABLE and needed:
        return f"Audit it again at {needed}, when its own patients can confirm this."
    if use in words.USABLE and findings.summary["shared_flags"]:
        return "Allow for what was found over all sites."
    if advice == "collect_more" or use == "withheld":
        return f"Collect more stays{f': {needed} in all would settle it' * bool(needed)}."
    return ""


class WorkedCorrection(NamedTuple):
    examples: str
    #: In the words that SQL and spreadsheets share. It holds for risks of 0 and 1 too.
    formula: str

    @classmethod
    def of(cls, intercept: float, slope: float, usual_risk: float) -> "WorkedCorrection":
        """The examples lie around the `usual_risk` that the model predicts there."""
        around = logit(np.clip(usual_risk, 0.002, 0.9)) + np.array([[-1.2], [0], [1.2]])
        risks = np.unique(_ROUND_RISKS[np.abs(logit(_ROUND_RISKS) - around).argmin(axis=1)])
        pairs = zip(risks, corrected(risks, intercept, slope), strict=True)
        means = words.joined([f"{percent(old)} means {percent(new)}" for old, new in pairs])
        factor = np.format_float_positional(np.exp(intercept), 4, fractional=False, trim="-")
        top = f"{factor} * POWER(risk, {slope:.3f})"
        return cls(f"a predicted {means}", f"{top} / ({top} + POWER(1 - risk, {slope:.3f}))")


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


def _chances(site: Site, findings: Findings) -> list[str]:
    """They would only confuse a card on which something else has decided."""
    if pd.isna(site["chance_ranks"]) or site["group"] == "not_yet":
        return []
    least = findings.summary["tolerance"]["min_auroc"]
    said = f"{chance(site['chance_ranks'])} that it ranks patients well enough "
    said += f"(AUROC {least:g} or more)"
    if site["group"] in ("as_is", "corrected") and not site["flagged"]:
        said += (
            f", and {chance(site['chance_calibrated'])} that its risks are about right as they are"
        )
    if len(findings.sites) == 1 or site["advice"] == "holds" or site["flagged"]:
        return [f"The chance is {said}."]
    near = f", first those of {words.printable(site['region'])}" if pd.notna(site["region"]) else ""
    own = f"its {counted(site['stays'], 'stay')}"
    return [f"Going by {own} and by the other sites'{near}, the chance is {said}."]


def _what_to_check(site: Site) -> str:
    if site["verdict"] == "reversed":
        return (
            "Check how the score and the outcome are coded: a higher score must mean a higher risk."
        )
    if site["verdict"] == "narrow_scores":
        return "Check for an input that is stuck or missing."
    return "Find out why those inputs do not reach the model, and audit it again once they do."
