"""A risk-adjusted CUSUM (Steiner and others, 2000) for every site at once.

It is looked at when a month ends. All that a look decides rests on the site's own stays up to
then, so no later stay and no other site can move it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ood_icu.privacy.policy import DisclosureControl
from ood_icu.stats.regression import fit_intercept, log_odds_of
from ood_icu.stats.stays import Array, Stays, ratio

FALSE_ALARMS = 0.05
#: Each signal's CUSUM tests the model's risks against their odds times this.
ODDS_RATIOS = {"more_events": 1.5, "fewer_events": 1 / 1.5}
#: A site is steadily off if its level is this many standard errors from the model's, and no run of
#: looks is this many from its others. The second is higher, since there are hundreds of runs.
OFF_Z, CHANGED_Z = 3.0, 3.5


class Signal(NamedTuple):
    """One CUSUM passing its limit. Months are counted from the first of the site's watch."""

    site: int
    month: int
    #: The first month of the climb that ended in it.
    since: int
    kind: str


@dataclass(frozen=True, eq=False)
class Watch:
    """The stays that have been looked at. Tables have a row for each site, and a column a month."""

    stays: Stays
    #: For each stay: the month of the watch at whose end it was looked at.
    look: Array
    #: For each stay: how many its patient had before it.
    earlier: Array
    #: For each site: the month of its first look, as months since 1970.
    start: Array
    #: For each site: whether it has patients enough for a look after its watch has ended.
    overrun: Array
    months: int

    @classmethod
    def of(cls, stays: Stays, month: Array, months: int) -> Self:
        """Watch for `months` from each site's first look. `row` becomes the place in `stays`.

        `month` is that of each stay's look, from `month_of_look`.
        """
        stays = replace(stays, row=np.arange(len(month)))
        earlier = pd.Series(month).groupby(stays.patient).rank(method="first").to_numpy() - 1
        first = pd.Series(month).groupby(stays.group).min().reindex(range(stays.groups))
        start = np.nan_to_num(first, posinf=0).astype(int)
        look = month - start[stays.group]
        kept = look < months
        overrun = stays.total(~kept) > 0
        return cls(stays.where(kept), look[kept].astype(int), earlier[kept], start, overrun, months)

    def total(self, values: Array | None = None) -> Array:
        """The table of the sums of a value per stay, or of the counts of stays."""
        cells, sites = self.stays.group * self.months + self.look, self.stays.groups
        return np.bincount(cells, values, sites * self.months).reshape(sites, self.months)

    @cached_property
    def is_look(self) -> Array:
        return self.total() > 0

    def signals(self, sites: int) -> list[Signal]:
        """Every signal, if `sites` share the false alarms. A CUSUM starts anew after a signal."""
        risk = self.stays.score
        signals = []
        variance = self._effective_total(risk * (1 - risk))
        for kind, odds in ODDS_RATIOS.items():
            log_ratio = self.stays.label * np.log(odds) - np.log1p((odds - 1) * risk)
            spread = abs(np.log(odds)) * np.sqrt(variance)
            limit = limits(spread, FALSE_ALARMS / (len(ODDS_RATIOS) * sites))
            steps = self._effective_total(log_ratio)
            height, since = np.zeros(len(steps)), np.zeros(len(steps), int)
            for month, is_look in enumerate(self.is_look.T):
                height = np.maximum(height + steps[:, month], 0)
                over = height > limit[:, month]
                signals += [Signal(s, month, since[s], kind) for s in np.flatnonzero(over).tolist()]
                height[over] = 0
                since[is_look & (height == 0)] = month + 1
        return sorted(signals)

    def is_steadily_off(self) -> Array:
        """Whether each site's level differs from the model's, with no sign that it has changed."""
        stays, risk = self.stays, self.stays.score
        excess = self._effective_total(stays.label - risk).sum(axis=1)
        is_off = excess**2 >= OFF_Z**2 * self._effective_total(risk * (1 - risk)).sum(axis=1)
        events = stays.events.clip(1e-6, stays.stays - 1e-6)
        fit = fit_intercept(stays, log_odds_of(risk), np.ones(stays.groups), events)
        score, variance = (
            np.pad(self._effective_total(values).cumsum(axis=1), [(0, 0), (1, 0)])
            for values in (fit.residual, fit.weight)
        )
        changed = np.zeros(stays.groups, bool)
        for first in range(self.months):  # the score test of each run of looks against the rest
            run = score[:, first:] - score[:, [first]]
            information = variance[:, first:] - variance[:, [first]]
            share = ratio(information, variance[:, -1:])
            # Half an event is allowed for, or one event in a small month would pass for a change.
            gap = (np.abs(run - share * score[:, -1:]) - 0.5).clip(0)
            changed |= (gap**2 > CHANGED_Z**2 * information * (1 - share).clip(0)).any(axis=1)
        return is_off & ~changed

    def _effective_total(self, values: Array) -> Array:
        """`total`, over the design effect that it would have if a patient's stays were copies.

        An effect that was estimated would change as the months went by.
        """
        return self.total(values) / self._design_effect

    @cached_property
    def _design_effect(self) -> Array:
        """k copies have k squared times the variance of one, which is 1 + 3 + ... + (2k - 1)."""
        return np.fmax(ratio(self.total(2 * self.earlier + 1), self.total()), 1)


