"""The first screen: the run's findings in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.errors import listing
from ood_icu.questions.question import ask
from ood_icu.reporting import remedy_sentences, sentences, words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import counted, number
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE

#: The first screen names the sites of these groups, and only counts the others.
NAMED = ("retrain", "check_inputs", "recalibrate", "holds", "flagged", "failed")


class Group(NamedTuple):
    """The sites that get one advice, as rows of `Findings.sites`."""

    name: str
    sites: list[dict[Any, Any]]
    named: bool


@dataclass(frozen=True)
class Answer:
    question: str
    short: str
    sentences: Sequence[str]
    groups: Sequence[Group] = ()


def answers(findings: Findings) -> list[Answer]:
    if len(findings.sites) == 1:
        return [_one_site(findings), *_asked(findings)]
    found = _typical(findings), _advice(findings), _how_sure(findings), _local_data(findings)
    return [*filter(None, found), *_asked(findings)]


def advice_groups(findings: Findings) -> list[Group]:
    return [
        Group(str(name), rows.to_dict("records"), name in NAMED or len(findings.sites) <= 8)
        for name, rows in findings.by_advice.groupby("group", sort=False)
    ]


def warnings(findings: Findings) -> list[tuple[str, str]]:
    """What a reader must know before believing any of it: each as a headline and the rest."""
    found, sites = [], findings.sites
    if findings.simulated:
        found.append(("The data is simulated.", "Nothing here describes a real patient or site."))
    if banner := findings.wording("banner"):
        found.append(banner)
    if 2 * (small := int((sites["verdict"] == "too_few_events").sum())) > len(sites):
        lack = f"AUROC cannot be judged at {small} of {counted(len(sites), 'site')}."
        found.append(("The data is too small to tell much.", lack))
    if failures := findings.facts.get("failures"):
        failed = f"{counted(len(failures), 'model')} failed, so results are missing:"
        found.append((failed, f"{listing(failures, 4)}. The reasons are under Provenance."))
    return found


def _typical(findings: Findings) -> Answer:
    question = f"How does the model do at a typical {findings.environment}?"
    typical, pooled, event = findings.summary["typical"], findings.pooled, findings.outcome.event
    if not findings.summary["judged"] or typical["auroc"] is None:
        headline, said = ["Its AUROC cannot be judged"], []
    else:
        headline = [f"Its AUROC is {typical['auroc']:.2f}"]
        said = [_auroc_meaning(typical["auroc"], findings)]
    if (oe := typical.get("oe_ratio")) is not None:
        headline += _risks(findings)
        said.append(f"For every 100 {event}s that it predicts, {_percent(oe)} occur.")
    if (slope := typical.get("calibration_slope")) is not None:
        said.append(f"Its calibration slope is {number(slope, '.2f')}, where 1 is right.")
    ranges = []
    if pd.notna((row := pooled.get("auroc", {})).get("new_low")) and findings.summary["judged"]:
        ranges.append(f"an AUROC of {row['new_low']:.2f} to {row['new_high']:.2f}")
    if pd.notna((row := pooled.get("oe_ratio", {})).get("new_low")):
        low, high = (_percent(row[end]) for end in ("new_low", "new_high"))
        ranges.append(f"{low} to {high} {event}s for every 100 predicted")
    if ranges:
        said.append(f"At a new site like these, expect {', and '.join(ranges)}.")
    return Answer(question, ", and ".join(headline) + ".", said)


def _percent(ratio: float) -> str:
    return f"{100 * ratio:,.0f}" if ratio < 100 else "over 10,000"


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
        return ["its risks are about right"]
    return []


def _advice(findings: Findings) -> Answer:
    sites, noun = findings.sites, findings.environment
    flagged, holds = int(sites["flagged"].sum()), int((sites["group"] == "holds").sum())
    every = counted(len(sites), noun)
    if flagged:
        need = findings.wording("need", "action")
        short = f"{flagged:,} of {every} need{'s' * (flagged == 1)} {need}."
    elif holds == len(sites):
        short = f"The model holds at all {every}."
    elif holds:
        short = f"No problem was shown, and the model holds at {holds:,} of {every}."
    else:
        short = "No problem was shown, but none was ruled out."
    return Answer(f"What should each {noun} do?", short, [], advice_groups(findings))


def _how_sure(findings: Findings) -> Answer:
    sites, summary, outcome = findings.sites, findings.summary, findings.outcome
    said = []
    if flags := sites["flagged"].any():
        among = findings.wording("false_alarms_among", "the flagged sites")
        said.append(
            "The tests allow for each site's size and for the number of sites: on average at most "
            f"{FALSE_DISCOVERY_RATE:.0%} of {among} are false alarms."
        )
    if tolerance := summary.get("tolerance"):
        odds = f", or a factor of {tolerance['odds']:g} in the odds" * summary["probabilities"]
        said.append(
            f"A difference counts only beyond the tolerance: {tolerance['auroc']:g} in AUROC{odds}."
        )
    if len(needed := sites["stays_needed"].dropna()):
        has = sites.loc[needed.index, "stays"].median()
        said.append(
            f"A site told to collect more typically has {has:,.0f} stays, and needs about "
            f"{needed.quantile(0.5, 'higher'):,.0f}."
        )
    if small := int((sites["verdict"] == "too_few_events").sum()):
        said.append(
            f"At {counted(small, 'site')} AUROC cannot be judged: that takes {FEWEST_EVENTS} "
            f"{outcome.event}s and {FEWEST_EVENTS} {outcome.non_event}s."
        )
    if flags:
        short = "The flags are unlikely to be luck."
    elif (sites["group"] == "holds").all():
        short = "Every site is large enough to show it."
    else:
        short = "Finding no problem is not an all-clear." if summary["judged"] else "Not at all."
    return Answer("How sure are we?", short, said)


def _local_data(findings: Findings) -> Answer | None:
    if found := remedy_sentences.of_remedies(findings):
        return Answer("Does local data help?", found.headline, [found.ordering, found.level])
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


def _one_site(findings: Findings) -> Answer:
    site = findings.sites.to_dict("records")[0]
    short = f"{words.GROUPS[site['group']].label}."
    said = [*sentences.found_at(site, findings), sentences.action(site, findings)]
    for name, label, ends in ("auroc", "AUROC", "auroc"), ("oe_ratio", "O/E", "oe"):
        if pd.notna(site[name]):
            low, high = (number(site[f"{ends}_{end}"], ".2f") for end in ("low", "high"))
            said.append(f"The 95% interval of {label} is {low} to {high}.")
    return Answer(f"How does the model do at {site['name']}?", short, [*filter(None, said)])
