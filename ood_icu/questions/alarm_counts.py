"""Each site's alarms at each threshold: how many are true, what they catch, and how early."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrik

from ood_icu.audit.sites import Sites
from ood_icu.config.questions import AlarmRules
from ood_icu.data.predictions.repeated import HOUR
from ood_icu.stats.alarms import Timeline
from ood_icu.stats.intervals import LEVEL, measure_interval
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, ratio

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
    """Repeated scores by stay. Its arrays have a value for each stay, unless they say otherwise.

    A patient who is moved has a stay at each site. The counts that begin `moved_` are of those
    that an earlier site has counted, which the totals over sites leave out.
    """

    sites: Sites
    rules: AlarmRules

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self._column("visit"), self._column("at"), self.sites.stays.score)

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
        has_event = self.timeline.highest(self._in_window)
        events = self.total(has_event)
        counts = {"stays": stays.stays, "events": events}
        if self._are_moved:
            is_first = ~self._is_repeat(np.ones(len(has_event), bool))
            counts["moved_stays"] = self.total(~is_first)
            counts["moved_events"] = self.total(self._is_repeat(has_event))
            first_seen = pd.Series(self.patient[is_first]).groupby(self.site[is_first]).nunique()
            counts["moved_patients"] = (
                stays.patients - first_seen.reindex(range(rows.groups), fill_value=0).to_numpy()
            )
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
        for rows in self._alarms(thresholds):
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
        if self._are_moved:
            sums["moved_caught"] = self.total(self._is_repeat(raised.true_alarms > 0))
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
        found = {"hours": np.median(hours), "low": low, "high": high, "caught": by_then.tolist()}
        if self._are_moved:
            again = raised.lead[self._is_repeat(raised.true_alarms > 0) & (self.site == site)]
            found["moved_caught"] = (again[:, None] >= lead_steps(self.rules)).sum(axis=0).tolist()
        return found

    def _alarms(self, thresholds: Sequence[float]) -> Iterator[Array]:
        """The rows of the timeline that raise an alarm. Its silence goes with a moved patient."""
        line, silence = self.timeline, self.rules.silence * HOUR
        if not self._are_moved:
            return line.alarms(thresholds, silence)
        whole = Timeline.of(self._column("stay")[line.row], line.at.astype(float), line.score)
        return (np.sort(whole.row[rows]) for rows in whole.alarms(thresholds, silence))

    def _is_repeat(self, among: Array) -> Array:
        """Which of the stays in a mask continue an earlier one in that mask."""
        chosen = self._in_order[among[self._in_order.index]]
        return chosen.duplicated().reindex(range(len(among)), fill_value=False).to_numpy()

    @cached_property
    def _in_order(self) -> pd.Series:
        """The code of the whole stay that each is a part of, in order of their first rows."""
        firsts = self.timeline.starts
        whole = pd.Series(self._column("stay")[self.timeline.row[firsts]])
        return whole.iloc[self.timeline.at[firsts].argsort(kind="stable")]

    @cached_property
    def _are_moved(self) -> bool:
        return not self._in_order.is_unique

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
