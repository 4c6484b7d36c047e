"""A card for each site: what was found and what to do, and the figures behind that."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.audit.decision import Decision, Use
from ood_icu.questions.question import ask
from ood_icu.reporting import remedy_sentences, site_sentences, words
from ood_icu.reporting.calibration import SiteCurve, site_curves
from ood_icu.reporting.exhibits import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.remedy_exhibits import cause_bars
from ood_icu.reporting.remedy_sentences import Row
from ood_icu.reporting.site_sentences import Site, WorkedCorrection
from ood_icu.reporting.vega import Drawn

TABLES = "feature_shift", "remedies", "causes", "cause_features"
#: Later cards have their words and figures, and no chart.
MOST_CURVES = 500
MOST_ON_A_SHEET = 120
MOST_SHARED = 3
FEATURES_SHOWN, COVERAGES_SHOWN = 4, 2
#: Smaller gaps are not worth a line: in the share of stays charted, and in standard deviations.
COVERAGE_GAP, MEAN_GAP = 0.1, 0.1


class Difference(NamedTuple):
    feature: str
    here: str
    elsewhere: str
    size: str


@dataclass(frozen=True)
class Card:
    site: dict[Any, Any]  # its row of `Findings.sites`
    findings: Findings
    #: Its own rows of each of `TABLES`.
    rows: Mapping[str, list[Row]]
    #: What was flagged here. Then what was flagged over all sites, and the questions' remarks.
    concerns: list[str]
    remarks: list[str]
    #: What to do about each kind of concern.
    steps: Mapping[str, str]
    #: The SVG that the questions draw, by its legend.
    charts: dict[str, str]
    has_charts: bool
    calibration: SiteCurve | None

    @property
    def decision(self) -> Decision | None:
        """None where a fold failed, or the release that ran this gave no advice."""
        decisions = self.findings.decisions
        return decisions.sites.get(self.site["environment"]) if decisions else None

    @property
    def opening(self) -> str:
        return site_sentences.opening(self.site)

    @property
    def evidence(self) -> list[str]:
        return site_sentences.evidence(self.site, self.decision, self.findings)

    @cached_property
    def next_step(self) -> str:
        if self.decision is None:
            return ""
        return site_sentences.next_step(self.site, self.decision, self.steps)

    @cached_property
    def correction(self) -> WorkedCorrection | None:
        """Shown only where the site is told to apply it."""
        decision = self.decision
        if decision is None or decision.correction is None:
            return None
        is_told = decision.use == Use.corrected or self.site["group"] == "recalibrate"
        return WorkedCorrection.of(decision.correction) if is_told else None

    @property
    def flags(self) -> list[str]:
        """No correction mends a model that is unfit, so its calibration is beside the point."""
        found = self.site["verdict"], self.site["group"] != "no" and self.site["calibration"]
        return [words.FLAGS[flag].label for flag in found if flag in words.FLAGS]

    @property
    def why(self) -> str:
        return (
            remedy_sentences.why(self.site, self._cause, self.rows["cause_features"])
            if self._cause
            else ""
        )

    @property
    def causes(self) -> str:
        return cause_bars(self._cause)

    @cached_property
    def tried(self) -> list[str]:
        return remedy_sentences.tried_at(
            self.rows["remedies"], bool(self.correction), self.findings
        )

    @cached_property
    def figures(self) -> dict[str, str]:
        """Text by its label."""
        return _figures(self.site, self.findings)

    @property
    def lacks(self) -> list[str]:
        return [*map(words.feature, self._missing)]

    @cached_property
    def differences(self) -> list[Difference]:
        return _differences(self.rows["feature_shift"], self._missing) if self.has_charts else []

    def curve(self, title: str = "", names_x: bool = True, names_y: bool = True) -> str:
        if not (self.calibration and self.has_charts):
            return ""
        return self.calibration.svg(title, names_x, names_y)

    @cached_property
    def _cause(self) -> Row:
        return next(iter(self.rows["causes"]), {})

    @property
    def _missing(self) -> list[str]:
        return words.listed(self.site["missing_features"])


def site_cards(findings: Findings) -> list[Card]:
    """In order of urgency."""
    rows: dict[Any, dict[str, list[Row]]] = defaultdict(lambda: {name: [] for name in TABLES})
    for name in TABLES:
        if (table := findings.table(name)) is not None:
            for row in table.to_dict("records"):
                rows[row["environment"]][name].append(row)
    sites, questions = findings.by_use, ask()
    steps = {name: term.label for name, term in words.SUSPICIONS.items()}
    concerns, remarks = defaultdict(list), defaultdict(list)
    for question in questions:
        steps[question.name] = question.next_step
        for where, sentence in question.concerns(findings):
            concerns[where].append(sentence)
        for name, sentence in question.remarks(findings):
            remarks[name].append(sentence)
    charted = set(sites[:MOST_CURVES].query("not withheld")["environment"])
    drawings = {each.card_legend: each.card_charts(findings, charted) for each in questions}
    cards, curves = [], site_curves(findings)
    for site in sites.to_dict("records"):
        name = site["environment"]
        charts = {legend: drawn[name] for legend, drawn in drawings.items() if drawn.get(name)}
        own = [
            words.SUSPICIONS[c].meaning
            for c in words.listed(site["concerns"])
            if c in words.SUSPICIONS
        ]
        own += concerns[name]
        here, shared = (own + concerns[None], []) if findings.is_one_site else (own, concerns[None])
        said = list(dict.fromkeys(here)), shared[:MOST_SHARED] + remarks[name]
        cards.append(
            Card(
                site, findings, rows[name], *said, steps, charts, name in charted, curves.get(name)
            )
        )
    return cards


def calibration_sheet(cards: list[Card]) -> Figure:
    """The first cards' curves, as one figure to export. Only those at its edges name their axes."""
    shown = [card for card in cards if card.calibration and card.has_charts][:MOST_ON_A_SHEET]
    columns = 6 if len(shown) <= 48 else 10
    panels = [
        Drawn(
            card.curve(
                words.shortened(card.site["name"], 22), i + columns >= len(shown), i % columns == 0
            )
        )
        for i, card in enumerate(shown)
    ]
    return Figure("calibration", "Calibration by site", "", panels, columns)


