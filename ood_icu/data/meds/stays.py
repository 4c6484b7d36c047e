"""A dataset's labels, with what was known at each, as a table of stays."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.data.features import GENDERS, Feature
from ood_icu.data.meds.dataset import Dataset
from ood_icu.data.meds.settings import MedsSettings
from ood_icu.data.tabular.names import fold_spellings
from ood_icu.data.tabular.reading import as_list
from ood_icu.data.units import Converter

#: In microseconds, as the times of events are.
YEAR = 365.25 * 24 * 60 * 60 * 1_000_000
#: Where a fact is looked for, unless `data.codes` or `data.site` says otherwise.
USUAL_CODES = {"age": ["MEDS_BIRTH"], "gender": ["GENDER", "SEX"], "site": ["ICU_ADMISSION"]}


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
        return text.fillna(number.dropna().map("{:g}".format)).astype("str")
    return number if number.notna().any() or text.isna().all() else text
