"""What the user says about their tables, what is assumed, and which column plays which part."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import ParseOptions, PatientIds, TimeUnit
from ood_icu.config.keys import as_list, fill
from ood_icu.config.reading import HorizonOptions
from ood_icu.data.cohort.contents import AttritionStep, Task
from ood_icu.data.cohort.features import HOURLY, HOURS, STATIC, TAKEN_NAMES, Feature, FeatureKeys
from ood_icu.data.reading.follow_up import ENDING, FOLLOW_UP, Ending
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.names import column_key, other_columns
from ood_icu.data.reading.times import (
    Timestamps,
    holds_dates,
    read_seconds,
    read_timestamps,
    unit_in_name,
)
from ood_icu.errors import UserError, listing
from ood_icu.privacy.texts import MIN_PATIENTS

#: The keys that say how to read tables rather than which to read. A model keeps them.
RECIPE_KEYS = (
    *("columns", "tasks", "time_unit", "time_format", "short_stays", "convert", "drop", "accept"),
    *("encoding", "missing", "event", "non_event", "patient_ids", "horizon", "competing"),
)


class ShortStays(StrEnum):
    """What to do if stays that end early give their outcome away."""

    refuse = "refuse"
    drop = "drop"
    keep = "keep"


@dataclass(frozen=True)
class Defaults:
    """What is assumed where the user says nothing.

    Only a name that is known to be an input becomes one unasked, so no outcome can slip in.
    """

    hourly: Sequence[Feature] = HOURLY
    static: Sequence[Feature] = STATIC
    attributes: Sequence[str] = ("region", "beds", "teaching")
    #: None takes the number of hours from the table.
    hours: int | None = HOURS
    columns: Mapping[str, str] = field(default_factory=dict)
    #: What `label` means, if the tables say so, as a name and in words.
    task: str | None = None
    outcome: str | None = None
    #: Of a cohort that was prepared with follow-up.
    horizon: float | None = None
    simulated: bool = False
    default_split: Mapping[str, list[str]] = field(default_factory=dict)
    truth: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Label:
    """A task's column, and the values that count in it unless the user lists others."""

    column: str
    event: list[Any] = field(default_factory=list)
    non_event: list[Any] = field(default_factory=list)
    #: The column of its times, if it is an event by a horizon.
    follow_up: str | None = None


