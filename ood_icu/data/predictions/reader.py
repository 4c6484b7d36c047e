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
from ood_icu.data.predictions import site_column
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.predictions.repeated import EVENT_AT, FLAG_COLUMNS, Repeated, read_repeated
from ood_icu.data.predictions.site_column import NOT_SITES, STAY_COLUMNS, no_column
from ood_icu.data.reading import follow_up, outcomes, patients
from ood_icu.data.reading.follow_up import ENDING, FOLLOW_UP, HORIZON, WEIGHT, Ending
from ood_icu.data.reading.formats import Frame
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.ledger import InputRecord, Ledger, months_of, refuse_dropping_most
from ood_icu.data.reading.names import column_key, other_columns
from ood_icu.data.reading.outcomes import (
    Outcomes,
    is_simulated,
    read_scores,
    refuse_undated_pending,
    still_arriving,
)
from ood_icu.data.reading.scan import TableSource, read_first_block, read_table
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
    predictions: Path | pd.DataFrame,
    options: PredictionOptions,
    by: Sequence[str] = (),
    within: str | None = None,
) -> Predictions:
    """The checked predictions of a DataFrame, a file, or a folder of Parquet files.

    `by` names the columns of subgroups, and `within` that of the regions.
    """
    source = predictions if isinstance(predictions, Path) else Frame(predictions, "The DataFrame")
    every_row, kept = _Reader(source, options, by, within).read()
    pa.default_memory_pool().release_unused()  # the table's, which is as large again
    return every_row if kept.all() else every_row.take(kept)


