"""Timed readings into hourly values: the one rule that every source shares."""

import numpy as np
import pandas as pd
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
        # For each cell: one more than its latest minute (0 while empty), and a value at that time.
        self._latest = np.zeros(stays * hours, np.float32)
        self._value = np.zeros(stays * hours, np.float32)
        # Further values at that same time. Most cells have none, and untouched zeros take no room.
        # Sums of float32 readings are exact in float64, so their order cannot change a mean.
        self._tied_total = np.zeros(stays * hours, np.float64)
        self._tied_count = np.zeros(stays * hours, np.int32)

    def add(self, stay: NDArray, minute: NDArray, value: NDArray) -> int:
        """Take readings from within the chart's hours, NaN where unreadable; count the valid."""
        valid = in_range(self.feature, value)
        np.add.at(self.rejected, stay[~valid], 1)
        np.add.at(self.valid, stay[valid], 1)
        cell = stay[valid].astype(np.int64) * self.shape[1] + minute[valid].astype(np.int64) // 60
        time, value = (minute[valid] + 1).astype(np.float32), value[valid].astype(np.float32)

        is_later = time > self._latest[cell]
        np.maximum.at(self._latest, cell, time)
        newest = time == self._latest[cell]
        cell, value, is_later = cell[newest], value[newest], is_later[newest]
        replaces = is_later & ~pd.Index(cell).duplicated()
        replaced = cell[replaces]
        self._value[replaced] = value[replaces]
        had_ties = replaced[self._tied_count[replaced] > 0]
        self._tied_total[had_ties] = self._tied_count[had_ties] = 0

        cell, value = cell[~replaces], value[~replaces]
        if self.feature.categorical:
            np.minimum.at(self._value, cell, value)
        else:
            np.add.at(self._tied_total, cell, value.astype(np.float64))
            np.add.at(self._tied_count, cell, np.int32(1))
        return len(time)

    def values(self) -> NDArray[np.float32]:
        """Shape (stays, hours), NaN where nothing valid was read."""
        values = np.where(self._latest > 0, self._value, np.float32(np.nan))
        tied = np.flatnonzero(self._tied_count)
        values[tied] = (values[tied] + self._tied_total[tied]) / (1 + self._tied_count[tied])
        return values.reshape(self.shape)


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
