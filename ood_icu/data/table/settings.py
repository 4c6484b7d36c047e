"""What the user says about their tables, and what is assumed where they say nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ood_icu.data.cohort import Task
from ood_icu.data.features import HOURLY, HOURS, STATIC, Feature
from ood_icu.data.tabular.names import column_key
from ood_icu.data.tabular.times import TimeUnit
from ood_icu.errors import UserError

#: What a column can be other than a feature or an attribute, and its usual name.
ROLES = {
    "stay_id": "stay_id",
    "patient_id": "patient_id",
    "site": "site",
    "label": "label",
    "long_stay": "long_stay",
    "time": "hour",
    "admission": "admission",
    "feature": "feature",
    "value": "value",
    "site_table_id": "stay_id",
    "hospital_id": "hospital_id",
}


@dataclass(frozen=True)
class Defaults:
    """Only a name that is known to be an input becomes one unasked, so no outcome can slip in."""

    hourly: Sequence[Feature] = HOURLY
    static: Sequence[Feature] = STATIC
    attributes: Sequence[str] = ("region", "beds", "teaching")
    #: None takes the number of hours from the table.
    hours: int | None = HOURS
    columns: Mapping[str, str] = field(default_factory=dict)
    #: What `label` means, if the tables say so.
    task: Task | None = None
    simulated: bool = False
    default_split: Mapping[str, list[str]] = field(default_factory=dict)
    truth: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """The keys of `data=table` and `data=yaib`, which their YAML files explain."""

    root: Path | None = None
    stays: Path | None = None
    measurements: Path | None = None
    site_table: Path | None = None
    hospital_table: Path | None = None
    columns: dict[str, str | None] = field(default_factory=dict)
    hourly: list[str] | None = None
    static: list[str] | None = None
    attributes: list[str] | None = None
    categorical: list[str] = field(default_factory=list)
    #: Each is [low, high]. Loosely typed: OmegaConf refuses an int in a nested list of floats.
    ranges: dict[str, Any] = field(default_factory=dict)
    normals: dict[str, float] = field(default_factory=dict)
    hours: int | None = None
    time_unit: TimeUnit | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        if self.hours is not None and not 1 <= self.hours <= HOURS:
            raise UserError(f"data.hours is {self.hours}. Choose from 1 to {HOURS}.")
        if self.hourly == []:
            raise UserError("data.hourly is empty. List at least one feature, or leave it null.")
        for name, limits in self.ranges.items():
            is_pair = isinstance(limits, list | tuple) and len(limits) == 2
            if not (is_pair and {*map(type, limits)} <= {int, float} and limits[0] < limits[1]):
                raise UserError(f"data.ranges.{name} is {limits}. Give it as [low,high].")


class Wanted(NamedTuple):
    """A name and its column. One that the user asked for must be there; another is optional."""

    name: str
    column: str
    asked: bool


class Plan:
    """The columns to look for, and the feature that each one would be."""

    def __init__(self, settings: Settings, defaults: Defaults) -> None:
        self.settings, self.defaults = settings, defaults
        self.hourly = self._wanted(settings.hourly, (f.name for f in defaults.hourly))
        self.static = self._wanted(settings.static, (f.name for f in defaults.static))
        self.attributes = self._wanted(settings.attributes, defaults.attributes)
        self._check_names()

    def column(self, name: str) -> str:
        usual = self.defaults.columns.get(name) or ROLES.get(name, name)
        return self.settings.columns.get(name) or usual

    def is_mapped(self, name: str) -> bool:
        usual = self.defaults.columns.get(name) or ROLES.get(name, name)
        return column_key(self.column(name)) != column_key(usual)

    def label(self, task: Task) -> str:
        """The label's column. A column of deaths must never pass for one of long stays."""
        if self.defaults.task not in (None, task) and not self.is_mapped(_role(task)):
            raise UserError(
                f"These tables were prepared for task={self.defaults.task}, not task={task}. "
                "Set that task, or prepare the source again."
            )
        is_own = self.defaults.task == task and not self.is_mapped(_role(task))
        return self.column("label" if is_own else _role(task))

    def feature(self, name: str) -> Feature:
        known = {f.name: f for f in (*self.defaults.hourly, *self.defaults.static)}
        feature = known.get(name, Feature(name))
        low, high = _by_key(self.settings.ranges).get(column_key(name), (feature.low, feature.high))
        normal = _by_key(self.settings.normals).get(column_key(name))
        if normal is None and (low, high) == (feature.low, feature.high):
            normal = feature.normal  # another range may mean another unit
        listed = column_key(name) in map(column_key, self.settings.categorical)
        return replace(
            feature, low=low, high=high, normal=normal, categorical=feature.categorical or listed
        )

    def _wanted(self, listed: list[str] | None, usual: Iterable[str]) -> list[Wanted]:
        known = {column_key(name): name for name in usual}
        names = known.values() if listed is None else [known.get(column_key(n), n) for n in listed]
        return [Wanted(n, self.column(n), listed is not None or self.is_mapped(n)) for n in names]

    def _check_names(self) -> None:
        inputs = [*self.hourly, *self.static]
        taken = {"stay_id", "patient_id", "site", "label", "hour"}
        for name, _, _ in [*inputs, *self.attributes]:
            if column_key(name) in taken:
                raise UserError(
                    f"{name!r} cannot name a feature or attribute: that name is taken. List each "
                    "name once in data.hourly, data.static and data.attributes."
                )
            taken.add(column_key(name))
        outcomes = {column_key(self.column(role)) for role in ("label", "long_stay")}
        for name, column, _ in inputs:
            if column_key(column) in outcomes:
                raise UserError(f"Feature {name!r} reads the label {column!r}. Leave it out.")
        features = {column_key(wanted.name) for wanted in inputs}
        for key, names in (
            ("categorical", self.settings.categorical),
            ("ranges", self.settings.ranges),
            ("normals", self.settings.normals),
        ):
            if unknown := [name for name in names if column_key(name) not in features]:
                raise UserError(
                    f"data.{key} names {unknown[0]!r}, which is no feature. "
                    "List it in data.hourly or data.static too."
                )


def _role(task: Task) -> str:
    return "label" if task == Task.mortality else "long_stay"


def _by_key(values: Mapping) -> dict:
    return {column_key(name): value for name, value in values.items()}
