"""What is taken out of a summary before it leaves its hospital. docs/summaries.md says why."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.analysis.cells import Cell, too_small
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import SiteSummary
from ood_icu.analysis.summarising import summarise_sites
from ood_icu.stats.bands import THRESHOLDS, Alerts
from ood_icu.stats.tally import Array

_ALERT_FIGURES = ("alert_rate", "sensitivity", "specificity", "ppv", "npv")


def summaries_to_send(stays: ScoredStays, rules: Rules, extras: Extras) -> list[SiteSummary]:
    pairs = zip(summarise_sites(stays, rules, extras), stays.rows_by_site(), strict=True)
    return [
        summary if summary.withheld else _sendable(summary, stays, rows, rules, extras)
        for summary, rows in pairs
    ]


def _sendable(
    summary: SiteSummary, stays: ScoredStays, rows: Array, rules: Rules, extras: Extras
) -> SiteSummary:
    score, fewest = stays.score[rows], rules.privacy.min_stays
    alerts = _one_threshold_per_cut(summary.alerts, len(rows), rules.threshold)
    figures = summary.figures
    if not _alerts_are_safe(summary, score, stays.patient[rows], rules):
        figures = {k: v for k, v in figures.items() if not k.startswith(_ALERT_FIGURES)}

    # Every set of stays that the summary describes so far: the bands, and all that lies above each.
    ordered = np.sort(score)
    edges = {*ordered[np.cumsum([point.stays for point in summary.bins[:-1]], dtype=int)]}
    edges |= {point.threshold for point in alerts} | {*filter(None, [rules.threshold])}
    band = np.searchsorted(sorted(edges), score, "right")
    above = band >= np.arange(band.max() + 1)[:, None]
    described = _Described(
        [*above, *(band == np.unique(band)[:, None])], stays.patient[rows], fewest
    )

    groups = []
    for by, values in extras.groups.items():
        cells = [cell for cell in summary.groups if cell["by"] == by]
        groups += described.admit(cells, values[rows])
    periods = (
        [] if extras.periods is None else described.admit(summary.periods, extras.periods[rows])
    )
    return replace(summary, figures=figures, alerts=alerts, groups=groups, periods=periods)


def _one_threshold_per_cut(alerts: Sequence[Alerts], stays: int, own: float | None) -> list[Alerts]:
    """Two thresholds with the same count would bracket the scores on either side of them."""
    place = {threshold: rank for rank, threshold in enumerate(THRESHOLDS)} | {own: -1}
    kept: dict[int, Alerts] = {}
    for point in sorted(alerts, key=lambda point: place[point.threshold]):
        if 0 < point.alerts < stays:
            kept.setdefault(point.alerts, point)
    return sorted(kept.values())


def _alerts_are_safe(summary: SiteSummary, score: Array, patient: Array, rules: Rules) -> bool:
    if rules.threshold is None or not summary.evidence["enough"]:
        return False
    sides = (len(np.unique(patient[(score >= rules.threshold) == side])) for side in (True, False))
    return not any(0 < patients < rules.privacy.min_stays for patients in sides)


class _Described:
    """The sets of stays that a summary describes. No two differ by just a few patients."""

    def __init__(self, sets: list[Array], patient: Array, fewest: int) -> None:
        self.sets, self.patient, self.fewest = sets, patient, fewest

    def admit(self, cells: list[Cell], groups: pd.Categorical) -> list[Cell]:
        """The cells that can be sent. The stays outside them all are then described too."""
        members = [groups.codes == cell["place"] for cell in cells]
        patients = np.array([cell["patients"] for cell in cells])
        hidden = np.array([self._is_near(stays) for stays in members], bool)
        hidden = too_small(patients, self._patients(groups.codes < 0), self.fewest, hidden)
        while True:
            sent = [stays for stays, hide in zip(members, hidden, strict=True) if not hide]
            rest = ~np.any(sent, axis=0) if sent else np.ones(len(groups), bool)
            if not (sent and self._is_near(rest)):
                break
            hidden[np.where(hidden, np.inf, patients).argmin()] = True
        self.sets += [*sent, rest]
        return [
            cell | {"withheld": False} for cell, hide in zip(cells, hidden, strict=True) if not hide
        ]

    def _is_near(self, stays: Array) -> bool:
        """Whether a few patients make the difference from a set, or from all that is outside it."""
        differences = (part for other in self.sets for part in (stays ^ other, stays == other))
        return any(0 < self._patients(part) < self.fewest for part in differences)

    def _patients(self, stays: Array) -> int:
        return len(np.unique(self.patient[stays]))
