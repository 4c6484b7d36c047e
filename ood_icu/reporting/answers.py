"""The first screen: the run's findings in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.audit.posteriors import PROBABLE
from ood_icu.errors import listing
from ood_icu.questions.question import ask
from ood_icu.reporting import remedy_sentences, sentences, words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.region_exhibits import of_regions
from ood_icu.reporting.site_sentences import WAYS, in_tiles
from ood_icu.reporting.words import counted, number
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE

#: A wider range of O/E at a new site says only that the sites are few and unlike.
WIDEST_RANGE = 10
#: What "it" does at a site with each flag, the gravest first.
_FAULTS = {
    "reversed": "ranks patients backwards",
    "poor_discrimination": "ranks patients poorly",
    "missing_inputs": "lacks inputs",
    "worse_discrimination": "ranks patients less well",
    "narrow_scores": "gives a narrow range of scores",
    "underpredicts": "understates the risk",
    "overpredicts": "overstates the risk",
    "extreme": "gives too extreme risks",
    "timid": "gives too timid risks",
}


class Group(NamedTuple):
    """The sites that get one use, as rows of `Findings.sites`."""

    name: str
    sites: list[dict[Any, Any]]


@dataclass(frozen=True)
class Answer:
    question: str
    short: str
    sentences: Sequence[str]
    groups: Sequence[Group] = ()


def answers(findings: Findings) -> list[Answer]:
    """A lone site's card stands in for all but the further questions."""
    if len(findings.sites) == 1:
        return _asked(findings)
    parts = _use, _faults, _typical, _regions, _local_data
    found = [*(answer(findings) for answer in parts), *_asked(findings), _how_sure(findings)]
    return [*filter(None, found)]


def use_groups(findings: Findings) -> list[Group]:
    tiles, names = findings.once(in_tiles), findings.by_use["group"].unique()
    return [Group(name, [site for site in tiles if site["group"] == name]) for name in names]


def warnings(findings: Findings) -> list[tuple[str, str]]:
    """What a reader must know before believing any of it: each as a headline and the rest."""
    found, sites = [], findings.sites
    if findings.simulated:
        found.append(("The data is simulated.", "Nothing here describes a real patient or site."))
    if banner := findings.wording("banner"):
        found.append(banner)
    found += sentences.suspicions(findings)
    small = int((sites["verdict"] == "too_few_events").sum())
    if 2 * small > len(sites) and not sites["group"].isin(words.USABLE).any():
        lack = f"AUROC cannot be judged at {small} of {counted(len(sites), 'site')}."
        found.append(("The data is too small to tell much.", lack))
    if failures := findings.facts.get("failures"):
        failed = f"{counted(len(failures), 'model')} failed, so results are missing:"
        found.append((failed, f"{listing(failures, 4)}. The reasons are under Provenance."))
    return found


def _typical(findings: Findings) -> Answer | None:
    if not findings.summary["totals"]["stays"]:
        return None
    question = f"How does the model do at a typical {findings.environment}?"
    typical, pooled, event = findings.summary["typical"], findings.pooled, findings.outcome.event
    if not findings.summary["judged"] or typical["auroc"] is None:
        headline, said = ["Its AUROC cannot be judged"], []
    else:
        headline = [f"Its AUROC is {typical['auroc']:.2f}"]
        said = [_auroc_meaning(typical["auroc"], findings)]
    least = findings.summary.get("tolerance", {}).get("min_auroc", 0)
    is_poor = bool(said) and typical["auroc"] < least
    if is_poor:
        headline[0] += f", under the minimum of {least:g}"
    elif (oe := typical.get("oe_ratio")) is not None:
        headline += _risks(findings)
        said.append(f"For every 100 {event}s that it predicts, {words.per_hundred(oe)} occur.")
    if not is_poor and (slope := typical.get("calibration_slope")) is not None:
        said.append(f"Its calibration slope is {number(slope, '.2f')}, where 1 is right.")
    ranges = []
    if pd.notna((row := pooled.get("auroc", {})).get("new_low")) and findings.summary["judged"]:
        ranges.append(f"an AUROC of {row['new_low']:.2f} to {row['new_high']:.2f}")
    if (
        pd.notna((row := pooled.get("oe_ratio", {})).get("new_low"))
        and row["new_high"] < WIDEST_RANGE * row["new_low"]
        and not is_poor
    ):
        low, high = (words.per_hundred(row[end]) for end in ("new_low", "new_high"))
        ranges.append(f"{low} to {high} {event}s for every 100 predicted")
    if ranges:
        said.append(f"At a new site like these, expect {', and '.join(ranges)}.")
    return Answer(question, ", and ".join(headline) + ".", said)


def _auroc_meaning(auroc: float, findings: Findings) -> str:
    meaning = f"A patient with the outcome scores higher than one without {auroc:.0%} of the time"
    if findings.left_each_out and not findings.wording("compared_with"):
        trained = findings.sites["typical_auroc"].dropna().median()
        return f"{meaning}, against {trained:.0%} at the sites that it was trained on."
    return f"{meaning}."


