"""The report: which figures and tables it holds, in what order, and its one HTML file."""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import yaml

from ood_icu.drawing.exhibits import Exhibit, drawn, render
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import ask
from ood_icu.reporting import (
    calibration,
    overview,
    paper_figures,
    paper_tables,
    regions,
    remedies,
    reviewer_tables,
    scenarios,
    sites,
)
from ood_icu.reporting.answers import answers
from ood_icu.reporting.cards import Card, region_cards, site_cards
from ood_icu.reporting.scenarios import curve_answer, main_scenario_answer

#: A new figure or table is one function, listed here. The questions' sections follow the third.
SECTIONS: dict[tuple[str, str], tuple[Callable[[Findings], Exhibit | None], ...]] = {
    ("sites", "Sites compared"): (
        sites.funnel,
        sites.observed_and_expected,
        sites.forest,
        sites.pooled,
        sites.sites,
    ),
    ("calibration", "Calibration"): (calibration.curve_figure, calibration.curve_table),
    ("regions", "Regions"): (regions.regions,),
    ("local", "Local data"): (
        remedies.remedies,
        remedies.remedy_table,
        remedies.causes,
        remedies.transfer,
        scenarios.local_curve,
        scenarios.local_data,
    ),
    ("cohort", "Cohort"): (paper_tables.attrition, reviewer_tables.characteristics),
    ("model", "Model"): (reviewer_tables.coefficients,),
    ("paper", "The paper\N{RIGHT SINGLE QUOTATION MARK}s analyses"): (
        scenarios.paired_differences,
        scenarios.scenarios,
        scenarios.model_differences,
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
}
#: The sections that show only their heading until it is selected.
FOLDED = "paper", "cohort", "model"
#: The rows of the table of the sites that need action, and the cards that have charts.
MOST_ACTIONS, MOST_CHARTED = 8, 500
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
        if curves := drawn(calibration.curves_by_site(self.findings), self.findings.simulated):
            yield curves

    @cached_property
    def charts(self) -> dict[str, dict[str, str]]:
        """For each site, the SVGs of its card by their captions."""
        findings, sites = self.findings, {card.key for card in self.cards[:MOST_CHARTED]}
        kinds = {each.chart_caption: each.card_charts(findings, sites) for each in ask()}
        kinds[calibration.CARD_CAPTION] = calibration.card_charts(findings, sites)
        kinds["The parts of the drop in AUROC."] = remedies.cause_charts(findings)
        charts: dict[str, dict[str, str]] = defaultdict(dict)
        for caption, drawings in kinds.items():
            for site, svg in drawings.items():
                if svg:
                    charts[site][caption] = svg
        return charts

    def html(self) -> str:
        findings, script = self.findings, render("report.js")
        facts = findings.facts
        hidden = {"sites"} if findings.is_one_site else set()
        if facts["command"] != "study":
            hidden.add("paper")
        return render(
            "report.html",
            page=self,
            findings=findings,
            title=overview.title(findings),
            about=overview.about(findings),
            warnings=list(overview.warnings(findings)),
            headline=overview.headline(findings),
            counts=overview.counts_by_use(findings),
            left_out=list(overview.left_out(findings)),
            actions=[card for card in self.cards if card.needs_action],
            most_actions=MOST_ACTIONS,
            answers=answers(findings),
            notes=list(overview.notes(findings)),
            regions=region_cards(findings),
            sections={
                key: own for key, own in self.sections.items() if own and key[0] not in hidden
            },
            folded=FOLDED,
            paper_answer=main_scenario_answer(findings),
            curve_answer="curve_answer" in facts and curve_answer(facts["curve_answer"]),
            read=overview.what_was_read(facts),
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