def limits(spread: Array, chance: float) -> Array:
    """The limits that a true model's CUSUM passes in any month with no more than this `chance`.

    `spread` is the table of its steps' standard deviations. A step passes a limit h at the rate
    exp(-h) (spread x nu)^2 / 2, where Siegmund's nu allows for the overshoot. That is an
    approximation, so the limit never falls, and is never under the bound for a single climb.
    """
    half = np.maximum(spread, 1e-3) / 2
    density = np.exp(-(half**2) / 2) / np.sqrt(2 * np.pi)
    nu = (ndtr(half) - 0.5) / half / (half * ndtr(half) + density)
    rate = np.maximum.accumulate(2 * (half * nu) ** 2, axis=1)
    return np.log(np.maximum(rate * spread.shape[1], 1) / chance)


def month_of_look(stays: Stays, time: Array, policy: DisclosureControl) -> Array:
    """For each stay, the month at whose end it is looked at, or infinity if it still waits.

    A look needs enough patients since the last, or a signal would tell their outcomes. The stays
    of a smaller month wait for the next look.
    """
    has_ended = _in_ended_months(stays, time)
    month = np.full(len(time), np.inf)
    month[has_ended] = _next_looks(stays.where(has_ended), time[has_ended], policy)
    return month


def _next_looks(stays: Stays, time: Array, policy: DisclosureControl) -> Array:
    """`month_of_look`, for stays whose months have ended."""
    calendar, month = np.unique(time.astype("datetime64[M]"), return_inverse=True)
    order = month.argsort(kind="stable")
    of_patient = pd.Series(month[order], order).groupby(stays.patient[order])
    # A patient is new to a look unless the month of their previous stay is after the last look.
    previous = of_patient.shift(fill_value=-1).sort_index().to_numpy()

    looks = np.full((stays.groups, len(calendar) + 1), np.inf)
    new_patients = np.zeros(stays.groups)
    last_look = np.full(stays.groups, -1)
    for now, rows in enumerate(np.split(order, np.bincount(month).cumsum())[:-1]):
        site = stays.group[rows]
        new_patients += np.bincount(site, previous[rows] <= last_look[site], stays.groups)
        due = policy.allows(new_patients)
        looks[due, now] = calendar[now].astype(int)
        new_patients[due] = 0
        last_look[due] = now
    next_look = np.minimum.accumulate(looks[:, ::-1], axis=1)[:, ::-1]
    return next_look[stays.group, month]


def _in_ended_months(stays: Stays, time: Array) -> Array:
    """Whether each stay's month has ended at its site.

    It has if the site has a stay in a later month, or one dated its last day with no time of day.
    """
    latest = pd.Series(time).groupby(stays.group).transform("max")
    known_until = latest.mask(latest == latest.dt.normalize(), latest + pd.Timedelta(days=1))
    return time.astype("datetime64[M]") < known_until.to_numpy().astype("datetime64[M]")
