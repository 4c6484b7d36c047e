"""A card for each site and each region: one order, one next step, and labelled rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ood_icu.audit.decision import Advice, Decision, Step, Use
from ood_icu.drawing import words
from ood_icu.drawing.blocks import BORROWED, LEVEL, OTHERS, OWN, CardRow, Place
from ood_icu.questions.findings import Findings, Site
from ood_icu.questions.question import ask
from ood_icu.reporting.decision_rows import (
    SPREAD,
    STEPS,
    correction_row,
    decision_rows,
    formula,
    next_step,
)
from ood_icu.reporting.remedies import remedy_rows

_ACTIONS = Advice.retrain, Advice.check_inputs, Advice.investigate, Advice.recalibrate


@dataclass(frozen=True)
class Card:
    #: As the tables have it, and as it is shown.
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
        return words.GROUPS[self.group].meaning

    @property
    def problems(self) -> list[CardRow]:
        """Those that a correction cannot mend come first."""
        found = [row for row in self.rows if row.place is Place.problem]
        return sorted(found, key=lambda row: row.label in (LEVEL, SPREAD))


def site_cards(findings: Findings) -> list[Card]:
    """In order of urgency."""
    steps, asked = dict(words.STEPS_FOR_SUSPICIONS), defaultdict(list)
    for question in ask():
        steps[question.name] = question.next_step
        for name, row in question.card_rows(findings):
            asked[name].append(row)
    for name, row in remedy_rows(findings):
        asked[name].append(row)
    return [
        _site_card(site, findings, steps, asked[site["environment"]])
        for site in findings.by_use.to_dict("records")
    ]


def _site_card(
    site: Site, findings: Findings, steps: Mapping[str, words.NextStep], asked: list[CardRow]
) -> Card:
    name, group = site["environment"], site["group"]
    decision = findings.decisions.sites.get(name) if findings.decisions else None
    rows = [*decision_rows(site, decision, findings)]
    # Format 2 gave no use, and showed a correction where its advice was to recalibrate.
    correction = decision.correction if decision and group in ("corrected", "recalibrate") else None
    if decision and correction:
        rows.append(correction_row(correction, _basis_of_correction(site, decision, findings)))
    rows += asked
    step = next_step(site, decision, steps) if decision else words.NextStep("")
    if step.otherwise:
        rows.append(CardRow("If no cause is found", step.otherwise, Place.details))
    if decision and decision.next_step == Step.heed_shared_flags:
        shared = [each.section[1] for each in ask() if each.name in findings.shared_flags]
        rows.append(CardRow("Found over all sites", f"See {words.joined(shared) or 'above'}"))
    return Card(
        name,
        site["name"],
        site["anchor"],
        group,
        findings.region_of(site),
        step.now,
        decision.advice in _ACTIONS if decision else group in ("flagged", "failed"),
        *_placed(rows, is_in_use=group not in ("no", "not_yet", "unknown")),
        formula=formula(correction) if correction and not findings.left_each_out else "",
    )


def _basis_of_correction(site: Site, decision: Decision, findings: Findings) -> str:
    if findings.is_one_site or findings.is_earlier_release:
        return ""
    if site["withheld"]:
        return OTHERS
    return OWN if decision.own_level else BORROWED


def _placed(rows: Iterable[CardRow], is_in_use: bool) -> tuple[list[CardRow], list[CardRow]]:
    """The rows in view, and the details. Of rows with one label the last is kept."""
    in_view = {Place.problem, Place.shown, *([Place.if_in_use] if is_in_use else [])}
    kept = {row.label: row for row in rows}.values()
    return [r for r in kept if r.place in in_view], [r for r in kept if r.place not in in_view]


def region_cards(findings: Findings) -> list[Card]:
    """What a new site in each region is told."""
    if findings.decisions is None:
        return []
    cards = []
    for name, region in findings.regions.items():
        decision = findings.decisions.regions[name]
        correction = decision.correction if decision.use == Use.corrected else None
        rows = [*_region_rows(region, findings)]
        if correction:
            rows.append(correction_row(correction, ""))
        cards.append(
            Card(
                name,
                f"A new site in {findings.region_name(name)}",
                words.anchor("region", name),
                decision.use,
                region=None,
                next_step=_step_of_new_site(decision),
                needs_action=False,
                rows=rows,
                formula=formula(correction) if correction and not findings.left_each_out else "",
            )
        )
    return cards


def _step_of_new_site(decision: Decision) -> str:
    if decision.use == Use.corrected:
        return "Apply the correction, and audit it once there are local outcomes."
    if decision.use == Use.no:
        return STEPS[Step.replace_model].now
    return "Audit it once there are local outcomes."


def _region_rows(region: Mapping[str, Any], findings: Findings) -> Iterator[CardRow]:
    size = (
        f"{words.counted(region['sites'], 'site')}, with {words.counted(region['stays'], 'stay')}"
    )
    yield CardRow("Rests on", size)
    if "oe_ratio" in region:
        counts = words.predicted(region["expected_events"], region["events"], findings.outcome)
        yield CardRow("At those sites", counts)
        low, high = (words.per_hundred(region[end]) for end in ("oe_new_low", "oe_new_high"))
        yield CardRow(LEVEL, f"Expect {low} to {high} {findings.outcome.event}s per 100 predicted")
    aurocs = f"{region['auroc_new_low']:.2f} to {region['auroc_new_high']:.2f}"
    yield CardRow("Ranks patients", f"Expect an AUROC of {aurocs}")
