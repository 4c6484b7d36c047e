"""`data=meds`: one or several MEDS datasets. Each label is a stay, read up to its time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.data.builder import CohortBuilder, Readings
from ood_icu.data.cohort import Cohort
from ood_icu.data.cohort_data import (
    KNOWN_OUTCOME,
    KNOWN_SITE,
    Attrition,
    AttritionStep,
    Task,
    outcome_in_words,
)
from ood_icu.data.features import GENDERS, Feature
from ood_icu.data.meds.dataset import (
    EVENT_COLUMNS,
    MINUTE,
    TIMELESS,
    Dataset,
    Timeline,
    microseconds,
    numeric_values,
    survey,
)
from ood_icu.data.meds.meds_keys import MedsSettings
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import fold_spellings
from ood_icu.data.parsing.scan import scan
from ood_icu.data.record import InputRecord
from ood_icu.data.units import Converter, parse_conversions, refuse_odd_values
from ood_icu.errors import UserError, listing
from ood_icu.keys import as_list
from ood_icu.privacy.texts import TextCounts

HOURS = 24
#: In microseconds, as the times of events are.
YEAR = 365.25 * 24 * 60 * 60 * 1_000_000
#: Where a fact is looked for, unless `data.codes` or `data.site` says otherwise.
USUAL_CODES = {"age": ["MEDS_BIRTH"], "gender": ["GENDER", "SEX"], "site": ["ICU_ADMISSION"]}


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
        stays = attrition.keep(KNOWN_SITE, stays, stays["site"].notna(), note)
        if task:
            stays = attrition.keep(KNOWN_OUTCOME, stays, stays["label"].notna())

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
        read_as = InputRecord(
            site_column=self.site,
            patient_column="subject_id",
            label_column=task and "boolean_value",
            event=("true",) * bool(task),
        )
        described = {"outcome": outcome, "reading": reading, "read_as": read_as}
        cohort = Cohort.of(builder.build("meds", task, steps, self.attributes, **described))
        refuse_odd_values(builder, cohort, as_list(self.accept))
        attrition.refuse_dropping_most(listing(self.root), self.max_dropped)
        return cohort

    def _survey(
        self, hours: int, labelled: bool
    ) -> tuple[pd.DataFrame, list[Surveyed], TextCounts]:
        """A stay for each label, each dataset's place among them, and the numeric codes."""
        tables, datasets, codes, start = [], [], TextCounts(self.min_stays), 0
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
    builder: CohortBuilder, codes: Mapping[str, list[str]], numeric_codes: TextCounts
) -> None:
    if absent := [own[0] for name, own in codes.items() if name not in builder.valid]:
        raise UserError(
            f"The {builder.hours} hours before the labels hold no value of the code "
            f"{listing(map(repr, absent))}. Correct it, or leave it out. The commonest are: "
            f"{listing(numeric_codes.shared(), 20) or 'none'}."
        )


def fact_sources(settings: MedsSettings, dataset: Dataset) -> dict[str, list[str]]:
    """The columns or codes that give the site, each static feature and each attribute."""
    sources = {
        name: list(map(str, as_list(settings.codes.get(name)))) or USUAL_CODES.get(name, [name])
        for name in (*settings.static_names, *settings.attributes)
    }
    site = settings.site or dataset.site_column()
    return sources | {"site": [site] if site else USUAL_CODES["site"]}


def stays_of(
    settings: MedsSettings, dataset: Dataset, labels: pd.DataFrame, facts: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    is_one_of_several = len(settings.root) > 1
    patients = (f"{dataset.name}/" if is_one_of_several else "") + labels["subject"]
    times = np.datetime_as_string(labels["time"].to_numpy().astype("datetime64[us]"))
    ids = patients + "@" + pd.Series(times, dtype="str").str.removesuffix(".000000")
    stays = labels.filter(["label"]).assign(stay_id=ids, patient_id=patients)
    stays["site"] = facts["site"]["text"].astype("str")
    if not settings.site and (is_one_of_several or stays["site"].isna().all()):
        stays["site"] = dataset.name
    elif not (settings.site or dataset.site_column()) and stays["site"].str.contains("//").any():
        raise UserError(
            f"{dataset.root}: its codes ICU_ADMISSION//..//.. have several parts, so they may name "
            "the source of an admission and not a site. Say where the site is: eICU_MEDS needs "
            "data.site=hadm_id. If the codes do name sites, set data.site=ICU_ADMISSION."
        )
    for name in settings.attributes:
        stays[name] = facts[name]["text"].astype("str").fillna("Missing")
    for name in settings.static_names:
        stays[name] = _static_values(settings.feature(name), facts[name], labels["time"])
    return stays


def with_static_features(
    settings: MedsSettings, stays: pd.DataFrame, converter: Converter
) -> tuple[pd.DataFrame, list[Feature]]:
    """The stays with their numbers converted and one spelling for each level, and the features."""
    static, columns, everyone = [], {}, np.arange(len(stays))
    for name in settings.static_names:
        feature, values = settings.feature(name), stays[name]
        if settings.static is None and values.isna().all():
            continue
        if pd.api.types.is_numeric_dtype(values):
            columns[name] = converter.values(feature, everyone, values.to_numpy(float))
        else:
            feature = replace(feature, categorical=True)
            values = fold_spellings(values.astype("str"))
            columns[name] = values.mask(converter.is_dropped(feature, everyone))
        static.append(feature)
    return stays.assign(**columns), static


def _static_values(feature: Feature, events: pd.DataFrame, label_times: pd.Series) -> pd.Series:
    number, text = events["number"], events["text"].astype("str")
    if feature.name == "age":  # from the time of birth, unless the event holds an age
        return number.fillna((label_times - events["time"]) / YEAR)
    if feature.name == "gender":
        return text.str.lower().map(GENDERS).astype("str")
    if feature.categorical:
        return text.fillna(number.dropna().map("{:.7g}".format)).astype("str")
    return number if number.notna().any() or text.isna().all() else text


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
