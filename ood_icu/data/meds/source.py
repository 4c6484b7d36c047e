"""`data=meds`: one or several MEDS datasets. Each label is a stay, read up to its time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.config.keys import as_list
from ood_icu.data.cohort.builder import CohortBuilder
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import (
    KNOWN_OUTCOME,
    KNOWN_SITE,
    VALID_VALUES,
    Attrition,
    AttritionStep,
    table_steps,
    users_outcome,
)
from ood_icu.data.cohort.features import GENDERS, TAKEN_NAMES, Feature, FeatureKeys
from ood_icu.data.cohort.units import Converter, refuse_odd_values
from ood_icu.data.meds.dataset import Dataset, Timeline, read_events, survey
from ood_icu.data.reading.ledger import InputRecord
from ood_icu.data.reading.names import fold_spellings
from ood_icu.errors import UserError, listing
from ood_icu.privacy.texts import MIN_PATIENTS, TextCounts

HOURS = 24
COMMONEST_CODES = 50
#: In microseconds, as the times of events are.
YEAR = 365.25 * 24 * 60 * 60 * 1_000_000
#: Where a fact is looked for, unless `data.codes` or `data.site` says otherwise.
USUAL_CODES = {"age": ["MEDS_BIRTH"], "gender": ["GENDER", "SEX"], "site": ["ICU_ADMISSION"]}


class Surveyed(NamedTuple):
    """A dataset whose labels have been read."""

    dataset: Dataset
    timeline: Timeline
    #: The positions of its labels among those of all the datasets.
    rows: range


@dataclass(frozen=True)
class Meds(FeatureKeys):
    """The source, whose keys `conf/data/meds.yaml` explains.

    The events are streamed twice: for the stays and the codes, and then for the hours.
    """

    #: Each is a path, or a list with one for each dataset.
    root: Any = None
    labels: Any = None
    site: str | None = None
    features: Any = None
    codes: dict[str, Any] = field(default_factory=dict)
    static: list[str] | None = None
    attributes: list[str] = field(default_factory=list)
    min_stays: int = MIN_PATIENTS

    def __post_init__(self) -> None:
        super().__post_init__()
        # As text, since a folder's name may name a site and so is part of what the store keys on.
        object.__setattr__(self, "root", [str(root) for root in as_list(self.root)])
        is_count = isinstance(self.features, int) and self.features > 0
        if not (is_count or self.features in (None, "all") or isinstance(self.features, list)):
            raise UserError(
                f"data.features is {self.features}. A MEDS dataset has its own codes: give all, "
                "how many of the commonest to take, or a list of them."
            )
        taken = TAKEN_NAMES & {*self.codes, *self.static_names, *self.attributes}
        if taken:
            raise UserError(f"{min(taken)!r} cannot name a feature or attribute: it is taken.")

    @property
    def static_names(self) -> list[str]:
        return ["age", "gender"] if self.static is None else self.static

    def datasets(self) -> list[Dataset]:
        roots = [Path(root).expanduser() for root in self.root]
        labels = [Path(str(path)).expanduser() for path in as_list(self.labels)]
        if not roots or not labels:
            raise UserError(
                "Set data.root to the MEDS dataset's folder, which holds data/, and data.labels to "
                "its file or folder of labels."
            )
        names = [root.resolve().name for root in roots]
        is_inside_each = len(labels) == 1 and all((root / labels[0]).exists() for root in roots)
        if is_inside_each and not labels[0].is_absolute():
            labels = [root / labels[0] for root in roots]
        if len(labels) != len(roots) or len(set(names)) < len(names):
            raise UserError(
                "Several datasets need folders of different names, and labels each: list one path "
                "for each in data.labels, or give one that lies inside each folder."
            )
        return list(map(Dataset, names, roots, labels))

    def hourly_codes(self, numeric: TextCounts) -> dict[str, list[str]]:
        """Each hourly feature's codes: the user's lists, then those that `features` takes.

        The labels play no part in the choice.
        """
        not_hourly = {*self.static_names, *self.attributes}
        named = {name: list(map(str, as_list(codes))) for name, codes in self.codes.items()}
        taken = {code for codes in named.values() for code in codes} | not_hourly
        named = {name: codes for name, codes in named.items() if name not in not_hourly}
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
        converter = Converter(self.conversions(), stays["site"])
        stays, static = self._with_static_features(stays, converter)
        hourly = [self.feature(name) for name in codes]
        self.check_names([f.name for f in (*hourly, *static)], "Give it codes in data.codes.")
        builder = CohortBuilder(stays, attrition, hourly, static, hours)
        steps = _add_events(builder, stays.index, datasets, codes, converter)
        # `features=[]` marks a model's own codes, whose absence is for `predict` to judge.
        if self.features != []:
            _refuse_absent_codes(builder, codes, numeric_codes)
        if not builder.is_measured().any():
            refuse_odd_values(builder, None, self.accept)

        read_as = InputRecord(
            site_column=self.site,
            patient_column="subject_id",
            label_column="boolean_value" if task else None,
            event=("true",) if task else (),
        )
        cohort = builder.build(
            "meds",
            task,
            steps,
            self.attributes,
            outcome=users_outcome(task),
            reading=self._reading(codes, [feature.name for feature in static]),
            read_as=read_as,
        )
        refuse_odd_values(builder, cohort, self.accept)
        attrition.refuse_dropping_most(listing(self.root), self.max_dropped)
        return Cohort.of(cohort)

    def _survey(
        self, hours: int, labelled: bool
    ) -> tuple[pd.DataFrame, list[Surveyed], TextCounts]:
        """A stay for each label, each dataset's place among them, and the numeric codes."""
        tables, datasets = [], []
        codes = TextCounts(self.min_stays)
        start = 0
        for dataset in self.datasets():
            labels = dataset.read_labels(labelled)
            timeline = Timeline(labels)
            sources = self._fact_sources(dataset)
            facts, numeric = survey(dataset, timeline, sources, 60 * hours, self.min_stays, start)
            tables.append(self._stays_of(dataset, labels, facts))
            datasets.append(Surveyed(dataset, timeline, range(start, start + len(labels))))
            codes.add(numeric)
            start += len(labels)
        stays = pd.concat(tables, ignore_index=True)
        return stays.assign(site=fold_spellings(stays["site"])), datasets, codes

    def _fact_sources(self, dataset: Dataset) -> dict[str, list[str]]:
        """The columns or codes that give the site, each static feature and each attribute."""
        sources = {
            name: list(map(str, as_list(self.codes.get(name)))) or USUAL_CODES.get(name, [name])
            for name in (*self.static_names, *self.attributes)
        }
        site = self.site or dataset.site_column()
        return sources | {"site": [site] if site else USUAL_CODES["site"]}

    def _stays_of(
        self, dataset: Dataset, labels: pd.DataFrame, facts: dict[str, pd.DataFrame]
    ) -> pd.DataFrame:
        """A stay for each label of one dataset, with its site, attributes and static values."""
        is_one_of_several = len(self.root) > 1
        patients = (f"{dataset.name}/" if is_one_of_several else "") + labels["subject"]
        times = np.datetime_as_string(labels["time"].to_numpy().astype("datetime64[us]"))
        ids = patients + "@" + pd.Series(times, dtype="str").str.removesuffix(".000000")
        stays = labels.filter(["label"]).assign(stay_id=ids, patient_id=patients)
        stays["site"] = facts["site"]["text"].astype("str")
        if not self.site and (is_one_of_several or stays["site"].isna().all()):
            stays["site"] = dataset.name
        elif not (self.site or dataset.site_column()) and stays["site"].str.contains("//").any():
            raise UserError(
                f"{dataset.root}: its codes ICU_ADMISSION//..//.. have several parts, so they may "
                "name the source of an admission and not a site. Say where the site is: eICU_MEDS "
                "needs data.site=hadm_id. If the codes do name sites, set data.site=ICU_ADMISSION."
            )
        for name in self.attributes:
            stays[name] = facts[name]["text"].astype("str").fillna("Missing")
        for name in self.static_names:
            stays[name] = _static_values(self.feature(name), facts[name], labels["time"])
        return stays

    def _with_static_features(
        self, stays: pd.DataFrame, converter: Converter
    ) -> tuple[pd.DataFrame, list[Feature]]:
        """The stays with numbers converted and one spelling for each level, and the features."""
        static, columns = [], {}
        for name in self.static_names:
            feature = self.feature(name)
            values = stays[name]
            if self.static is None and values.isna().all():
                continue
            if not pd.api.types.is_numeric_dtype(values):
                feature = replace(feature, categorical=True)
                values = fold_spellings(values.astype("str"))
            columns[name] = converter.static(feature, values)
            static.append(feature)
        return stays.assign(**columns), static

    def _reading(self, codes: dict[str, list[str]], static: list[str]) -> dict[str, Any]:
        """The keys that give the same features from another dataset, whatever is common there."""
        kept = {key: getattr(self, key) for key in ("site", "categorical", "ranges", "normals")}
        return kept | {
            "codes": self.codes | codes,
            "features": [],
            "static": static,
            "convert": [entry for entry in self.convert or () if len(entry) == 2],
            "accept": self.accept,
        }


