"""All sites but one, found by subtraction so that a thousand sites cost about as much as two."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import Array, Tally, below, ratio


class Pool:
    """Every site's stays, with the running counts that each subtraction looks up."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.scores = np.unique(sample.score)
        self.others_below = below(sample.tally.others)
        self.events_above = sample.events - below(sample.tally.events)
        self.concordant = float(sample.tally.events @ self.others_below)
        # Precision is read only at events, so other levels join the next event's below them.
        self.step = np.cumsum(sample.tally.events > 0)
        self.steps = Tally.count(self.step[sample.level], sample.label, self.step[-1] + 1)

    def without(self, site: Sample) -> "Remainder":
        return Remainder(self, site)


@dataclass(frozen=True, eq=False)
class Remainder:
    """Stands in for the `Sample` of the other sites' stays. It takes the pool's design effects."""

    pool: Pool
    site: Sample

    @property
    def stays(self) -> int:
        return self.pool.sample.stays - self.site.stays

    @property
    def events(self) -> int:
        return self.pool.sample.events - self.site.events

    @cached_property
    def auroc(self) -> float:
        pool, site = self.pool, self.site
        level = pool.scores.searchsorted(site.score)
        with_site = np.where(site.label, pool.others_below[level], pool.events_above[level]).sum()
        within_site = site.tally.events @ below(site.tally.others)  # `with_site` has these twice
        pairs = self.events * (self.stays - self.events)
        return float(ratio(pool.concordant - with_site + within_site, pairs))

    @property
    def auroc_variance(self) -> float:
        """The pool's, scaled to the size of what is left."""
        whole = self.pool.sample
        sizes = (s.events * (s.stays - s.events) / s.stays for s in (whole, self))
        return whole.auroc_variance * float(ratio(*sizes))

    @property
    def auprc(self) -> float:
        pool = self.pool
        step = pool.step[pool.scores.searchsorted(self.site.score)]
        return float((pool.steps - Tally.count(step, self.site.label, pool.step[-1] + 1)).auprc)

    @property
    def loss_sums(self) -> Array:
        return self.pool.sample.loss_sums - self.site.loss_sums

    @property
    def brier(self) -> float:
        return float(ratio(self.loss_sums[0], self.stays))

    @property
    def rank_effect(self) -> float:
        return self.pool.sample.rank_effect

    @property
    def outcome_effect(self) -> float:
        return self.pool.sample.outcome_effect


#: What a site is compared with.
InDomain = Sample | Remainder
