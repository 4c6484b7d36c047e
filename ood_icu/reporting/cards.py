"""A card for each site and each region: one order, one next step, and the evidence in rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ood_icu.audit.corrections import Correction, WorkedRisk
from ood_icu.audit.decision import BENT_CURVE, Advice, Decision, Step, Use
from ood_icu.audit.sites import NOT_FOLLOWED
from ood_icu.drawing import names, words
from ood_icu.drawing.blocks import BORROWED, LEVEL, OTHERS, OWN, CardRow, Place
from ood_icu.drawing.words import NextStep, chance, counted, four_digits, interval, percent
from ood_icu.questions.findings import Findings, Site
from ood_icu.questions.question import ask
from ood_icu.reporting.remedies import remedy_rows
from ood_icu.reporting.sites import shortage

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
_LEVEL_BY_DIRECTION = {1: "Probably understated", -1: "Probably overstated"}
_RANKING_FLAGS = {
    "reversed": "Backwards",
    "poor_discrimination": "Poorly",
    "worse_discrimination": "Worse than elsewhere",
    "missing_inputs": "Worse than elsewhere",
    "narrow_scores": "Worse than elsewhere, with a narrow range of scores",
}
_RANKING_BY_USE = dict.fromkeys(words.USABLE, "Well enough") | {
    "no": "Poorly",
    "unknown": "Not yet known",
}
_LEVEL_BY_USE = {Use.as_is: "About right", Use.provisional: "Not yet well known"}
_NEEDS_ACTION = Advice.retrain, Advice.check_inputs, Advice.investigate, Advice.recalibrate


@dataclass(frozen=True)
class Card:
    #: The site or region as the tables have it, and as it is shown.
    key: str
    name: str
    anchor: str
    #: Its use, or why it has none: a key of `words.GROUPS`.
    group: str
    #: The key of its region, if that has a card.
    region: str | None
    next_step: str
    needs_action: bool
    #: The rows in view, and those that are folded away.
    rows: list[CardRow]
    details: list[CardRow] = field(default_factory=list)
    #: Its correction, where that can be deployed.
    formula: str = ""

    @property
    def order(self) -> str:
        """The instruction at the top, as in "Use it as it is"."""
        return words.GROUPS[self.group].meaning

    @property
    def problems(self) -> list[CardRow]:
        """The rows that state a problem, first those that a correction cannot mend."""
        problems = [row for row in self.rows if row.place is Place.problem]
        return sorted(problems, key=lambda row: row.label in (LEVEL, SPREAD))


def site_cards(findings: Findings) -> list[Card]:
    """Each site's card, the most urgent first."""
    steps_by_concern = dict(words.STEPS_FOR_SUSPICIONS)
    extra_rows = defaultdict(list)
    for question in ask():
        steps_by_concern[question.name] = question.next_step
        for name, row in question.card_rows(findings):
            extra_rows[name].append(row)
    for name, row in remedy_rows(findings):
        extra_rows[name].append(row)
    return [
        _site_card(site, findings, steps_by_concern, extra_rows[site["environment"]])
        for site in findings.by_use.to_dict("records")
    ]


def region_cards(findings: Findings) -> list[Card]:
    """For each region, the card of a new site there."""
    if findings.decisions is None:
        return []
    cards = []
    for name, region in findings.regions.items():
        decision = findings.decisions.regions[name]
        rows = list(_region_rows(region, findings))
        step, correction = "Audit it once there are local outcomes.", None
        if decision.use == Use.no:
            step = STEPS[Step.replace_model].now
        if decision.use == Use.corrected:
            step = "Apply the correction, and audit it once there are local outcomes."
            correction = decision.correction
        if correction:
            rows.append(_correction_row(correction, basis=""))
        cards.append(
            Card(
                name,
                f"A new site in {findings.region_name(name)}",
                words.anchor("region", name),
                decision.use,
                region=None,
                next_step=step,
                needs_action=False,
                rows=rows,
                formula=_formula(correction, findings),
            )
        )
    return cards


