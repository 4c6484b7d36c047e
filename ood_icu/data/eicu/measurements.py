"""The cohort's hourly charts, filled from eICU's measurement tables in one pass over each."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.attrition import Attrition
from ood_icu.data.charts import Chart, in_range
from ood_icu.data.cohort import Step
from ood_icu.data.eicu.layouts import Layout
from ood_icu.data.eicu.readings import ROW_STEPS, Readings, extract
from ood_icu.data.eicu.stays import WINDOW
from ood_icu.data.features import HOURLY
from ood_icu.data.tabular.scan import scan
from ood_icu.errors import UserError

#: No real stay comes near this; it keeps a mistyped length from filling the memory.
LONGEST_STAY_MINUTES = 60 * 24 * 365 * 2


class Measurements:
    """With `whole_stay`, later readings are also read, but only to count the hours charted."""

    def __init__(self, stays: pd.DataFrame, layouts: Sequence[Layout], whole_stay: bool) -> None:
        self.charts = [
            Chart(feature, len(stays))
            for feature in HOURLY
            if any(feature.name in layout.features for layout in layouts)
        ]
        self.steps: list[Step] = []
        self._keys = pd.Index(stays["key"].to_numpy(np.float64))
        self._keys.get_indexer(self._keys[:1])  # builds its hash table before threads share it
        self._whole_stay = whole_stay
        longest = LONGEST_STAY_MINUTES if whole_stay else WINDOW
        self._until = stays["minutes"].to_numpy().clip(max=longest)
        self._first_hour = np.append(0, np.ceil(self._until / 60).cumsum()).astype(np.intp)
        self._charted = np.zeros(self._first_hour[-1], bool)

    def read(self, layout: Layout, path: Path) -> None:
        left = np.zeros(1 + len(ROW_STEPS), np.int64)
        found = valid = 0
        held = []
        work = partial(extract, layout, self._keys, self._until)
        columns = [*layout.number_columns, *layout.text_columns]
        for readings, counts in scan(path, columns, (), work, numbers=layout.number_columns):
            left += counts
            if self._whole_stay:
                self._mark_charted(layout, readings)
            readings = readings.where(readings.known_by_48_hours())
            found += len(readings.stay)
            if layout.has_revisions:
                held.append(readings)
            else:
                valid += self._chart(layout, readings)
        if not left[0]:
            raise UserError(f"{path} has a header and no rows. Leave it out of data.tables.")

        rows = Attrition(f"{layout.name}: all rows", left[0], "rows")
        for step, dropped in zip(ROW_STEPS, -np.diff(left), strict=True):
            rows.drop(f"{layout.name}: {step}", dropped)
        values = Attrition(f"{layout.name}: values in those rows", found, "values")
        if layout.has_revisions:
            latest = _latest_revisions(Readings(*map(np.concatenate, zip(*held, strict=True))))
            values.drop(f"{layout.name}: latest revision", found - len(latest.stay))
            found, valid = len(latest.stay), self._chart(layout, latest)
        values.drop(f"{layout.name}: valid value", found - valid)
        self.steps += rows.steps + values.steps

    def charted_hours(self) -> NDArray[np.intp]:
        """For each stay, the hours from admission to discharge that hold a valid reading."""
        return np.add.reduceat(self._charted, self._first_hour[:-1], dtype=np.intp)

    def _chart(self, layout: Layout, readings: Readings) -> int:
        """Add the readings to their charts, and return how many were valid."""
        return sum(
            chart.add(own.stay, own.minute, own.value)
            for chart, own in self._by_chart(layout, readings)
        )

    def _mark_charted(self, layout: Layout, readings: Readings) -> None:
        for chart, own in self._by_chart(layout, readings):
            hour = self._first_hour[own.stay] + own.minute.astype(np.intp) // 60
            self._charted[hour[in_range(chart.feature, own.value)]] = True

    def _by_chart(self, layout: Layout, readings: Readings) -> list[tuple[Chart, Readings]]:
        names = [chart.feature.name for chart in self.charts]
        which = np.array([names.index(name) for name in layout.features], np.int8)[readings.signal]
        return [
            (chart, readings.where(np.flatnonzero(which == i)))
            for i, chart in enumerate(self.charts)
            if chart.feature.name in layout.features
        ]


def _latest_revisions(readings: Readings) -> Readings:
    result = [readings.stay, readings.signal, readings.minute]
    latest = pd.Series(readings.entered).groupby(result, sort=False).transform("max")
    return readings.where(readings.entered == latest.to_numpy())
