"""The page's first screen: what was judged, where it can be used, warnings and answers."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ood_icu.data.reading.ledger import InputRecord
from ood_icu.drawing import names, words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.drawing.words import Term, counted
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import ask
from ood_icu.reporting.remedies import remedies_answer
from ood_icu.reporting.scenarios import curve_answer, main_scenario_answer, scenario_answer
from ood_icu.reporting.sites import regions_answer
from ood_icu.store.facts import Facts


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
    """The number of sites with each use, the most urgent first.

    A site's `group` is its use or, if it has none, the reason for that, such as a failed fold.
    """
    counts = findings.sites["group"].value_counts()
    return {group: int(counts[group]) for group in words.GROUPS if group in counts}


def headline(findings: Findings) -> str:
    """Where the model can be used."""
    sites, counts = findings.sites, counts_by_use(findings)
    all_sites = counted(len(sites), findings.environment)
    if len(sites) == 1:
        return words.GROUPS[next(iter(counts))].meaning
    if sites["use"].isna().all():  # a result that has only flags, and no decisions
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


def what_was_read(facts: Facts) -> list[str]:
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
    elif findings.is_weighted:
        yield "Stays are weighted. The figures allow for that."
    if summary.get("reference"):
        yield "If the model was trained on the reference sites' stays, the others will look worse."
    if summary.get("selection") == "paper":  # the worst sites are chosen and tested on one set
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


#: A wider range of O/E at a new site says only that the sites are few and unlike.
WIDEST_RANGE = 10
#: The headline for each way in which a typical site's level or slope can be off. The level is that
#: of the observed events beside the predicted ones, so a low level means too high a predicted risk.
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
        [label, _formatted(measure, typical[measure]), _range_at_new_site(findings, measure)]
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


def _formatted(measure: str, value: float) -> str:
    return words.per_hundred(value) if measure == "oe_ratio" else words.number(value, ".2f")


def _range_at_new_site(findings: Findings, measure: str) -> str:
    """The range that holds the true value at 95% of sites like these."""
    pooled = findings.pooled.get(measure, {})
    low, high = pooled.get("new_low"), pooled.get("new_high")
    if low is None or high is None or pd.isna(low):
        return words.MISSING
    if measure == "oe_ratio" and high >= WIDEST_RANGE * low:
        return words.MISSING
    return f"{_formatted(measure, low)} to {_formatted(measure, high)}"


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
        elif decision.auroc_rests_on_own_stays and (
            decision.level_rests_on_own_stays or not has_risks
        ):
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
