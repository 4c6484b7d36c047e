"""A result's conclusions over all sites, in words: for the page, terminal and W&B."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.data.record import InputRecord
from ood_icu.errors import listing
from ood_icu.questions.question import ask
from ood_icu.reporting import remedy_sentences, words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.region_exhibits import of_regions
from ood_icu.reporting.site_sentences import opening
from ood_icu.reporting.words import Conclusion, counted, interval, number

_REMEDIES = words.SCENARIO_NAMES | {"finetune": "fine-tuning", "recalibrate": "recalibration"}


def as_facts(findings: Findings) -> dict[str, Any]:
    """The sentences that run.json holds beside the figures."""
    facts = findings.facts
    said = {"sentence": ranking_sentence(findings), "notes": list(notes(findings))}
    found: dict[str, Any] = {"ranking": findings.summary | said}
    if answers := facts.get("scenario_answers"):
        found["conclusions"] = {split: str(of_scenarios(a)) for split, a in answers.items()}
    if "curve_answer" in facts:
        found["local_data"] = str(of_local_curve(facts["curve_answer"]))
    asked = {"regions": of_regions(findings), "remedies": remedy_sentences.of_remedies(findings)}
    asked |= answered(findings)
    return found | {name: str(said) for name, said in asked.items() if said}


def answered(findings: Findings) -> dict[str, Any]:
    """Each question's conclusions by its name, where it has any."""
    said = {each.name: " ".join(map(str, each.conclusions(findings))) for each in ask()}
    return {name: sentences for name, sentences in said.items() if sentences}


def ranking_sentence(findings: Findings) -> str:
    """The headline, then how many sites get each use, and which of them may not use the model."""
    sites, parts = findings.by_use, []
    for group, rows in sites.groupby("group", sort=False):
        names = f" ({listing(rows['environment'], 6)})" * (group in ("no", "not_yet"))
        parts.append(f"{words.GROUPS[str(group)].label.lower()}, {len(rows):,}{names}")
    counts = [f"{words.capitalised('; '.join(parts))}."] * (len(parts) > 1)
    alarms = (said for said, _ in suspicions(findings))
    return " ".join([*alarms, headline(findings), *counts])


def headline(findings: Findings) -> str:
    """Where the model can be used."""
    sites, noun = findings.sites, findings.environment
    count, every = sites["group"].value_counts(), counted(len(sites), noun)
    if len(sites) == 1:
        return opening(sites.iloc[0].to_dict())
    if sites["use"].isna().all():  # as an earlier release judged them
        if flagged := sites["flagged"].sum():
            return f"{flagged:,} of {every} need{'s' * int(flagged == 1)} a closer look."
        if holds := count.get("holds"):
            return f"No problem was shown, and the model holds at {holds:,} of {every}."
        return "No problem was shown, but none was ruled out."
    ways = {
        "as_is": "as it is",
        "provisional": "as it is for now",
        "corrected": "with a correction",
        "ranking_only": "to rank patients",
    }
    usable = {ways[use]: count[use] for use in ways if use in count}
    if total := sum(usable.values()):
        where = f"all {every}" if total == len(sites) else f"{total:,} of {every}"
        if len(usable) == 1:
            return f"It can be used {next(iter(usable))} at {where}."
        return (
            f"It can be used at {where}: {words.joined([f'{n:,} {w}' for w, n in usable.items()])}."
        )
    if (unfit := count.get("no", 0)) == len(sites):
        return f"Do not use it at any of the {every}."
    if unfit:
        return f"Do not use it at {unfit:,} of {every}. No other can use it yet."
    if "not_yet" in count:
        return f"None of the {every} can use it yet."
    if (sites["unlabelled"] | sites["withheld"]).all() and sites["unlabelled"].any():
        return f"Without outcomes, it cannot be said at any of the {every}."
    return f"There are too few patients to say at any of the {every}."


def suspicions(findings: Findings) -> Iterator[tuple[str, str]]:
    """Signs that the scores are not what they were meant to be: a headline, and the rest."""
    sites = findings.sites
    concerns = sites["concerns"].map(words.listed)

    def where(among: pd.Series) -> str:
        is_all = among.sum() == (~sites["withheld"]).sum()
        return "" if is_all else f" at {words.places(sites.loc[among, 'name'], 4)}"

    if (leaky := concerns.map(lambda own: "leak" in own)).any():
        yield f"A leak is likely{where(leaky)}.", words.SUSPICIONS["leak"].meaning
    if concerns.map(lambda own: "classes" in own).any():
        yield "The scores are predicted classes, not risks.", words.SUSPICIONS["classes"].meaning
    if (backwards := sites["verdict"] == "reversed").any():
        yield f"The scores are reversed{where(backwards)}.", words.UNFIT["reversed"].meaning


