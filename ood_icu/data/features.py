"""What a model may read, and the features that the built-in sources share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ood_icu.data.parsing.names import column_key
from ood_icu.errors import UserError, listing

#: The paper's window, and the longest that may be asked for.
HOURS, MOST_HOURS = 48, 720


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


def customised(
    feature: Feature,
    ranges: Mapping[str, Any],
    normals: Mapping[str, float],
    categorical: Sequence[str],
) -> Feature:
    """`feature` with what the keys of these names say about it."""
    key = column_key(feature.name)
    limits = {column_key(name): pair for name, pair in ranges.items()}
    low, high = limits.get(key, (feature.low, feature.high))
    normal = {column_key(name): value for name, value in normals.items()}.get(key)
    if normal is None and (low, high) == (feature.low, feature.high):
        normal = feature.normal  # another range may mean another unit
    is_category = feature.categorical or key in map(column_key, categorical)
    return Feature(feature.name, low, high, normal, is_category)


def check_feature_names(
    features: Iterable[str], cure: str, named_by_key: Mapping[str, Iterable[str]]
) -> None:
    known = set(map(column_key, features))
    for key, names in named_by_key.items():
        if unknown := [name for name in names if column_key(name) not in known]:
            raise UserError(f"{key} names {unknown[0]!r}, which is no feature. {cure}")


def check_hours(hours: int | None, most: int = MOST_HOURS) -> None:
    if hours is not None and not 1 <= hours <= most:
        raise UserError(f"data.hours is {hours}. Choose from 1 to {most}.")


def check_ranges(ranges: Mapping[str, Any]) -> None:
    for name, limits in ranges.items():
        is_pair = isinstance(limits, list | tuple) and len(limits) == 2
        are_numbers = is_pair and all(isinstance(limit, int | float) for limit in limits)
        if not (are_numbers and limits[0] < limits[1]):
            raise UserError(f"data.ranges.{name} is {limits}. Give it as [low,high].")
