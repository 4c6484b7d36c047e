"""The cohort's hourly charts, filled from eICU's measurement tables in one pass over each."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.attrition import Attrition, AttritionStep
from ood_icu.data.builder import CohortBuilder, Readings
from ood_icu.data.charts import in_range
from ood_icu.data.eicu.layouts import EicuLayout
from ood_icu.data.eicu.readings import Extractor, SignalReadings
from ood_icu.data.tabular.scan import scan
from ood_icu.data.tally import Tally
from ood_icu.errors import UserError

#: No real stay comes near this; it keeps a mistyped length from filling the memory.
LONGEST_STAY_MINUTES = 60 * 24 * 365 * 2


class EicuMeasurements:
    """With `whole_stay`, later readings are also read, but only to count the hours charted."""

    def __init__(self, builder: CohortBuilder, whole_stay: bool, min_patients: int) -> None:
        self.steps: list[AttritionStep] = []
        self._builder, self._whole_stay, self._min_patients = builder, whole_stay, min_patients
        self._keys = pd.Index(builder.stays["key"].to_numpy(np.float64))
        self._keys.get_indexer(self._keys[:1])  # builds its hash table before threads share it
        self._window = 60 * builder.hours
        longest = LONGEST_STAY_MINUTES if whole_stay else self._window
        self._until = builder.stays["minutes"].to_numpy().clip(max=longest)
        self._first_hour = np.append(0, np.ceil(self._until / 60).cumsum()).astype(np.intp)
        self._charted = np.zeros(self._first_hour[-1], bool)

    def read(self, layout: EicuLayout, path: Path) -> None:
        left = np.zeros(5, np.int64)
        labels, texts = Tally(self._min_patients), Tally(self._min_patients)
        found = valid = 0
        held = []
        work = Extractor(layout, self._keys, self._until, self._window, self._min_patients)
        columns = [*layout.number_columns, *layout.text_columns]
        for extract in scan(path, columns, (), work, numbers=layout.number_columns):
            left += extract.rows_left
            labels.add(extract.unread_labels)
            texts.add(extract.unread_texts)
            readings = extract.readings
            if self._whole_stay:
                self._mark_charted(self._by_feature(layout, readings))
            readings = readings.take(np.maximum(readings.minute, readings.entered) < self._window)
            found += len(readings.stay)
            if layout.has_revisions:
                held.append(readings)
            else:
                valid += self._builder.add(self._by_feature(layout, readings))
        if not left[0]:
            raise UserError(f"{path} has a header and no rows. Leave it out of data.tables.")

        rows = Attrition(f"{layout.name}: all rows", left[0], "rows")
        notes = {
            "of a stay in the cohort": "",
            f"in the first {self._builder.hours} h": "",
            f"entered or revised before {self._builder.hours} h": "",
            "of a feature": labels.note("commonest labels not read", 20),
        }
        for (step, note), dropped in zip(notes.items(), -np.diff(left), strict=True):
            rows.drop(f"{layout.name}: {step}", dropped, note)
        values = Attrition(f"{layout.name}: values in those rows", found, "values")
        if layout.has_revisions:
            latest = _latest_revisions(held)
            values.drop(f"{layout.name}: latest revision", found - len(latest.stay))
            found, valid = len(latest.stay), self._builder.add(self._by_feature(layout, latest))
        note = texts.note("commonest texts not read", 20)
        values.drop(f"{layout.name}: valid value", found - valid, note)
        self.steps += rows.steps + values.steps

    def charted_hours(self) -> NDArray[np.intp]:
        """For each stay, the hours from admission to discharge that hold a valid reading."""
        return np.add.reduceat(self._charted, self._first_hour[:-1], dtype=np.intp)

    def _by_feature(self, layout: EicuLayout, readings: SignalReadings) -> Readings:
        names = [feature.name for feature in self._builder.hourly]
        feature = np.array([names.index(name) for name in layout.features])[readings.signal]
        return Readings(readings.stay, readings.minute, feature, readings.value)

    def _mark_charted(self, readings: Readings) -> None:
        hour = self._first_hour[readings.stay] + readings.minute.astype(np.intp) // 60
        for i, feature in enumerate(self._builder.hourly):
            own = np.flatnonzero(readings.feature == i)
            self._charted[hour[own][in_range(feature, readings.value[own])]] = True


def _latest_revisions(blocks: list[SignalReadings]) -> SignalReadings:
    readings = SignalReadings(*map(np.concatenate, zip(*blocks, strict=True)))
    result = [readings.stay, readings.signal, readings.minute]
    latest = pd.Series(readings.entered).groupby(result, sort=False).transform("max")
    return readings.take(readings.entered == latest.to_numpy())
