"""The rows of a card that put a site's `Decision`, and the evidence for it, into words."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ood_icu.audit.corrections import Correction, WorkedRisk
from ood_icu.audit.decision import BENT_CURVE, Decision, Step, Use
from ood_icu.audit.sites import NOT_FOLLOWED
from ood_icu.drawing import names, words
from ood_icu.drawing.blocks import BORROWED, LEVEL, OTHERS, OWN, CardRow, Place
from ood_icu.drawing.words import NextStep, chance, counted, four_digits, interval, percent
from ood_icu.questions.findings import Findings, Site
from ood_icu.stats.stays import FEWEST_EVENTS

SPREAD = "Spread of risks"
STEPS = {
    Step.replace_model: NextStep("Retrain it with local data, or choose another model."),
    Step.retrain: NextStep("Retrain it with local data."),
    Step.correct_then_retrain: NextStep("Apply the correction, and retrain it with local data."),
    Step.find_cause: NextStep("Look for the cause. Retraining was tried, and did not mend it."),
    Step.check_coding: NextStep(
        "Check that a higher score means a higher risk, and how the outcome is coded.",
        "Choose another model.",
    ),
    Step.restore_inputs: NextStep(
        "Find out why the missing inputs do not reach the model.", "Retrain it without them."
    ),
    Step.check_stuck_input: NextStep(
        "Check for an input that is stuck or missing.", "The patients here are simply more alike."
    ),
    Step.apply_correction: NextStep("Apply the correction."),
    Step.collect_stays: NextStep("Collect more stays."),
    Step.collect_outcomes: NextStep("Collect outcomes with the alerts off, and audit it again."),
    Step.audit_again: NextStep("Audit it again with more stays."),
    Step.heed_shared_flags: NextStep("Allow for the problem that was found over all sites."),
    Step.audit_on_change: NextStep("Audit it again when patients or practice change."),
}
_LEVEL_FLAGS = {"overpredicts": "Overstated", "underpredicts": "Understated"}
_PROBABLY = {1: "Probably understated", -1: "Probably overstated"}
_RANKING_FLAGS = {
    "reversed": "Backwards",
    "poor_discrimination": "Poorly",
    "worse_discrimination": "Worse than elsewhere",
    "missing_inputs": "Worse than elsewhere",
    "narrow_scores": "Worse than elsewhere, with a narrow range of scores",
}
_RANKING_BY_USE = {Use.no: "Poorly", Use.unknown: "Not yet known"} | dict.fromkeys(
    map(Use, words.USABLE), "Well enough"
)
_LEVEL_BY_USE = {Use.as_is: "About right", Use.provisional: "Not yet well known"}


def next_step(site: Site, decision: Decision, for_concerns: Mapping[str, NextStep]) -> NextStep:
    step, needed = decision.next_step, decision.stays_needed
    if step == Step.investigate:
        return for_concerns[decision.reasons[0]]
    if step == Step.collect_outcomes and site["reason"] == NOT_FOLLOWED:
        return NextStep("Follow its patients for longer, or audit a score for a nearer horizon.")
    if step == Step.collect_stays and needed:
        return NextStep(f"Collect about {needed:,} stays in all, and audit it again.")
    if step == Step.audit_again and needed:
        return NextStep(f"Audit it again at about {needed:,} stays.")
    return STEPS[step]


def decision_rows(site: Site, decision: Decision | None, findings: Findings) -> Iterator[CardRow]:
    """What was found at the site. `decision` is None in the oldest folders, or if a fold failed."""
    if site["group"] == "failed":
        yield CardRow("Training", words.capitalised(str(site["reason"])), Place.problem)
    elif site["unlabelled"]:
        yield CardRow("Outcomes", words.capitalised(site["reason"]))
        yield CardRow("Stays with a score", f"{site['stays']:,.0f}")
    elif site["withheld"]:
        yield from _withheld(site, decision, findings)
    else:
        yield from _suspicions(site)
        yield from _calibration(site, decision, findings)
        yield _discrimination(site, decision, findings)
        yield from _statistics(site, findings)


def correction_row(correction: Correction, basis: str) -> CardRow:
    examples = "\n".join(map(_worked_risk, correction.worked_risks))
    return CardRow("Correction", examples or "See the formula", basis=basis)


def formula(correction: Correction) -> str:
    """In the words that SQL and spreadsheets share. It holds for risks of 0 and 1 too.

    1E0 makes a risk a float, since SQL Server's POWER keeps only a DECIMAL column's digits.
    """
    factor, slope = map(four_digits, (np.exp(correction.intercept), correction.slope))
    top = f"{factor} * POWER(1E0 * risk, {slope})"
    return f"{top} / ({top} + POWER(1E0 - risk, {slope}))"


def shortage(site: Site, outcome: words.Outcome) -> str:
    """What the site has too few of, as in "only 3 survivors"."""
    classes = {outcome.event: site["events"], outcome.non_event: site["stays"] - site["events"]}
    noun = min(classes, key=classes.__getitem__)
    if classes[noun] >= FEWEST_EVENTS:
        return ""
    return f"only {counted(classes[noun], noun)}" if classes[noun] else f"no {noun}s"


def _worked_risk(risk: WorkedRisk) -> str:
    said = f"{percent(risk.predicted)} means {percent(risk.corrected)}"
    if risk.low is None or risk.high is None:
        return said
    return f"{said} ({percent(risk.low).rstrip('%')} to {percent(risk.high).rstrip('%')})"


def _withheld(site: Site, decision: Decision | None, findings: Findings) -> Iterator[CardRow]:
    yield CardRow(
        "Its own figures", f"Withheld: fewer than {findings.summary['min_stays']} patients"
    )
    if decision is None or findings.is_earlier_release:
        return
    region = findings.region_of(site)
    where = f"in {findings.region_name(region)}" if region else "anywhere"
    yield CardRow("Decided as for", f"A new site {where}", basis=OTHERS)
    if decision.use == Use.corrected:
        if way := _way_of_correction(decision):
            yield CardRow(LEVEL, _PROBABLY[way], Place.problem, OTHERS)
        yield from _probable_spread(decision)
        yield from _other_sites(site, findings)
    elif decision.use == Use.no:
        yield CardRow("Ranks patients", "Poorly", Place.problem, OTHERS)


def _suspicions(site: Site) -> Iterator[CardRow]:
    for concern in words.listed(site["concerns"]):
        if concern in words.SUSPICIONS:
            yield CardRow(*words.SUSPICIONS[concern], Place.problem)
    if missing := words.listed(site["missing_features"]):
        place = Place.problem if site["flagged"] else Place.details
        yield CardRow("Missing inputs", ", ".join(map(names.feature, missing)), place)


def _calibration(site: Site, decision: Decision | None, findings: Findings) -> Iterator[CardRow]:
    if pd.isna(site["expected_events"]):
        return
    counts = words.predicted(site["expected_events"], site["events"], findings.outcome)
    flag, use = site["calibration"], decision.use if decision else None
    if use == Use.no:  # no correction mends such a model, so its level is beside the point
        yield CardRow(LEVEL, counts, Place.details)
        return
    if flag in _LEVEL_FLAGS:
        said = findings.wording(flag) or _LEVEL_FLAGS[flag]
        yield CardRow(LEVEL, f"{said}: {counts}", Place.problem, _basis(True, findings))
    elif decision is None or findings.is_earlier_release:
        yield CardRow(LEVEL, counts)
    else:
        yield from _unflagged_level(site, decision, counts, findings)
    yield from _spread(site, decision, findings)
    if decision and BENT_CURVE in decision.reasons:
        worst = findings.summary["bent_curves"][site["environment"]]
        said = f"A predicted {percent(worst['predicted'])} means {percent(worst['observed'])}"
        yield CardRow("One band of risks", said, Place.problem, _basis(True, findings))


def _unflagged_level(
    site: Site, decision: Decision, counts: str, findings: Findings
) -> Iterator[CardRow]:
    """A verdict that the site's own counts do not bear out is shown apart from them."""
    verdict, place, is_own = _LEVEL_BY_USE.get(decision.use), Place.shown, decision.own_level
    if site["calibration"] != "wrong_slope" and (way := _way_of_correction(decision)):
        verdict, place = _PROBABLY[way], Place.problem
        is_own = is_own and way == np.sign(site["events"] - site["expected_events"])
    if verdict is None:
        yield CardRow(LEVEL, counts, basis=_basis(True, findings))
    elif is_own or findings.is_one_site:
        yield CardRow(LEVEL, f"{verdict}: {counts}", place, _basis(True, findings))
    else:
        yield CardRow(LEVEL, verdict, place, BORROWED)
        yield CardRow("Counted here", counts, basis=OWN)
        yield from _other_sites(site, findings)


