"""A result's conclusions in words, over all sites and at each: for the page, terminal and W&B."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.errors import listing
from ood_icu.questions.question import ask
from ood_icu.reporting import remedy_sentences, words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import Conclusion, counted, interval, number
from ood_icu.stats.evidence import FEWEST_EVENTS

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
    asked = {"remedies": remedy_sentences.of_remedies(findings)} | answered(findings)
    return found | {name: str(said) for name, said in asked.items() if said}


def answered(findings: Findings) -> dict[str, Any]:
    """Each question's conclusions by its name, where it has any."""
    said = {each.name: " ".join(map(str, each.conclusions(findings))) for each in ask()}
    return {name: sentences for name, sentences in said.items() if sentences}


def ranking_sentence(findings: Findings) -> str:
    """How many sites get each advice, and which of them are flagged."""
    sites, parts = findings.by_advice, []
    for group, rows in sites.groupby("group", sort=False):
        names = f" ({listing(rows['environment'], 6)})" if rows["flagged"].any() else ""
        parts.append(f"{words.GROUPS[str(group)].label.lower()}, {len(rows):,}{names}")
    return f"Advice for {counted(len(sites), findings.environment)}: {'; '.join(parts)}."


def notes(findings: Findings) -> Iterator[str]:
    """What a reader of the ranking needs to know."""
    summary, sites = findings.summary, findings.sites
    if not summary["probabilities"]:
        yield "The scores are not probabilities, so only discrimination is assessed."
    if (constant := summary.get("constant_score")) is not None:
        yield f"Every score is {constant:g}. Check columns.score."
    if sites["auroc_high"].dropna().median() < 0.5:
        yield "AUROC is below 0.5 at most sites. A higher score should mean a higher risk."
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
    """From the `curve_answer` of `study.remedies.local_data_curve`."""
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
    sentences += filter(None, [findings.wording(flag)])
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
    where = "where it was trained" if findings.left_each_out else "at a typical site"
    where = findings.wording("compared_with", where)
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
