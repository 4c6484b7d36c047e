"""Timed readings into hourly values: the one rule that every source shares."""

import numpy as np
from numpy.typing import NDArray

from ood_icu.data.features import Feature


class Chart:
    """One feature of every stay, filled from readings that may come in any order and any batches.

    An hour takes its latest valid reading. Several at one time are averaged, or for a category
    the lowest is taken, since the mean of two levels is no level.
    """

    def __init__(self, feature: Feature, stays: int, hours: int) -> None:
        self.feature = feature
        self.shape = (stays, hours)
        #: How many readings of each stay were valid, and how many unreadable or out of range.
        self.valid = np.zeros(stays, np.int64)
        self.rejected = np.zeros(stays, np.int64)
        self._latest = np.full(stays * hours, -1, np.float32)
        # Sums of float32 readings are exact in float64, so their order cannot change a mean.
        self._total = np.zeros(stays * hours, np.float64)
        self._count = np.zeros(stays * hours, np.int32)

    def add(self, stay: NDArray, minute: NDArray, value: NDArray) -> int:
        """Take readings from within the chart's hours, NaN where unreadable; count the valid."""
        valid = in_range(self.feature, value)
        np.add.at(self.rejected, stay[~valid], 1)
        np.add.at(self.valid, stay[valid], 1)
        cell = stay[valid].astype(np.int64) * self.shape[1] + minute[valid].astype(np.int64) // 60
        minute, value = minute[valid].astype(np.float32), value[valid].astype(np.float32)

        outdated = cell[minute > self._latest[cell]]
        self._count[outdated] = 0
        self._total[outdated] = np.inf if self.feature.categorical else 0
        np.maximum.at(self._latest, cell, minute)
        newest = minute == self._latest[cell]
        cell, value = cell[newest], value[newest].astype(np.float64)
        if self.feature.categorical:
            np.minimum.at(self._total, cell, value)
            self._count[cell] = 1
        else:
            np.add.at(self._total, cell, value)
            np.add.at(self._count, cell, np.int32(1))
        return len(minute)

    def values(self) -> NDArray[np.float32]:
        """Shape (stays, hours), NaN where nothing valid was read."""
        with np.errstate(invalid="ignore"):
            return (self._total / self._count).astype(np.float32).reshape(self.shape)


def in_range(feature: Feature, values: NDArray) -> NDArray[np.bool_]:
    # Compared as they will be stored, so that a stored value passes the same test again.
    with np.errstate(over="ignore"):
        stored = values.astype(np.float32)
    valid = np.isfinite(stored)
    if feature.low is not None:
        valid &= stored >= np.float32(feature.low)
    if feature.high is not None:
        valid &= stored <= np.float32(feature.high)
    return valid
