"""A card for each site: what was found and what to do, and the figures behind that."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.reporting import asked_sentences, remedy_sentences, site_sentences, words
from ood_icu.reporting.drawing.vega import Drawn
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.calibration import calibration_curve
from ood_icu.reporting.figures.decisions import small_decision_curve
from ood_icu.reporting.figures.remedies import cause_bars
from ood_icu.reporting.findings import Findings

TABLES = (
    *("calibration", "recalibration", "feature_shift", "decision_curve"),
    *("remedies", "causes", "cause_features"),
)
#: Later cards have their words and figures, and no chart.
MOST_CURVES = 500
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
    #: Its own rows of each of `TABLES` that has any.
    rows: Mapping[str, pd.DataFrame]
    #: What it says of alerts, rivals, subgroups and drift.
    remarks: list[str]
    has_charts: bool

    @property
    def found(self) -> list[str]:
        return site_sentences.found_at(self.site, self.findings)

    @property
    def action(self) -> str:
        return site_sentences.action(self.site, self.findings)

    @property
    def why(self) -> str:
        return (
            remedy_sentences.why(self.site, self._cause, self.rows.get("cause_features"))
            if self._cause
            else ""
        )

    @property
    def causes(self) -> str:
        return cause_bars(self._cause)

    @property
    def tried(self) -> list[str]:
        remedies = self.rows.get("remedies")
        return [] if remedies is None else remedy_sentences.tried_at(self.site, remedies)

    @cached_property
    def figures(self) -> dict[str, str]:
        """Text by its label."""
        return _figures(self.site, self.rows.get("recalibration"), self.findings)

    @property
    def lacks(self) -> list[str]:
        return [*map(words.feature, self._missing)]

    @cached_property
    def differences(self) -> list[Difference]:
        shift = self.rows.get("feature_shift") if self.has_charts else None
        return [] if shift is None else _differences(shift, self._missing)

    def curve(self, title: str = "") -> str:
        """A single bin would be no curve."""
        bins = self.rows.get("calibration") if self.has_charts else None
        return "" if bins is None or len(bins) < 2 else calibration_curve(bins, title)

    @property
    def decision_curve(self) -> str:
        rows, threshold = (
            self.rows.get("decision_curve"),
            self.findings.summary.get("alert_threshold"),
        )
        drawn = self.has_charts and rows is not None
        return small_decision_curve(rows, threshold) if drawn and threshold else ""

    @cached_property
    def _cause(self) -> dict[Any, Any]:
        return self.rows["causes"].to_dict("records")[0] if "causes" in self.rows else {}

    @property
    def _missing(self) -> list[str]:
        missing = self.site["missing_features"]
        return missing.split(", ") if isinstance(missing, str) else []


def site_cards(findings: Findings) -> list[Card]:
    """In order of advice, and within each by the size of the harm."""
    rows: dict[Any, dict[str, pd.DataFrame]] = {}
    for name in TABLES:
        if (table := findings.table(name)) is not None:
            own = table[~table["overall"]] if "overall" in table else table
            for environment, part in own.groupby("environment"):
                rows.setdefault(environment, {})[name] = part
    remarks, cards = asked_sentences.at_sites(findings), []
    for place, site in enumerate(findings.by_advice.to_dict("records")):
        name, charts = site["environment"], place < MOST_CURVES and not site["withheld"]
        cards.append(Card(site, findings, rows.get(name, {}), remarks.get(name, []), charts))
    return cards


def calibration_sheet(cards: list[Card]) -> Figure:
    """The cards' curves, as one figure to export."""
    curves = (card.curve(words.shortened(card.site["name"], 22)) for card in cards)
    panels = [Drawn(svg) for svg in curves if svg]
    return Figure("calibration", "Calibration by site", "", panels, 6 if len(panels) <= 48 else 10)


def _figures(
    site: site_sentences.Site, correction: pd.DataFrame | None, findings: Findings
) -> dict[str, str]:
    if site["group"] in ("withheld", "failed"):
        return {}
    events = words.counted(site["events"], findings.outcome.event)
    figures = {"Stays": f"{site['stays']:,.0f}, with {events}"}
    for label, name, stem in (
        ("AUROC", "auroc", "auroc"),
        ("O/E", "oe_ratio", "oe"),
        ("Slope", "calibration_slope", "calibration_slope"),
    ):
        if pd.notna(site[name]):
            ends = site[f"{stem}_low"], site[f"{stem}_high"]
            figures[label] = words.interval(site[name], *ends, ".2f")
    if site["flagged"]:
        figures["q"] = words.number(site["flag_q"], "p")
    if site["group"] == "recalibrate" and correction is not None:
        intercept, slope = (words.number(v, ".2f") for v in correction.iloc[0, 1:3])
        figures["Correction"] = f"{intercept} + {slope} \N{MULTIPLICATION SIGN} log-odds"
    return figures


def _differences(shift: pd.DataFrame, lacks: list[str]) -> list[Difference]:
    """The widest gaps in how often a feature is charted, and then those in its mean."""
    rows = [row for row in shift.to_dict("records") if row["feature"] not in lacks]

    def gap(row: dict[Any, Any]) -> float:
        return abs(row["coverage"] - row["coverage_rest"])

    charted = sorted((row for row in rows if gap(row) >= COVERAGE_GAP), key=gap, reverse=True)
    measured = [row for row in rows if abs(row["difference"]) >= MEAN_GAP]
    measured.sort(key=lambda row: -abs(row["difference"]))
    return [*map(_coverage, charted[:COVERAGES_SHOWN]), *map(_mean, measured)][:FEATURES_SHOWN]


def _coverage(row: dict[Any, Any]) -> Difference:
    shares = f"{row['coverage']:.0%}", f"{row['coverage_rest']:.0%}"
    return Difference(f"{words.feature(row['feature'])} charted", *shares, "")


def _mean(row: dict[Any, Any]) -> Difference:
    form = ".2f" if abs(row["mean_rest"]) < 10 else ",.1f"
    means = words.number(row["mean"], form), words.number(row["mean_rest"], form)
    return Difference(
        words.feature(row["feature"]), *means, words.number(row["difference"], "+.1f")
    )
