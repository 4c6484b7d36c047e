"""The cohort: what every source reads into, and all that the rest of the package knows of data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.attrition import AttritionStep
from ood_icu.data.features import Feature
from ood_icu.errors import UserError, listing


class Task(StrEnum):
    """The labels that built-in sources have. A task of the user's own tables can have any name."""

    mortality = "mortality"
    long_stay = "long_stay"
    sepsis = "sepsis"


def outcome_in_words(task: str) -> str:
    return "death" if task == Task.mortality else task.replace("_", " ")


def check_task(task: str | None, source: str, *offered: str) -> None:
    if task not in (None, *offered):
        raise UserError(f"data={source} has no task {task}. Choose from: {listing(offered)}.")


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Stays and their hourly measurements.

    `stays` has one row per stay, sorted by `stay_id` so that nothing depends on the order of the
    input. Its columns are `stay_id`, `patient_id` and `site` (text), `label` (0 or 1; absent in a
    cohort read without labels), the static features (floats, or text for categories; null where
    unknown; gender is `female` or `male`), and the site attributes (text).

    `hours` is float32 of shape (stays, hours, hourly features), NaN where nothing was measured.
    A flat table has no hours and no hourly features.
    """

    stays: pd.DataFrame
    hours: NDArray[np.float32]
    hourly: tuple[Feature, ...]
    static: tuple[Feature, ...]
    source: str
    task: str = Task.mortality
    attributes: tuple[str, ...] = ()
    attrition: tuple[AttritionStep, ...] = ()
    simulated: bool = False
    #: Values refused as unreadable or out of range, by site and then by feature.
    rejected: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: The source's own split of its sites: `test`, and optionally `val` and `train`.
    default_split: Mapping[str, list[str]] = field(default_factory=dict)
    #: For a simulated cohort, the difference planted in each site.
    truth: Mapping[str, str] = field(default_factory=dict)
    #: What a label of 1 means, such as "death". None if the source does not say.
    outcome: str | None = None
    #: The keys by which the source was read, less its paths, so that new data can be read alike.
    reading: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.hours.shape[::2] != (len(self.stays), len(self.hourly)):
            raise ValueError(f"hours has shape {self.hours.shape}, not (stays, hours, features)")
        if not self.stays["stay_id"].is_monotonic_increasing:
            order = np.argsort(self.stays["stay_id"].to_numpy(), kind="stable")
            object.__setattr__(self, "stays", self.stays.iloc[order])
            object.__setattr__(self, "hours", self.hours[order])
        object.__setattr__(self, "stays", self.stays.reset_index(drop=True))

    @staticmethod
    def from_frames(
        stays: pd.DataFrame, measurements: pd.DataFrame | None = None, **keys: Any
    ) -> "Cohort":
        """A cohort from DataFrames, checked as strictly as files are. No file is written.

        `stays` has a row for each stay, with `site` and `label`. `measurements` is wide or long,
        with `stay_id` and `hour`; without it the cohort is a flat table. The keywords are `task`,
        `outcome` and the keys of `data=table`, such as `static=[..]`, `hourly=[..]`, `hours=24`
        and `columns={"site": "hospital"}`.
        """
        from ood_icu.data.table.frames import read_frames  # the readers are built on this module

        return read_frames(stays, measurements, **keys)

    def __repr__(self) -> str:
        features = listing(feature.name for feature in self.hourly + self.static)
        sites, hours = self.stays["site"].nunique(), self.hours.shape[1]
        return f"<Cohort of {len(self):,} stays at {sites} sites, {hours} hours of {features}>"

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

    def stay_means(self) -> pd.DataFrame:
        """Each stay's (row) mean of each feature (column) that is a number."""
        means = {}
        for i, feature in enumerate(self.hourly):
            if not feature.categorical:
                means[feature.name] = pd.DataFrame(self.hours[:, :, i]).mean(axis=1)
        static = {f.name: self.stays[f.name] for f in self.static if not f.categorical}
        return pd.DataFrame(means | static, self.stays.index, dtype=float)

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

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        """Build the cohort, without labels if `task` is None. `hashes` has each file's SHA-256."""
