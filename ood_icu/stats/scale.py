"""A common scale for any model's scores, on which all sites are tested at once."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ood_icu.stats.tally import Array, Tally

STEPS_PER_UNIT = 32
#: The bins' centres. Normal scores give the tails, where the events are, bins of their own.
GRID = np.arange(-4 * STEPS_PER_UNIT, 4 * STEPS_PER_UNIT + 1) / STEPS_PER_UNIT


@dataclass(frozen=True, eq=False)
class Scale:
    """Bins a score by the normal quantile of its rank among the in-domain scores.

    Only order counts, so points, logits and miscalibrated probabilities are all treated alike.
    """

    ordered: Array

    def bins(self, score: Array) -> Array:
        first, last = self.ordered.searchsorted(score), self.ordered.searchsorted(score, "right")
        normal = ndtri((first + last + 1) / (2 * len(self.ordered) + 2))
        return np.rint((normal.clip(GRID[0], GRID[-1]) - GRID[0]) * STEPS_PER_UNIT).astype(int)

    def tally(self, label: Array, score: Array) -> Tally:
        order = score.argsort()  # searching in order is several times faster
        return Tally.count(self.bins(score[order]), label[order], len(GRID))

    @property
    def centres(self) -> Array:
        """The score at the middle of each bin."""
        return self.ordered[(ndtr(GRID) * len(self.ordered)).astype(int)]
