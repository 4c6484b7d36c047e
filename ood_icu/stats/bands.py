"""One division of a site's scores into bands, behind its calibration curve and its decision curve.

Two divisions could be subtracted from each other to show a few patients. One cannot.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ood_icu.stats.intervals import wilson
from ood_icu.stats.sample import Sample

MOST_BINS = 10
#: A calibration curve gets a bin for each this many stays.
STAYS_PER_BIN = 30
#: Of a decision curve, in the order in which they get their cut: the roundest first.
THRESHOLDS = tuple(
    percent / 100 for percent in sorted(range(1, 100), key=lambda p: (p % 10 > 0, p % 5 > 0, p))
)


class Bin(NamedTuple):
    stays: int
    events: int
    predicted: float
    observed: float
    observed_low: float
    observed_high: float


class Alerts(NamedTuple):
    """How many stays score `threshold` or more, and how many of those had the event."""

    threshold: float
    alerts: int
    true_alerts: int


def bands(
    sample: Sample, fewest: int, first_thresholds: Sequence[float] = ()
) -> tuple[list[Bin], list[Alerts]]:
    """Bins of about equal size, and the alerts at each threshold, both from the lowest score up.

    A bin's edge or a threshold is left out if it would leave a band of under `fewest` patients.
    `first_thresholds` get their cuts before any other.
    """
    order = sample.score.argsort(kind="stable")
    score, patient = sample.score[order], sample.patient[order]
    events_below = np.append(0, sample.label[order].cumsum())
    repeats = len(np.unique(patient)) < len(patient)
    cuts = [0, sample.stays]

    def is_large(start: int, end: int) -> bool:
        return end - start >= fewest and not (repeats and len(set(patient[start:end])) < fewest)

    def can_cut(at: int) -> bool:
        place = bisect_left(cuts, at)
        if cuts[place] != at and is_large(cuts[place - 1], at) and is_large(at, cuts[place]):
            cuts.insert(place, at)
        return cuts[place] == at

    def alerts_at(thresholds: Sequence[float]) -> set[Alerts]:
        return {
            Alerts(threshold, sample.stays - at, sample.events - int(events_below[at]))
            for threshold, at in zip(
                thresholds, score.searchsorted(thresholds).tolist(), strict=True
            )
            if can_cut(at)
        }

    alerts = alerts_at(first_thresholds)
    wanted = np.clip(sample.stays // STAYS_PER_BIN, 1, MOST_BINS)
    tops = score[np.arange(1, wanted) * sample.stays // wanted - 1]
    edges = sorted({0, sample.stays, *filter(can_cut, score.searchsorted(tops, "right").tolist())})
    alerts |= alerts_at(THRESHOLDS)

    stays, events = np.diff(edges), np.diff(events_below[edges])
    observed = wilson(events / stays, stays / sample.outcome_effect)
    columns = stays, events, np.add.reduceat(score, edges[:-1]) / stays, *observed
    return [Bin(*row) for row in zip(*(c.tolist() for c in columns), strict=True)], sorted(alerts)