def _region_rows(region: Site, findings: Findings) -> Iterator[CardRow]:
    size = f"{counted(region['sites'], 'site')}, with {counted(region['stays'], 'stay')}"
    yield CardRow("Rests on", size)
    if "oe_ratio" in region:
        counts = words.predicted(region["expected_events"], region["events"], findings.outcome)
        yield CardRow("At those sites", counts)
        low, high = (words.per_hundred(region[end]) for end in ("oe_new_low", "oe_new_high"))
        yield CardRow(LEVEL, f"Expect {low} to {high} {findings.outcome.event}s per 100 predicted")
    aurocs = f"{region['auroc_new_low']:.2f} to {region['auroc_new_high']:.2f}"
    yield CardRow("Ranks patients", f"Expect an AUROC of {aurocs}")


def _site_card(
    site: Site,
    findings: Findings,
    steps_by_concern: Mapping[str, NextStep],
    extra_rows: list[CardRow],
) -> Card:
    name, group = site["environment"], site["group"]
    decision = findings.decisions.sites.get(name) if findings.decisions else None
    records_basis = findings.summary.get("records_basis", True)
    rows = list(_evidence_rows(site, decision if records_basis else None, findings))
    correction = None
    if decision and decision.correction and group in (Use.corrected, Advice.recalibrate):
        correction = decision.correction
        basis = OWN if decision.level_rests_on_own_stays else BORROWED
        if site["withheld"]:
            basis = OTHERS
        rows.append(_correction_row(correction, _basis(basis, findings)))
    rows += extra_rows
    step = _next_step(site, decision, steps_by_concern) if decision else NextStep("")
    if step.otherwise:
        rows.append(CardRow("If no cause is found", step.otherwise, Place.details))
    if decision and decision.next_step == Step.heed_shared_flags:
        headings = [each.section[1] for each in ask() if each.name in findings.shared_flags]
        rows.append(CardRow("Found over all sites", f"See {words.joined(headings) or 'above'}"))

    rows = list({row.label: row for row in rows}.values())  # the last with each label
    in_view = {Place.problem, Place.shown}
    if group not in (Use.no, Use.not_yet, Use.unknown):
        in_view.add(Place.if_in_use)
    needs_action = decision.advice in _NEEDS_ACTION if decision else group in ("flagged", "failed")
    return Card(
        name,
        site["name"],
        site["anchor"],
        group,
        region=findings.region_of(site),
        next_step=step.now,
        needs_action=needs_action,
        rows=[row for row in rows if row.place in in_view],
        details=[row for row in rows if row.place not in in_view],
        formula=_formula(correction, findings),
    )


def _next_step(site: Site, decision: Decision, by_concern: Mapping[str, NextStep]) -> NextStep:
    step, needed = decision.next_step, decision.stays_needed
    if step == Step.investigate:
        return by_concern[decision.reasons[0]]
    if step == Step.collect_outcomes and site["reason"] == NOT_FOLLOWED:
        return NextStep("Follow its patients for longer, or audit a score for a nearer horizon.")
    if step == Step.collect_stays and needed:
        return NextStep(f"Collect about {needed:,} stays in all, and audit it again.")
    if step == Step.audit_again and needed:
        return NextStep(f"Audit it again at about {needed:,} stays.")
    return STEPS[step]


def _basis(whose_stays: str, findings: Findings) -> str:
    """The label of whose stays a row rests on. It is empty for a lone site, or if not recorded."""
    is_shown = findings.summary.get("records_basis", True) and not findings.is_one_site
    return whose_stays if is_shown else ""


def _correction_row(correction: Correction, basis: str) -> CardRow:
    examples = "\n".join(map(_worked_risk, correction.worked_risks))
    return CardRow("Correction", examples or "See the formula", basis=basis)


def _worked_risk(risk: WorkedRisk) -> str:
    text = f"{percent(risk.predicted)} means {percent(risk.corrected)}"
    if risk.low is None or risk.high is None:
        return text
    return f"{text} ({percent(risk.low).rstrip('%')} to {percent(risk.high).rstrip('%')})"