def _way_of_correction(decision: Decision) -> int:
    """1 if the site is told to raise all its usual risks, -1 if to lower them, and else 0."""
    if decision.use != Use.corrected or decision.correction is None:
        return 0
    ways = {np.sign(risk.corrected - risk.predicted) for risk in decision.correction.worked_risks}
    return int(ways.pop()) if len(ways) == 1 else 0


def _other_sites(site: Site, findings: Findings) -> Iterator[CardRow]:
    """The level at the sites that it borrows from."""
    region = findings.region_of(site)
    if region and findings.regions[region]["sites"] > 1:
        label, ratio = (
            f"Sites in {findings.region_name(region)}",
            findings.regions[region]["oe_ratio"],
        )
    else:
        label, ratio = "A typical site", findings.summary["typical"].get("oe_ratio")
    if pd.notna(ratio):
        events = f"{findings.outcome.event}s"
        yield CardRow(label, f"{words.per_hundred(ratio)} {events} per 100 predicted")


def _spread(site: Site, decision: Decision | None, findings: Findings) -> Iterator[CardRow]:
    if site["calibration"] == "wrong_slope":
        said = words.SPREADS["extreme" if site["calibration_slope"] < 1 else "timid"]
        yield CardRow(
            SPREAD, f"{said.label}: {said.meaning}", Place.problem, _basis(True, findings)
        )
    elif decision and decision.use == Use.corrected and not findings.is_earlier_release:
        yield from _probable_spread(decision)


