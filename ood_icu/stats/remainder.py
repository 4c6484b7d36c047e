"""For each site, all the other sites' stays pooled."""

from functools import cached_property

import numpy as np

from ood_icu.stats.stays import Array, Stays, Tally, ratio


class Remainder:
    """A stand-in for `Stays` whose groups each lack one site. It takes the pool's design effects.

    Its figures are found by subtraction, so that a thousand sites cost about as much as two.
    """

    def __init__(self, sites: Stays) -> None:
        self._sites = sites
        self._pool = pool = sites.renumbered().regrouped(np.zeros_like(sites.group), 1)
        self.stays, self.events = pool.stays - sites.stays, pool.events - sites.events
        self.non_events = self.stays - self.events
        self.rank_effect, self.outcome_effect = pool.rank_effect, pool.outcome_effect

    @cached_property
    def auroc(self) -> Array:
        pool, sites = self._pool, self._sites
        concordant = pool.total(pool.placements * pool.label)
        with_site = sites.total(self._in_site_order(pool.placements))
        within_site = sites.total(sites.placements * sites.label)  # `with_site` has these twice
        return ratio(concordant - with_site + within_site, self.events * self.non_events)

    @property
    def auroc_variance(self) -> Array:
        """The pool's variance, scaled to the size of what is left."""
        sizes = (ratio(each.events * each.non_events, each.stays) for each in (self._pool, self))
        return self._pool.auroc_variance * ratio(*sizes)

    @cached_property
    def auprc(self) -> Array:
        # Precision is read only at events, so other scores join the next event's below them.
        steps = np.cumsum(self._pool.tally.events > 0)
        cell = 2 * self._in_site_order(steps[self._pool.tally_place]) + self._sites.label
        weight = self._sites.case_weight
        pooled = np.bincount(cell, weight, 2 * steps[-1] + 2)
        auprcs = []
        for rows in self._sites.slices:
            rest = pooled - np.bincount(cell[rows], weight[rows], len(pooled))
            auprcs.append(Tally(events=rest[1::2], non_events=rest[::2]).auprc)
        return np.concatenate(auprcs)

    @property
    def loss(self) -> Array:
        return self._sites.loss

    @property
    def brier(self) -> Array:
        return self.mean(self.loss)

    def mean(self, values: Array) -> Array:
        totals = self._sites.total(values)
        return ratio(totals.sum() - totals, self.stays)

    def _in_site_order(self, in_pool_order: Array) -> Array:
        ordered = np.empty_like(in_pool_order)
        ordered[self._pool.row] = in_pool_order
        return ordered
