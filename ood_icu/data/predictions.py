"""Any model's predictions, checked once, whether they come from files or a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ood_icu.config import Columns, ParseOptions, PredictionOptions
from ood_icu.data.parsing.formats import Frame
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import column_key, fold_spellings, other_columns
from ood_icu.data.parsing.outcomes import (
    event_values,
    read_flags,
    read_labels,
    read_scores,
    scale_read,
)
from ood_icu.data.parsing.scan import TableSource, read_table
from ood_icu.data.parsing.times import read_timestamps
from ood_icu.data.record import InputRecord
from ood_icu.errors import UserError, listing
from ood_icu.keys import as_list

#: Ignoring repeated patients or stays would flag sites falsely, so these count without being named.
PATIENT_COLUMNS = ("patient", "patient_id", "subject_id")
STAY_COLUMNS = ("stay_id", "patientunitstayid", "icustay_id")
#: What meds-evaluation calls the columns.
MEDS_NAMES = {"label": "boolean_value", "score": "predicted_boolean_probability"}
#: A file of `loho` holds each stay once for each fold, and the error of that fold's calibration.
FOLD_NAMES, FOLD_NUMBERS = ("fold", "part", "environment"), ("level_error", "slope_error")
#: A file with no `site` is one site's, unless a column with one of these words suggests otherwise.
SITE_WORDS = ("site", "hosp", "center", "centre", "facility", "clinic", "institution", "country")


@dataclass(frozen=True, eq=False)
class Predictions:
    """`stays`, `rivals` and `groups` have the same rows: those with a score and a label."""

    #: `site`, `label` (0 or 1) and `score`; `patient` if any has several rows; `time` if it was
    #: named; and from a file of `loho`, its `fold`, `part`, `environment` and calibration errors.
    stays: pd.DataFrame
    #: The other scores, by their columns' names, and NaN where one of them is missing.
    rivals: pd.DataFrame
    #: The columns named in `by`, as floats or text, and null where missing.
    groups: pd.DataFrame
    #: Indexed by site: its `rows`, and how many were left out as `trained_on`, else for
    #: `no_score`, else for `no_label`.
    dropped: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: What was read, if they came from a table.
    record: InputRecord = field(default_factory=InputRecord)

    @classmethod
    def of(cls, stays: pd.DataFrame) -> Self:
        """With no rival and no further column."""
        return cls(stays, stays[[]], stays[[]])

    def take(self, rows: np.ndarray) -> Self:
        parts = {name: getattr(self, name).iloc[rows] for name in ("stays", "rivals", "groups")}
        return replace(self, **parts)

    @classmethod
    def read(
        cls, given: Path | pd.DataFrame, options: PredictionOptions, by: Sequence[str] = ()
    ) -> Self:
        """From a DataFrame, a file, or a folder of Parquet files. `by` names further columns."""
        source: TableSource = given if isinstance(given, Path) else Frame(given, "The DataFrame")
        columns, site_table = options.columns, options.site_table
        _refuse_two_roles(columns)
        table = _read_columns(source, columns, options, by)
        label, *scores = (_find(table, name) for name in (columns.label, *columns.scores))
        if site_table:
            sites = _joined_sites(table, site_table, columns)
        else:
            sites = _sites(table, columns, source.stem if isinstance(source, Path) else "site")
        stays = pd.DataFrame({"site": sites, "label": read_labels(table, label)})
        stays["score"] = read_scores(table, scores[0], sites)
        rivals = {name: read_scores(table, name, sites) for name in scores[1:]}
        groups = {name: _groups(table, name) for name in by}
        if columns.time:
            seconds = read_timestamps(table, columns.time, need_clock=False).seconds
            stays["time"] = pd.to_datetime(seconds, unit="s")
        if all(name in table for name in FOLD_NAMES):
            stays = stays.assign(**{name: table.text(name) for name in FOLD_NAMES})
            for name in filter(table.__contains__, FOLD_NUMBERS):
                stays[name] = table.numbers(name, allow_missing=True)
        if (patients := _patients(table, columns)) is not None:
            stays["patient"] = patients

        keep, dropped = _usable_rows(table, stays)
        _refuse_repeated_stays(table.take(keep), stays[keep], columns)
        frames = (pd.DataFrame(part, stays.index) for part in (stays, rivals, groups))
        stays, other_scores, grouping = (frame[keep].reset_index(drop=True) for frame in frames)
        patient = columns.patient or next(filter(table.__contains__, PATIENT_COLUMNS), None)
        used = [label, *scores, *by, columns.site, columns.time, patient, "trained_on"]
        used += [*STAY_COLUMNS, *stays]
        months = [f"{t:%Y-%m}" for t in stays.get("time", pd.Series()).agg(["min", "max"]).dropna()]
        first_month, last_month = months or (None, None)
        record = InputRecord(
            rows=len(table),
            stays=len(stays),
            patients=stays["patient"].nunique() if "patient" in stays else len(stays),
            sites=len(dropped),
            site_column=columns.site if columns.site in table.header else None,
            patient_column=patient,
            label_column=label,
            score_column=scores[0],
            event=event_values(table, label),
            scale=scale_read(table.take(keep), scores[0], stays["score"].to_numpy()),
            first_month=first_month,
            last_month=last_month,
            unread=other_columns(table.header, filter(None, used)),
        )
        return cls(stays.astype({"label": np.int8}), other_scores, grouping, dropped, record)


def _refuse_two_roles(columns: Columns) -> None:
    roles: dict[str, str] = {}
    for role, names in vars(columns).items():
        for name in as_list(names):
            if other := roles.get(column_key(str(name))):
                raise UserError(
                    f"columns.{other} and columns.{role} both name {name!r}. Give each its own."
                )
            roles[column_key(str(name))] = role


def _read_columns(
    source: TableSource, columns: Columns, reading: ParseOptions, by: Sequence[str]
) -> InputTable:
    named = [*columns.scores, columns.label]
    required = [name for name in named if name not in MEDS_NAMES]
    required += [*filter(None, (columns.patient, columns.time)), *by]
    optional = [*named, *MEDS_NAMES.values(), *filter(None, [columns.site]), "trained_on"]
    optional += [*PATIENT_COLUMNS, *STAY_COLUMNS, *FOLD_NAMES, *FOLD_NUMBERS, "prediction_time"]
    return read_table(source, required, optional, reading)


def _find(table: InputTable, name: str) -> str:
    """The column `name`, or its name in MEDS."""
    for candidate in (name, MEDS_NAMES.get(name, name)):
        if candidate in table:
            return candidate
    raise UserError(_no_column(table, name, name))


def _no_column(table: InputTable, role: str, name: str) -> str:
    return (
        f"{table.origin} has no column {name!r}. Its columns are: {listing(table.header, 30)}. "
        f"Set columns.{role} to the right one."
    )


def _sites(table: InputTable, columns: Columns, only_site: str) -> pd.Series:
    if columns.site and columns.site in table:
        return fold_spellings(table.text(columns.site))
    if columns.site:
        read = set(table.columns)
        unread = (name.lower() for name in table.header if column_key(name) not in read)
        if columns.site != "site" or any(word in name for name in unread for word in SITE_WORDS):
            cure = "If all rows are one site's, set columns.site=null."
            raise UserError(f"{_no_column(table, 'site', columns.site)} {cure}")
    return pd.Series(only_site, range(len(table)), dtype="str")


def _joined_sites(table: InputTable, path: Path, columns: Columns) -> pd.Series:
    """Each row's site from another table, matched on the ids that both have."""
    site = columns.site or "site"
    ids = [*STAY_COLUMNS, *filter(None, [columns.patient]), *PATIENT_COLUMNS]
    sites = read_table(path, [site], [*ids, "prediction_time"], table.reading)
    if not (key := next((name for name in ids if name in table and name in sites), None)):
        raise UserError(
            f"{path} and {table.origin} share no column of ids. Give both one of: {listing(ids)}."
        )

    def keys(side: InputTable) -> pd.DataFrame:
        frame = pd.DataFrame({"id": side.text(key)})
        if "prediction_time" in table and "prediction_time" in sites:
            frame["time"] = read_timestamps(side, "prediction_time").seconds
        return frame

    known = keys(sites).assign(site=fold_spellings(sites.text(site))).drop_duplicates()
    twice = known.index[known.drop(columns="site").duplicated()]
    cure = "Give it one, or add the column prediction_time."
    sites.refuse(key, np.isin(np.arange(len(sites)), twice), f"has two sites. {cure}")
    found = keys(table).merge(known, how="left")["site"]
    table.refuse(key, found.isna().to_numpy(), f"has no site in {path}. Add it there.")
    return found