@dataclass(frozen=True)
class TableKeys(FeatureKeys):
    """The keys of `data=table` and `data=yaib`, which their YAML files explain."""

    root: Path | None = None
    stays: Path | None = None
    measurements: Path | None = None
    site_table: Path | None = None
    hospital_table: Path | None = None
    #: Each is a name, or for an hourly feature a list of names.
    columns: dict[str, Any] = field(default_factory=dict)
    #: Each is a column, or a `Label`'s fields.
    tasks: dict[str, Any] = field(default_factory=dict)
    features: str = "paper"
    hourly: list[str] | None = None
    static: list[str] | None = None
    attributes: list[str] | None = None
    short_stays: ShortStays = ShortStays.refuse
    # The rest follow the top-level keys of the same names.
    time_unit: TimeUnit | None = None
    time_format: str | None = None
    encoding: str | None = None
    missing: Any = field(default_factory=list)
    event: Any = field(default_factory=list)
    non_event: Any = field(default_factory=list)
    patient_ids: PatientIds | None = None
    min_stays: int = MIN_PATIENTS
    horizon: float | None = None
    competing: Any = field(default_factory=list)

    @property
    def labels(self) -> dict[str, Label]:
        return {
            task: fill(Label, v if isinstance(v, Mapping) else {"column": v}, f"data.tasks.{task}.")
            for task, v in self.tasks.items()
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        # These check the keys that they share with the top level.
        ParseOptions.among(vars(self))
        HorizonOptions.among(vars(self))
        if self.features not in ("paper", "all"):
            raise UserError(
                f"data.features is {self.features}. Choose paper or all, or list data.hourly."
            )
        if self.features == "all" and self.hourly is not None:
            raise UserError("data.features=all and data.hourly both choose features. Set one.")


#: What a column can be other than a feature or an attribute, and its usual name.
ROLES = {
    "stay_id": "stay_id",
    "patient_id": "patient_id",
    "site": "site",
    "label": "label",
    "long_stay": "long_stay",
    "follow_up": FOLLOW_UP,
    "time": "hour",
    "admission": "admission",
    "discharge": "discharge",
    "date": "date",
    "feature": "feature",
    "value": "value",
    "site_table_id": "stay_id",
    "hospital_id": "hospital_id",
}
#: The keys under `data.columns` that are always allowed.
USUAL_NAMES = (*ROLES, *Defaults.attributes, *(feature.name for feature in HOURLY + STATIC))


class Wanted(NamedTuple):
    """A name and its columns. One that the user asked for must be there; another is optional."""

    name: str
    columns: list[str]
    asked: bool


class ColumnMap:
    """The columns to look for, and the feature that each one would be."""

    def __init__(self, settings: TableKeys, defaults: Defaults, task: str | None) -> None:
        self.settings, self.defaults, self.task = settings, defaults, task
        self.reading = ParseOptions.among(vars(settings))
        label = settings.labels.get(task or "")
        if label and not (settings.event or settings.non_event):
            self.reading = replace(self.reading, event=label.event, non_event=label.non_event)
        self.hourly = self._wanted(settings.hourly, (f.name for f in defaults.hourly))
        self.static = self._wanted(settings.static, (f.name for f in defaults.static))
        self.attributes = self._wanted(settings.attributes, defaults.attributes)
        self._check_column_keys()
        #: With follow-up, the time by which an event counts. None for a plain label.
        self.horizon = (settings.horizon or defaults.horizon) if task else None
        self.competing = (
            [Ending.competing.value] if defaults.horizon else as_list(settings.competing)
        )
        self._check_names()
        #: The label's column, and the key that names it. Both are blank without a task.
        self.label, self.label_key = self._label(task) if task else ("", "")
        self.follow_up = self._follow_up(task) if task else ""

    def columns(self, name: str) -> list[str]:
        """The columns of a role or a feature: those that the user named, or else the usual one."""
        named = as_list(self.settings.columns.get(name))
        return [str(column) for column in named] or [self._usual(name)]

    def column(self, name: str) -> str:
        return self.columns(name)[0]

    def is_mapped(self, name: str) -> bool:
        """Whether the user named another column than the usual one."""
        return list(map(column_key, self.columns(name))) != [column_key(self._usual(name))]

    def is_named(self, role: str) -> bool:
        """Whether the user named a column, which some roles need in order to be read at all."""
        return self.settings.columns.get(role) is not None

    @property
    def follow_up_columns(self) -> list[str]:
        """The columns of any task's follow-up, which no feature may read."""
        named = [label.follow_up for label in self.settings.labels.values()]
        named += [FOLLOW_UP, ENDING] if self.defaults.horizon else []
        return [str(name) for name in (*named, self.settings.columns.get("follow_up")) if name]

    def is_known(self, name: str) -> bool:
        """Whether anything but its values says what kind of feature this is."""
        is_usual = any(f.name == name for f in (*self.defaults.hourly, *self.defaults.static))
        return is_usual or self.feature(name) != Feature(name)

    def feature(self, name: str) -> Feature:
        return self.settings.feature(name, (*self.defaults.hourly, *self.defaults.static))

    def _usual(self, name: str) -> str:
        return self.defaults.columns.get(name) or ROLES.get(name, name)

    def _label(self, task: str) -> tuple[str, str]:
        """The label's column and its key. Deaths must never pass for another outcome."""
        role = "long_stay" if task == Task.long_stay else "label"
        if task in self.settings.tasks:
            return self.settings.labels[task].column, f"data.tasks.{task}"
        if self.is_mapped(role):
            return self.column(role), f"data.columns.{role}"
        if self.defaults.task == task:
            return ENDING if self.defaults.horizon else "label", f"data.columns.{role}"
        if self.defaults.task:
            raise UserError(
                f"These tables were prepared for task={self.defaults.task}, not task={task}. "
                "Set that task, or prepare the source again."
            )
        if task in (Task.mortality, Task.long_stay):
            return self.column(role), f"data.columns.{role}"
        return task, f"+data.tasks.{task}"

    def _follow_up(self, task: str) -> str:
        """The column of times to the event or the last contact. Blank for a plain label."""
        column = self.settings.labels.get(task, Label("")).follow_up or ""
        if self.is_named("follow_up") or self.defaults.horizon:
            column = self.column("follow_up")
        if column and not self.horizon:
            raise UserError(
                f"task={task} is an event over the follow-up in {column!r}, so it needs a horizon. "
                "Give one in that column's unit, as in horizon=180."
            )
        if not column and (self.horizon or self.competing):
            labels = self.settings.labels
            timed = listing(name for name in labels if labels[name].follow_up)
            other = f", or set task to {timed}" if timed else ""
            raise UserError(
                f"{'horizon' if self.horizon else 'competing'} needs the times of task={task}. "
                f"Name them with data.columns.follow_up{other}."
            )
        return column

    def _wanted(self, listed: list[str] | None, usual: Iterable[str]) -> list[Wanted]:
        """The names that the user `listed`, or without a list the `usual` ones."""
        known = {column_key(name): name for name in usual}
        names = known.values() if listed is None else [known.get(column_key(n), n) for n in listed]
        return [Wanted(n, self.columns(n), listed is not None or self.is_mapped(n)) for n in names]

    def _check_column_keys(self) -> None:
        hourly = {wanted.name for wanted in self.hourly} | {feature.name for feature in HOURLY}
        known = [*USUAL_NAMES, *hourly, *(w.name for w in (*self.static, *self.attributes))]
        for key, columns in self.settings.columns.items():
            if key not in known:
                close = get_close_matches(str(key), known, 1)
                cure = "List a feature of your own in data.hourly or data.static too."
                suggestion = f"Did you mean data.columns.{close[0]}? " if close else ""
                raise UserError(f"Unknown key data.columns.{key}. {suggestion}{cure}")
            if len(as_list(columns)) > 1 and key not in hourly:
                raise UserError(
                    f"data.columns.{key} takes one name. Only hourly features take more."
                )

    def _check_names(self) -> None:
        """Stop if a name is used twice, or if a feature would give the outcome away."""
        inputs = [*self.hourly, *self.static]
        taken = {*TAKEN_NAMES, FOLLOW_UP, ENDING} if self.horizon else set(TAKEN_NAMES)
        for name, _, _ in [*inputs, *self.attributes]:
            if column_key(name) in taken:
                raise UserError(
                    f"{name!r} cannot name a feature or attribute: that name is taken. List each "
                    "name once in data.hourly, data.static and data.attributes."
                )
            taken.add(column_key(name))
        outcomes = [self.column("label"), self.column("long_stay")]
        outcomes += [label.column for label in self.settings.labels.values()]
        outcomes += filter(None, [self.task, self.settings.columns.get("discharge")])
        for name, columns, _ in inputs:
            for column in columns:
                if column_key(column) in map(column_key, self.follow_up_columns):
                    raise UserError(
                        f"Feature {name!r} reads the follow-up, {column!r}, which gives the "
                        "outcome away. Leave it out."
                    )
                if column_key(column) in map(column_key, outcomes):
                    raise UserError(
                        f"Feature {name!r} reads the label or the discharge, {column!r}. "
                        "Leave it out."
                    )


def unused_columns(step: str, header: Iterable[str], used: Iterable[str]) -> AttritionStep:
    """The line of `attrition.csv` that names the columns left unread."""
    every = other_columns(header, ())
    unused = other_columns(sorted(header), used)
    note = f"not used: {listing(unused, most=40)}" if unused else ""
    return AttritionStep(step, len(unused), len(every) - len(unused), "columns", note)


class Clock:
    """Reads times as minutes from admission.

    Times already count from it, unless admissions are given as dates or from another origin.
    """

    def __init__(self, columns: ColumnMap) -> None:
        self._unit = columns.settings.time_unit
        self._time_column = columns.column("time")
        self._admission: Timestamps | None = None
        self.is_dated = False

    def set_admission(self, table: InputTable, name: str, rows: NDArray[np.intp]) -> None:
        """Count from the times in column `name`. `rows` is each stay's row of `table`, or -1."""
        self.is_dated = bool(table.reading.time_format) or holds_dates(table, name)
        seconds, has_zone = self._read(table, name)
        self._admission = Timestamps(np.where(rows < 0, np.nan, seconds[rows]), has_zone)

    def minutes(self, table: InputTable, name: str, stay: NDArray[np.intp]) -> NDArray[np.float64]:
        """Column `name` as minutes from admission. `stay` is each row's position among stays."""
        seconds, has_zone = self._read(table, name)
        if self._admission is None:
            return seconds / 60
        if {has_zone, self._admission.has_zone} == {True, False}:
            raise UserError(
                f"{table.origin}: of its times and the admission times, only one has a time zone. "
                "Give both a zone, or neither."
            )
        return (seconds - self._admission.seconds[stay]) / 60

    def _read(self, table: InputTable, name: str) -> Timestamps:
        if self.is_dated:
            return read_timestamps(table, name)
        unit = self._unit or unit_in_name(name) or unit_in_name(self._time_column)
        seconds = None if holds_dates(table, name) else read_seconds(table, name, unit)
        if seconds is None:
            raise UserError(
                f"{table.origin}, column {name!r}: say how to read it. For numbers, set "
                "data.time_unit to milliseconds, seconds, minutes, hours or days. For dates and "
                "times, set data.columns.admission to the stays' column of admission times."
            )
        return Timestamps(seconds, None)
