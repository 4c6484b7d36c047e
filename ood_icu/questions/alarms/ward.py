"""Each site's alarms at each threshold: how many are true, what they catch, and how early."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrik

from ood_icu.audit.sites import Sites
from ood_icu.data.repeated import HOUR
from ood_icu.questions.alarms import AlarmRules
from ood_icu.stats.alarms import Timeline
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.intervals import LEVEL, measure_interval
from ood_icu.stats.stays import Array, Stays, ratio

#: A site's patients are divided this many ways, to try a threshold on those who did not choose it.
PARTS = 5
MOST_LEAD_STEPS = 48


class Raised(NamedTuple):
    """Some alarms, counted for each stay."""

    alarms: Array
    true_alarms: Array
    #: The hours from its first true alarm to its event, and NaN if it has none.
    lead: Array


@dataclass(frozen=True, eq=False)
class Ward:
    """Repeated scores by stay. Its arrays have a value for each stay, unless they say otherwise."""

    sites: Sites
    rules: AlarmRules

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self._column("stay"), self._column("at"), self.sites.stays.score)

    @cached_property
    def stays(self) -> Stays:
        """Each stay with its highest score, and whether it had the event."""
        rows, line = self.sites.stays, self.timeline
        ahead = self.sites.predictions.stays["ahead"].to_numpy()[rows.row[line.row[line.starts]]]
        label, score = np.isfinite(ahead), line.highest(line.score)
        return Stays.of(label, score, self.patient, self.site, rows.groups)

    @cached_property
    def site(self) -> Array:
        return self.sites.stays.group[self.timeline.row[self.timeline.starts]]

    @cached_property
    def patient(self) -> Array:
        return self.sites.stays.patient[self.timeline.row[self.timeline.starts]]

    @cached_property
    def days(self) -> Array:
        return self.timeline.days(self.site)

    @cached_property
    def part(self) -> Array:
        """By patient, in turn within each site. No row's place in the table has a say."""
        return pd.Series(self.patient).groupby(self.site).rank("dense").to_numpy(int) % PARTS

    def figures(self) -> dict[str, Array]:
        """Each site's counts as a reader means them, and its AUROC by stay."""
        rows, stays = self.sites.stays, self.stays
        events = self.total(self.timeline.highest(self._in_window))
        counts = {"stays": stays.stays, "events": events}
        if self.sites.probabilities:
            whole = self.rules.window - self.rules.lead
            in_a_window = np.maximum(ratio(rows.stays * whole, 24 * self.total(self.days)), 1)
            per_event = np.where(events > 0, ratio(rows.events, events), in_a_window)
            counts["expected_events"] = rows.total(rows.score) / np.nan_to_num(per_event, nan=1)
        return counts | measure_interval(stays, "auroc").columns("auroc_by_stay")

    def raised(self, thresholds: Sequence[float]) -> Iterator[Raised]:
        """For each of the rising `thresholds`."""
        line, count = self.timeline, len(self.site)
        ahead = self.sites.predictions.stays["ahead"].to_numpy()
        for rows in line.alarms(thresholds, self.rules.silence * HOUR):
            true, lead = rows[self._in_window[rows]], np.full(count, np.nan)
            first = true[np.diff(line.stay[true], prepend=-1) > 0]
            lead[line.stay[first]] = ahead[self.sites.stays.row[line.row[first]]] / HOUR
            alarms, true_alarms = (np.bincount(line.stay[own], None, count) for own in (rows, true))
            yield Raised(alarms, true_alarms, lead)

    def total(self, values: Array) -> Array:
        """For each site."""
        return np.bincount(self.site, values, self.sites.stays.groups)

    def counts(self, raised: Raised) -> list[dict[Any, Any]]:
        """For each site. The variances are of its sums, and come from its patients."""
        false = raised.alarms - raised.true_alarms
        sums = {
            "caught": self.total(raised.true_alarms > 0),
            "alarms": self.total(raised.alarms),
            "true_alarms": self.total(raised.true_alarms),
        }
        variances = {
            "false_variance": self._variance(false, self.days),
            "true_variance": self._variance(raised.true_alarms, raised.alarms),
        }
        return pd.DataFrame(sums).astype(int).assign(**variances).to_dict("records")

    def lead(self, raised: Raised, site: int) -> dict[str, Any]:
        """The median with its interval, and the events caught by each of the `lead_steps`."""
        hours = raised.lead[self._places[site]]
        if len(hours := np.sort(hours[~np.isnan(hours)])) < FEWEST_EVENTS:
            return {}
        # An end of the interval is never the least or the greatest, which are one patient's.
        low, high = (hours[rank] for rank in median_ranks(len(hours)))
        by_then = len(hours) - hours.searchsorted(lead_steps(self.rules))
        return {"hours": np.median(hours), "low": low, "high": high, "caught": by_then.tolist()}

    @cached_property
    def _places(self) -> dict[Any, Any]:
        return pd.Series(self.site).groupby(self.site).indices

    def _variance(self, counts: Array, exposure: Array) -> Array:
        """Of each site's total count, given its total `exposure`, as for a ratio estimator."""
        rate = np.nan_to_num(ratio(self.total(counts), self.total(exposure)))
        errors = counts - rate[self.site] * exposure
        return self.total(errors * np.bincount(self.patient, errors)[self.patient]).clip(0)

    @cached_property
    def _in_window(self) -> Array:
        """For each row of the timeline."""
        return self.sites.stays.label[self.timeline.row]

    def _column(self, name: str) -> Array:
        return self.sites.predictions.stays[name].to_numpy()[self.sites.stays.row]


def lead_steps(rules: AlarmRules) -> Array:
    """Hours before the event, from none to the whole window."""
    return np.arange(0, rules.window + 1e-9, np.ceil(rules.window / MOST_LEAD_STEPS))


def median_ranks(count: int) -> tuple[int, int]:
    """The places, among that many sorted values, of the ends of their median's interval."""
    low = max(int(bdtrik((1 - LEVEL) / 2, count, 0.5)), 1)
    return low, count - 1 - low
