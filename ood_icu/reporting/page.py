"""The report: which figures and tables it holds, in what order, and its one HTML file."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import yaml

from ood_icu.analysis.metrics import counted
from ood_icu.reporting import words
from ood_icu.reporting.answers import answers, warnings
from ood_icu.reporting.cards import Card, calibration_sheet, site_cards
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.correlations import correlations
from ood_icu.reporting.figures.design import split_design
from ood_icu.reporting.figures.differences import paired_differences
from ood_icu.reporting.figures.funnel import funnel, observed_and_expected
from ood_icu.reporting.figures.groups import grouped_performance
from ood_icu.reporting.figures.local_curve import local_curve
from ood_icu.reporting.figures.picking import picking_the_test_set
from ood_icu.reporting.figures.ranking import ranking
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Table, cohort, paper, scenarios, sites
from ood_icu.reporting.templating import render

Exhibit = Figure | Table

#: A new figure or table is one function, listed here.
SECTIONS: dict[str, tuple[Callable[[Findings], Exhibit | None], ...]] = {
    "sites": (funnel, observed_and_expected, sites.sites, sites.alerts),
    "local": (paired_differences, scenarios.scenarios, local_curve, scenarios.local_data),
    "paper": (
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
    "cohort": (cohort.attrition,),
}


@dataclass(frozen=True)
class Page:
    findings: Findings
    sections: dict[str, list[Exhibit]]
    cards: list[Card]

    @classmethod
    def draw(cls, findings: Findings) -> Self:
        sections = {
            name: [exhibit for draw in parts if (exhibit := draw(findings)) and _filled(exhibit)]
            for name, parts in SECTIONS.items()
        }
        return cls(findings, sections, site_cards(findings))

    def exhibits(self) -> Iterator[Exhibit]:
        for exhibits in self.sections.values():
            yield from exhibits
        if _filled(curves := calibration_sheet(self.cards)):
            yield curves

    def html(self) -> str:
        findings, script = self.findings, render("report.js")
        return render(
            "report.html",
            findings=findings,
            about=_about(findings),
            warnings=warnings(findings),
            answers=answers(findings),
            sections=self.sections,
            cards=self.cards,
            linked={card.site["anchor"] for card in self.cards},
            config=yaml.safe_dump(findings.facts["config"], sort_keys=False, allow_unicode=True),
            signature=signature(findings),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def signature(findings: Findings) -> str:
    """By which a page is known to be this run's report."""
    return f"ood_icu report {findings.identity}"


def _filled(exhibit: Exhibit) -> bool:
    return bool(exhibit.panels if isinstance(exhibit, Figure) else exhibit.rows)


def _about(findings: Findings) -> list[str]:
    facts, table = findings.facts, findings.sites
    if findings.is_audit:
        subject = [f"Audit of {', '.join(facts['inputs'])}"]
    else:
        source = words.SOURCES.get(facts["source"], facts["source"])
        layout = findings.simulated and facts["source"] != "synthetic"
        subject = [
            f"Simulated files in the layout of {source}" if layout else source,
            f"predicting {facts['task'].replace('_', ' ')} from the first {facts['hours']} hours",
        ]
    return [
        *subject,
        counted(len(table), findings.environment),
        counted(int(table["stays"].sum()), "stay"),
        counted(int(table["events"].sum()), "event"),
    ]
