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
    cohort,
    overview,
    paper_experiments,
    paper_test_set,
    remedies,
    scenarios,
    sites,
)
from ood_icu.reporting.cards import Card, region_cards, site_cards
from ood_icu.reporting.overview import answers
from ood_icu.reporting.scenarios import curve_answer, main_scenario_answer

#: A new figure or table is one function, listed here. The questions' sections follow the third.
SECTIONS: dict[tuple[str, str], tuple[Callable[[Findings], Exhibit | None], ...]] = {
    ("sites", "Sites compared"): (
        sites.funnel,
        sites.observed_and_expected,
        sites.forest,
        sites.pooled_table,
        sites.site_table,
    ),
    ("calibration", "Calibration"): (calibration.curve_figure, calibration.curve_table),
    ("regions", "Regions"): (sites.region_table,),
    ("local", "Local data"): (
        remedies.remedy_figure,
        remedies.remedy_table,
        remedies.cause_table,
        remedies.transfer_figure,
        scenarios.local_curve,
        scenarios.local_curve_table,
    ),
    ("cohort", "Cohort"): (cohort.attrition, cohort.characteristics),
    ("model", "Model"): (cohort.coefficients,),
    ("paper", "The paper\N{RIGHT SINGLE QUOTATION MARK}s analyses"): (
        scenarios.paired_differences,
        scenarios.scenarios,
        scenarios.model_differences,
        paper_experiments.table1,
        paper_experiments.table2,
        paper_experiments.seed_runs,
        paper_experiments.appendix_d3,
        paper_test_set.correlations,
        paper_test_set.picking_the_test_set,
        paper_test_set.grouped_performance,
        paper_test_set.ranking,
        paper_test_set.split_design,
        paper_test_set.split_characteristics,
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
    """The report of one result: its figures and tables by section, and its cards."""

    findings: Findings
    #: By each section's anchor and heading.
    sections: dict[tuple[str, str], list[Exhibit]]
    cards: list[Card]

    @classmethod
    def draw(cls, findings: Findings) -> Self:
        questions = ask()
        standard = list(SECTIONS)
        added = [question.section for question in questions if question.section not in SECTIONS]
        sections = {}
        for section in (*standard[:3], *added, *standard[3:]):
            # Generators, so that each chart is being drawn while the next is worked out.
            standing = (draw(findings) for draw in SECTIONS.get(section, ()))
            asked = (each.exhibits(findings) for each in questions if each.section == section)
            exhibits = (drawn(each, findings.simulated) for each in chain(standing, *asked))
            sections[section] = [exhibit for exhibit in exhibits if exhibit]
        return cls(findings, sections, site_cards(findings))

    def exhibits(self) -> Iterator[Exhibit]:
        """Every figure and table to export: the sections', and the cards' calibration curves."""
        for exhibits in self.sections.values():
            yield from exhibits
        if curves := drawn(calibration.curves_by_site(self.findings), self.findings.simulated):
            yield curves

    @cached_property
    def charts(self) -> dict[str, dict[str, str]]:
        """For each site, the SVGs of its card by their captions."""
        findings = self.findings
        charted = {card.key for card in self.cards[:MOST_CHARTED]}
        by_caption = {each.chart_caption: each.card_charts(findings, charted) for each in ask()}
        by_caption[calibration.CARD_CAPTION] = calibration.card_charts(findings, charted)
        by_caption["The parts of the drop in AUROC."] = remedies.cause_charts(findings)
        by_site: dict[str, dict[str, str]] = defaultdict(dict)
        for caption, svgs in by_caption.items():
            for site, svg in svgs.items():
                if svg:
                    by_site[site][caption] = svg
        return by_site

    def html(self) -> str:
        findings, facts = self.findings, self.findings.facts
        script = render("report.js")
        hidden = {"sites"} if findings.is_one_site else set()
        if facts["command"] != "study":
            hidden.add("paper")
        sections = {
            (anchor, heading): exhibits
            for (anchor, heading), exhibits in self.sections.items()
            if exhibits and anchor not in hidden
        }
        config = _without_paths(facts["config"])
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
            sections=sections,
            folded=FOLDED,
            paper_answer=main_scenario_answer(findings),
            curve_answer="curve_answer" in facts and curve_answer(facts["curve_answer"]),
            read=overview.what_was_read(facts),
            config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
            signature=signature(findings),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def signature(findings: Findings) -> str:
    """The text by which a page is known to be this run's report."""
    return f"ood_icu report {findings.identity}"


def _without_paths(config: Any) -> Any:
    """The config with its local paths hidden, since one can name a user or a hospital's share."""
    if isinstance(config, dict):
        return {key: _without_paths(value) for key, value in config.items()}
    if isinstance(config, list):
        return [*map(_without_paths, config)]
    return _LOCAL_PATH.sub("(a local path)", config) if isinstance(config, str) else config
