"""The alarms of repeated scores, where each alarm silences its stay for a while."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ood_icu.stats.stays import Array

DAY = 86_400


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows in order of stay and then of time. Times are whole seconds."""

    #: For each row: its stay, counted from 0; its time, counted from the first; and its score.
    stay: Array
    at: Array
    score: Array
    #: Where the row stood in the arrays that were given.
    row: Array

    @classmethod
    def of(cls, stay: Array, at: Array, score: Array) -> Self:
        at = (at - at.min(initial=np.inf)).astype(np.int64)
        row = np.argsort(stay * (at.max(initial=0) + 1) + at)
        is_new_stay = np.diff(stay[row], prepend=-1) != 0
        return cls(is_new_stay.cumsum() - 1, at[row], score[row], row)

    @cached_property
    def starts(self) -> Array:
        """Each stay's first row."""
        return np.flatnonzero(np.diff(self.stay, prepend=-1))

    def highest(self, values: Array) -> Array:
        """Each stay's highest of a value per row."""
        return np.maximum.reduceat(values, self.starts) if len(values) else values

    def days(self, site: Array) -> Array:
        """Each stay's length: from first row to last, plus its `site`'s median gap between rows."""
        gaps = np.diff(self.at)
        within = np.flatnonzero((np.diff(self.stay) == 0) & (gaps > 0))
        median_gap = pd.Series(gaps[within]).groupby(site[self.stay[within]]).median()
        span = self.highest(self.at) - self.at[self.starts]
        return (span + median_gap.reindex(site, fill_value=0).to_numpy()) / DAY

    def alarms(self, thresholds: Sequence[float], silence: float) -> Iterator[Array]:
        """For each of the rising `thresholds`, the rows that raise an alarm, in order."""
        silent_seconds = int(np.ceil(silence))
        # On this clock no two stays overlap, so one search finds the next alarm of every stay.
        clock = self.stay * (self.at.max(initial=0) + 1 + silent_seconds) + self.at
        rows = np.arange(len(self.at))
        for threshold in thresholds:
            rows = rows[self.score[rows] >= threshold]
            if not silent_seconds:
                yield rows
                continue
            stay = np.append(self.stay[rows], -1)  # a search may end past the last row
            times = clock[rows]
            raised = np.zeros(len(rows), bool)
            latest = np.flatnonzero(np.diff(stay[:-1], prepend=-1))
            while len(latest):
                raised[latest] = True
                following = times.searchsorted(times[latest] + silent_seconds)
                latest = following[stay[following] == stay[latest]]
            yield rows[raised]
