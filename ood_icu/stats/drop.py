"""How far a site's AUROC falls below the in-domain one by chance.

With few events an AUROC has a long lower tail, and a normal approximation flags sites that do
not differ. The null distribution here matches the third cumulant as well.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import pearson3

from ood_icu.stats.tally import Array, Tally, below, ratio

POWER = 0.8
Sizes = tuple[Array, Array]


def usual_shape(auroc: Array | float) -> Array | float:
    """The two classes' placement variances added up, over auroc (1 - auroc) (Hanley and McNeil)."""
    return (1 - auroc) / (2 - auroc) + auroc / (1 + auroc)


@dataclass(frozen=True)
class Moments:
    """Central moments of a population's placements, from which any sample's AUROC follows."""

    event_variance: Array
    other_variance: Array
    pair_variance: Array
    event_third: Array
    other_third: Array
    cross_third: Array

    @classmethod
    def of(cls, tally: Tally) -> Self:
        events, others = tally.sizes
        event_share = ratio(tally.events, events[..., None])
        other_share = ratio(tally.others, others[..., None])
        auroc = tally.auroc
        event, other = (placement - auroc[..., None] for placement in tally.placements)
        return cls(
            event_variance=np.vecdot(event_share, event**2),
            other_variance=np.vecdot(other_share, other**2),
            pair_variance=auroc * (1 - auroc) - np.vecdot(event_share, other_share) / 4,
            event_third=np.vecdot(event_share * event, event**2),
            other_third=np.vecdot(other_share * other, other**2),
            cross_third=np.vecdot(event_share * event, below(other_share * other)),
        )

    def variance(self, events: Array, others: Array) -> Array:
        """The exact variance of the AUROC of that many events and non-events."""
        top = (others - 1) * self.event_variance + (events - 1) * self.other_variance
        return ratio(top + self.pair_variance, events * others)

    def third_cumulant(self, events: Array, others: Array) -> Array:
        """Its third cumulant, to leading order."""
        return (
            ratio(self.event_third, events**2)
            + ratio(self.other_third, others**2)
            + ratio(6 * self.cross_third, events * others)
        )


@dataclass(frozen=True)
class ChanceDrop:
    """The distribution of in-domain less site AUROC when both come from one population."""

    sd: Array
    skew: Array

    @classmethod
    def of(cls, population: Tally, site: Sizes, in_domain: Sizes) -> Self:
        moments = Moments.of(population)
        variance = moments.variance(*site) + moments.variance(*in_domain)
        third = moments.third_cumulant(*in_domain) - moments.third_cumulant(*site)
        # Constant or separating scores have no variance, and rounding is not a drop.
        sd = np.sqrt(np.maximum(variance, 1e-12))
        # A negative skew would cut the tested tail short, so it is not relied on.
        return cls(sd, np.maximum(third / sd**3, 0))

    def p_value(self, drop: Array) -> Array:
        """The chance of a drop at least this large."""
        return pearson3.sf(drop / self.sd, self.skew)

    def limit(self, chance: float) -> Array:
        """The drop that is exceeded with this chance."""
        return self.sd * pearson3.ppf(1 - chance, self.skew)

    def detectable(self, in_domain: Array, level: float) -> Array:
        """The true drop that a test at `level` finds with probability `POWER`."""
        drop = limit = self.limit(level)
        for _ in range(8):  # the worse a site is, the noisier its AUROC
            there, here = (
                auroc * (1 - auroc) * usual_shape(auroc)
                for auroc in (np.maximum(in_domain - drop, 0.5), in_domain)
            )
            growth = np.nan_to_num(ratio(there, here), nan=1)
            drop = limit + ndtri(POWER) * self.sd * np.sqrt(growth)
        return np.minimum(drop, in_domain)