def _formula(correction: Correction | None, findings: Findings) -> str:
    """The correction in the words that SQL and spreadsheets share. It holds for 0 and 1 too.

    1E0 makes a risk a float, since SQL Server's POWER keeps only a DECIMAL column's digits.
    """
    if correction is None or findings.is_leave_one_out:  # a fold's model is never deployed
        return ""
    factor, slope = four_digits(np.exp(correction.intercept)), four_digits(correction.slope)
    numerator = f"{factor} * POWER(1E0 * risk, {slope})"
    return f"{numerator} / ({numerator} + POWER(1E0 - risk, {slope}))"


def _evidence_rows(site: Site, decision: Decision | None, findings: Findings) -> Iterator[CardRow]:
    """What was found at a site. With no `decision`, only its own figures and flags are given."""
    if site["group"] == "failed":
        yield CardRow("Training", words.capitalised(str(site["reason"])), Place.problem)
    elif site["unlabelled"]:
        yield CardRow("Outcomes", words.capitalised(site["reason"]))
        yield CardRow("Stays with a score", f"{site['stays']:,.0f}")
    elif site["withheld"]:
        min_stays = findings.summary["min_stays"]
        yield CardRow("Its own figures", f"Withheld: fewer than {min_stays} patients")
        if decision:
            yield from _as_new_site_rows(site, decision, findings)
    else:
        yield from _suspicion_rows(site)
        yield from _calibration_rows(site, decision, findings)
        yield _discrimination_row(site, decision, findings)
        yield from _statistics_rows(site, findings)


def _as_new_site_rows(site: Site, decision: Decision, findings: Findings) -> Iterator[CardRow]:
    """The reasons for a withheld site's decision, which is that of a new site in its region."""
    region = findings.region_of(site)
    where = f"in {findings.region_name(region)}" if region else "anywhere"
    yield CardRow("Decided as for", f"A new site {where}", basis=OTHERS)
    if decision.use == Use.corrected:
        if direction := _correction_direction(decision):
            yield CardRow(LEVEL, _LEVEL_BY_DIRECTION[direction], Place.problem, OTHERS)
        yield from _probable_spread_rows(decision)
        yield from _other_sites_rows(site, findings)
    elif decision.use == Use.no:
        yield CardRow("Ranks patients", "Poorly", Place.problem, OTHERS)


def _suspicion_rows(site: Site) -> Iterator[CardRow]:
    for concern in words.listed(site["concerns"]):
        if concern in words.SUSPICIONS:
            yield CardRow(*words.SUSPICIONS[concern], Place.problem)
    if missing := words.listed(site["missing_features"]):
        place = Place.problem if site["flagged"] else Place.details
        yield CardRow("Missing inputs", ", ".join(map(names.feature, missing)), place)


def _calibration_rows(
    site: Site, decision: Decision | None, findings: Findings
) -> Iterator[CardRow]:
    """The level of the site's risks, their spread, and any band of them that is off."""
    if pd.isna(site["expected_events"]):
        return
    counts = words.predicted(site["expected_events"], site["events"], findings.outcome)
    if site["group"] == Use.no:  # no correction mends such a model, so its level hardly matters
        yield CardRow(LEVEL, counts, Place.details)
        return
    flag, basis = site["calibration"], _basis(OWN, findings)
    if flag in _LEVEL_FLAGS:
        verdict = _LEVEL_FLAGS[flag]
        if against := findings.summary.get("calibration_against"):  # instead of the outcomes
            verdict += f", compared with {against}"
        yield CardRow(LEVEL, f"{verdict}: {counts}", Place.problem, basis)
    elif decision:
        yield from _unflagged_level_rows(site, decision, counts, findings)
    else:
        yield CardRow(LEVEL, counts)

    if flag == "wrong_slope":
        spread = _spread_term(site["calibration_slope"])
        yield CardRow(SPREAD, f"{spread.label}: {spread.meaning}", Place.problem, basis)
    elif decision and decision.use == Use.corrected:
        yield from _probable_spread_rows(decision)
    if decision and BENT_CURVE in decision.reasons:
        worst = findings.summary["bent_curves"][site["environment"]]
        text = f"A predicted {percent(worst['predicted'])} means {percent(worst['observed'])}"
        yield CardRow("One band of risks", text, Place.problem, basis)