def _figures(site: Site, findings: Findings) -> dict[str, str]:
    if site["group"] in ("withheld", "failed") or site["unlabelled"]:
        return {}
    events = words.counted(site["events"], findings.outcome.event)
    figures = {"Stays": f"{site['stays']:,.0f}, with {events}"}
    for label, name, stem in (
        ("AUROC", "auroc", "auroc"),
        ("By stay", "auroc_by_stay", "auroc_by_stay"),
        ("O/E", "oe_ratio", "oe"),
        ("Slope", "calibration_slope", "calibration_slope"),
    ):
        if pd.notna(site.get(name)):
            ends = site[f"{stem}_low"], site[f"{stem}_high"]
            figures[label] = words.interval(site[name], *ends, ".2f")
    if site["flagged"] and pd.notna(site["flag_q"]):
        figures["q"] = words.number(site["flag_q"], "p")
    return figures


def _differences(shift: list[Row], lacks: list[str]) -> list[Difference]:
    """The widest gaps in how often a feature is charted, and then those in its mean."""
    rows = [row for row in shift if row["feature"] not in lacks]

    def gap(row: Row) -> float:
        return abs(row["coverage"] - row["coverage_rest"])

    charted = sorted((row for row in rows if gap(row) >= COVERAGE_GAP), key=gap, reverse=True)
    measured = [row for row in rows if abs(row["difference"]) >= MEAN_GAP]
    measured.sort(key=lambda row: -abs(row["difference"]))
    by_input = {row["feature"].partition("=")[0]: row for row in reversed(measured)}
    measured = [row for row in measured if row is by_input[row["feature"].partition("=")[0]]]
    return [*map(_coverage, charted[:COVERAGES_SHOWN]), *map(_mean, measured)][:FEATURES_SHOWN]


def _coverage(row: Row) -> Difference:
    shares = f"{row['coverage']:.0%}", f"{row['coverage_rest']:.0%}"
    return Difference(f"{words.feature(row['feature'])} charted", *shares, "")


def _mean(row: Row) -> Difference:
    form = ".0%" if "=" in row["feature"] else ".2f" if abs(row["mean_rest"]) < 10 else ",.1f"
    means = words.number(row["mean"], form), words.number(row["mean_rest"], form)
    return Difference(
        words.feature(row["feature"]), *means, words.number(row["difference"], "+.1f")
    )
