"""The report: which figures and tables it holds, in what order, and its one HTML file."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import yaml

from ood_icu.errors import listing
from ood_icu.reporting import sentences, words
from ood_icu.reporting.answers import advice_groups, answers, warnings
from ood_icu.reporting.cards import Card, calibration_sheet, site_cards
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.correlations import correlations
from ood_icu.reporting.figures.decisions import decision_curve
from ood_icu.reporting.figures.design import split_design
from ood_icu.reporting.figures.differences import paired_differences
from ood_icu.reporting.figures.forest import forest
from ood_icu.reporting.figures.funnel import funnel, observed_and_expected
from ood_icu.reporting.figures.groups import grouped_performance
from ood_icu.reporting.figures.local_curve import local_curve
from ood_icu.reporting.figures.periods import periods
from ood_icu.reporting.figures.picking import picking_the_test_set
from ood_icu.reporting.figures.ranking import ranking
from ood_icu.reporting.figures.remedies import remedies
from ood_icu.reporting.figures.rivals import rivals
from ood_icu.reporting.figures.subgroups import subgroups
from ood_icu.reporting.figures.transfer import transfer
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Table, asked, cohort, paper, scenarios, sites
from ood_icu.reporting.tables import remedies as remedy_tables
from ood_icu.reporting.templating import render
from ood_icu.reporting.words import counted

Exhibit = Figure | Table

#: A new figure or table is one function, listed here.
SECTIONS: dict[str, tuple[Callable[[Findings], Exhibit | None], ...]] = {
    "sites": (
        funnel,
        observed_and_expected,
        forest,
        sites.pooled,
        sites.sites,
    ),
    "alerts": (decision_curve, sites.alerts),
    "models": (rivals, asked.rivals),
    "groups": (subgroups, asked.subgroups),
    "time": (periods, asked.drift, asked.periods),
    "local": (
        remedies,
        remedy_tables.remedies,
        remedy_tables.causes,
        transfer,
        local_curve,
        scenarios.local_data,
    ),
    "paper": (
        paired_differences,
        scenarios.scenarios,
        paper.table1,
        paper.table2,
        paper.seed_runs,
        paper.appendix_d3,
        correlations,
        picking_the_test_set,
        grouped_performance,
        ranking,
        split_design,
        cohort.split_characteristics,
    ),
    "cohort": (cohort.attrition, cohort.left_out),
}


@dataclass(frozen=True)
class Page:
    findings: Findings
    sections: dict[str, list[Exhibit]]
    cards: list[Card]

    @classmethod
    def draw(cls, findings: Findings) -> Self:
        sections = {
            name: [exhibit for draw in parts if (exhibit := drawn(draw(findings), findings))]
            for name, parts in SECTIONS.items()
        }
        return cls(findings, sections, site_cards(findings))

    def exhibits(self) -> Iterator[Exhibit]:
        for exhibits in self.sections.values():
            yield from exhibits
        if curves := drawn(calibration_sheet(self.cards), self.findings):
            yield curves

    def html(self) -> str:
        findings, script = self.findings, render("report.js")
        return render(
            "report.html",
            findings=findings,
            about=_about(findings),
            warnings=warnings(findings),
            answers=answers(findings),
            paper_answer=_paper_answer(findings),
            notes=list(sentences.notes(findings)),
            groups=advice_groups(findings),
            sections=self.sections,
            cards=self.cards,
            config=yaml.safe_dump(findings.facts["config"], sort_keys=False, allow_unicode=True),
            signature=signature(findings),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def signature(findings: Findings) -> str:
    """By which a page is known to be this run's report."""
    return f"ood_icu report {findings.identity}"


def drawn(exhibit: Exhibit | None, findings: Findings) -> Exhibit | None:
    """None if it is empty. A figure of simulated data will say so wherever it goes."""
    if isinstance(exhibit, Figure):
        return replace(exhibit, simulated=findings.simulated) if exhibit.panels else None
    return exhibit if exhibit and exhibit.rows else None


def _paper_answer(findings: Findings) -> str:
    found = findings.facts.get("scenario_answers", {}).get(findings.facts.get("main_split"))
    return str(sentences.of_scenarios(found)) if found else ""


def _about(findings: Findings) -> list[str]:
    facts, totals, outcome = findings.facts, findings.summary["totals"], findings.outcome
    predicting = outcome.name and f"predicting {outcome.name}"
    if findings.is_audit:
        subject = f"Audit of {listing(facts['inputs'], 3)}" if facts["inputs"] else "Audit"
    else:
        subject = words.SOURCES.get(facts["source"], facts["source"])
        if findings.simulated and facts["source"] != "synthetic":
            subject = f"Simulated files in the layout of {subject}"
        if predicting and facts["hours"]:
            predicting += f" from the first {facts['hours']} hours"
    parts = (
        subject,
        predicting,
        counted(len(findings.sites), findings.environment),
        totals["stays"] and counted(totals["stays"], "stay"),
        totals["stays"] and counted(totals["events"], outcome.event),
    )
    return [part for part in parts if part]
