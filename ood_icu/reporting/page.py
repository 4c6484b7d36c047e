"""The report: which figures and tables it holds, in what order, and its one HTML file."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import yaml

from ood_icu.errors import listing
from ood_icu.questions.question import ask
from ood_icu.reporting import (
    calibration,
    paper_figures,
    paper_tables,
    region_exhibits,
    remedy_exhibits,
    remedy_sentences,
    reviewer_tables,
    scenario_exhibits,
    sentences,
    site_exhibits,
    words,
)
from ood_icu.reporting.answers import answers, use_groups, warnings
from ood_icu.reporting.cards import Card, calibration_sheet, site_cards
from ood_icu.reporting.exhibits import Exhibit, drawn, render
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import counted

#: A new figure or table is one function, listed here. The questions' sections follow the third.
SECTIONS: dict[tuple[str, str], tuple[Callable[[Findings], Exhibit | None], ...]] = {
    ("sites", "Sites compared"): (
        site_exhibits.funnel,
        site_exhibits.observed_and_expected,
        site_exhibits.forest,
        site_exhibits.pooled,
        site_exhibits.sites,
    ),
    ("calibration", "Calibration"): (calibration.curve_figure, calibration.curve_table),
    ("regions", "Regions"): (region_exhibits.regions,),
    ("local", "Local data"): (
        remedy_exhibits.remedies,
        remedy_exhibits.remedy_table,
        remedy_exhibits.causes,
        remedy_exhibits.transfer,
        scenario_exhibits.local_curve,
        scenario_exhibits.local_data,
    ),
    ("paper", "The paper\N{RIGHT SINGLE QUOTATION MARK}s analyses"): (
        scenario_exhibits.paired_differences,
        scenario_exhibits.scenarios,
        scenario_exhibits.model_differences,
        paper_tables.table1,
        paper_tables.table2,
        paper_tables.seed_runs,
        paper_tables.appendix_d3,
        paper_figures.correlations,
        paper_figures.picking_the_test_set,
        paper_figures.grouped_performance,
        paper_figures.ranking,
        paper_figures.split_design,
        paper_tables.split_characteristics,
    ),
    ("cohort", "Cohort"): (paper_tables.attrition, reviewer_tables.characteristics),
    ("model", "Model"): (reviewer_tables.coefficients,),
}
#: A path from the root, a drive or the home folder, alone or as quoted in an object's description.
_LOCAL_PATH = re.compile(r"""(?:^|(?<=['"]))(?:~|[A-Za-z]:)?[/\\][^'"]+""")


@dataclass(frozen=True)
class Page:
    findings: Findings
    #: By each section's anchor and heading.
    sections: dict[tuple[str, str], list[Exhibit]]
    cards: list[Card]

    @classmethod
    def draw(cls, findings: Findings) -> Self:
        questions, fixed = ask(), list(SECTIONS)
        own = [each.section for each in questions if each.section not in SECTIONS]
        sections = {}
        for section in (*fixed[:3], *own, *fixed[3:]):
            asked = (question for question in questions if question.section == section)
            found = chain(
                (draw(findings) for draw in SECTIONS.get(section, ())),
                (exhibit for question in asked for exhibit in question.exhibits(findings)),
            )
            sections[section] = [e for each in found if (e := drawn(each, findings.simulated))]
        return cls(findings, sections, site_cards(findings))

    def exhibits(self) -> Iterator[Exhibit]:
        for exhibits in self.sections.values():
            yield from exhibits
        if curves := drawn(calibration_sheet(self.cards), self.findings.simulated):
            yield curves

    def html(self) -> str:
        findings, script = self.findings, render("report.js")
        sections = {anchor: exhibits for (anchor, _), exhibits in self.sections.items()}
        return render(
            "report.html",
            findings=findings,
            about=_about(findings),
            warnings=warnings(findings),
            answers=answers(findings),
            paper_answer=_paper_answer(findings),
            read=sentences.what_was_read(findings.facts),
            notes=list(sentences.notes(findings)),
            groups=use_groups(findings),
            headings={"cards": "Site by site"} | dict(self.sections.keys()),
            sections=sections | ({"sites": []} if findings.is_one_site else {}),
            regions=region_exhibits.region_cards(findings),
            legends=list(dict.fromkeys(legend for card in self.cards for legend in card.charts)),
            cards=self.cards,
            config=yaml.safe_dump(
                _pathless(findings.facts["config"]), sort_keys=False, allow_unicode=True
            ),
            signature=signature(findings),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def signature(findings: Findings) -> str:
    """By which a page is known to be this run's report."""
    return f"ood_icu report {findings.identity}"


def _pathless(config: Any) -> Any:
    """A path can name its user, or a share of the hospital's."""
    if isinstance(config, dict):
        return {key: _pathless(value) for key, value in config.items()}
    if isinstance(config, list):
        return [*map(_pathless, config)]
    return _LOCAL_PATH.sub("(a local path)", config) if isinstance(config, str) else config


def _paper_answer(findings: Findings) -> str:
    found = findings.facts.get("scenario_answers", {}).get(findings.facts.get("main_split"))
    if not found:
        return ""
    return f"{sentences.of_scenarios(found)} {remedy_sentences.beside_scenarios(findings)}".strip()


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
        len(findings.sites) > 1 and counted(len(findings.sites), findings.environment),
        totals["stays"] and counted(totals["stays"], "stay"),
        totals["stays"] and counted(totals["events"], outcome.event),
    )
    return [part for part in parts if part]
