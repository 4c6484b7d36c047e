"""A dataset's events, streamed into the hours before each label."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ood_icu.data.builder import Readings
from ood_icu.data.meds.dataset import MINUTE, TIMELESS, Dataset, Timeline, microseconds
from ood_icu.data.meds.facts import EVENT_COLUMNS, numeric_values
from ood_icu.data.tabular.scan import scan
from ood_icu.data.tabular.table import InputTable


class EventBlock(NamedTuple):
    #: Its `stay` is a position among the dataset's labels.
    readings: Readings
    #: The events, and those left that are of a labelled subject, of a feature, and in the hours.
    rows_left: list[int]


def read_events(
    dataset: Dataset, timeline: Timeline, feature_of: Mapping[str, int], hours: int
) -> Iterator[EventBlock]:
    """`feature_of` gives each wanted code's position among the hourly features."""
    minutes = 60 * hours

    def read(block: InputTable) -> EventBlock:
        subject, time = timeline.subjects(block), microseconds(block, "time")
        codes, distinct = block.distinct("code")
        feature = np.array([feature_of.get(code, -1) for code in distinct], np.intp)[codes]
        value = numeric_values(block)
        rows = np.flatnonzero((subject >= 0) & (feature >= 0) & ~np.isnan(value))
        timed = rows[time[rows] != TIMELESS]
        event, label = timeline.labels_within(subject[timed], time[timed], minutes)
        event = timed[event]
        # MEDS lets a prediction see an event at its very time, which joins the last hour.
        minute = np.minimum(
            minutes - (timeline.times[label] - time[event]) / MINUTE, minutes - 0.01
        )
        used = int(np.count_nonzero(np.diff(event, prepend=-1)))
        left = [len(block), int((subject >= 0).sum()), len(rows), used]
        return EventBlock(Readings(label, minute, feature[event], value[event]), left)

    return scan(dataset.events, EVENT_COLUMNS, ["numeric_value"], read)