def _probable_spread(decision: Decision) -> Iterator[CardRow]:
    """Why a correction raises some risks and lowers others, if it does."""
    if decision.correction and not _way_of_correction(decision):
        said = words.SPREADS["extreme" if decision.correction.slope < 1 else "timid"]
        yield CardRow(SPREAD, f"Probably {said.label.lower()}", Place.problem)


def _discrimination(site: Site, decision: Decision | None, findings: Findings) -> CardRow:
    label, flag = "Ranks patients", site["verdict"]
    verdict = _RANKING_FLAGS.get(flag)
    if verdict is None and decision and pd.notna(site["chance_ranks"]):
        verdict = _RANKING_BY_USE.get(decision.use)
    place = Place.problem if flag in _RANKING_FLAGS or site["group"] == "no" else Place.shown
    is_own = not decision or decision.own_auroc or findings.is_earlier_release
    if is_own or findings.is_one_site:
        figure = words.capitalised(shortage(site, findings.outcome))
        figure = (
            figure
            or f"AUROC {interval(site['auroc'], site['auroc_low'], site['auroc_high'], '.2f')}"
        )
        is_own = True
    else:
        figure = f"AUROC about {site['shrunken']:.2f}" if pd.notna(site["shrunken"]) else ""
    if flag in words.DROPS:
        figure += f", against {site['typical_auroc']:.2f}"
    return CardRow(
        label, ": ".join(filter(None, (verdict, figure))), place, _basis(is_own, findings)
    )


def _basis(is_own: bool, findings: Findings) -> str:
    if findings.is_one_site or findings.is_earlier_release:
        return ""
    return OWN if is_own else BORROWED


def _statistics(site: Site, findings: Findings) -> Iterator[CardRow]:
    """The site's own figures, and the chances that its use rests on."""
    events = counted(site["events"], findings.outcome.event)
    yield CardRow("Stays", f"{site['stays']:,.0f}, with {events}", Place.details)
    for label, name, stem in (
        ("Own AUROC", "auroc", "auroc"),
        ("Own AUROC by stay", "auroc_by_stay", "auroc_by_stay"),
        ("Own O/E", "oe_ratio", "oe"),
        ("Own calibration slope", "calibration_slope", "calibration_slope"),
    ):
        if pd.notna(site.get(name)):
            ends = site[f"{stem}_low"], site[f"{stem}_high"]
            yield CardRow(label, interval(site[name], *ends, ".2f"), Place.details)
    if site["flagged"] and pd.notna(site["flag_q"]):
        yield CardRow("q of its flag", words.number(site["flag_q"], "p"), Place.details)
    if pd.isna(site["chance_ranks"]):
        return
    least = findings.summary["tolerance"]["min_auroc"]
    for label, name in (
        (f"Chance of AUROC {least:g} or more", "chance_ranks"),
        ("Chance that risks are about right", "chance_calibrated"),
        ("Chance that a correction helps", "chance_correction_helps"),
    ):
        if pd.notna(site[name]):
            yield CardRow(label, chance(site[name]), Place.details)