def _add_events(
    builder: CohortBuilder,
    kept: pd.Index,
    datasets: list[Surveyed],
    codes: Mapping[str, list[str]],
    converter: Converter,
) -> list[AttritionStep]:
    """Chart the events, and return their attrition. `kept` is the stays' index among all labels."""
    feature_of = {code: i for i, name in enumerate(codes) for code in codes[name]}
    rows_left, values_left = Counter[str](), Counter[str]()
    for dataset, timeline, rows in datasets:
        stay_of_label = kept.get_indexer(rows)
        for readings, left in read_events(dataset, timeline, feature_of, builder.hours):
            readings = readings._replace(stay=stay_of_label[readings.stay])
            readings = converter.readings(builder.hourly, readings.take(readings.stay >= 0))
            rows_left.update(left)
            values_left["values in those rows, once for each label"] += len(readings.stay)
            values_left[VALID_VALUES] += builder.add(readings)
    return table_steps("Events", rows_left) + table_steps("Events", values_left, "values")


def _refuse_absent_codes(
    builder: CohortBuilder, codes: Mapping[str, list[str]], numeric_codes: TextCounts
) -> None:
    absent = [codes[name][0] for name in codes if name not in builder.valid]
    if absent:
        raise UserError(
            f"The {builder.hours} hours before the labels hold no value of the code "
            f"{listing(map(repr, absent))}. Correct it, or leave it out. The commonest are: "
            f"{listing(numeric_codes.shared(), 20) or 'none'}."
        )


def _static_values(feature: Feature, events: pd.DataFrame, label_times: pd.Series) -> pd.Series:
    """Each stay's value of a static feature, from the latest event that gives it."""
    number, text = events["number"], events["text"].astype("str")
    if feature.name == "age":  # from the time of birth, unless the event holds an age
        return number.fillna((label_times - events["time"]) / YEAR)
    if feature.name == "gender":
        return text.str.lower().map(GENDERS).astype("str")
    if feature.categorical:
        return text.fillna(number.dropna().map("{:.7g}".format)).astype("str")
    return number if number.notna().any() or text.isna().all() else text
