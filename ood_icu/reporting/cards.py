"""A card for each site: what was found and what to do, and the figures behind that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.reporting import asked_sentences, site_sentences, words
from ood_icu.reporting.drawing.vega import Drawn
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.calibration import calibration_curve
from ood_icu.reporting.figures.decisions import small_decision_curve
from ood_icu.reporting.findings import Findings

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
    found: list[str]
    action: str
    #: Text by its label.
    figures: dict[str, str]
    #: What it says of alerts, rivals, subgroups and drift.
    remarks: list[str]
    decision_curve: str
    bins: pd.DataFrame | None
    lacks: list[str]
    differences: list[Difference]

    @property
    def curve(self) -> str:
        return "" if self.bins is None else calibration_curve(self.bins)


def site_cards(findings: Findings) -> list[Card]:
    """In order of advice, and within each by the size of the harm."""
    bins, shifts, corrections = (
        _by_site(findings.table(name)) for name in ("calibration", "feature_shift", "recalibration")
    )
    remarks, threshold = asked_sentences.at_sites(findings), findings.summary.get("alert_threshold")
    curves = findings.table("decision_curve") if threshold else None
    decisions = _by_site(None if curves is None else curves[~curves["overall"]])
    cards = []
    for place, site in enumerate(findings.by_advice.to_dict("records")):
        name, missing = site["environment"], site["missing_features"]
        lacks = missing.split(", ") if isinstance(missing, str) else []
        detailed = place < MOST_CURVES and not site["withheld"]
        cards.append(
            Card(
                site,
                site_sentences.found_at(site, findings),
                site_sentences.action(site, findings),
                _figures(site, corrections.get(name), findings),
                remarks.get(name, []),
                small_decision_curve(decisions[name], threshold)
                if threshold and detailed and name in decisions
                else "",
                bins[name] if detailed and len(bins.get(name, ())) > 1 else None,
                [*map(words.feature, lacks)],
                _differences(shifts[name], lacks) if detailed and name in shifts else [],
            )
        )
    return cards


def calibration_sheet(cards: list[Card]) -> Figure:
    """The cards' curves, as one figure to export."""
    panels = [
        calibration_curve(card.bins, words.shortened(card.site["name"], 22))
        for card in cards
        if card.bins is not None
    ]
    columns = 6 if len(panels) <= 48 else 10
    return Figure("calibration", "Calibration by site", "", [*map(Drawn, panels)], columns)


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


def _by_site(table: pd.DataFrame | None) -> dict[Any, pd.DataFrame]:
    return {} if table is None else dict(iter(table.groupby("environment")))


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
