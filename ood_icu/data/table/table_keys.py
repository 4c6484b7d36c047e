"""What the user says about their tables, and what is assumed where they say nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from ood_icu.config import ParseOptions, PatientIds, TimeUnit
from ood_icu.config.keys import fill
from ood_icu.config.reading import HorizonOptions
from ood_icu.data.cohort.features import HOURLY, HOURS, STATIC, Feature, FeatureKeys
from ood_icu.errors import UserError
from ood_icu.privacy.texts import MIN_PATIENTS

#: The keys that say how to read tables rather than which to read. A model keeps them.
RECIPE_KEYS = (
    *("columns", "tasks", "time_unit", "time_format", "short_stays", "convert", "drop", "accept"),
    *("encoding", "missing", "event", "non_event", "patient_ids", "horizon", "competing"),
)


class ShortStays(StrEnum):
    refuse = "refuse"
    drop = "drop"
    keep = "keep"


@dataclass(frozen=True)
class Defaults:
    """Only a name that is known to be an input becomes one unasked, so no outcome can slip in."""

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
        ParseOptions.among(vars(self))
        HorizonOptions.among(vars(self))
        if self.features not in ("paper", "all"):
            raise UserError(
                f"data.features is {self.features}. Choose paper or all, or list data.hourly."
            )
        if self.features == "all" and self.hourly is not None:
            raise UserError("data.features=all and data.hourly both choose features. Set one.")
