"""The top of the page: what was judged, where it can be used, and what a reader must know first."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.data.reading.record import InputRecord
from ood_icu.drawing import names, words
from ood_icu.drawing.words import Term, counted
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import ask


def title(findings: Findings) -> str:
    """The question that the page answers."""
    place = f"at each {findings.environment}"
    if len(findings.sites) == 1:
        name = findings.sites["name"].iloc[0]
        place = "here" if name == "site" else f"at {name}"
    subject = f"the model for {findings.target}" if findings.target else "the model"
    return f"Can {subject} be used {place}?"


def about(findings: Findings) -> list[str]:
    """The data, the model, the dates and the counts."""
    facts, totals = findings.facts, findings.summary["totals"]
    if findings.is_audit:
        parts = [listing(facts["inputs"], 3)] if facts["inputs"] else []
    else:
        parts = [names.SOURCES.get(facts["source"], facts["source"])]
        if findings.simulated and facts["source"] != "synthetic":
            parts = [f"Simulated files in the layout of {parts[0]}"]
    if facts.get("model"):
        parts.append(f"model “{findings.model}”")
    if facts.get("hours"):
        parts.append(f"from the first {facts['hours']} hours")
    record = findings.record
    if record.first_month:
        parts.append(f"stays of {record.first_month} to {record.last_month}")
    if totals["stays"]:
        parts.append(counted(totals["stays"], "stay"))
        parts.append(counted(totals["events"], findings.outcome.event))
    return parts


def counts_by_use(findings: Findings) -> dict[str, int]:
    """The number of sites in each of `words.GROUPS`, the most urgent first."""
    counts = findings.sites["group"].value_counts()
    return {group: int(counts[group]) for group in words.GROUPS if group in counts}


def headline(findings: Findings) -> str:
    """Where the model can be used."""
    sites, counts = findings.sites, counts_by_use(findings)
    all_sites = counted(len(sites), findings.environment)
    if len(sites) == 1:
        return words.GROUPS[next(iter(counts))].meaning
    if sites["use"].isna().all():
        return f"It is flagged at {sites['flagged'].sum():,} of {all_sites}."
    usable = sum(counts.get(use, 0) for use in words.USABLE)
    if usable == len(sites):
        return f"It can be used at all {all_sites}."
    if usable:
        return f"It can be used at {usable:,} of {all_sites}."
    if counts.get("no") == len(sites):
        return f"Do not use it at any of the {all_sites}."
    if "no" in counts or "not_yet" in counts:
        return f"None of the {all_sites} can use it yet."
    shown = sites[~sites["withheld"]]
    if len(shown) and shown["unlabelled"].all():
        return f"Without outcomes, it cannot be said at any of the {all_sites}."
    return f"There are too few patients to say at any of the {all_sites}."


def left_out(findings: Findings) -> Iterator[str]:
    """The sites that were read and have no card, with the reason."""
    if reference := findings.summary.get("reference"):
        yield f"Not judged, since the others are compared with them: {listing(reference, 6)}."
    rule = findings.facts["config"].get("environment", {})
    count = (findings.record.sites or 0) - len(findings.sites)
    if rule.get("by") == "site" and count > 0:
        yield f"Left out: {counted(count, 'site')} with fewer than {rule['min_stays']} stays."


def warnings(findings: Findings) -> Iterator[Term]:
    """What a reader must know before believing any of it."""
    sites = findings.sites
    if findings.simulated:
        yield Term("The data is simulated.", "Nothing here describes a real patient or site.")
    if caveat := findings.summary.get("caveat"):
        yield Term(*caveat)
    yield from suspicions(findings)
    small = int((sites["verdict"] == "too_few_events").sum())
    if 2 * small > len(sites) and not sites["group"].isin(words.USABLE).any():
        lack = f"AUROC cannot be judged at {small} of {counted(len(sites), 'site')}."
        yield Term("The data is too small to tell much.", lack)
    if failures := findings.facts.get("failures"):
        failed = f"{counted(len(failures), 'model')} failed, so results are missing:"
        yield Term(failed, f"{listing(failures, 4)}. The reasons are under Provenance.")
    if findings.environment != "site":
        grouped = f"Stays are grouped by {findings.environment}."
        yield Term(grouped, "Below, a site is one such group.")


def suspicions(findings: Findings) -> Iterator[Term]:
    """Signs that the scores are not what they were meant to be."""
    sites = findings.sites
    concerns = sites["concerns"].map(words.listed)

    def where(is_affected: pd.Series) -> str:
        if is_affected.sum() == (~sites["withheld"]).sum():
            return ""
        return f" at {words.places(sites.loc[is_affected, 'name'], 4)}"

    is_leaky = concerns.map(lambda site_concerns: "leak" in site_concerns)
    if is_leaky.any():
        yield Term(f"A leak is likely{where(is_leaky)}.", f"{words.SUSPICIONS['leak'].meaning}.")
    if any("classes" in site_concerns for site_concerns in concerns):
        meaning = words.SUSPICIONS["classes"].meaning
        yield Term("The scores are predicted classes, not risks.", f"{meaning}.")
    is_reversed = sites["verdict"] == "reversed"
    if is_reversed.any():
        yield Term(f"The scores are reversed{where(is_reversed)}.", words.UNFIT["reversed"].meaning)


def what_was_read(facts: Mapping[str, Any]) -> list[str]:
    """Sentences on how the input was read."""
    if not facts.get("read"):
        return []
    return [words.printable(line) for line in InputRecord.from_json(facts["read"]).sentences()]


def notes(findings: Findings) -> Iterator[str]:
    """How the figures were made, where that is not the usual way."""
    summary = findings.summary
    if not summary["probabilities"]:
        yield "The scores are not probabilities, so only their ranking of patients is judged."
    if summary.get("constant_score") is not None:
        yield f"Every score is {summary['constant_score']:g}. Check columns.score."
    if lost := findings.record.lost:
        patients = counted(lost, "patient")
        yield f"{patients} left follow-up before {findings.horizon}. The figures allow for that."
    elif summary.get("weighted"):
        yield "Stays are weighted. The figures allow for that."
    if summary.get("reference"):
        yield "If the model was trained on the reference sites' stays, the others will look worse."
    if summary.get("selection") == "paper":
        yield (
            "Candidates are ranked on the stays that the scenarios are tested on "
            "(selection=paper). That selects bad luck, so the scenarios' AUROCs are too low."
        )
    if findings.facts.get("from_summaries"):
        yield "This was drawn from the sites' own summaries, with no patient's row."
    for question in ask():
        yield from question.notes(findings)
    if withheld := summary["withheld"]:
        together = summary["totals"].get("includes_withheld")
        included = "count small sites only together" if together else "leave out those stays"
        yield (
            f"No figure is given for {counted(withheld, findings.environment)} of fewer than "
            f"{summary['min_stays']} patients. The totals {included}."
        )
