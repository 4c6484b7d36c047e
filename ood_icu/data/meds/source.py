"""`data=meds`: one or several MEDS datasets. Each label is a stay, read up to its time."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.data.attrition import Attrition, AttritionStep
from ood_icu.data.builder import CohortBuilder
from ood_icu.data.checks import refuse_odd_values
from ood_icu.data.cohort import Cohort, Task, outcome_in_words
from ood_icu.data.meds.dataset import Dataset, Timeline
from ood_icu.data.meds.events import read_events
from ood_icu.data.meds.facts import survey
from ood_icu.data.meds.settings import MedsSettings
from ood_icu.data.meds.stays import fact_sources, stays_of, with_static_features
from ood_icu.data.tabular.names import fold_spellings
from ood_icu.data.tabular.reading import as_list
from ood_icu.data.tally import Tally
from ood_icu.data.units import Converter, parse_conversions
from ood_icu.errors import UserError, listing

HOURS = 24


class Surveyed(NamedTuple):
    dataset: Dataset
    timeline: Timeline
    #: The positions of its labels among those of all the datasets.
    rows: range


@dataclass(frozen=True)
class Meds(MedsSettings):
    """The events are streamed twice: for the stays and the codes, and then for the hours."""

    def files(self) -> list[Path]:
        return [path for dataset in self.datasets() for path in dataset.files()]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        hours = self.hours or HOURS
        stays, datasets, numeric_codes = self._survey(hours, labelled=bool(task))
        attrition = Attrition("All labels", len(stays))
        note = f"those with a value of data.site={self.site}" if self.site else ""
        stays = attrition.keep("Known site", stays, stays["site"].notna(), note)
        if task:
            stays = attrition.keep("Known outcome", stays, stays["label"].notna())

        codes = self.hourly_codes(numeric_codes)
        converter = Converter(parse_conversions(self.convert, self.drop), stays["site"])
        stays, static = with_static_features(self, stays, converter)
        hourly = [self.feature(name) for name in codes]
        self.check_names([*hourly, *static])
        builder = CohortBuilder(stays, attrition, hourly, static, hours)
        steps = _add_events(builder, stays.index, datasets, codes, converter)
        # `features=[]` marks a model's own codes, whose absence is for `predict` to judge.
        if self.features != []:
            _refuse_absent_codes(builder, codes, numeric_codes)
        if not builder.is_measured().any():
            refuse_odd_values(builder, None, as_list(self.accept))

        # `mortality` is also the default, so it does not show that the labels are of death.
        outcome = outcome_in_words(task) if task and task != Task.mortality else None
        reading = self._reading(codes, [feature.name for feature in static])
        cohort = builder.build(
            "meds", task, steps, self.attributes, outcome=outcome, reading=reading
        )
        refuse_odd_values(builder, cohort, as_list(self.accept))
        return cohort

    def _survey(self, hours: int, labelled: bool) -> tuple[pd.DataFrame, list[Surveyed], Tally]:
        """A stay for each label, each dataset's place among them, and the numeric codes."""
        tables, datasets, codes, start = [], [], Tally(self.min_stays), 0
        for dataset in self.datasets():
            labels = dataset.read_labels(labelled)
            timeline, sources = Timeline(labels), fact_sources(self, dataset)
            found = survey(dataset, timeline, sources, 60 * hours, self.min_stays, start)
            tables.append(stays_of(self, dataset, labels, found.facts))
            datasets.append(Surveyed(dataset, timeline, range(start, start + len(labels))))
            codes.add(found.numeric_codes)
            start += len(labels)
        stays = pd.concat(tables, ignore_index=True)
        return stays.assign(site=fold_spellings(stays["site"])), datasets, codes

    def _reading(self, codes: dict[str, list[str]], static: list[str]) -> dict[str, Any]:
        """The keys that give the same features from another dataset, whatever is common there."""
        kept = {key: getattr(self, key) for key in ("site", "categorical", "ranges", "normals")}
        return kept | {
            "codes": self.codes | codes,
            "features": [],
            "static": static,
            "convert": [entry for entry in self.convert or () if len(entry) == 2],
            "accept": as_list(self.accept),
        }


def _add_events(
    builder: CohortBuilder,
    kept: pd.Index,
    datasets: list[Surveyed],
    codes: Mapping[str, list[str]],
    converter: Converter,
) -> list[AttritionStep]:
    """`kept` is the index of the builder's stays among all the labels."""
    feature_of = {code: i for i, own in enumerate(codes.values()) for code in own}
    left, given, valid = np.zeros(4, np.int64), 0, 0
    for dataset, timeline, own in datasets:
        position = kept.get_indexer(own)
        for readings, rows_left in read_events(dataset, timeline, feature_of, builder.hours):
            readings = readings._replace(stay=position[readings.stay])
            readings = converter.readings(builder.hourly, readings.take(readings.stay >= 0))
            left += rows_left
            given, valid = given + len(readings.stay), valid + builder.add(readings)
    rows = Attrition("Events: all rows", left[0], "rows")
    steps = "of a subject with a label", "of a feature", f"in the {builder.hours} h before a label"
    for step, dropped in zip(steps, -np.diff(left), strict=True):
        rows.drop(f"Events: {step}", dropped)
    values = Attrition("Events: values in those rows, once for each label", given, "values")
    values.drop("Events: valid value", given - valid)
    return rows.steps + values.steps


def _refuse_absent_codes(
    builder: CohortBuilder, codes: Mapping[str, list[str]], numeric_codes: Tally
) -> None:
    if absent := [own[0] for name, own in codes.items() if name not in builder.valid]:
        raise UserError(
            f"The {builder.hours} hours before the labels hold no value of the code "
            f"{listing(map(repr, absent))}. Correct it, or leave it out. The commonest are: "
            f"{listing(numeric_codes.shared(), 20) or 'none'}."
        )
