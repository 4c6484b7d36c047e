"""The cohort: what every source reads into, and all that the rest of the package knows of data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.features import Feature


class Task(StrEnum):
    """What `label` means."""

    mortality = "mortality"
    long_stay = "long_stay"


class Step(NamedTuple):
    """A line of `attrition.csv`: a rule, and how many stays (or rows) it dropped and left."""

    step: str
    dropped: int
    left: int
    unit: str = "stays"
    note: str = ""


@dataclass(frozen=True, eq=False)
class Cohort:
    """Stays and their hourly measurements.

    `stays` has one row per stay, sorted by `stay_id` so that nothing depends on the order of the
    input. Its columns are `stay_id`, `patient_id` and `site` (text), `label` (0 or 1; absent in a
    cohort read without labels), the static features (floats, or text for categories; null where
    unknown; gender is `female` or `male`), and the site attributes (text).

    `hours` is float32 of shape (stays, hours, hourly features), NaN where nothing was measured.
    """

    stays: pd.DataFrame
    hours: NDArray[np.float32]
    hourly: tuple[Feature, ...]
    static: tuple[Feature, ...]
    source: str
    task: Task = Task.mortality
    attributes: tuple[str, ...] = ()
    attrition: tuple[Step, ...] = ()
    simulated: bool = False
    #: Values refused as unreadable or out of range, by site and then by feature.
    rejected: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: The source's own split of its sites: `test`, and optionally `val` and `train`.
    default_split: Mapping[str, list[str]] = field(default_factory=dict)
    #: For a simulated cohort, the difference planted in each site.
    truth: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.hours.shape[::2] != (len(self.stays), len(self.hourly)):
            raise ValueError(f"hours has shape {self.hours.shape}, not (stays, hours, features)")
        if not self.stays["stay_id"].is_monotonic_increasing:
            order = np.argsort(self.stays["stay_id"].to_numpy(), kind="stable")
            object.__setattr__(self, "stays", self.stays.iloc[order])
            object.__setattr__(self, "hours", self.hours[order])
        object.__setattr__(self, "stays", self.stays.reset_index(drop=True))

    def __len__(self) -> int:
        return len(self.stays)

    @property
    def labels(self) -> NDArray[np.int8]:
        return self.stays["label"].to_numpy(np.int8)

    def measured(self) -> pd.DataFrame:
        """Whether each stay (row) has any value of each feature (column)."""
        hourly = {
            feature.name: ~np.isnan(self.hours[:, :, i]).all(axis=1)
            for i, feature in enumerate(self.hourly)
        }
        static = {feature.name: self.stays[feature.name].notna() for feature in self.static}
        return pd.DataFrame(hourly | static)

    def coverage(self) -> pd.DataFrame:
        """Per site and feature, the share of stays measured and the count of values rejected."""
        shares = self.measured().groupby(self.stays["site"]).mean()
        table = shares.rename_axis(columns="feature").stack().rename("measured").reset_index()
        pairs = zip(table["site"], table["feature"], strict=True)
        return table.assign(rejected=[self.rejected.get(s, {}).get(f, 0) for s, f in pairs])


class Source(Protocol):
    """A frozen dataclass whose fields are the keys of its YAML in `conf/data`."""

    def files(self) -> list[Path]:
        """Every file that `read` depends on, downloaded first where the source does that."""

    def read(self, task: Task | None, hashes: Mapping[Path, str]) -> Cohort:
        """Build the cohort, without labels if `task` is None. `hashes` has each file's SHA-256."""
