"""Reading any model's predictions, step by step, from files or a DataFrame."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.config import Columns, PredictionOptions, Scale
from ood_icu.config.keys import as_list
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.predictions.repeated import EVENT_AT, FLAG_COLUMNS, Repeated, read_repeated
from ood_icu.data.predictions.site_column import (
    NOT_SITES,
    STAY_COLUMNS,
    joined_sites,
    no_column,
    read_sites,
)
from ood_icu.data.reading import patients
from ood_icu.data.reading.follow_up import (
    EARLY_ENDINGS,
    ENDING,
    FOLLOW_UP,
    HORIZON,
    WEIGHT,
    Ending,
    follow_up_unit,
    read_follow_up,
    refuse_split_follow_up,
    saved_weights,
    weighed,
)
from ood_icu.data.reading.formats import Frame
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.ledger import Ledger, refuse_dropping_most
from ood_icu.data.reading.names import column_key, other_columns
from ood_icu.data.reading.outcomes import (
    Outcomes,
    as_decimals,
    is_simulated,
    read_log_odds,
    read_scores,
    scale_read,
)
from ood_icu.data.reading.pending import refuse_undated_pending, still_arriving
from ood_icu.data.reading.record import InputRecord, months_of
from ood_icu.data.reading.scan import TableSource, read_start, read_table
from ood_icu.data.reading.times import read_dates
from ood_icu.errors import UserError
from ood_icu.stats.stays import are_probabilities
from ood_icu.store.folder import SIMULATED

#: What meds-evaluation calls the columns.
MEDS_NAMES = {"label": "boolean_value", "score": "predicted_boolean_probability"}
#: The parts that a column plays only if the user names it.
NAMED_ROLES = ("patient", "time", "stay", "scored_at", "weight", "follow_up")
#: A file of `loho` holds each stay once for each fold, and the error of that fold's calibration.
FOLD_NAMES, FOLD_NUMBERS = ("fold", "part", "environment"), ("level_error", "slope_error")
#: A column with more values than this is not taken for an outcome under another name.
MOST_OUTCOMES = 5


def read_predictions(
    given: Path | pd.DataFrame,
    options: PredictionOptions,
    by: Sequence[str] = (),
    within: str | None = None,
) -> Predictions:
    """From a DataFrame, a file, or a folder of Parquet files.

    `by` names further columns, and `within` that of the regions.
    """
    source = given if isinstance(given, Path) else Frame(given, "The DataFrame")
    every, kept = _Reader(source, options, by, within).read()
    pa.default_memory_pool().release_unused()  # the table's, which is as large again
    return every if kept.all() else every.take(kept)


class _Reader:
    """One table's columns, and what the steps so far have made of its rows."""

    def __init__(
        self, source: TableSource, options: PredictionOptions, by: Sequence[str], within: str | None
    ) -> None:
        self.source, self.options, self.columns = source, options, options.columns
        self.by, self.within = by, within
        columns = options.columns
        _refuse_two_roles(columns)
        self.table = table = _read_columns(source, columns, options, [*by, *as_list(within)])
        self.scores = [_own_or_meds_name(table, name) for name in columns.scores]
        if absent := [name for name in self.scores if name not in table]:
            raise UserError(no_column(table, "score", absent[0]))
        label = _own_or_meds_name(table, columns.label or "")
        self.label = label if label in table and not columns.stay else None
        self.patient = columns.patient or patients.patient_column(table)
        self.event_at = (columns.event_at or EVENT_AT) if columns.stay else None
        self.folds = _folds(table)
        is_weighed = columns.weight or columns.follow_up or options.prevalence or columns.stay
        self.saved = None if is_weighed else saved_weights(table)

        self.stays = pd.DataFrame(index=range(len(table)))
        self.repeated: Repeated | None = None
        self.event: tuple[str, ...] = ("at the time",)
        self.record = InputRecord(rows=len(table), unread=self._unread_columns())

    def read(self) -> tuple[Predictions, NDArray[np.bool_]]:
        """The predictions with every row still in them, and a mask of those that can be judged."""
        self._read_sites_and_scores()
        outcome = self._read_outcomes()
        is_unlabelled = self._at_unlabelled_sites()
        self._read_dates(is_unlabelled)

        faults = self._faults()
        ledger = Ledger.of(self.stays["site"], outcome, faults)
        is_scored = (
            self.stays["site"].notna().to_numpy() & ~faults["trained_on"] & ~faults["no_score"]
        )
        kept = is_scored & ~faults["no_label"] & ~faults["too_late"]
        is_unlabelled &= is_scored
        self._check_losses(ledger, kept | is_unlabelled, faults["trained_on"], is_unlabelled)
        self._read_patients(kept, is_unlabelled)

        as_written = self.stays
        self.stays, is_short = weighed(self.table, as_written, kept, self.options)
        if is_short.any():  # at a site that follows too few, only the scores can be described
            kept, is_unlabelled = kept & ~is_short, is_unlabelled | is_short
            ledger = ledger.leaving_out(as_written[is_short], "no_label")
        if not self.repeated:
            self._check_outcomes(ledger, kept)
        return self._predictions(ledger, kept, is_unlabelled), kept

    def _read_sites_and_scores(self) -> None:
        table, site_table = self.table, self.options.site_table
        if site_table:
            sites = joined_sites(table, site_table, self.columns)
        else:
            only_site = self.source.stem if isinstance(self.source, Path) else "site"
            sites = read_sites(table, self.columns.site, lambda: self._others, only_site)
        self.stays["site"] = sites
        self.stays["label"] = np.nan
        self.stays["score"] = read_scores(table, self.scores[0], sites)
        if (log_odds := read_log_odds(table, self.scores[0])) is not None:
            self.stays["log_odds"] = log_odds

    def _read_outcomes(self) -> NDArray[np.float64]:
        """Add each row's `label`, and give its outcome as written, even where it has no time."""
        table, options, stays = self.table, self.options, self.stays
        if self.columns.stay:
            self.repeated = read_repeated(table, stays["site"], self.patient, options)
            self.stays = stays.assign(**self.repeated.rows)
            return self.stays["label"].to_numpy()
        if not self.label:
            _refuse_unnamed_label(table, self.columns, self._others)
            return stays["label"].to_numpy()
        outcomes = Outcomes(table, self.label, options.competing)
        outcomes.refuse_absent(vars(options))
        outcome, self.event = outcomes.labels(), outcomes.event_values()
        if self.columns.follow_up:  # with no time, the outcome by the horizon is not known
            stays[FOLLOW_UP] = read_follow_up(table, self.columns.follow_up)
            stays[ENDING] = np.where(outcomes.is_competing(), Ending.competing, outcome)
            stays["label"] = np.where(stays[FOLLOW_UP].isna(), np.nan, outcome)
            return outcome
        if self.saved:  # as `loho`, `train` and `predict` write them, with no label if censored
            weight = self.saved.weight
            outcome = np.select([weight == 0, np.isnan(weight)], [0, np.nan], outcome)
            stays["weight"], stays["sampling"], stays["lost"] = weight, 1.0, weight == 0
        stays["label"] = outcome
        return outcome

    def _at_unlabelled_sites(self) -> NDArray[np.bool_]:
        """A site with no outcome at all is described by its scores, and its rows are not lost."""
        known = np.bincount(self._site_codes, self.stays["label"].notna())
        return known[self._site_codes] == 0

    def _read_dates(self, is_unlabelled: NDArray[np.bool_]) -> None:
        """Add any `time`, and blank the labels of the months whose outcomes are still arriving."""
        blank = self.stays["label"].isna().to_numpy()
        is_late, sites = blank & ~is_unlabelled, self._site_codes
        if self.columns.time:
            self.stays["time"] = dates = read_dates(self.table, self.columns.time)
            pending = still_arriving(is_late, dates, sites)
            self.stays["label"] = self.stays["label"].mask(pending)
            months = months_of(dates[~blank & ~pending], dates[pending])
            self.record = replace(self.record, **months)
        elif is_late.any() and self._others:
            refuse_undated_pending(
                self.source, self._others, self.table, is_late, sites, "columns.time"
            )

    def _faults(self) -> dict[str, NDArray[np.bool_]]:
        """For each of the ledger's reasons, the rows that it applies to."""
        table, none = self.table, np.zeros(len(self.table), bool)
        trained_on = Outcomes(table, "trained_on").flags() == 1 if "trained_on" in table else none
        return {
            "trained_on": trained_on,
            "no_score": self.stays["score"].isna().to_numpy(),
            "no_label": self.stays["label"].isna().to_numpy(),
            "too_late": self.repeated.too_late if self.repeated else none,
        }

    def _check_losses(
        self, ledger: Ledger, is_used: NDArray, is_trained_on: NDArray, is_unlabelled: NDArray
    ) -> None:
        origin, limit, total = self.table.origin, self.options.max_dropped, ledger.rows.sum()
        if len(ledger.sites) and not is_used.any():
            raise UserError(
                f"{origin} has no row to judge: {total['no_score']:,} have no score, "
                f"{total['no_label']:,} have no label, and {total['trained_on']:,} trained the "
                "model. Give other stays, or check columns, event and non_event."
            )
        ledger.refuse_loss_by_outcome(origin, limit)
        unknown = total["no_label"] - is_unlabelled.sum()
        lost = {
            "have no site (check columns.site)": ledger.no_site,
            "have no score (check columns.score and missing)": total["no_score"],
            "have no known outcome (check event and non_event)": unknown,
        }
        refuse_dropping_most(origin, len(is_used) - total["trained_on"], lost, limit)
        if self.repeated:
            stay = self.stays["stay"].to_numpy()
            stays, used = (
                int((np.bincount(stay[rows]) > 0).sum()) for rows in (~is_trained_on, is_used)
            )
            why = "have no scored row before their event (check the times, and missing)"
            refuse_dropping_most(origin, stays, {why: stays - used}, limit, "stays")

    def _check_outcomes(self, ledger: Ledger, kept: NDArray) -> None:
        """This comes after the horizon, by which the labels may have changed."""
        label, score = (self.stays[name].to_numpy()[kept] for name in ("label", "score"))
        risk = score if are_probabilities(score) and self.options.scale != Scale.points else None
        site = self._site_codes[kept] - 1
        ledger.refuse_one_outcome(self.table.origin, site, label, risk, self.options.max_dropped)

    def _read_patients(self, kept: NDArray, is_unlabelled: NDArray) -> None:
        """Add a `patient` if any has several rows, and refuse rows that pass for more patients."""
        self.stays = stays = self.stays.assign(**self.folds)
        if self.repeated:
            return
        table = self.table
        _refuse_repeated_stays(table, stays, kept | is_unlabelled, self.columns)
        per_site = _add_patients(stays, table, self.patient) if self.patient else False
        self.record = replace(self.record, ids_per_site=per_site)
        if "patient" in stays and FOLLOW_UP in stays:
            time, score = stays[FOLLOW_UP].to_numpy(), stays["score"].to_numpy()
            refuse_split_follow_up(table.origin, stays["patient"], time, score, self._others)
        # Ids that never repeat may be row numbers, as `predict` gives a table that has none.
        is_said = self.columns.patient or self.options.patient_ids
        if not kept.any() or is_said or self.folds or per_site or "patient" in stays:
            return
        sites, key = self._site_codes, "columns.patient"
        labels = stays["label"].where(kept).to_numpy()
        if self._others:
            patients.refuse_unnamed_ids(self._others, sites, labels, key)
        scores = stays[["score"]][kept]
        patients.refuse_copied_rows(table.origin, scores, sites[kept], labels[kept], key)

    def _predictions(self, ledger: Ledger, kept: NDArray, is_unlabelled: NDArray) -> Predictions:
        table, sites = self.table, self.stays["site"]
        rivals = {name: read_scores(table, name, sites, is_rival=True) for name in self.scores[1:]}
        groups = {name: _groups(table, name) for name in self.by}
        groups |= {name: table.names(name).astype("str") for name in as_list(self.within)}
        stays = self.stays.drop(columns=[FOLLOW_UP, ENDING], errors="ignore")
        stays["label"] = stays["label"].where(kept, 0).astype(np.int8)
        every = Predictions(stays, *(pd.DataFrame(part, stays.index) for part in (rivals, groups)))
        return replace(
            every,
            ledger=ledger,
            unjudged_patients=self._unjudged_patients(kept),
            record=self._record(ledger, kept),
            horizon=self.saved.horizon if self.saved else self.options.horizon,
            unlabelled=every.unweighted().take(is_unlabelled) if is_unlabelled.any() else None,
            unscored_events=self.repeated.unscored_events(sites, kept) if self.repeated else None,
            simulated=is_simulated(table),
        )

    def _unjudged_patients(self, kept: NDArray) -> pd.Series | None:
        if "patient" not in self.stays:
            return None
        is_unjudged = np.bincount(self._site_codes, kept)[self._site_codes] == 0
        return self.stays[is_unjudged].groupby("site", observed=False)["patient"].nunique()

    def _record(self, ledger: Ledger, kept: NDArray) -> InputRecord:
        table, options, columns, stays = self.table, self.options, self.columns, self.stays
        has_sites = options.site_table or (columns.site or "") in table
        endings = {name: int(stays[name][kept].sum()) for name in EARLY_ENDINGS if name in stays}
        time_unit = columns.follow_up and follow_up_unit(self.table, columns.follow_up)
        return replace(
            self.record,
            stays=stays["stay"][kept].nunique() if self.repeated else int(kept.sum()),
            patients=stays["patient"][kept].nunique() if "patient" in stays else int(kept.sum()),
            sites=len(ledger.sites),
            no_site=ledger.no_site,
            site_column=columns.site if has_sites else None,
            patient_column=self.patient or columns.stay,
            label_column=options.events.name if options.events else self.label or self.event_at,
            score_column=self.scores[0],
            event=self.event if kept.any() else (),
            scale=scale_read(table, self.scores[0], stays["score"].to_numpy()),
            time_unit=self.repeated.unit if self.repeated else time_unit,
            lost=endings.get("lost"),
            competing=endings.get("competing"),
        )

    def _unread_columns(self) -> tuple[str, ...]:
        columns = self.columns
        used = [self.label, *self.scores, *self.by, self.within, self.patient, *self.folds]
        used += [columns.site, "trained_on", *STAY_COLUMNS]
        used += [getattr(columns, role) for role in NAMED_ROLES]
        if not self.options.events:
            used.append(self.event_at)
        if self.saved:
            used += [WEIGHT, HORIZON]
        if is_simulated(self.table):
            used.append(SIMULATED)
        return other_columns(self.table.header, [*filter(None, used)])

    @cached_property
    def _others(self) -> InputTable | None:
        """The first rows of the unread columns, which may be the ones that the user meant."""
        unread = self.record.unread
        return read_start(self.source, self.table, unread) if unread else None

    @cached_property
    def _site_codes(self) -> NDArray[np.intp]:
        """Counted from 1, with 0 for a row that has no site."""
        return self.stays["site"].cat.codes.to_numpy(np.intp) + 1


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
    required += [*filter(None, (getattr(columns, role) for role in NAMED_ROLES)), *by]
    required += as_list(None if reading.events else columns.event_at)
    optional = [*named, *MEDS_NAMES.values(), *filter(None, [columns.site]), "trained_on"]
    optional += [*patients.ID_COLUMNS, *STAY_COLUMNS, *FOLD_NAMES, *FOLD_NUMBERS, "prediction_time"]
    optional += [WEIGHT, HORIZON, SIMULATED]
    if columns.stay:
        optional += [EVENT_AT, *FLAG_COLUMNS]
    return read_table(source, required, optional, reading)


def _own_or_meds_name(table: InputTable, name: str) -> str:
    in_meds = MEDS_NAMES.get(name, name)
    return in_meds if name not in table and in_meds in table else name


def _refuse_unnamed_label(table: InputTable, columns: Columns, others: InputTable | None) -> None:
    """A table with no `label` has no outcomes yet, unless an unread column may hold them."""
    if columns.label and others:
        names = (name for name in others.columns if name not in NOT_SITES)
        if any(len(set(others.distinct(name)[1]) - {""}) <= MOST_OUTCOMES for name in names):
            cure = "If there are no outcomes yet, set columns.label=null."
            raise UserError(f"{no_column(table, 'label', columns.label)} {cure}")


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
        ids = patients.with_sites(ids, stays["site"].astype("str"))
    if not per_site or ids.dropna().duplicated().any():
        # A row with no id is a patient of its own. A real id is trimmed, so has no first space.
        stays["patient"] = ids.fillna(" row " + ids.index[ids.isna()].to_series().astype("str"))
    return per_site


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
