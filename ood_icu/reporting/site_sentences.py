"""What a site's card says: what was found, how large it is, and what to do."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import counted, number
from ood_icu.stats.evidence import FEWEST_EVENTS

#: A row of `Findings.sites`.
Site = Mapping[Any, Any]


def found_at(site: Site, findings: Findings) -> list[str]:
    """The sentence behind the advice comes first."""
    if site["withheld"]:
        fewest = findings.summary["min_stays"]
        return [f"It has fewer than {fewest} patients, so no figure is shown."]
    if site["group"] == "failed":
        return [words.capitalised(str(site["reason"]))]
    ordering, level = _ordering(site, findings), _level(site, findings)
    sentences = [ordering, *level] if site["verdict"] in words.DROPS else [*level, ordering]
    return [*filter(None, sentences)]


def action(site: Site, findings: Findings) -> str:
    if site["group"] == "collect_more":
        return _collect_more(site)
    if site["group"] == "holds":
        return _holds(site, findings)
    also = ", and then recalibrate" if site["calibration"] in words.MISCALIBRATIONS else ""
    return {
        "retrain": "Retrain with local data before use.",
        "check_inputs": f"Check how its inputs are recorded before use{also}.",
        "recalibrate": "Recalibrate before use.",
        "withheld": "Collect more stays.",
    }.get(site["group"], "")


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
    predicted = counted(site["expected_events"], findings.outcome.event)
    if site["expected_events"] < 0.05:
        predicted = f"next to no {findings.outcome.event}s"
    sentences = [f"It predicted {predicted} and {site['events']:,.0f} occurred."]
    flag, slope = site["calibration"], site["calibration_slope"]
    if findings.predates_rules and flag in words.MISCALIBRATIONS:
        side = "fewer" if flag == "overpredicts" else "more"
        sentences.append(f"That is {side} than the same scores bring at the other sites.")
    if flag == "wrong_slope":
        fault = (
            "too extreme: the high ones are too high, and the low ones too low"
            if slope < 1
            else "too timid: the high ones are too low, and the low ones too high"
        )
        sentences.insert(0, f"Its risks are {fault} (slope {number(slope, '.2f')}).")
    return sentences


def _ordering(site: Site, findings: Findings) -> str:
    if short := shortage(site, findings.outcome):
        return f"With {short}, how well it ranks patients cannot be judged."
    auroc = f"AUROC is {site['auroc']:.2f}"
    if pd.isna(site["typical_auroc"]):
        return f"{auroc}, with no other site to compare."
    if findings.predates_rules:
        where = "at the other sites"
    else:
        where = "where it was trained" if findings.left_each_out else "at a typical site"
    compared = f"{auroc}, against {site['typical_auroc']:.2f} {where}"
    return {
        "worse_discrimination": f"It tells high-risk patients from low less well here: {compared}.",
        "narrow_scores": f"{compared}. The range of its scores explains part of that: "
        "the patients may be more alike, or an input may be stuck.",
        "missing_inputs": f"{compared}, and inputs that the model uses are missing here.",
        "too_few_events": f"{compared}, from too few patients to judge.",
    }.get(site["verdict"], f"{compared}.")


def _holds(site: Site, findings: Findings) -> str:
    if not findings.summary["probabilities"]:
        return "It ranks patients about as well here as at a typical site."
    if pd.isna(site["typical_auroc"]):
        return "Its risks are right here, within the tolerance."
    return "The model holds here, within the tolerances."


def _collect_more(site: Site) -> str:
    if pd.isna(needed := site["stays_needed"]):
        return "Add other sites, or scores that are probabilities, to judge it."
    doubt = "Any gap could be chance, and a real one cannot be ruled out"
    return f"{doubt}. About {needed:,.0f} stays in all would settle it."