def what_was_read(facts: Mapping[str, Any]) -> list[str]:
    read = InputRecord.from_json(facts["read"]).sentences() if facts.get("read") else []
    return [*map(words.printable, read)]


def notes(findings: Findings) -> Iterator[str]:
    """What a reader of the ranking needs to know."""
    summary = findings.summary
    if not summary["probabilities"]:
        yield "The scores are not probabilities, so only discrimination is assessed."
    if (constant := summary.get("constant_score")) is not None:
        yield f"Every score is {constant:g}. Check columns.score."
    if horizon := summary.get("horizon"):
        yield (
            f"The score is judged as the risk by a follow-up of {horizon:g}. Patients who were "
            "lost before then are stood for by those of their site who were not."
        )
    if summary.get("weighted"):
        yield "Stays are weighted. Predicted events are on the footing of those that were seen."
    if reference := summary.get("reference"):
        yield (
            f"Each site's AUROC is compared with that of {listing(reference, 6)}. If the model was "
            "trained on those very stays, every site will look worse than it is."
        )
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


def of_scenarios(found: Mapping[str, Any]) -> Conclusion:
    """From `study.comparison.scenario_answer`."""
    if "headline" in found:
        return Conclusion(**found)
    unknown = "The scenarios cannot tell whether local data helps"
    if "shortage" in found:
        return Conclusion(unknown, f"their test set has {found['shortage']}")
    recalibrated = ""
    if change := found.get("recalibration"):
        value, low, high = change
        effect = "improves" if high < 0 else "worsens" if low > 0 else "does not clearly change"
        recalibrated = (
            f"recalibration {effect} the Brier score, by {interval(value, low, high, '+.4f')}"
        )
    if "gain" not in found:
        if recalibrated:
            return Conclusion(
                "Only recalibration was tried, which cannot change AUROC", recalibrated
            )
        return Conclusion(unknown, "that needs ERM and a scenario that trains on local stays")

    (value, low, high), tried = found["gain"], found["tried"]
    subject = _REMEDIES.get(found["best"], found["best"])
    if len(tried) > 1:
        names = words.joined([_REMEDIES.get(name, name) for name in tried])
        subject = f"{subject}, the {'better' if len(tried) == 2 else 'best'} of {names},"
    detail = (
        f"with the {found['model']} model and {found['sampling']} training sets, {subject} changes "
        f"within-site AUROC by {value:+.3f} against ERM (95% interval {low:+.3f} to {high:+.3f})"
    )
    if found["seeds"] == 1:
        detail += " on a single training seed"
    if found["answer"] == "cannot_tell" and low > 0:
        detail += ", which could be the luck of trying several"
    bound = "any gain" if found["answer"] == "hurts" else f"a gain above {found['ceiling']:.3f}"
    detail += f", and {bound} is ruled out{' for each' * (len(tried) > 1)}"
    headline = {"helps": "Local data helps", "hurts": "Local data hurts"}.get(found["answer"])
    return Conclusion(headline or unknown, "; ".join(filter(None, (detail, recalibrated))))


def of_local_curve(found: Mapping[str, Any]) -> Conclusion:
    """From the `curve_answer` of `study.local_curve.local_data_curve`."""
    if "headline" in found:
        return Conclusion(**found)
    unknown = "This study cannot tell how many local stays are enough"
    if "shortage" in found:
        return Conclusion(unknown, f"its test set has {found['shortage']}")
    if "largest" not in found:
        return Conclusion(unknown, "it needs ERM and a scenario that uses local stays")
    largest = found["largest"]
    if "gain" not in found:
        bound = f"a gain above {found['ceiling']:.4f}" if found["ceiling"] > 0 else "any gain"
        return Conclusion(
            unknown,
            f"with up to {largest:,}, no remedy clearly improves on ERM's Brier score, and {bound} "
            "is ruled out",
        )
    stays, (value, low, high) = found["stays"], found["gain"]
    change = (
        f"{_REMEDIES[found['scenario']]} lowers the Brier score by {number(value, '.4f')} "
        f"(95% interval {number(low, '.4f')} to {number(high, '.4f')})"
    )
    if not found["enough"]:
        return Conclusion(unknown, f"with {stays:,}, {change}, but more may do much better")
    if stays == largest:
        return Conclusion(f"It took all {largest:,} local stays, and more may help further", change)
    most = f"most of the largest gain seen with up to {largest:,}"
    return Conclusion(f"{stays:,} local stays were enough", f"{change}, {most}")
