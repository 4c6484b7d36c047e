"""`data=meds`: one or several MEDS datasets. Each label is a stay, read up to its time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.data.attrition import Attrition, AttritionStep
from ood_icu.data.builder import CohortBuilder
from ood_icu.data.checks import refuse_odd_values
from ood_icu.data.cohort import Cohort, Task, outcome_in_words
from ood_icu.data.features import (
    GENDERS,
    HOURLY,
    STATIC,
    Feature,
    check_feature_names,
    check_hours,
    check_ranges,
    customised,
)
from ood_icu.data.meds.dataset import Dataset, Timeline
from ood_icu.data.meds.events import read_events
from ood_icu.data.meds.facts import YEAR, survey
from ood_icu.data.tabular.names import fold_spellings
from ood_icu.data.tabular.reading import as_list
from ood_icu.data.tally import MIN_PATIENTS, Tally
from ood_icu.data.units import Converter, parse_conversions
from ood_icu.errors import UserError, listing

HOURS, COMMONEST_CODES = 24, 50
#: Where a fact is looked for, unless `codes` or `site` says otherwise.
USUAL_CODES = {"age": ["MEDS_BIRTH"], "gender": ["GENDER", "SEX"], "site": ["ICU_ADMISSION"]}
KNOWN = {feature.name: feature for feature in HOURLY + STATIC}


@dataclass(frozen=True)
class Meds:
    """The keys are explained in `conf/data/meds.yaml`."""

    #: Each is a path, or a list with one for each dataset.
    root: Any = None
    labels: Any = None
    site: str | None = None
    hours: int | None = None
    features: Any = None
    codes: dict[str, Any] = field(default_factory=dict)
    static: list[str] | None = None
    attributes: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    ranges: dict[str, Any] = field(default_factory=dict)
    normals: dict[str, float] = field(default_factory=dict)
    convert: Any = None
    drop: Any = None
    accept: Any = field(default_factory=list)
    min_stays: int = MIN_PATIENTS

    def __post_init__(self) -> None:
        check_hours(self.hours)
        check_ranges(self.ranges)
        is_count = isinstance(self.features, int) and self.features > 0
        if not (is_count or self.features in (None, "all") or isinstance(self.features, list)):
            raise UserError(
                f"data.features is {self.features}. A MEDS dataset has its own codes: give all, "
                "how many of the commonest to take, or a list of them."
            )
        if taken := {"stay_id", "patient_id", "site", "label", "hour", "time", "subject"} & {
            *self.codes,
            *(self.static or ()),
            *self.attributes,
        }:
            raise UserError(f"{min(taken)!r} cannot name a feature or attribute: it is taken.")

    def files(self) -> list[Path]:
        return [path for dataset in self._datasets() for path in dataset.files()]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        datasets, hours = self._datasets(), self.hours or HOURS
        timelines: list[Timeline] = []
        tables: list[pd.DataFrame] = []
        codes = Tally(self.min_stays)
        for dataset in datasets:
            labels = dataset.read_labels(labelled=bool(task))
            timelines.append(Timeline(labels))
            sources = self._fact_sources(dataset, len(datasets))
            earlier = sum(map(len, tables))
            found = survey(dataset, timelines[-1], sources, 60 * hours, self.min_stays, earlier)
            tables.append(self._stays(dataset, labels, found.facts, len(datasets)))
            codes.add(found.numeric_codes)
        stays = pd.concat(tables, ignore_index=True)
        stays["site"] = fold_spellings(stays["site"])
        attrition = Attrition("All labels", len(stays))
        note = f"from data.site={self.site}" if self.site else ""
        stays = attrition.keep("Known site", stays, stays["site"].notna(), note)
        if task:
            stays = attrition.keep("Known outcome", stays, stays["label"].notna())

        hourly_codes = self._hourly_codes(codes)
        converter = Converter(parse_conversions(self.convert, self.drop), stays["site"])
        static, columns = self._static(stays, converter)
        hourly = [self._feature(name) for name in hourly_codes]
        self._check_names([*hourly, *static])
        builder = CohortBuilder(stays.assign(**columns), attrition, hourly, static, hours)
        position = stays.index.get_indexer(range(sum(map(len, tables))))
        starts = np.cumsum([len(table) for table in tables])[:-1]
        parts = zip(datasets, timelines, np.split(position, starts), strict=True)
        steps = _add_events(builder, converter, hourly_codes, list(parts))
        if not builder.is_measured().any():
            refuse_odd_values(builder, None, as_list(self.accept))

        keys = ("site", "categorical", "ranges", "normals", "accept")
        reading = {key: getattr(self, key) for key in keys if getattr(self, key)}
        reading |= {"codes": self.codes | hourly_codes, "features": [], "static": list(columns)}
        reading["convert"] = [entry for entry in self.convert or () if len(entry) == 2]
        # `mortality` is also the default, so it does not show that the labels are of death.
        outcome = outcome_in_words(task) if task and task != Task.mortality else None
        cohort = builder.build(
            "meds", task, steps, self.attributes, outcome=outcome, reading=reading
        )
        refuse_odd_values(builder, cohort, as_list(self.accept))
        return cohort

    def _datasets(self) -> list[Dataset]:
        roots = [Path(str(root)).expanduser() for root in as_list(self.root)]
        labels = [Path(str(path)).expanduser() for path in as_list(self.labels)]
        if not roots or not labels:
            raise UserError(
                "Set data.root to the MEDS dataset's folder, which holds data/, and data.labels to "
                "its file or folder of labels."
            )
        names = [root.resolve().name for root in roots]
        shared = len(labels) == 1 and all((root / labels[0]).exists() for root in roots)
        if shared and not labels[0].is_absolute():
            labels = [root / labels[0] for root in roots]
        if len(labels) != len(roots) or len(set(names)) < len(names):
            raise UserError(
                "Several datasets need folders of different names, and labels each: list one path "
                "for each in data.labels, or give one that lies inside each folder."
            )
        return list(map(Dataset, names, roots, labels))

    def _static_names(self) -> list[str]:
        return ["age", "gender"] if self.static is None else self.static

    def _fact_sources(self, dataset: Dataset, datasets: int) -> dict[str, list[str]]:
        sources = {
            name: list(map(str, as_list(self.codes.get(name)))) or USUAL_CODES.get(name, [name])
            for name in (*self._static_names(), *self.attributes)
        }
        site = self.site or (datasets == 1 and dataset.site_column())
        return sources | {"site": [site] if site else USUAL_CODES["site"]}

    def _stays(
        self, dataset: Dataset, labels: pd.DataFrame, facts: dict[str, pd.DataFrame], datasets: int
    ) -> pd.DataFrame:
        patients = f"{dataset.name}/" * (datasets > 1) + labels["subject"]
        times = np.datetime_as_string(labels["time"].to_numpy().astype("datetime64[us]"))
        ids = patients + "@" + pd.Series(times, dtype="str").str.removesuffix(".000000")
        stays = labels.filter(["label"]).assign(stay_id=ids, patient_id=patients)
        stays["site"] = facts["site"]["text"].astype("str")
        if not self.site and (datasets > 1 or stays["site"].isna().all()):
            stays["site"] = dataset.name
        for name in self.attributes:
            stays[name] = facts[name]["text"].astype("str").fillna("Missing")
        for name in self._static_names():
            number, text = facts[name]["number"], facts[name]["text"].astype("str")
            if name == "age":  # from the time of birth, unless the event holds an age
                stays[name] = number.fillna((labels["time"] - facts[name]["time"]) / YEAR)
            elif name == "gender":
                stays[name] = text.str.lower().map(GENDERS).astype("str")
            elif self._feature(name).categorical:
                stays[name] = text.fillna(number.dropna().map("{:g}".format)).astype("str")
            else:
                stays[name] = number if number.notna().any() or text.isna().all() else text
        return stays

    def _static(
        self, stays: pd.DataFrame, converter: Converter
    ) -> tuple[list[Feature], dict[str, Any]]:
        static, columns, everyone = [], {}, np.arange(len(stays))
        for name in self._static_names():
            feature, values = self._feature(name), stays[name]
            if self.static is None and values.isna().all():
                continue
            if pd.api.types.is_numeric_dtype(values):
                columns[name] = converter.values(feature, everyone, values.to_numpy(float))
            else:
                feature = replace(feature, categorical=True)
                values = fold_spellings(values.astype("str"))
                columns[name] = values.mask(converter.is_dropped(feature, everyone))
            static.append(feature)
        return static, columns

    def _hourly_codes(self, numeric: Tally) -> dict[str, list[str]]:
        """The user's lists, then the codes that `features` takes, chosen without the labels."""
        others = {*self._static_names(), *self.attributes}
        named = {name: list(map(str, as_list(codes))) for name, codes in self.codes.items()}
        taken = {code for codes in named.values() for code in codes} | others
        named = {name: codes for name, codes in named.items() if name not in others}
        if isinstance(self.features, list):
            chosen = list(map(str, self.features))
        else:
            count = self.features or (0 if named else COMMONEST_CODES)
            commonest = [code for code in numeric.shared() if code not in taken]
            chosen = commonest if count == "all" else commonest[:count]
        if not (named or chosen):
            raise UserError(
                f"No numeric code is shared by {self.min_stays} patients in the hours before their "
                "labels. Check that the labels are this dataset's, or list codes in data.features."
            )
        return named | {code: [code] for code in chosen}

    def _feature(self, name: str) -> Feature:
        return customised(
            KNOWN.get(name, Feature(name)), self.ranges, self.normals, self.categorical
        )

    def _check_names(self, features: list[Feature]) -> None:
        converted = [
            conversion.feature for conversion in parse_conversions(self.convert, self.drop)
        ]
        keys = {"data.categorical": self.categorical, "data.convert or data.drop": converted}
        check_feature_names(
            [feature.name for feature in features],
            "Give it codes in data.codes.",
            {"data.ranges": self.ranges, "data.normals": self.normals, **keys},
        )


