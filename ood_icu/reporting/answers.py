"""The first screen: the run's findings in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ood_icu.analysis.metrics import counted
from ood_icu.errors import listing
from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import number
from ood_icu.stats.sample import FEWEST_EVENTS
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE


class Flagged(NamedTuple):
    verdict: str
    sites: list[dict[Any, Any]]  # rows of `Findings.sites`


@dataclass(frozen=True)
class Answer:
    question: str
    short: str
    sentences: Sequence[str]
    flagged: Sequence[Flagged] = ()


def answers(findings: Findings) -> list[Answer]:
    sites = findings.sites
    if sites["verdict"].isna().all():
        return [_one_site(findings)]
    found = _differ(findings), _which(findings), _how_sure(findings), _local_data(findings)
    return [answer for answer in found if answer]


def warnings(findings: Findings) -> list[tuple[str, str]]:
    """What a reader must know before believing any of it: each as a headline and the rest."""
    found, sites = [], findings.summary["sites"]
    if findings.simulated:
        found.append(("The data is simulated.", "Nothing here describes a real patient or site."))
    if 2 * (small := _too_small(findings)) > sites:
        lack = f"At {small} of {counted(sites, 'site')} there are too few events for a verdict."
        found.append(("The data is too small to tell much.", lack))
    if failures := findings.facts.get("failures"):
        failed = f"{counted(len(failures), 'model')} failed, so results are missing:"
        found.append((failed, f"{listing(failures, 4)}. The reasons are under Provenance."))
    return found


def _differ(findings: Findings) -> Answer:
    summary, sites = findings.summary, findings.sites
    test, effects = summary["heterogeneity"], summary["random_effects"]
    offsets = int(sites["calibration"].isin(words.OFFSETS).sum())
    if sites["verdict"].isin(words.DROPS).any() or (test and test["differ"]):
        short = "Yes."
    elif offsets:
        short = "Yes, in the level of risk."
    elif 2 * summary["judged"] < summary["sites"]:
        short = "There are too few events to tell."
    else:
        short = "No difference was shown."
    sentences = []
    if test:
        p = number(test["p_value"], "p")
        sentences.append(
            "How well the model tells high-risk patients from low (its AUROC) varies "
            f"{'more' if test['differ'] else 'no more'} between sites than chance explains "
            f"(p {p.replace('<', '< ') if '<' in p else f'= {p}'})."
        )
    if effects:
        figures = {name: number(value, ".2f") for name, value in effects.items()}
        new = f"; at a new site like these, expect {figures['new_low']} to {figures['new_high']}"
        sentences.append(
            f"A typical site's AUROC is {figures['mean']}{new * (effects['new_low'] is not None)}."
        )
    if offsets:
        sentences.append(f"Predicted risks are off at {counted(offsets, 'site')}.")
    return Answer("Do sites differ?", short, sentences or [summary["sentence"]])


def _which(findings: Findings) -> Answer | None:
    sites, question = findings.sites, "Which ones?"
    if not findings.summary["judged"]:
        return None
    flagged = [
        Flagged(verdict, rows)
        for column, verdicts in (("verdict", words.DROPS), ("calibration", words.OFFSETS))
        for verdict in verdicts
        if (rows := sites[sites[column] == verdict].to_dict("records"))
    ]
    if not flagged:
        return Answer(question, "None can be named.", [findings.summary["sentence"]])
    count = int(sites["flagged"].sum())
    short = f"{count} of {counted(len(sites), 'site')} need{'s' * (count == 1)} a closer look."
    return Answer(question, short, [], flagged)


def _how_sure(findings: Findings) -> Answer:
    sites, summary = findings.sites, findings.summary
    unflagged = sites.loc[sites["verdict"] == "no_evidence", "detectable_drop"].dropna()
    sentences = []
    if flags := sites["flagged"].any():
        sentences.append(
            "The tests allow for each site's size and for the number of sites: on average at most "
            f"{FALSE_DISCOVERY_RATE:.0%} of flags are false alarms."
        )
    if len(unflagged):
        sentences.append(
            f"A typical site without a flag would need an AUROC drop of {unflagged.median():.2f} "
            "to be flagged reliably, so a smaller one could be missed."
        )
    if small := _too_small(findings):
        sentences.append(
            f"At {counted(small, 'site')} AUROC cannot be judged: that takes {FEWEST_EVENTS} "
            "events, and as many stays without."
        )
    if flags:
        short = "The flags are unlikely to be luck."
    else:
        short = "Finding none is not an all-clear." if summary["judged"] else "Not at all."
    return Answer("How sure are we?", short, sentences)


def _local_data(findings: Findings) -> Answer | None:
    split = findings.facts.get("main_split")
    if not (sentence := findings.facts.get("conclusions", {}).get(split)):
        return None
    rest = sentence.partition(": ")[2]
    test = findings.facts["splits"][split]["test"]
    enough = _headline(findings.facts.get("local_data", ""))
    named = [name for name in ("ermid", "merged") if words.SCENARIO_NAMES[name] in rest]
    sentences = [
        f"Tested at {counted(len(test), 'site')} ({listing(test, 4)}), against ERM: a model that "
        "saw no stay from there.",
        words.capitalised(rest),
        *(" ".join(words.SCENARIOS[name]) for name in named),
        enough and f"By the Brier score, {enough[0].lower()}{enough[1:]}",
    ]
    return Answer("Does local data help?", _headline(sentence), [*filter(None, sentences)])


def _one_site(findings: Findings) -> Answer:
    site = findings.sites.iloc[0]
    figures = {
        name: number(site[name], ".2f")
        for name in ("auroc", "auroc_low", "auroc_high", "oe_ratio", "oe_low", "oe_high")
    }
    short = "Its AUROC is {auroc} (95% interval {auroc_low} to {auroc_high}).".format(**figures)
    if figures["auroc"] == words.MISSING:
        short = f"It has {site['reason']}."
    sentences = [findings.summary["sentence"]]
    if figures["oe_ratio"] != words.MISSING:
        level = "Observed over expected events is {oe_ratio} ({oe_low} to {oe_high}); 1 is right."
        sentences.insert(0, level.format(**figures))
    return Answer(f"How does the model do at {site['name']}?", short, sentences)


def _headline(sentence: str) -> str:
    """The analysis puts its conclusion before a colon, and the figures after it."""
    conclusion, colon, _ = sentence.partition(": ")
    return f"{conclusion}." if colon else sentence


def _too_small(findings: Findings) -> int:
    return int((findings.sites["verdict"] == "too_few_events").sum())