def _patients(table: InputTable, columns: Columns) -> pd.Series | None:
    """None if every row is another patient's. So is a row with no id."""
    name = columns.patient or next(filter(table.__contains__, PATIENT_COLUMNS), None)
    if name is None or not (ids := table.patients(name)).dropna().duplicated().any():
        return None
    # A real id is trimmed, so none can begin with a space.
    return ids.fillna(" row " + ids.index.to_series().astype("str"))


def _groups(table: InputTable, name: str) -> pd.Series:
    if pa.types.is_floating(table.column(name).type) and not table.value_labels:
        numbers = table.readings(name)  # as text, each value would be a level
        if not numbers.unreadable.any():
            return pd.Series(numbers.values)
    levels = table.levels(name)
    is_number = levels.dropna().str.fullmatch(r"[<>=\s]*[-+0-9.,eE]+%?").all()
    if is_number and not (numbers := table.readings(name)).unreadable.any():
        return pd.Series(numbers.values)
    return levels


def _usable_rows(table: InputTable, stays: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Which rows can be judged, and each site's count of the others by their first reason."""
    trained_on = read_flags(table, "trained_on") == 1 if "trained_on" in table else False
    reasons = pd.DataFrame({"rows": True, "trained_on": trained_on}, stays.index)
    reasons["no_score"] = stays["score"].isna() & ~reasons["trained_on"]
    reasons["no_label"] = stays["label"].isna() & stays["score"].notna() & ~reasons["trained_on"]
    keep = ~reasons.drop(columns="rows").any(axis=1).to_numpy()
    if not keep.any():
        total = reasons.sum()
        raise UserError(
            f"{table.origin} has no row to judge: {total['no_score']:,} have no score, "
            f"{total['no_label']:,} have no label, and {total['trained_on']:,} trained the model. "
            "Give other stays, or check columns, event and non_event."
        )
    return keep, reasons.groupby(stays["site"]).sum()


def _refuse_repeated_stays(table: InputTable, stays: pd.DataFrame, columns: Columns) -> None:
    """A join that doubled the rows would make every interval too narrow."""
    name = next(filter(table.__contains__, STAY_COLUMNS), None)
    if name is None or column_key(columns.patient or "") == name:
        return
    keys = stays.filter(["site", "fold"]).reset_index(drop=True).assign(id=table.patients(name))
    table.refuse(
        name,
        (keys.duplicated() & keys["id"].notna()).to_numpy(),
        "is a repeated stay, as a join can leave. Keep one row for each stay, or if a stay really "
        f"has several predictions, set columns.patient={name}.",
    )