def _add_events(
    builder: CohortBuilder,
    converter: Converter,
    codes: Mapping[str, list[str]],
    datasets: list[tuple[Dataset, Timeline, np.ndarray]],
) -> list[AttritionStep]:
    """With each dataset come its labels' positions among the builder's stays, -1 if dropped."""
    feature_of = {code: i for i, own in enumerate(codes.values()) for code in own}
    left, given, valid = np.zeros(4, np.int64), 0, 0
    for dataset, timeline, position in datasets:
        for readings, rows_left in read_events(dataset, timeline, feature_of, builder.hours):
            readings = readings._replace(stay=position[readings.stay])
            readings = converter.readings(builder.hourly, readings.take(readings.stay >= 0))
            left += rows_left
            given, valid = given + len(readings.stay), valid + builder.add(readings)
    rows = Attrition("Events: all rows", left[0], "rows")
    empty = [feature.name for feature in builder.hourly if feature.name not in builder.valid]
    notes = {
        "of a subject with a label": "",
        "of a feature": f"no value of: {listing(empty)}" if empty else "",
        f"in the {builder.hours} h before a label": "",
    }
    for (step, note), dropped in zip(notes.items(), -np.diff(left), strict=True):
        rows.drop(f"Events: {step}", dropped, note)
    values = Attrition("Events: values in those rows, once for each label", given, "values")
    values.drop("Events: valid value", given - valid)
    return rows.steps + values.steps
