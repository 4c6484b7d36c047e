"""A card for each site: its verdicts, its calibration curve, and how its inputs differ."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.reporting import words
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.calibration import calibration_curve
from ood_icu.reporting.findings import Findings

MOST_CARDS = 500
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
    bins: pd.DataFrame | None
    lacks: list[str]
    differences: list[Difference] | None  # None where the inputs are unknown

    @property
    def curve(self) -> str:
        return "" if self.bins is None else calibration_curve(self.bins)


def site_cards(findings: Findings) -> list[Card]:
    """The flagged sites' first. There are none if they would only repeat the table of sites."""
    bins, shifts = (_by_site(findings.table(name)) for name in ("calibration", "feature_shift"))
    if not bins and not shifts:
        return []
    sites = findings.sites.sort_values("flagged", ascending=False, kind="stable").head(MOST_CARDS)
    cards = []
    for site in sites.to_dict("records"):
        name, missing = site["environment"], site["missing_features"]
        lacks = missing.split(", ") if isinstance(missing, str) else []
        differences = _differences(shifts[name], lacks) if name in shifts else None
        cards.append(Card(site, bins.get(name), [*map(words.feature, lacks)], differences))
    return cards


def calibration_sheet(cards: list[Card]) -> Figure:
    """The cards' curves, as one figure to export."""
    panels = [
        calibration_curve(card.bins, words.shortened(card.site["name"], 22))
        for card in cards
        if card.bins is not None
    ]
    return Figure("calibration", "Calibration by site", "", panels, 6 if len(panels) <= 48 else 10)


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
