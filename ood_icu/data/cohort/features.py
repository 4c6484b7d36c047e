"""What a model may read, and the features that the built-in sources share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any, NamedTuple

from ood_icu.config import ParseOptions
from ood_icu.config.keys import check_types
from ood_icu.data.reading.names import column_key
from ood_icu.errors import UserError, listing

#: The paper's window, and the longest that may be asked for.
HOURS, MOST_HOURS = 48, 720
#: A cohort's fixed columns, which no feature or attribute can be named after.
TAKEN_NAMES = frozenset({"stay_id", "patient_id", "site", "label", "hour"})


@dataclass(frozen=True)
class Feature:
    """One input. A value outside `low` to `high` is missing, never clipped.

    `normal` stands in until the first measurement; without one, a model uses the mean of its own
    training stays. An hourly category is a number that names a level, as the GCS scores are.
    """

    name: str
    low: float | None = None
    high: float | None = None
    normal: float | None = None
    categorical: bool = False

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Feature":
        feature = cls(**saved)
        numbers = (feature.low, feature.high, feature.normal)
        if not all(isinstance(number, int | float | None) for number in numbers):
            raise TypeError(f"the range of {feature.name} is not in numbers")
        return replace(feature, name=str(feature.name))


#: The paper's features.
HOURLY = (
    Feature("heart_rate", 1, 300, 86),
    Feature("map", 10, 250, 77),
    Feature("diastolic_bp", 1, 200, 56),
    Feature("systolic_bp", 1, 300, 118),
    Feature("spo2", 1, 100, 98),
    Feature("respiratory_rate", 1, 100, 19),
    Feature("temperature", 25, 46, 36),
    Feature("glucose", 25, 1500, 128),
    Feature("fio2", 0.2, 1, 0.21),
    Feature("ph", 6.5, 8.5, 7.4),
    Feature("gcs_total", 3, 15, 15, categorical=True),
    Feature("gcs_eyes", 1, 4, 4, categorical=True),
    Feature("gcs_motor", 1, 6, 6, categorical=True),
    Feature("gcs_verbal", 1, 5, 5, categorical=True),
)

STATIC = (
    Feature("age", 0, 120),
    Feature("gender", categorical=True),
    Feature("height", 100, 240, 170),
    Feature("weight", 30, 250, 81),
    Feature("diagnosis", categorical=True),
)

#: How gender is spelled, in lower case, and what it is read as.
GENDERS = {"f": "female", "female": "female", "woman": "female"}
GENDERS |= {"m": "male", "male": "male", "man": "male"}

#: What `data.features=all` adds, where a source has it. docs/reference/cohorts.md has their units.
MORE_HOURLY = (
    Feature("albumin", 0.5, 8),
    Feature("alp", 1, 10_000),
    Feature("alt", 1, 30_000),
    Feature("anion_gap", 0, 60),
    Feature("ast", 1, 50_000),
    Feature("base_excess", -50, 50),
    Feature("bicarbonate", 2, 60),
    Feature("bilirubin", 0, 90),
    Feature("bilirubin_direct", 0, 60),
    Feature("bun", 1, 300),
    Feature("calcium", 3, 25),
    Feature("chloride", 50, 170),
    Feature("cholesterol", 10, 1000),
    Feature("creatinine", 0.1, 40),
    Feature("etco2", 1, 150),
    Feature("fibrinogen", 10, 2000),
    Feature("hematocrit", 5, 80),
    Feature("hemoglobin", 2, 30),
    Feature("inr", 0.5, 25),
    Feature("lactate", 0, 40),
    Feature("magnesium", 0.2, 15),
    Feature("paco2", 5, 250),
    Feature("pao2", 10, 800),
    Feature("phosphate", 0.1, 25),
    Feature("platelets", 1, 3000),
    Feature("potassium", 1, 12),
    Feature("ptt", 10, 250),
    Feature("sao2", 1, 100),
    Feature("sodium", 90, 200),
    Feature("troponin_i", 0, 1000),
    Feature("troponin_t", 0, 100),
    Feature("urine", 0, 10_000),
    Feature("ventilated", 0, 1, 0),
    Feature("wbc", 0, 1000),
)


def choose_hourly(choice: Any, available: Sequence[str]) -> tuple[Feature, ...]:
    """The features that `data.features` asks for: `paper`, `all` or a list of those available."""
    pool = HOURLY if choice == "paper" else HOURLY + MORE_HOURLY
    known = {feature.name: feature for feature in pool if feature.name in available}
    if choice in ("paper", "all"):
        return tuple(known.values())
    if not isinstance(choice, list | tuple) or not choice or not set(choice) <= set(known):
        raise UserError(
            f"data.features is {choice}. Choose paper, all, or a list from: {listing(known, 60)}."
        )
    return tuple(feature for name, feature in known.items() if name in choice)


def check_hours(hours: int | None, most: int = MOST_HOURS) -> None:
    if hours is not None and not 1 <= hours <= most:
        raise UserError(f"data.hours is {hours}. Choose from 1 to {most}.")


class Conversion(NamedTuple):
    """An entry of `data.convert`, or with a factor of NaN one of `data.drop`."""

    feature: str
    #: None is every site.
    site: str | None
    factor: float


@dataclass(frozen=True, kw_only=True)
class FeatureKeys:
    """What users say about their own data's features, in tables or in a MEDS dataset."""

    hours: int | None = None
    categorical: list[str] = field(default_factory=list)
    #: Each is [low, high]. Loosely typed: OmegaConf refuses an int in a nested list of floats.
    ranges: dict[str, Any] = field(default_factory=dict)
    normals: dict[str, float] = field(default_factory=dict)
    convert: Any = None
    drop: Any = None
    accept: list[str] = field(default_factory=list)
    max_dropped: float = ParseOptions().max_dropped

    def __post_init__(self) -> None:
        check_types(self)
        check_hours(self.hours)
        self.conversions()  # refuses a malformed entry
        for name, limits in self.ranges.items():
            are_numbers = _is_list(limits, 2) and all(isinstance(n, int | float) for n in limits)
            if not (are_numbers and limits[0] < limits[1]):
                raise UserError(f"data.ranges.{name} is {limits}. Give it as [low,high].")

    def conversions(self) -> list[Conversion]:
        """The entries of `convert` and `drop`, checked."""
        conversions = []
        for entry in self.convert or ():
            if not (_is_list(entry, 2, 3) and isinstance(entry[-1], int | float) and entry[-1] > 0):
                raise UserError(
                    f"data.convert holds {entry}. Give [feature,site,factor] or [feature,factor] "
                    "for each, as in 'data.convert=[[glucose,North,18]]'."
                )
            site = str(entry[1]) if len(entry) == 3 else None
            conversions.append(Conversion(str(entry[0]), site, entry[-1]))
        for entry in self.drop or ():
            if not _is_list(entry, 2):
                cure = "Give it as 'data.drop=[[glucose,North]]'."
                raise UserError(f"data.drop holds {entry}. {cure}")
            conversions.append(Conversion(str(entry[0]), str(entry[1]), nan))
        return conversions

    def feature(self, name: str, known: Iterable[Feature] = HOURLY + STATIC) -> Feature:
        """The `known` feature of that name, or a new one, with what these keys say about it."""
        usual = {feature.name: feature for feature in known}.get(name, Feature(name))
        key = column_key(name)
        low, high = _by_column_key(self.ranges).get(key, (usual.low, usual.high))
        normal = _by_column_key(self.normals).get(key)
        if normal is None and (low, high) == (usual.low, usual.high):
            normal = usual.normal  # another range may mean another unit
        is_category = usual.categorical or key in map(column_key, self.categorical)
        return Feature(name, low, high, normal, is_category)

    def check_names(self, features: Iterable[str], cure: str) -> None:
        """Stop if a key names none of `features`."""
        known = set(map(column_key, features))
        for key, names in (
            ("data.categorical", self.categorical),
            ("data.ranges", list(self.ranges)),
            ("data.normals", list(self.normals)),
            ("data.convert or data.drop", [entry.feature for entry in self.conversions()]),
        ):
            unknown = [name for name in names if column_key(name) not in known]
            if unknown:
                raise UserError(f"{key} names {unknown[0]!r}, which is no feature. {cure}")


def _is_list(entry: Any, *lengths: int) -> bool:
    return isinstance(entry, list | tuple) and len(entry) in lengths


def _by_column_key(values: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(name): value for name, value in values.items()}
