"""What a cohort holds. The readers build and check this, and `Cohort` is made from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ood_icu.data.cohort.features import Feature
from ood_icu.data.reading.follow_up import ENDING, FOLLOW_UP, early_endings
from ood_icu.data.reading.ledger import InputRecord, refuse_dropping_most
from ood_icu.errors import UserError, listing

#: A study adds its own step for what it groups by, such as "Known site" or "Known region".
KNOWN_SITE, KNOWN_OUTCOME, MEASURED = "Site recorded", "Known outcome", "Measured"
#: Steps that most tables of measurements have.
ALL_ROWS, ALL_VALUES, VALID_VALUES = "all rows", "values in those rows", "valid value"
#: The steps that drop stays although the user chose no such rule, and what to say of those stays.
_LOSSES = {
    KNOWN_SITE: "have no site (check the column of sites)",
    KNOWN_OUTCOME: "have no known outcome (check task, event and non_event)",
    MEASURED: "have no measurement (check the stays' ids and the times)",
}


class Task(StrEnum):
    """The labels that built-in sources have. A task of the user's own tables can have any name."""

    mortality = "mortality"
    long_stay = "long_stay"
    sepsis = "sepsis"


def outcome_in_words(task: str | None, long_stay_days: float | None = None) -> str | None:
    """What a label of 1 means in a built-in source."""
    if task is None:
        return None
    if task == Task.long_stay and long_stay_days is not None:
        return f"long stay (over {long_stay_days:g} days)"
    return "death" if task == Task.mortality else task.replace("_", " ")


def users_outcome(task: str | None) -> str | None:
    """What a label of 1 means in a user's data. `mortality` is the default, so it shows nothing."""
    return None if task == Task.mortality else outcome_in_words(task)


def long_stay_cut(task: str | None, horizon: float | None, days: float, hours: int) -> float:
    """The days beyond which a stay is long, for a source whose usual cut is `days`."""
    if horizon is not None and task not in (None, Task.long_stay):
        raise UserError(
            f"This source has no follow-up, so task={task} takes no horizon. Leave it out, or "
            "set task=long_stay, whose cut in days it is."
        )
    days = days if horizon is None else horizon
    if task == Task.long_stay and hours >= 24 * days:
        raise UserError(
            f"After {hours} hours every stay is long. Choose fewer data.hours, or a later horizon."
        )
    return days


def check_task(task: str | None, source: str, *offered: str) -> None:
    if task not in (None, *offered):
        raise UserError(f"data={source} has no task {task}. Choose from: {listing(offered)}.")


class AttritionStep(NamedTuple):
    """A line of `attrition.csv`: a rule, and how many stays (or rows) it dropped and left."""

    step: str
    dropped: int
    left: int
    unit: str = "stays"
    note: str = ""


class Attrition:
    """The steps from all the stays of a source to those of its cohort."""

    def __init__(self, start: str, count: int, note: str = "") -> None:
        self.steps = [AttritionStep(start, 0, count, note=note)]

    def keep(self, step: str, stays: pd.DataFrame, rule: ArrayLike, note: str = "") -> pd.DataFrame:
        """The stays that meet `rule`. A rule that leaves none is an error."""
        kept = stays[np.asarray(rule)]
        if kept.empty:
            raise UserError(
                f"The cohort is empty: the step '{step}' dropped the last {len(stays):,} stays. "
                + (f"It keeps: {note}. " if note else "")
                + "Check the columns that it reads."
            )
        self.steps.append(AttritionStep(step, len(stays) - len(kept), len(kept), note=note))
        return kept

    def refuse_dropping_most(self, origin: object, limit: float) -> None:
        """Stop if too many stays were lost. Those of a rule that the user chose do not count."""
        lost = {_LOSSES[step.step]: step.dropped for step in self.steps if step.step in _LOSSES}
        refuse_dropping_most(origin, self.steps[0].left, lost, limit)


def rows_left_by(rules: Mapping[str, NDArray[np.bool_]]) -> dict[str, int]:
    """How many rows there are, and how many each rule leaves in turn. A rule is a mask of rows."""
    kept = np.ones_like(next(iter(rules.values())))
    left = {ALL_ROWS: len(kept)}
    for rule, mask in rules.items():
        kept &= mask
        left[rule] = int(np.count_nonzero(kept))
    return left