def _risks(findings: Findings) -> list[str]:
    """The typical site's calibration, unless that would hide what the flags say."""
    typical, sites = findings.summary["typical"], findings.sites
    level = {"low": "too high", "high": "too low"}.get(typical.get("level"))
    slope = {"low": "too extreme", "high": "too timid"}.get(typical.get("slope"))
    if faults := [*filter(None, (level, slope))]:
        return [f"its risks are {' and '.join(faults)}"]
    off = int(sites["calibration"].isin(words.MISCALIBRATIONS).sum())
    if 2 * off >= (~sites["withheld"]).sum() and off:
        return [f"its risks are off at {off} of {counted(len(sites), 'site')}"]
    if typical.get("level") == typical.get("slope") == "within":
        is_uneven = off and 2 * (sites["group"] == "corrected").sum() > len(sites)
        return ["its risks are right only on average" if is_uneven else "its risks are about right"]
    return []


def _use(findings: Findings) -> Answer:
    question = f"Can each {findings.environment} use it?"
    return Answer(question, sentences.headline(findings), [], use_groups(findings))


def _faults(findings: Findings) -> Answer | None:
    """The flags by kind, with the direction of each. Of an unfit model only that is said."""
    sites, short, said = findings.by_use, [], []
    calibration = sites["calibration"].mask(sites["group"] == "no")
    way = np.where(sites["calibration_slope"] < 1, "extreme", "timid")
    calibration = calibration.astype(object).mask(calibration == "wrong_slope", way)
    for flag, fault in _FAULTS.items():
        if (rows := sites[(sites["verdict"] == flag) | (calibration == flag)]).empty:
            continue
        short.append(f"{fault} at {len(rows):,}")
        detail = f"It {fault} at {words.places(rows['name'], 4)}"
        if flag in WAYS:
            expected, events = rows["expected_events"].sum(), rows["events"].sum()
            detail += f": there {words.predicted(expected, events, findings.outcome)}"
        elif flag in ("extreme", "timid"):
            detail += f": there the slope is {_span(rows['calibration_slope'])}"
        elif rows["auroc"].notna().any():
            detail += f": there AUROC is {_span(rows['auroc'])}"
        said.append(f"{detail}.")
    if not said:
        return None
    short[0] += f" of {counted(len(sites), findings.environment)}"
    return Answer("What is wrong, and where?", f"It {words.joined(short[:3])}.", said)


def _span(figures: pd.Series) -> str:
    return " to ".join(dict.fromkeys(number(end, ".2f") for end in figures.agg(["min", "max"])))


def _regions(findings: Findings) -> Answer | None:
    if not (found := of_regions(findings)):
        return None
    said = [f"{words.capitalised(found.detail)}."] * bool(found.detail)
    return Answer(f"Does {findings.within} matter?", f"{found.headline}.", said)


def _how_sure(findings: Findings) -> Answer:
    sites, summary, outcome = findings.sites, findings.summary, findings.outcome
    said, has_uses = [], sites["use"].notna().any()
    if has_uses:
        said.append(
            f"A site's use rests on what is at least {PROBABLE:.0%} likely, going by its own stays "
            "and, the fewer those are, by the other sites'."
        )
    if sites["flag_q"][sites["flagged"]].notna().any():
        among = findings.wording("false_alarms_among", "the flagged sites")
        said.append(f"On average at most {FALSE_DISCOVERY_RATE:.0%} of {among} are false alarms.")
    if tolerance := summary.get("tolerance"):
        odds = f", or a factor of {tolerance['odds']:g} in the odds" * summary["probabilities"]
        said.append(
            f"A difference counts only beyond the tolerance: {tolerance['auroc']:g} in AUROC{odds}."
        )
    if small := int((sites["verdict"] == "too_few_events").sum()):
        said.append(
            f"Showing an AUROC takes {FEWEST_EVENTS} {outcome.event}s and {FEWEST_EVENTS} "
            f"{outcome.non_event}s, which {counted(small, 'site')} lack{'s' * (small == 1)}."
        )
    is_proven = sites["flagged"] | (sites["advice"] == "holds")
    if (sites["advice"] == "holds").all():
        short = "Every site is large enough to show it alone."
    elif unsettled := (sites["group"].isin(words.USABLE) & ~is_proven).sum():
        where = f"{unsettled:,} of {counted(len(sites), 'site')}"
        short = f"At {where} the answer is probable, not proven."
    elif sites["flagged"].any() or sites["concerns"].notna().any():
        short = "The flags are unlikely to be luck."
    else:
        short = "Finding no problem is not an all-clear." if summary["judged"] else "Not at all."
    return Answer("How sure are we?", short, said)


def _local_data(findings: Findings) -> Answer | None:
    if found := remedy_sentences.of_remedies(findings):
        return Answer("Does local data help?", found.headline, found.details)
    # With no remedy tried site by site, there is only the paper's answer.
    split = findings.facts.get("main_split")
    if not (found := findings.facts.get("scenario_answers", {}).get(split)):
        return None
    headline, detail = sentences.of_scenarios(found)
    test = findings.facts["splits"][split]["test"]
    said = [
        f"Tested at {counted(len(test), 'site')} ({listing(test, 4)}), against ERM: a model that "
        "saw no stay from there.",
        detail and f"{words.capitalised(detail)}.",
    ]
    return Answer("Does local data help?", f"{headline}.", [*filter(None, said)])


def _asked(findings: Findings) -> list[Answer]:
    return [
        Answer(
            question.asks,
            f"{said.headline}.",
            [_sentence(said.detail, findings)] * bool(said.detail),
        )
        for question in ask()
        for said in question.conclusions(findings)
    ]


def _sentence(clause: str, findings: Findings) -> str:
    """A model's name keeps its letter case, even where it opens a sentence."""
    is_name = "model" in findings.facts and clause.startswith(findings.model)
    return f"{clause if is_name else words.capitalised(clause)}."
