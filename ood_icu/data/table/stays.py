"""The user's table of stays, with the small tables that are joined to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.charts import screen
from ood_icu.data.cohort import Step, Task
from ood_icu.data.features import Feature
from ood_icu.data.table.checks import refuse_if_mostly_rejected, unused_step
from ood_icu.data.table.settings import Plan
from ood_icu.data.tabular.labels import read_known_labels
from ood_icu.data.tabular.reading import Reading
from ood_icu.data.tabular.scan import read_table
from ood_icu.data.tabular.table import InputTable
from ood_icu.data.tabular.times import Timestamps, read_timestamps
from ood_icu.errors import UserError, listing

GENDERS = {"female": "female", "f": "female", "male": "male", "m": "male"}


class Stays(NamedTuple):
    """Every stay, with a null where its site or label is in no table."""

    table: pd.DataFrame
    static: tuple[Feature, ...]
    attributes: tuple[str, ...]
    rejected: dict[str, NDArray]
    admission: Timestamps | None
    unused: Step


class Joined(NamedTuple):
    """A table, and each stay's row in it: -1 where it has none."""

    table: InputTable
    rows: NDArray[np.intp]

    def spread(self, values: pd.Series | NDArray) -> pd.Series:
        return pd.Series(values).reindex(self.rows).reset_index(drop=True)


class StayColumns:
    """Finds a column in whichever table holds it, the stays' own first."""

    def __init__(self, paths: Mapping[str, Path], plan: Plan, wanted: list[str]) -> None:
        self.plan = plan
        stay_id, hospital_id = plan.column("stay_id"), plan.column("hospital_id")
        wanted = [*wanted, hospital_id]
        own = read_table(
            paths["stays"], [stay_id], wanted, Reading(time_format=plan.settings.time_format)
        )
        self.ids = own.unique(stay_id)
        self.joined = [Joined(own, np.arange(len(own)))]
        self.used = [stay_id]
        self.hospitals: InputTable | None = None
        site_key = plan.column("site_table_id" if plan.is_mapped("site_table_id") else "stay_id")
        for role, key in (("outcomes", stay_id), ("site_table", site_key)):
            if role in paths:
                self._join(read_table(paths[role], [key], wanted), key, self.ids)
        if "hospital_table" in paths:
            self.hospitals = read_table(paths["hospital_table"], [hospital_id], wanted)
            self._join(self.hospitals, hospital_id, self.text("hospital_id", hospital_id))

    def __contains__(self, column: str) -> bool:
        return any(column in joined.table for joined in self.joined)

    def find(self, name: str, column: str) -> Joined:
        for joined in self.joined:
            if column in joined.table:
                self.used.append(column)
                return joined
        paths = listing(joined.table.origin for joined in self.joined)
        names = listing((name for joined in self.joined for name in joined.table.header), most=30)
        other = ", or data.site_table to a table of stay_id and site" if name == "site" else ""
        raise UserError(
            f"{paths}: no column {column!r}. The columns are: {names}. "
            f"Set data.columns.{name} to the right one{other}."
        )

    def text(self, name: str, column: str) -> pd.Series:
        joined = self.find(name, column)
        text = joined.table.text(column, allow_missing=True)
        return joined.spread(text.fillna("Missing") if joined.table is self.hospitals else text)

    def _join(self, table: InputTable, key: str, ids: pd.Series) -> None:
        rows = pd.Index(table.unique(key)).get_indexer(ids)
        if (rows < 0).all():
            raise UserError(
                f"{table.origin}, column {key!r}: no id matches the stays', such as {ids[0]!r}. "
                "Spell the ids alike in both tables."
            )
        self.joined.append(Joined(table, rows))


def read_stays(paths: Mapping[str, Path], plan: Plan, task: Task | None) -> Stays:
    label = plan.label(task) if task else None
    roles = [plan.column(role) for role in ("site", "patient_id", "admission")]
    named = [wanted.column for wanted in (*plan.static, *plan.attributes)]
    columns = StayColumns(paths, plan, [*roles, *named, *filter(None, [label])])

    table = pd.DataFrame({"stay_id": columns.ids, "patient_id": columns.ids})
    if plan.is_mapped("patient_id") or plan.column("patient_id") in columns:
        patients = columns.text("patient_id", plan.column("patient_id"))
        table["patient_id"] = patients.fillna(columns.ids)
    table["site"] = columns.text("site", plan.column("site"))
    if label:
        joined = columns.find("long_stay" if task == Task.long_stay else "label", label)
        table["label"] = joined.spread(read_known_labels(joined.table, label))

    static, rejected = [], {}
    for name, column, asked in plan.static:
        if asked or column in columns:
            static.append(plan.feature(name))
            table[name], rejected[name] = _static(columns.find(name, column), column, static[-1])
    attributes = [wanted for wanted in plan.attributes if wanted.asked or wanted.column in columns]
    for name, column, _ in attributes:
        table[name] = columns.text(name, column).fillna("Missing")

    admission = None
    if plan.settings.columns.get("admission"):
        joined = columns.find("admission", plan.column("admission"))
        times = read_timestamps(joined.table, plan.column("admission"))
        admission = times._replace(seconds=joined.spread(times.seconds).to_numpy())
    unused = unused_step("Stays: columns", "columns", columns.joined[0].table.header, columns.used)
    names = tuple(wanted.name for wanted in attributes)
    return Stays(table, tuple(static), names, rejected, admission, unused)


def _static(joined: Joined, column: str, feature: Feature) -> tuple[pd.Series, NDArray]:
    """Each stay's value, and whether it was rejected."""
    if feature.categorical:
        values = text = joined.table.text(column, allow_missing=True)
        if feature.name == "gender":
            values = text.str.lower().map(GENDERS).astype("str")
        rejected = (text.notna() & values.isna()).to_numpy()
    else:
        numbers, unreadable, *_ = joined.table.readings(column)
        values, out_of_range = screen(feature, numbers)
        rejected = unreadable | out_of_range
    refuse_if_mostly_rejected(joined.table.origin, feature, pd.notna(values).sum(), rejected.sum())
    return joined.spread(values), rejected[joined.rows] & (joined.rows >= 0)
