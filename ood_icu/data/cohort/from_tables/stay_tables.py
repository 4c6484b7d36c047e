"""The user's table of stays, with the small tables that are joined to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import PatientIds
from ood_icu.data.cohort.contents import KNOWN_OUTCOME, KNOWN_SITE, Attrition, AttritionStep
from ood_icu.data.cohort.features import GENDERS, Feature
from ood_icu.data.cohort.from_tables.table_keys import Clock, ColumnMap, unused_columns
from ood_icu.data.reading import patients
from ood_icu.data.reading.follow_up import (
    ENDING,
    FOLLOW_UP,
    Ending,
    check_follow_up,
    follow_up_unit,
    labels_by,
    read_follow_up,
    refuse_split_follow_up,
)
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.ledger import InputRecord, Ledger, months_of
from ood_icu.data.reading.names import column_key, fold_spellings, other_columns
from ood_icu.data.reading.outcomes import (
    Outcomes,
    is_simulated,
    refuse_undated_pending,
    still_arriving,
)
from ood_icu.data.reading.scan import TableSource, read_first_block, read_table
from ood_icu.data.reading.times import read_dates
from ood_icu.errors import UserError, listing
from ood_icu.store.folder import SIMULATED


class Joined(NamedTuple):
    """A table, and each stay's row in it: -1 where it has none."""

    table: InputTable
    rows: NDArray[np.intp]

    def by_stay(self, values: pd.Series | NDArray) -> pd.Series:
        """Each stay's value, out of `values` for the table's rows."""
        return pd.Series(values).reindex(self.rows).reset_index(drop=True)


