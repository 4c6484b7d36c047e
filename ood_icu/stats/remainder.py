"""For each site, all the other sites' stays pooled.

They are found by subtraction, so that a thousand sites cost about as much as two.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ood_icu.stats.stays import Array, Stays, Tally, ratio


class Remainder:
    """Stands in for `Stays` whose groups each lack one site. It takes the pool's design effects."""

    def __init__(self, sites: Stays) -> None:
        self._sites = sites
        self._pool = replace(sites, row=np.arange(len(sites.row))).regrouped(0 * sites.group, 1)
        self.stays, self.events = self._pool.stays - sites.stays, self._pool.events - sites.events
        self.rank_effect, self.outcome_effect = self._pool.rank_effect, self._pool.outcome_effect

    @cached_property
    def auroc(self) -> Array:
        pool, sites = self._pool, self._sites
        concordant = pool.total(pool.placements * pool.label)
        with_site = sites.total(self._by_site(pool.placements))
        within_site = sites.total(sites.placements * sites.label)  # `with_site` has these twice
        return ratio(concordant - with_site + within_site, self.events * (self.stays - self.events))

    @property
    def auroc_variance(self) -> Array:
        """The pool's, scaled to the size of what is left."""
        sizes = (ratio(s.events * (s.stays - s.events), s.stays) for s in (self._pool, self))
        return self._pool.auroc_variance * ratio(*sizes)

    @cached_property
    def auprc(self) -> Array:
        # Precision is read only at events, so other levels join the next event's below them.
        steps = np.cumsum(self._pool.tally.events > 0)
        cell = 2 * self._by_site(steps[self._pool.level]) + self._sites.label
        weight = np.ones(len(cell)) if self._sites.weight is None else self._sites.weight
        whole = np.bincount(cell, weight, 2 * steps[-1] + 2)
        left = (
            whole - np.bincount(cell[own], weight[own], len(whole)) for own in self._sites.slices
        )
        return np.concatenate([Tally(n[1::2], n[::2]).auprc for n in left])

    @property
    def brier(self) -> Array:
        return self._mean(self._sites.loss)

    @property
    def mean_square_loss(self) -> Array:
        return self._mean(self._sites.loss**2)

    def _mean(self, values: Array) -> Array:
        totals = self._sites.total(values)
        return ratio(totals.sum() - totals, self.stays)

    def _by_site(self, values: Array) -> Array:
        """From the pool's order into the sites'."""
        ordered = np.empty_like(values)
        ordered[self._pool.row] = values
        return ordered