def _unflagged_level_rows(
    site: Site, decision: Decision, counts: str, findings: Findings
) -> Iterator[CardRow]:
    """The verdict on the level, set apart from the site's `counts` if they do not bear it out."""
    verdict, place = _LEVEL_BY_USE.get(decision.use), Place.shown
    is_borne_out = decision.level_rests_on_own_stays
    direction = _correction_direction(decision)
    if direction and site["calibration"] != "wrong_slope":
        verdict, place = _LEVEL_BY_DIRECTION[direction], Place.problem
        is_borne_out &= direction == np.sign(site["events"] - site["expected_events"])
    if verdict is None:
        yield CardRow(LEVEL, counts, basis=_basis(OWN, findings))
    elif is_borne_out or findings.is_one_site:
        yield CardRow(LEVEL, f"{verdict}: {counts}", place, _basis(OWN, findings))
    else:
        yield CardRow(LEVEL, verdict, place, BORROWED)
        yield CardRow("Counted here", counts, basis=OWN)
        yield from _other_sites_rows(site, findings)


def _correction_direction(decision: Decision) -> int:
    """1 if the site is told to raise all its usual risks, -1 if to lower them, and else 0."""
    if decision.use != Use.corrected or decision.correction is None:
        return 0
    signs = {np.sign(risk.corrected - risk.predicted) for risk in decision.correction.worked_risks}
    return int(signs.pop()) if len(signs) == 1 else 0


def _other_sites_rows(site: Site, findings: Findings) -> Iterator[CardRow]:
    """The level of risk at the sites that this one borrows from, if it is known."""
    label, ratio = "A typical site", findings.summary["typical"].get("oe_ratio")
    region = findings.region_of(site)
    if region and findings.regions[region]["sites"] > 1:
        label = f"Sites in {findings.region_name(region)}"
        ratio = findings.regions[region]["oe_ratio"]
    if ratio is not None and pd.notna(ratio):
        events = f"{findings.outcome.event}s"
        yield CardRow(label, f"{words.per_hundred(ratio)} {events} per 100 predicted")


def _probable_spread_rows(decision: Decision) -> Iterator[CardRow]:
    """Why a correction raises some risks and lowers others, if it does."""
    if decision.correction and not _correction_direction(decision):
        spread = _spread_term(decision.correction.slope)
        yield CardRow(SPREAD, f"Probably {spread.label.lower()}", Place.problem)


def _spread_term(calibration_slope: float) -> words.Term:
    return words.SPREADS["extreme" if calibration_slope < 1 else "timid"]


def _discrimination_row(site: Site, decision: Decision | None, findings: Findings) -> CardRow:
    """How well the model ranks the site's patients, with its own AUROC or a shrunken one."""
    flag = site["verdict"]
    verdict = _RANKING_FLAGS.get(flag)
    if verdict is None and pd.notna(site["chance_ranks"]):
        verdict = _RANKING_BY_USE.get(site["group"])
    if decision is None or decision.auroc_rests_on_own_stays or findings.is_one_site:
        basis = OWN
        auroc = interval(site["auroc"], site["auroc_low"], site["auroc_high"], ".2f")
        figure = words.capitalised(shortage(site, findings.outcome)) or f"AUROC {auroc}"
    else:
        basis = BORROWED
        figure = f"AUROC about {site['shrunken']:.2f}" if pd.notna(site["shrunken"]) else ""
    if flag in words.DROPS:
        figure += f", against {site['typical_auroc']:.2f}"
    text = ": ".join(part for part in (verdict, figure) if part)
    place = Place.problem if flag in _RANKING_FLAGS or site["group"] == Use.no else Place.shown
    return CardRow("Ranks patients", text, place, _basis(basis, findings))


def _statistics_rows(site: Site, findings: Findings) -> Iterator[CardRow]:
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
    min_auroc = findings.summary["tolerance"]["min_auroc"]
    for label, name in (
        (f"Chance of AUROC {min_auroc:g} or more", "chance_ranks"),
        ("Chance that risks are about right", "chance_calibrated"),
        ("Chance that a correction helps", "chance_correction_helps"),
    ):
        if pd.notna(site[name]):
            yield CardRow(label, chance(site[name]), Place.details)