class _Reader:
    """The steps of reading one table. Each adds columns to `stays`, or refuses the table."""

    def __init__(
        self, source: TableSource, options: PredictionOptions, by: Sequence[str], within: str | None
    ) -> None:
        self.source, self.options, self.by, self.within = source, options, by, within
        self.columns = columns = options.columns
        _refuse_two_roles(columns)
        self.table = table = _read_columns(source, options, [*by, *as_list(within)])
        self.scores = [_name_or_meds_name(table, name) for name in columns.scores]
        for name in self.scores:
            if name not in table:
                raise UserError(no_column(table, "score", name))
        label = _name_or_meds_name(table, columns.label or "")
        self.label = label if label in table and not columns.stay else None
        self.patient = columns.patient or patients.patient_column(table)
        self.event_at = (columns.event_at or EVENT_AT) if columns.stay else None
        self.folds = _folds(table)
        has_design = columns.weight or columns.follow_up or options.prevalence or columns.stay
        self.saved = None if has_design else follow_up.saved_weights(table)
        self.record = InputRecord(len(table), event=("at the time",), unread=self._unread_columns())
        self.repeated: Repeated | None = None
        self.stays: pd.DataFrame

    def read(self) -> tuple[Predictions, NDArray[np.bool_]]:
        """The predictions with every row still in them, and a mask of those that can be judged."""
        self._read_sites_and_scores()
        outcome = self._read_outcomes()
        # A site with no outcome at all is described by its scores, and its rows are not lost.
        is_unlabelled = self._at_sites_without(self.stays["label"].notna().to_numpy())
        self._read_dates(is_unlabelled)

        faults = self._faults()
        ledger = Ledger.of(self.stays["site"], outcome, faults)
        is_scored = (self._site_codes > 0) & ~faults["trained_on"] & ~faults["no_score"]
        kept = is_scored & ~faults["no_label"] & ~faults["too_late"]
        is_unlabelled &= is_scored
        self._check_losses(ledger, kept | is_unlabelled, faults["trained_on"], is_unlabelled)
        self.stays = self.stays.assign(**self.folds)
        if not self.repeated:
            _refuse_repeated_stays(self.table, self.stays, kept | is_unlabelled, self.columns)
            self._read_patients(kept)

        before_horizon = self.stays
        is_short = self._read_weights(kept)
        if is_short.any():  # at a site that follows too few, only the scores can be described
            kept &= ~is_short
            is_unlabelled |= is_short
            ledger = ledger.leaving_out(before_horizon[is_short], "no_label")
        if not self.repeated:
            self._check_outcomes(ledger, kept)
        return self._predictions(ledger, kept, is_unlabelled), kept

    def _read_sites_and_scores(self) -> None:
        table = self.table
        if self.options.site_table:
            sites = site_column.joined_sites(table, self.options.site_table, self.columns)
        else:
            only_site = self.source.stem if isinstance(self.source, Path) else "site"
            sites = site_column.read_sites(
                table, self.columns.site, lambda: self._unread, only_site
            )
        score = read_scores(table, self.scores[0], sites)
        self.stays = pd.DataFrame({"site": sites, "label": np.nan, "score": score})
        log_odds = outcomes.read_log_odds(table, self.scores[0])
        if log_odds is not None:
            self.stays["log_odds"] = log_odds

    def _read_outcomes(self) -> NDArray[np.float64]:
        """Add each row's `label`, and return its outcome as written, even where it has no time."""
        table, stays = self.table, self.stays
        if self.columns.stay:
            self.repeated = read_repeated(table, stays["site"], self.patient, self.options)
            self.stays = stays.assign(**self.repeated.rows)
            return self.stays["label"].to_numpy()
        if not self.label:
            _refuse_unnamed_label(table, self.columns, self._unread)
            return stays["label"].to_numpy()
        column = Outcomes(table, self.label, self.options.competing)
        column.refuse_absent(vars(self.options))
        outcome = column.labels()
        self.record = replace(self.record, event=column.event_values())
        if self.columns.follow_up:  # with no time, the outcome by the horizon is not known
            stays[FOLLOW_UP] = follow_up.read_follow_up(table, self.columns.follow_up)
            stays[ENDING] = np.where(column.is_competing(), Ending.competing, outcome)
            stays["label"] = np.where(stays[FOLLOW_UP].isna(), np.nan, outcome)
            return outcome
        if self.saved:  # as `loho`, `train` and `predict` write them, with no label if censored
            weight = self.saved.weight
            outcome = np.select([weight == 0, np.isnan(weight)], [0, np.nan], outcome)
            self.stays = stays.assign(weight=weight, sampling=1.0, lost=weight == 0)
        self.stays["label"] = outcome
        return outcome

    def _read_dates(self, is_unlabelled: NDArray[np.bool_]) -> None:
        """Add any `time`, and blank the labels of the months whose outcomes are still arriving."""
        blank = self.stays["label"].isna().to_numpy()
        is_late = blank & ~is_unlabelled
        if self.columns.time:
            self.stays["time"] = dates = read_dates(self.table, self.columns.time)
            pending = still_arriving(is_late, dates, self._site_codes)
            self.stays["label"] = self.stays["label"].mask(pending)
            self.record = replace(
                self.record, **months_of(dates[~blank & ~pending], dates[pending])
            )
        elif is_late.any() and self._unread:
            refuse_undated_pending(
                self.source, self._unread, self.table, is_late, self._site_codes, "columns.time"
            )

    def _faults(self) -> dict[str, NDArray[np.bool_]]:
        """For each of the ledger's reasons, a mask of the rows that it applies to."""
        table = self.table
        none = np.zeros(len(table), bool)
        trained_on = Outcomes(table, "trained_on").flags() == 1 if "trained_on" in table else none
        return {
            "trained_on": trained_on,
            "no_score": np.isnan(self.stays["score"].to_numpy()),
            "no_label": np.isnan(self.stays["label"].to_numpy()),
            "too_late": self.repeated.too_late if self.repeated else none,
        }

    def _check_losses(
        self, ledger: Ledger, is_used: NDArray, is_trained_on: NDArray, is_unlabelled: NDArray
    ) -> None:
        """Stop if no row is left, if most are lost, or if the loss depends on the outcome."""
        origin, limit = self.table.origin, self.options.max_dropped
        total = ledger.rows.sum()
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
            stays = int(np.count_nonzero(np.bincount(stay[~is_trained_on])))
            used = np.count_nonzero(np.bincount(stay[is_used]))
            reason = "have no scored row before their event (check the times, and missing)"
            refuse_dropping_most(origin, stays, {reason: stays - int(used)}, limit, "stays")

    def _read_patients(self, kept: NDArray) -> None:
        """Add a `patient` if any has several rows, and refuse rows that pass for more patients."""
        table, stays = self.table, self.stays
        per_site = _add_patients(stays, table, self.patient) if self.patient else False
        self.record = replace(self.record, ids_per_site=per_site)
        if "patient" in stays and FOLLOW_UP in stays:
            time, score = stays[FOLLOW_UP].to_numpy(), stays["score"].to_numpy()
            follow_up.refuse_split_follow_up(
                table.origin, stays["patient"], time, score, self._unread
            )
        # Ids that never repeat may be row numbers, as `predict` gives a table that has none.
        is_settled = self.columns.patient or self.options.patient_ids or self.folds or per_site
        if is_settled or "patient" in stays or not kept.any():
            return
        sites, key = self._site_codes, "columns.patient"
        labels = np.where(kept, stays["label"], np.nan)
        if self._unread:
            patients.refuse_unnamed_ids(self._unread, sites, labels, key)
        scores = pd.DataFrame({"score": stays["score"].to_numpy()[kept]})
        patients.refuse_copied_rows(table.origin, scores, sites[kept], labels[kept], key)

    def _read_weights(self, kept: NDArray) -> NDArray[np.bool_]:
        """Add any `weight`, and return the rows of the sites that follow too few to the horizon."""
        weight = follow_up.case_weights(self.table, self.stays, kept, self.options)
        if weight is not None:
            self.stays = self.stays.assign(weight=weight)
        is_short = np.zeros(len(kept), bool)
        horizon = self.options.horizon
        if self.columns.follow_up and horizon and kept.any():
            judged = self.stays[kept]
            time, ending = judged[FOLLOW_UP].to_numpy(), judged[ENDING].to_numpy()
            follow_up.check_follow_up(self.table, self.columns.follow_up, time, ending, horizon)
            at_horizon, is_short[kept] = follow_up.censored_at(judged, horizon)
            self.stays = self.stays.assign(**at_horizon)
        return is_short

    def _check_outcomes(self, ledger: Ledger, kept: NDArray) -> None:
        """Stop if an outcome is absent. It follows the horizon, which may change the labels."""
        label, score = (self.stays[name].to_numpy()[kept] for name in ("label", "score"))
        risk = score if are_probabilities(score) and self.options.scale != Scale.points else None
        site = self._site_codes[kept] - 1
        ledger.refuse_one_outcome(self.table.origin, site, label, risk, self.options.max_dropped)

    def _predictions(self, ledger: Ledger, kept: NDArray, is_unlabelled: NDArray) -> Predictions:
        table, sites = self.table, self.stays["site"]
        rivals = {name: read_scores(table, name, sites, is_rival=True) for name in self.scores[1:]}
        groups = {name: _groups(table, name) for name in self.by}
        if self.within:
            groups[self.within] = table.names(self.within).astype("str")
        stays = self.stays.drop(columns=[FOLLOW_UP, ENDING], errors="ignore")
        stays["label"] = np.where(kept, stays["label"], 0).astype(np.int8)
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
        unjudged = self.stays[self._at_sites_without(kept)]
        return unjudged.groupby("site", observed=False)["patient"].nunique()

    def _record(self, ledger: Ledger, kept: NDArray) -> InputRecord:
        table, options, columns, stays = self.table, self.options, self.columns, self.stays
        has_sites = options.site_table or (columns.site or "") in table
        time_unit = columns.follow_up and follow_up.follow_up_unit(table, columns.follow_up)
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
            event=self.record.event if kept.any() else (),
            scale=outcomes.scale_read(table, self.scores[0], stays["score"].to_numpy()),
            time_unit=self.repeated.unit if self.repeated else time_unit,
            lost=int(stays["lost"][kept].sum()) if "lost" in stays else None,
            competing=int(stays["competing"][kept].sum()) if "competing" in stays else None,
        )

    def _unread_columns(self) -> tuple[str, ...]:
        used = [self.label, *self.scores, *self.by, self.within, self.patient, *self.folds]
        used += [self.columns.site, "trained_on", *STAY_COLUMNS, *_named_columns(self.columns)]
        if not self.options.events:
            used.append(self.event_at)
        if self.saved:
            used += [WEIGHT, HORIZON]
        if is_simulated(self.table):
            used.append(SIMULATED)
        return other_columns(self.table.header, filter(None, used))

    def _at_sites_without(self, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A mask of all rows of the sites that have none of these `rows`."""
        return np.bincount(self._site_codes, rows)[self._site_codes] == 0

    @cached_property
    def _unread(self) -> InputTable | None:
        """The first rows of the unread columns, which may be the ones that the user meant."""
        names = self.record.unread
        return read_first_block(self.source, self.table, names) if names else None

    @cached_property
    def _site_codes(self) -> NDArray[np.intp]:
        return site_column.site_codes(self.stays["site"])


def _refuse_two_roles(columns: Columns) -> None:
    """Stop if two keys name one column. Only a stay may be its patient, and a time its date."""
    roles: dict[str, str] = {}
    for role, names in vars(columns).items():
        if (role, names) in (("stay", columns.patient), ("scored_at", columns.time)):
            continue
        for name in as_list(names):
            key = column_key(str(name))
            if key in roles:
                raise UserError(
                    f"columns.{roles[key]} and columns.{role} both name {name!r}. "
                    "Give each its own."
                )
            roles[key] = role


def _named_columns(columns: Columns) -> list[str]:
    return list(filter(None, (getattr(columns, role) for role in NAMED_ROLES)))


def _read_columns(source: TableSource, options: PredictionOptions, by: Sequence[str]) -> InputTable:
    """A table of the columns that the keys name, and of those whose usual names have a meaning."""
    columns = options.columns
    scores_and_label = [*columns.scores, *as_list(columns.label)]
    required = [name for name in scores_and_label if name not in MEDS_NAMES]
    required += [*_named_columns(columns), *by]
    if columns.event_at and not options.events:
        required.append(columns.event_at)
    optional = [*scores_and_label, *MEDS_NAMES.values(), *filter(None, [columns.site])]
    optional += [*patients.ID_COLUMNS, *STAY_COLUMNS, *FOLD_NAMES, *FOLD_NUMBERS]
    optional += ["trained_on", "prediction_time", WEIGHT, HORIZON, SIMULATED]
    if columns.stay:
        optional += [EVENT_AT, *FLAG_COLUMNS]
    return read_table(source, required, optional, options)


def _name_or_meds_name(table: InputTable, name: str) -> str:
    in_meds = MEDS_NAMES.get(name, name)
    return in_meds if name not in table and in_meds in table else name


def _refuse_unnamed_label(table: InputTable, columns: Columns, unread: InputTable | None) -> None:
    """Stop if an `unread` column may hold the outcomes. If none does, there are none yet."""
    if columns.label and unread:
        names = (name for name in unread.columns if name not in NOT_SITES)
        if any(len(set(unread.distinct(name)[1]) - {""}) <= MOST_OUTCOMES for name in names):
            cure = "If there are no outcomes yet, set columns.label=null."
            raise UserError(f"{no_column(table, 'label', columns.label)} {cure}")


def _folds(table: InputTable) -> dict[str, pd.Series | np.ndarray]:
    """The further columns of a file of `loho`. Other files may have the same names by chance."""
    if not all(name in table for name in FOLD_NAMES):
        return {}
    folds, parts, environments = (set(table.distinct(name)[1]) for name in FOLD_NAMES)
    if not (folds <= environments and "test" in parts and parts <= {"train", "val", "test"}):
        return {}
    errors = {
        name: table.numbers(name, allow_missing=True) for name in FOLD_NUMBERS if name in table
    }
    return {name: table.text(name) for name in FOLD_NAMES} | errors


def _add_patients(stays: pd.DataFrame, table: InputTable, name: str) -> bool:
    """Give `stays` a `patient` if any has several rows, and return whether the ids are per site.

    In doubt they are shared, which counts fewer patients and changes no site's own figures.
    """
    if table.holds_unique_integers(name):
        return False
    ids = table.patients(name)
    if ids.dropna().is_unique:
        return False
    setting = table.reading.patient_ids
    per_site = "fold" not in stays and bool(patients.are_per_site(ids, stays, setting))
    if per_site:
        ids = patients.with_sites(ids, stays["site"].astype("str"))
    if not (per_site and ids.dropna().is_unique):
        # A row with no id is a patient of its own. A real id is trimmed, so has no first space.
        stays["patient"] = ids.fillna(" row " + ids.index[ids.isna()].to_series().astype("str"))
    return per_site


def _groups(table: InputTable, name: str) -> pd.Series:
    """A column of subgroups: numbers if every value is one, and else its levels."""
    if column_key(name) in table.value_labels:  # a code never stands in for its label
        return table.levels(name)
    if not pa.types.is_floating(table.column(name).type):  # as text, each would be a level
        levels = table.levels(name)
        if not levels.dropna().drop_duplicates().str.fullmatch(r"[<>=\s]*[-+0-9.,eE]+%?").all():
            return levels
    numbers = table.readings(name)
    if numbers.unreadable.any():
        return table.levels(name)
    return pd.Series(outcomes.as_decimals(numbers.values))


def _refuse_repeated_stays(
    table: InputTable, stays: pd.DataFrame, is_used: NDArray, columns: Columns
) -> None:
    """Stop if a stay has two rows at one site, which would make every interval too narrow."""
    name = next((name for name in STAY_COLUMNS if name in table), None)
    if not name or name == column_key(columns.patient or "") or table.holds_unique_integers(name):
        return
    table = table.take(is_used)
    keys = stays.filter(["site", "fold"])[is_used].reset_index(drop=True)
    keys["id"] = table.patients(name)
    table.refuse(
        name,
        (keys.duplicated() & keys["id"].notna()).to_numpy(),
        "is a repeated stay, as a join can leave. Keep one row for each stay. For hourly scores, "
        f"set columns.stay={name}; for several with one label, columns.patient={name}.",
    )
