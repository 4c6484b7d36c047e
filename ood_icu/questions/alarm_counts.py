"""Each site's alarms at each threshold: how many are true, what they catch, and how early."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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

#: A threshold that is chosen for a budget is cross-validated in this many folds of patients.
FOLDS = 5
MOST_LEAD_STEPS = 48


class StayAlarms(NamedTuple):
    """The alarms at one threshold, counted for each stay."""

    alarms: Array
    true_alarms: Array
    #: The hours from the stay's first true alarm to its event, and NaN if it has none.
    lead: Array


@dataclass(frozen=True, eq=False)
class AlarmCounter:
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
        has_event = np.isfinite(self._column("ahead")[self._first_rows])
        highest = self.timeline.highest(self.timeline.score)
        return Stays.of(has_event, highest, self.patient, self.site, self.sites.stays.groups)

    @cached_property
    def site(self) -> Array:
        return self.sites.stays.group[self._first_rows]

    @cached_property
    def patient(self) -> Array:
        return self.sites.stays.patient[self._first_rows]

    @cached_property
    def days(self) -> Array:
        return self.timeline.days(self.site)

    def total(self, values: Array) -> Array:
        """The sum of a value per stay, for each site."""
        return np.bincount(self.site, values, self.sites.stays.groups)

    def figures(self) -> dict[str, Array]:
        """Each site's counts of stays and events, not of rows, and its AUROC by stay."""
        rows, stays = self.sites.stays, self.stays
        has_event = self.timeline.highest(self._is_in_window)
        events = self.total(has_event)
        counts = {"stays": stays.stays, "events": events}
        if self._has_moves:
            is_first = ~self._continues_earlier(np.ones(len(has_event), bool))
            first_seen = pd.Series(self.patient[is_first]).groupby(self.site[is_first]).nunique()
            first_seen = first_seen.reindex(range(rows.groups), fill_value=0)
            counts["moved_stays"] = self.total(~is_first)
            counts["moved_events"] = self.total(self._continues_earlier(has_event))
            counts["moved_patients"] = stays.patients - first_seen.to_numpy()
        if self.sites.probabilities:
            # An event is predicted by every row in its window, so the sum of the risks is divided.
            hours = self.rules.window - self.rules.lead
            rows_in_window = np.maximum(ratio(rows.stays * hours, 24 * self.total(self.days)), 1)
            per_event = np.where(events > 0, ratio(rows.events, events), rows_in_window)
            counts["expected_events"] = rows.total(rows.score) / np.nan_to_num(per_event, nan=1)
        return counts | measure_interval(stays, "auroc").columns("auroc_by_stay")

    def alarms_at(self, thresholds: Sequence[float]) -> Iterator[StayAlarms]:
        """The alarms at each of the rising `thresholds`."""
        stay, count = self.timeline.stay, len(self.site)
        seconds_ahead = self._column("ahead")
        for rows in self._alarm_rows(thresholds):
            true_rows = rows[self._is_in_window[rows]]
            first_true = true_rows[np.diff(stay[true_rows], prepend=-1) > 0]
            lead = np.full(count, np.nan)
            lead[stay[first_true]] = seconds_ahead[self.timeline.row[first_true]] / HOUR
            alarms = np.bincount(stay[rows], minlength=count)
            yield StayAlarms(alarms, np.bincount(stay[true_rows], minlength=count), lead)

    def counts(self, raised: StayAlarms) -> list[dict[Any, Any]]:
        """Each site's sums of these alarms. Their variances come from its patients."""
        sums = {
            "caught": self.total(raised.true_alarms > 0),
            "alarms": self.total(raised.alarms),
            "true_alarms": self.total(raised.true_alarms),
        }
        if self._has_moves:
            sums["moved_caught"] = self.total(self._continues_earlier(raised.true_alarms > 0))
        table = pd.DataFrame(sums).astype(int)
        table["false_variance"] = self._variance(raised.alarms - raised.true_alarms, self.days)
        table["true_variance"] = self._variance(raised.true_alarms, raised.alarms)
        return table.to_dict("records")

    def lead(self, raised: StayAlarms, site: int) -> dict[str, Any]:
        """A site's median lead with its interval, and the events caught by each of `lead_steps`."""
        is_caught = raised.true_alarms > 0
        hours = np.sort(raised.lead[is_caught & (self.site == site)])
        if len(hours) < FEWEST_EVENTS:
            return {}
        median, low, high = median_interval(hours)
        steps = lead_steps(self.rules)
        caught = len(hours) - hours.searchsorted(steps)
        lead = {"hours": median, "low": low, "high": high, "caught": caught.tolist()}
        if self._has_moves:
            again = raised.lead[self._continues_earlier(is_caught) & (self.site == site)]
            lead["moved_caught"] = (again[:, None] >= steps).sum(axis=0).tolist()
        return lead

    def within_budget(
        self, raised: Mapping[float, StayAlarms], allowed: Sequence[Iterable[float]]
    ) -> tuple[list[Any], StayAlarms]:
        """Each site's lowest `allowed` threshold that keeps to the budget, or None.

        With those come the held-out alarms: each fold's, at the threshold that the others choose.
        """
        thresholds = list(raised)
        # Patients go to the folds in turn within each site. No row's place in the table has a say.
        fold = pd.Series(self.patient).groupby(self.site).rank("dense").to_numpy(int) % FOLDS

        def total_without_each_fold(values: Array) -> Array:
            """A row for each site and a column for each fold. A last column leaves none out."""
            sums = np.bincount(self.site * FOLDS + fold, values, len(allowed) * FOLDS)
            sums = sums.reshape(-1, FOLDS)
            return sums.sum(axis=1, keepdims=True) - np.pad(sums, [(0, 0), (0, 1)])

        false = [total_without_each_fold(at.alarms - at.true_alarms) for at in raised.values()]
        fits = 100 * np.array(false) <= self.rules.budget * total_without_each_fold(self.days)
        fits &= np.array([np.isin(thresholds, list(shown)) for shown in allowed]).T[:, :, None]
        lowest = np.where(fits.any(axis=0), fits.argmax(axis=0), -1)
        lowest_for_stay = lowest[self.site, fold]
        held_out = StayAlarms(np.zeros_like(fold), np.zeros_like(fold), np.full(len(fold), np.nan))
        for place, at_threshold in enumerate(raised.values()):
            for target, source in zip(held_out, at_threshold, strict=True):
                np.copyto(target, source, where=lowest_for_stay == place)
        return [thresholds[place] if place >= 0 else None for place in lowest[:, -1]], held_out

    def _alarm_rows(self, thresholds: Sequence[float]) -> Iterator[Array]:
        """The rows of the timeline that raise an alarm. Its silence goes with a moved patient."""
        line, silence = self.timeline, self.rules.silence * HOUR
        if not self._has_moves:
            return line.alarms(thresholds, silence)
        joined = Timeline.of(self._column("stay")[line.row], line.at.astype(float), line.score)
        return (np.sort(joined.row[rows]) for rows in joined.alarms(thresholds, silence))

    def _continues_earlier(self, among: Array) -> Array:
        """Which of the stays in a mask continue an earlier one in that mask, after a move."""
        whole_stays = self._whole_stays[among[self._whole_stays.index]]
        return whole_stays.duplicated().reindex(range(len(among)), fill_value=False).to_numpy()

    @cached_property
    def _whole_stays(self) -> pd.Series:
        """The code of the whole stay that each is a part of, in order of their first scores."""
        codes = pd.Series(self._column("stay")[self._first_rows])
        return codes.iloc[self.timeline.at[self.timeline.starts].argsort(kind="stable")]

    @cached_property
    def _has_moves(self) -> bool:
        return not self._whole_stays.is_unique

    @cached_property
    def _first_rows(self) -> Array:
        """The place in `sites.stays` of each stay's first row."""
        return self.timeline.row[self.timeline.starts]

    @cached_property
    def _is_in_window(self) -> Array:
        """For each row of the timeline, whether an event follows within the window."""
        return self.sites.stays.label[self.timeline.row]

    def _variance(self, counts: Array, exposure: Array) -> Array:
        """The variance of each site's total count given its `exposure`, as in a ratio estimate."""
        rate = np.nan_to_num(ratio(self.total(counts), self.total(exposure)))
        errors = counts - rate[self.site] * exposure
        return self.total(errors * np.bincount(self.patient, errors)[self.patient]).clip(0)

    def _column(self, name: str) -> Array:
        """A column of the predictions, in the order of `sites.stays`."""
        return self.sites.predictions.stays[name].to_numpy()[self.sites.stays.row]


def lead_steps(rules: AlarmRules) -> Array:
    """Hours before the event, from none to the whole window."""
    return np.arange(0, rules.window + 1e-9, np.ceil(rules.window / MOST_LEAD_STEPS))


def median_interval(rising: Array) -> tuple[float, float, float]:
    """The median of sorted values, and the two of them that end its interval.

    An end is never the least value or the greatest, which are one patient's.
    """
    rank = max(int(bdtrik((1 - LEVEL) / 2, len(rising), 0.5)), 1)
    return np.median(rising), rising[rank], rising[-1 - rank]
