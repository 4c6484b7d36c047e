"""Any model's predictions, checked once, whether they come from files or a DataFrame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ood_icu.config import Columns, PredictionOptions
from ood_icu.data import patients
from ood_icu.data.dropped import refuse_dropping_most, refuse_undated_pending, still_arriving
from ood_icu.data.follow_up import HORIZON, WEIGHT, SavedWeights, saved_weights
from ood_icu.data.parsing.formats import Frame
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import column_key, other_columns
from ood_icu.data.parsing.outcomes import (
    as_decimals,
    event_values,
    is_simulated,
    read_endings,
    read_flags,
    read_log_odds,
    read_scores,
    scale_read,
)
from ood_icu.data.parsing.scan import TableSource, read_start, read_table
from ood_icu.data.parsing.times import read_dates
from ood_icu.data.record import SIMULATED, InputRecord, months_of
from ood_icu.data.repeated import EVENT_AT, read_repeated
from ood_icu.data.site_column import NOT_SITES, STAY_COLUMNS, joined_sites, no_column, read_sites
from ood_icu.data.weights import weighed
from ood_icu.errors import UserError
from ood_icu.keys import as_list

#: What meds-evaluation calls the columns.
MEDS_NAMES = {"label": "boolean_value", "score": "predicted_boolean_probability"}
#: A file of `loho` holds each stay once for each fold, and the error of that fold's calibration.
FOLD_NAMES, FOLD_NUMBERS = ("fold", "part", "environment"), ("level_error", "slope_error")
#: A column with more values than this is not taken for an outcome under another name.
MOST_OUTCOMES = 5


@dataclass(frozen=True, eq=False)
class Predictions:
    """`stays`, `rivals` and `groups` have the same rows: those with a score and a label."""

    #: `site`, `label` (0 or 1) and `score`; `patient` if any has several rows; `time` if it was
    #: named; and from a file of `loho`, its `fold`, `part`, `environment` and calibration errors.
    #: Scores that were given as log-odds keep those in `log_odds`.
    #: Weighted stays have a `weight`, which is 0 if censored, and then their `sampling` weight too.
    #: Repeated scores have a row for each score, with the columns of `Repeated.rows`.
    stays: pd.DataFrame
    #: The other scores, by their columns' names, and NaN where one of them is missing.
    rivals: pd.DataFrame
    #: The columns named in `by`, as floats or text, and null where missing.
    groups: pd.DataFrame
    #: Indexed by site: its `rows`, and how many were left out as `trained_on`, else for
    #: `no_score`, else for `no_label`, else as `too_late`.
    dropped: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: What was read, if they came from a table.
    record: InputRecord = field(default_factory=InputRecord)
    #: The scored rows of the sites that have no outcome at all, or too few at the horizon.
    unlabelled: "Predictions | None" = None
    #: By which time the label is, if it comes from follow-up.
    horizon: float | None = None
    #: For repeated scores, `Repeated.events`.
    events: pd.Series | None = None
    simulated: bool = False

    @property
    def is_repeated(self) -> bool:
        return "stay" in self.stays

    @classmethod
    def of(cls, stays: pd.DataFrame) -> Self:
        """With no rival and no further column."""
        return cls(stays, stays[[]], stays[[]])

    def unweighted(self) -> Self:
        return replace(self, stays=self.stays.drop(columns=["weight", "sampling"], errors="ignore"))

    def take(self, rows: np.ndarray) -> Self:
        """By their places or a mask."""
        names = "stays", "rivals", "groups"
        return replace(
            self, **{n: getattr(self, n).iloc[rows].reset_index(drop=True) for n in names}
        )

    @classmethod
    def read(
        cls, given: Path | pd.DataFrame, options: PredictionOptions, by: Sequence[str] = ()
    ) -> Self:
        """From a DataFrame, a file, or a folder of Parquet files. `by` names further columns."""
        every, keep = cls._every_row(given, options, by)
        pa.default_memory_pool().release_unused()  # the table's, which is as large again
        return every if keep.all() else every.take(keep)

    @classmethod
    def _every_row(
        cls, given: Path | pd.DataFrame, options: PredictionOptions, by: Sequence[str]
    ) -> tuple[Self, np.ndarray]:
        """With the rows that cannot be judged still in it, and a mask of those that can."""
        source: TableSource = given if isinstance(given, Path) else Frame(given, "The DataFrame")
        columns, site_table = options.columns, options.site_table
        _refuse_two_roles(columns)
        table = _read_columns(source, columns, options, by)
        scores, folds = [_find(table, "score", name) for name in columns.scores], _folds(table)
        label = None if columns.stay else _label_column(table, columns.label)
        patient = columns.patient or patients.patient_column(table)
        event_at = (columns.event_at or EVENT_AT) if columns.stay and not options.events else None
        used = [label, *scores, *by, columns.site, columns.time, patient, "trained_on", *folds]
        used += [columns.stay, columns.scored_at, event_at, columns.weight, columns.follow_up]
        is_weighed = columns.weight or columns.follow_up or options.prevalence or columns.stay
        saved = None if is_weighed else saved_weights(table)
        used += [WEIGHT, HORIZON] * bool(saved) + [SIMULATED] * (simulated := is_simulated(table))
        unread = other_columns(table.header, [*filter(None, used), *STAY_COLUMNS])
        others = cache(partial(read_start, source, table, unread)) if unread else None
        if site_table:
            sites = joined_sites(table, site_table, columns)
        else:
            name = source.stem if isinstance(source, Path) else "site"
            sites = read_sites(table, columns, others, only_site=name)
        site_codes, site_names = pd.factorize(sites)
        stays = pd.DataFrame({"site": sites, "label": np.nan})
        stays["score"] = read_scores(table, scores[0], sites)
        if (log_odds := read_log_odds(table, scores[0])) is not None:
            stays["log_odds"] = log_odds
        repeated = read_repeated(table, sites, patient, options) if columns.stay else None
        competing = np.zeros(len(stays), bool)
        if repeated:
            stays = stays.assign(**repeated.rows)
        elif label:
            stays, competing = _with_labels(stays, table, label, options, saved)
        else:
            _refuse_unnamed_label(table, columns, others)
        rivals = {name: read_scores(table, name, sites, is_rival=True) for name in scores[1:]}
        groups = {name: _groups(table, name) for name in by}

        # A site with no outcome at all is described by its scores, and its rows are not lost.
        blank, months = stays["label"].isna().to_numpy(), {}
        waits = np.bincount(site_codes + 1, ~blank, len(site_names) + 1)[site_codes + 1] == 0
        if label and waits.all():
            _refuse_unread_labels(table, label)
        if columns.time:
            stays["time"] = dates = read_dates(table, columns.time)
            pending = still_arriving(blank & ~waits, dates, site_codes + 1)
            stays.loc[pending, "label"] = np.nan
            months = months_of(dates[~blank & ~pending], dates[pending])
        elif others and (late := blank & ~waits).any():
            refuse_undated_pending(source, others(), table, late, site_codes + 1, "columns.time")
        stays = stays.assign(**folds)

        keep, waits, dropped = _usable_rows(table, stays, waits, repeated and repeated.too_late)
        stays, is_short = weighed(table, stays, competing, keep, options)
        if is_short.any():  # their scores are all that can be described
            keep, waits = keep & ~is_short, waits | is_short
            dropped["no_label"] += (
                sites[is_short].value_counts().reindex(dropped.index, fill_value=0)
            )
        ids_per_site = False
        if not repeated:
            _refuse_repeated_stays(table, stays, keep | waits, columns)
            ids_per_site = _add_patients(stays, table, patient) if patient else False
            # Ids that never repeat may be row numbers, as `predict` gives a table that has none.
            is_said = columns.patient or options.patient_ids
            if keep.any() and not (is_said or folds or ids_per_site or "patient" in stays):
                _refuse_unnamed_patients(table, others, stays, site_codes + 1, keep)

        event = event_values(table, label) if label and keep.any() else ("at the time",)
        scale = scale_read(table, scores[0], stays["score"].to_numpy())
        stays["site"] = pd.Categorical.from_codes(site_codes, site_names)
        stays["label"] = stays["label"].where(keep, 0).astype(np.int8)
        every = cls(stays, *(pd.DataFrame(part, stays.index) for part in (rivals, groups)))
        record = InputRecord(
            rows=len(table),
            stays=stays["stay"][keep].nunique() if repeated else int(keep.sum()),
            patients=stays["patient"][keep].nunique() if "patient" in stays else int(keep.sum()),
            sites=len(dropped),
            no_site=int(sites.isna().sum()),
            site_column=columns.site if site_table or (columns.site or "") in table else None,
            patient_column=patient or columns.stay,
            label_column=options.events.name if options.events else label or event_at,
            score_column=scores[0],
            ids_per_site=ids_per_site,
            event=event if keep.any() else (),
            scale=scale,
            unread=unread,
            **months,
        )
        every = replace(
            every,
            dropped=dropped,
            record=record,
            horizon=saved.horizon if saved else options.horizon,
            unlabelled=every.unweighted().take(waits) if waits.any() else None,
            events=repeated and repeated.events,
            simulated=simulated,
        )
        return every, keep


def _with_labels(
    stays: pd.DataFrame,
    table: InputTable,
    name: str,
    options: PredictionOptions,
    saved: SavedWeights | None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """`stays` with a `label`, which is NaN where unknown, and a mask of the competing events."""
    label, competing = read_endings(table, name, options.competing)
    if follow_up := options.columns.follow_up:  # with no time, the outcome by then is not known
        label = np.where(np.isnan(table.numbers(follow_up, allow_missing=True)), np.nan, label)
    elif saved:  # as `loho`, `train` and `predict` write them, with no label if censored
        label = np.select([saved.weight == 0, np.isnan(saved.weight)], [0, np.nan], label)
        stays = stays.assign(weight=saved.weight, sampling=1.0)
    return stays.assign(label=label), competing


def _refuse_two_roles(columns: Columns) -> None:
    roles: dict[str, str] = {}
    for role, names in vars(columns).items():
        if (role, names) in (("stay", columns.patient), ("scored_at", columns.time)):
            continue
        for name in as_list(names):
            if other := roles.get(column_key(str(name))):
                raise UserError(
                    f"columns.{other} and columns.{role} both name {name!r}. Give each its own."
                )
            roles[column_key(str(name))] = role


def _read_columns(
    source: TableSource, columns: Columns, reading: PredictionOptions, by: Sequence[str]
) -> InputTable:
    named = [*columns.scores, *as_list(columns.label)]
    required = [name for name in named if name not in MEDS_NAMES]
    required += [
        *filter(None, (columns.patient, columns.time, columns.stay, columns.scored_at)),
        *by,
    ]
    required += filter(None, (columns.weight, columns.follow_up))
    required += as_list(None if reading.events else columns.event_at)
    optional = [*named, *MEDS_NAMES.values(), *filter(None, [columns.site]), "trained_on"]
    optional += [*patients.ID_COLUMNS, *STAY_COLUMNS, *FOLD_NAMES, *FOLD_NUMBERS, "prediction_time"]
    optional += [WEIGHT, HORIZON, SIMULATED] + [EVENT_AT] * bool(columns.stay)
    return read_table(source, required, optional, reading)


def _find(table: InputTable, role: str, name: str) -> str:
    """The column `name`, or its name in MEDS."""
    for candidate in (name, MEDS_NAMES.get(name, name)):
        if candidate in table:
            return candidate
    raise UserError(no_column(table, role, name))


def _label_column(table: InputTable, name: str | None) -> str | None:
    found = (each for each in (name, MEDS_NAMES.get(name or "")) if each and each in table)
    return next(found, None)


def _refuse_unnamed_label(
    table: InputTable, columns: Columns, others: Callable[[], InputTable] | None
) -> None:
    """A table with no `label` has no outcomes yet, unless an unread column may hold them."""
    if columns.label and others:
        start = others()
        names = (name for name in start.columns if name not in NOT_SITES)
        if any(len(set(start.distinct(name)[1]) - {""}) <= MOST_OUTCOMES for name in names):
            cure = "If there are no outcomes yet, set columns.label=null."
            raise UserError(f"{no_column(table, 'label', columns.label)} {cure}")


def _refuse_unread_labels(table: InputTable, name: str) -> None:
    """For a column in which no outcome was found. That is in order only if it is blank."""
    if (table.reading.event or table.reading.non_event) and any(table.distinct(name)[1]):
        raise UserError(f"{table.origin} has no row to judge. Check event and non_event.")


def _folds(table: InputTable) -> dict[str, pd.Series | np.ndarray]:
    """The further columns of a file of `loho`. Others may have the same names by chance."""
    if not all(name in table for name in FOLD_NAMES):
        return {}
    folds, parts, environments = (set(table.distinct(name)[1]) for name in FOLD_NAMES)
    if not (folds <= environments and "test" in parts and parts <= {"train", "val", "test"}):
        return {}
    numbers = filter(table.__contains__, FOLD_NUMBERS)
    return {name: table.text(name) for name in FOLD_NAMES} | {
        name: table.numbers(name, allow_missing=True) for name in numbers
    }


def _add_patients(stays: pd.DataFrame, table: InputTable, name: str) -> bool:
    """Give `stays` a `patient` if any has several rows, and say whether the ids are per site.

    In doubt they are shared, which counts fewer patients and changes no site's own figures.
    """
    ids, said = table.patients(name), table.reading.patient_ids
    if not ids.dropna().duplicated().any():
        return False
    if per_site := "fold" not in stays and bool(patients.are_per_site(ids, stays, said)):
        ids = patients.with_sites(ids, stays["site"])
    if not per_site or ids.dropna().duplicated().any():
        # A row with no id is a patient of its own. A real id is trimmed, so has no first space.
        stays["patient"] = ids.fillna(" row " + ids.index[ids.isna()].to_series().astype("str"))
    return per_site


def _refuse_unnamed_patients(
    table: InputTable,
    others: Callable[[], InputTable] | None,
    stays: pd.DataFrame,
    sites: np.ndarray,
    keep: np.ndarray,
) -> None:
    labels, scores, key = stays["label"].where(keep).to_numpy(), stays[["score"]], "columns.patient"
    if others:
        patients.refuse_unnamed_ids(others(), sites, labels, key)
    patients.refuse_copied_rows(table.origin, scores[keep], sites[keep], labels[keep], key)


def _groups(table: InputTable, name: str) -> pd.Series:
    """Numbers if every value is one, and else the levels. A code never stands in for its label."""
    if column_key(name) in table.value_labels:
        return table.levels(name)
    is_float = pa.types.is_floating(table.column(name).type)  # as text, each would be a level
    levels = None if is_float else table.levels(name)
    number = r"[<>=\s]*[-+0-9.,eE]+%?"
    if levels is None or levels.dropna().drop_duplicates().str.fullmatch(number).all():
        numbers = table.readings(name)
        if not numbers.unreadable.any():
            return pd.Series(as_decimals(numbers.values))
    return table.levels(name) if levels is None else levels


def _usable_rows(
    table: InputTable, stays: pd.DataFrame, waits: np.ndarray, too_late: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Which rows can be judged, which of those that `waits` marks lack only their outcome, and each
    site's count of the rows that cannot be judged, by their first reason."""
    faults = {
        "trained_on": read_flags(table, "trained_on") == 1 if "trained_on" in table else False,
        "no_score": stays["score"].isna().to_numpy(),
        "no_label": stays["label"].isna().to_numpy(),
    } | ({} if too_late is None else {"too_late": too_late})
    site, names = pd.factorize(stays["site"], sort=True)
    keep, reasons = site >= 0, {"rows": site >= 0}
    for reason, rows in faults.items():
        reasons[reason], keep = keep & rows, keep & ~np.asarray(rows)
    counts = {name: np.bincount(site[rows], minlength=len(names)) for name, rows in reasons.items()}
    dropped, waits = pd.DataFrame(counts, names), waits & reasons["no_label"]
    total = dropped.sum()
    if len(names) and not (keep | waits).any():
        raise UserError(
            f"{table.origin} has no row to judge: {total['no_score']:,} have no score, "
            f"{total['no_label']:,} have no label, and {total['trained_on']:,} trained the model. "
            "Give other stays, or check columns, event and non_event."
        )
    lost = {
        "have no site (check columns.site)": (site < 0).sum(),
        "have no score (check columns.score and missing)": total["no_score"],
        "have no known outcome (check event and non_event)": total["no_label"] - waits.sum(),
    }
    rows = len(stays) - total["trained_on"]
    refuse_dropping_most(table.origin, rows, lost, table.reading.max_dropped)
    return keep, waits, dropped


def _refuse_repeated_stays(
    table: InputTable, stays: pd.DataFrame, keep: np.ndarray, columns: Columns
) -> None:
    """A join that doubled the rows would make every interval too narrow."""
    name = next(filter(table.__contains__, STAY_COLUMNS), None)
    if name is None or column_key(columns.patient or "") == name:
        return
    table = table.take(keep)
    keys = stays.filter(["site", "fold"])[keep].reset_index(drop=True)
    keys["id"] = table.patients(name)
    table.refuse(
        name,
        (keys.duplicated() & keys["id"].notna()).to_numpy(),
        "is a repeated stay, as a join can leave. Keep one row for each stay. For hourly scores, "
        f"set columns.stay={name}; for several with one label, columns.patient={name}.",
    )