class StayTables:
    """The stays with a known site and outcome, and their columns from whichever table has each."""

    def __init__(
        self, tables: Mapping[str, TableSource], columns: ColumnMap, *, inherited: bool = False
    ) -> None:
        """`inherited` settings come from a model, which scores stays whatever is known of them."""
        self.columns = columns
        self._inherited = inherited
        self._source = tables["stays"]
        self._used = [columns.column("stay_id")]
        self._joined: list[Joined] = []
        self._hospitals: InputTable | None = None
        ids = self._read_and_join(tables)
        self.simulated = is_simulated(self._table)
        if self.simulated:
            self._used.append(SIMULATED)
        stays = pd.DataFrame({"stay_id": ids, "patient_id": ids})
        self._read_as = InputRecord(site_column=columns.column("site"))
        stays["site"] = fold_spellings(self._text("site"))
        self._add_patients(stays)
        if columns.label:
            self._add_labels(stays)
        self.attributes = [w.name for w in columns.attributes if w.asked or w.columns[0] in self]
        for name in self.attributes:
            stays[name] = fold_spellings(self._text(name)).fillna("Missing")

        self.attrition = Attrition("All stays", len(stays))
        self._every_stay = stays
        stays = self.attrition.keep(KNOWN_SITE, stays, stays["site"].notna())
        if columns.label:
            stays = self.attrition.keep(KNOWN_OUTCOME, stays, stays["label"].notna())
        self._joined = [Joined(table, rows[stays.index]) for table, rows in self._joined]
        self.stays = stays.reset_index(drop=True)
        if columns.horizon:
            self.stays = self.stays.astype({ENDING: np.int8})

    def __contains__(self, column: str) -> bool:
        return any(column in joined.table for joined in self._joined)

    def static(self, name: str) -> tuple[Feature, pd.Series, NDArray[np.bool_]]:
        """A static feature, each stay's value, and which stays had one that was unreadable."""
        joined, column = self._find(name)
        feature = self.columns.feature(name)
        if not feature.categorical:
            numbers = joined.table.readings(column)
            is_text = numbers.unreadable.any() and np.isnan(numbers.values).all()
            is_category = is_text or column_key(column) in joined.table.categories
            if self.columns.is_known(name) or not is_category:
                is_over_89 = (name == "age") & numbers.censored & (numbers.values == 89)
                values = joined.by_stay(np.where(is_over_89, 90, numbers.values))
                unreadable = numbers.unreadable[joined.rows] & (joined.rows >= 0)
                return feature, values, unreadable
        values = text = joined.by_stay(joined.table.levels(column))
        if name == "gender":
            values = text.str.lower().map(GENDERS).astype("str")
        unreadable = (text.notna() & values.isna()).to_numpy()
        return replace(feature, categorical=True), values, unreadable

    def clock(self) -> Clock:
        clock = Clock(self.columns)
        if self.columns.is_named("admission"):
            joined, column = self._find("admission")
            clock.set_admission(joined.table, column, joined.rows)
        return clock

    def discharge_minutes(self, clock: Clock) -> NDArray[np.float64]:
        """Each stay's minutes from admission to discharge, NaN where not known."""
        joined, column = self._find("discharge")
        stay = np.flatnonzero(joined.rows >= 0)
        minutes = np.full(len(self.stays), np.nan)
        minutes[stay] = clock.minutes(joined.table.take(joined.rows[stay]), column, stay)
        return minutes

    def unused(self) -> AttritionStep:
        """The step of attrition that names the unread columns of the table of stays."""
        return unused_columns("Stays: columns", self._table.header, self._used)

    def read_as(self) -> InputRecord:
        """Which column played which part, and which columns went unread."""
        header = (name for joined in self._joined for name in joined.table.header)
        keys = [self.columns.column(role) for role in ("site_table_id", "hospital_id")]
        used = [*self._used, *(keys if len(self._joined) > 1 else ())]
        return replace(self._read_as, unread=other_columns(header, used))

    def refuse_repeats(self, inputs: pd.DataFrame | None) -> None:
        """Stop if patients repeat with no id to say so. `inputs` are those of a flat table."""
        if self._read_as.patient_column or self.columns.reading.patient_ids == PatientIds.none:
            return
        key = "data.columns.patient_id"
        sites = pd.factorize(self._every_stay["site"])[0]
        labels = self._every_stay["label"].to_numpy(float)
        if other_columns(self._table.header, self._used):
            patients.refuse_unnamed_ids(self._unread_start(), sites, labels, key)
        if inputs is not None:
            rows = self._joined[0].rows
            patients.refuse_copied_rows(self._table.origin, inputs, sites[rows], labels[rows], key)

    def _unread_start(self) -> InputTable:
        """The first rows of the columns that have played no part, for checks to look at."""
        return read_first_block(
            self._source, self._table, other_columns(self._table.header, self._used)
        )

    def _add_labels(self, stays: pd.DataFrame) -> None:
        """Add `label`, which is NaN where the outcome is not known, and any follow-up."""
        columns = self.columns
        joined = self._find_column(columns.label, columns.label_key)
        outcomes = Outcomes(joined.table, columns.label, columns.competing)
        if not self._inherited:
            outcomes.refuse_absent(vars(columns.settings))
        stays["label"] = joined.by_stay(outcomes.known_labels())
        if columns.horizon:
            self._add_follow_up(stays, joined.by_stay(outcomes.is_competing()), columns.horizon)
        event = outcomes.event_values()
        self._read_as = replace(self._read_as, label_column=columns.label, event=event)
        self._leave_out_pending(stays)

    def _add_follow_up(self, stays: pd.DataFrame, competes: pd.Series, horizon: float) -> None:
        """Add the follow-up, and make `label` the event by the horizon: unknown with no time."""
        columns = self.columns
        joined = self._find_column(columns.follow_up, "data.columns.follow_up")
        stays[FOLLOW_UP] = joined.by_stay(read_follow_up(joined.table, columns.follow_up))
        unit = follow_up_unit(joined.table, columns.follow_up)
        self._read_as = replace(self._read_as, time_unit=unit)
        stays[ENDING] = stays["label"].mask(competes == 1, Ending.competing)
        is_known = stays[FOLLOW_UP].notna() & stays[ENDING].notna()
        stays["label"] = labels_by(stays, horizon).where(is_known)
        if not self._inherited:
            self._check_follow_up(stays, joined.table, horizon)

    def _check_follow_up(self, stays: pd.DataFrame, table: InputTable, horizon: float) -> None:
        time, ending = stays[FOLLOW_UP].to_numpy(), stays[ENDING].to_numpy()
        is_unknown = stays["label"].isna().to_numpy()
        outcome = np.where(np.isnan(ending), np.nan, ending == Ending.event)
        ledger = Ledger.of(stays["site"], outcome, {"no_label": is_unknown})
        ledger.refuse_loss_by_outcome(table.origin, table.reading.max_dropped)
        if not stays["patient_id"].is_unique:
            unread = self._unread_start()
            refuse_split_follow_up(self._table.origin, stays["patient_id"], time, None, unread)
        if horizon != self.columns.defaults.horizon:  # else it was checked when it was prepared
            known = time[~is_unknown], ending[~is_unknown]
            check_follow_up(table, self.columns.follow_up, *known, horizon)

    def _leave_out_pending(self, stays: pd.DataFrame) -> None:
        """Blank every label of the months whose outcomes are still arriving."""
        blank = stays["label"].isna().to_numpy()
        sites = pd.factorize(stays["site"], use_na_sentinel=False)[0]
        if self.columns.is_named("date"):
            joined, column = self._find("date")
            dates = joined.by_stay(read_dates(joined.table, column)).to_numpy()
            pending = still_arriving(blank, dates, sites)
            stays.loc[pending, "label"] = np.nan
            months = months_of(dates[~blank & ~pending], dates[pending])
            self._read_as = replace(self._read_as, **months)
        elif blank.any() and not self._inherited:
            refuse_undated_pending(
                self._source, self._unread_start(), self._table, blank, sites, "data.columns.date"
            )

    def _add_patients(self, stays: pd.DataFrame) -> None:
        """Replace `patient_id` from the column that is named, or that has a usual name."""
        columns = self.columns
        if columns.is_mapped("patient_id"):
            column: str | None = columns.column("patient_id")
        else:
            usual = (patients.patient_column(joined.table) for joined in self._joined)
            column = next(filter(None, usual), None)
        if column is None:
            return
        joined = self._find_column(column, "data.columns.patient_id")
        ids = joined.by_stay(joined.table.patients(column))
        traits = []
        if not ids.is_unique:
            traits = [name for name in patients.TRAITS if columns.column(name) in self]
        used = list(self._used)  # to look at them is not to make them inputs
        facts = stays[["site"]].assign(**{name: self.static(name)[1] for name in traits})
        self._used = used
        per_site = patients.are_per_site(ids, facts, columns.reading.patient_ids)
        if per_site is None and not self._inherited:
            raise UserError(
                f"{joined.table.origin}, column {column!r}: most of a site's patients have an id "
                "that another site also has. If each site numbers its own, set "
                "patient_ids=per_site. If they are the same people, set patient_ids=shared."
            )
        ids = patients.with_sites(ids, stays["site"]) if per_site else ids
        stays["patient_id"] = _fill_unknown_patients(ids, stays["stay_id"])
        self._read_as = replace(self._read_as, patient_column=column, ids_per_site=bool(per_site))

    def _read_and_join(self, tables: Mapping[str, TableSource]) -> pd.Series:
        """Read every table but the measurements, and return the stays' ids."""
        columns, reading = self.columns, self.columns.reading
        roles = ("stay_id", "site", "patient_id", "admission", "discharge", "date", "hospital_id")
        wanted = [*map(columns.column, roles), SIMULATED]
        wanted += filter(None, [columns.label, columns.follow_up])
        wanted += [w.columns[0] for w in (*columns.static, *columns.attributes)]
        wanted += [*patients.ID_COLUMNS, *map(columns.column, patients.TRAITS)]
        stay_id, hospital_id = columns.column("stay_id"), columns.column("hospital_id")

        # A flat table needs no ids, as nothing refers to its rows.
        is_alone = len(tables) == 1 and not columns.is_mapped("stay_id")
        self._table = read_table(tables["stays"], [] if is_alone else [stay_id], wanted, reading)
        rows = np.arange(len(self._table))
        if stay_id in self._table:
            ids = self._table.unique(stay_id)
        else:
            ids = pd.Series(rows + 1).astype("str").str.zfill(9)
        self._joined = [Joined(self._table, rows)]
        if "outcomes" in tables:
            outcomes = read_table(tables["outcomes"], [stay_id], wanted, reading)
            _refuse_hourly_labels(outcomes, stay_id, columns.column("time"))
            self._join(outcomes, stay_id, ids)
        if "site_table" in tables:
            key = columns.column("site_table_id") if columns.is_mapped("site_table_id") else stay_id
            self._join(read_table(tables["site_table"], [key], wanted, reading), key, ids)
        if "hospital_table" in tables:
            self._hospitals = read_table(tables["hospital_table"], [hospital_id], wanted, reading)
            self._join(self._hospitals, hospital_id, self._text("hospital_id"))
        return ids

    def _join(self, table: InputTable, key: str, ids: pd.Series) -> None:
        rows = pd.Index(table.unique(key)).get_indexer(ids)
        if (rows < 0).all():
            raise UserError(
                f"{table.origin}, column {key!r}: no id matches the stays', such as {ids[0]!r}. "
                "Spell the ids alike in both tables."
            )
        self._joined.append(Joined(table, rows))

    def _text(self, name: str) -> pd.Series:
        joined, column = self._find(name)
        text = joined.table.text(column, allow_missing=True)
        return joined.by_stay(text.fillna("Missing") if joined.table is self._hospitals else text)

    def _find(self, name: str) -> tuple[Joined, str]:
        column = self.columns.column(name)
        return self._find_column(column, f"data.columns.{name}"), column

    def _find_column(self, column: str, key: str) -> Joined:
        """The first table that has `column`, which now counts as used. `key` is for the error."""
        for joined in self._joined:
            if column in joined.table:
                self._used.append(column)
                return joined
        origins = listing(joined.table.origin for joined in self._joined)
        names = listing((name for joined in self._joined for name in joined.table.header), most=30)
        is_site = key == "data.columns.site"
        other = ", or data.site_table to a table of stay_id and site" if is_site else ""
        raise UserError(
            f"{origins}: no column {column!r}. The columns are: {names}. "
            f"Set {key} to the right one{other}."
        )


def _fill_unknown_patients(ids: pd.Series, stay_ids: pd.Series) -> pd.Series:
    """A stay with no patient's id is a patient of its own, even if someone else has its number."""
    return ids.fillna(stay_ids.mask(stay_ids.isin(ids), "stay " + stay_ids))


def _refuse_hourly_labels(outcomes: InputTable, stay_id: str, time: str) -> None:
    if time in outcomes.header and outcomes.text(stay_id).duplicated().any():
        raise UserError(
            f"{outcomes.origin} has a label for each hour of a stay, as YAIB's sepsis, AKI and "
            "length-of-stay tasks do. Only one label for each stay can be studied: use a cohort "
            "such as mortality24, or reduce the labels to whether the event follows your last hour."
        )