def table_steps(
    table: str, left: Mapping[str, int], unit: str = "rows", note: str = ""
) -> list[AttritionStep]:
    """A table's attrition, from how much each step `left`. `note` is for the last step."""
    counts = list(left.values())
    steps = [
        AttritionStep(f"{table}: {step}", before - after, after, unit)
        for step, before, after in zip(left, [counts[0], *counts[:-1]], counts, strict=True)
    ]
    return [*steps[:-1], steps[-1]._replace(note=note)]


@dataclass(frozen=True, eq=False, repr=False)
class CohortData:
    """Stays and their hourly measurements.

    `stays` has one row per stay, sorted by `stay_id` so that nothing depends on the order of the
    input. Its columns are `stay_id`, `patient_id` and `site` (text), `label` (0 or 1; absent in a
    cohort read without labels), the static features (floats, or text for categories; null where
    unknown; gender is `female` or `male`), and the site attributes (text). With a `horizon` it also
    has `follow_up` and `ending`, from which `reading/follow_up.py` weighs the stays.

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
    #: Static features' columns in the user's DataFrame, for their names, dtypes and spellings.
    #: Their rows are not the cohort's, and they are never saved.
    user_columns: Mapping[str, pd.Series] = field(default_factory=dict, kw_only=True)
    #: The keys by which the source was read, less its paths, so that new data can be read alike.
    reading: Mapping[str, Any] = field(default_factory=dict)
    #: The part of `record` that only the reader knows.
    read_as: InputRecord = field(default_factory=InputRecord)
    #: With follow-up, the label says whether the event had happened by this time.
    horizon: float | None = None

    def __post_init__(self) -> None:
        if self.hours.shape[::2] != (len(self.stays), len(self.hourly)):
            raise ValueError(f"hours has shape {self.hours.shape}, not (stays, hours, features)")
        if not self.stays["stay_id"].is_monotonic_increasing:
            order = np.argsort(self.stays["stay_id"].to_numpy(), kind="stable")
            object.__setattr__(self, "stays", self.stays.iloc[order])
            object.__setattr__(self, "hours", self.hours[order])
        object.__setattr__(self, "stays", self.stays.reset_index(drop=True))

    def __repr__(self) -> str:
        features = listing(feature.name for feature in self.hourly + self.static)
        sites = self.stays["site"].nunique()
        hours = self.hours.shape[1]
        return f"<Cohort of {len(self):,} stays at {sites} sites, {hours} hours of {features}>"

    def __len__(self) -> int:
        return len(self.stays)

    @property
    def record(self) -> InputRecord:
        """The account of the input that a report gives."""
        rows = next((step.left for step in self.attrition if step.unit == "stays"), None)
        no_site = sum(step.dropped for step in self.attrition if step.step == KNOWN_SITE)
        event = self.read_as.event or ((self.outcome,) if self.outcome else ())
        return replace(
            self.read_as,
            **self.endings(),
            event=event,
            rows=rows,
            stays=len(self),
            patients=self.stays["patient_id"].nunique(),
            sites=self.stays["site"].nunique(),
            no_site=no_site,
        )

    def endings(self, among: NDArray | slice = slice(None)) -> dict[str, Any]:
        """With a horizon, how many stays were `lost`, and how many had a `competing` event."""
        if not self.horizon:
            return {}
        time, ending = self.stays[[FOLLOW_UP, ENDING]].to_numpy()[among].T
        masks = early_endings(time, ending, self.horizon)
        return {name: int(mask.sum()) for name, mask in masks.items()}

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

    def stay_values(self, categories: bool = True) -> pd.DataFrame:
        """A row for each stay: its mean of each hourly feature, and its static features."""
        means = {
            feature.name: pd.DataFrame(self.hours[:, :, i]).mean(axis=1).astype(float)
            for i, feature in enumerate(self.hourly)
            if categories or not feature.categorical
        }
        static = {
            f.name: self.stays[f.name].astype("str" if f.categorical else float)
            for f in self.static
            if categories or not f.categorical
        }
        return pd.DataFrame(means | static, self.stays.index)

    def stay_means(self) -> pd.DataFrame:
        """The columns of `stay_values` that are not categories."""
        return self.stay_values(categories=False)

    def coverage(self) -> pd.DataFrame:
        """Per site and feature, the share of stays measured and the count of values rejected."""
        shares = self.measured().groupby(self.stays["site"]).mean()
        table = shares.rename_axis(columns="feature").stack().rename("measured").reset_index()
        pairs = zip(table["site"], table["feature"], strict=True)
        return table.assign(rejected=[self.rejected.get(s, {}).get(f, 0) for s, f in pairs])
