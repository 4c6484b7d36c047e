"""Scores that are issued again and again: each row's stay and time, and how soon the event came."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import PatientIds, PredictionOptions, TimeUnit
from ood_icu.data.predictions.site_column import site_codes
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.ledger import CONFIRM, HANDFUL, MIN_EXPECTED
from ood_icu.data.reading.names import level_key
from ood_icu.data.reading.outcomes import DIGITS, WORDS
from ood_icu.data.reading.scan import read_table
from ood_icu.data.reading.times import Times, holds_durations, read_times, unit_in_name
from ood_icu.errors import UserError, listing

HOUR = 3600
#: Numbers are taken for hours unasked only if the median stay then lasts this many.
USUAL_HOURS = 4, 30 * 24
#: A patient who is moved changes site no more often than this.
MOST_MOVES = 6
#: From this many stays on, it is no chance that every one has the event.
MANY_STAYS = 50
#: The column of the events' times, unless `columns.event_at` names another.
EVENT_AT = "event_at"
#: Columns that may say whether the event happened, beside a time that every row has.
FLAG_COLUMNS = ("label", "event", "outcome", "status", "confirmed", "occurred", "had_event")
#: One event, or this share of them, may match no stay.
STRAY_SHARE = 0.02


class Repeated(NamedTuple):
    """What a table of repeated scores says, beyond each row's site and score."""

    #: For each row: the codes of its `stay`, of its `visit` (that stay at that site) and of its
    #: `patient`; its time `at` and how far `ahead` the event is, both in seconds; and its `label`,
    #: which is NaN at a site with no outcomes.
    rows: pd.DataFrame
    #: Which rows come too late to warn of the event.
    too_late: NDArray[np.bool_]
    #: The site of each event that matches no stay.
    unmatched: pd.Series
    #: The unit in which numbers were read as times.
    unit: TimeUnit | None

    def unscored_events(self, sites: pd.Series, kept: NDArray[np.bool_]) -> pd.Series:
        """Each site's events with no judged row in their window, counted at a stay's last site."""
        stay = self.rows["stay"].to_numpy()
        is_warned = np.bincount(stay, kept & (self.rows["label"] == 1)) > 0
        unwarned = self.rows[np.isfinite(self.rows["ahead"]) & ~is_warned[stay]]
        last_rows = unwarned.groupby("stay")["at"].idxmax()
        return pd.concat([sites[last_rows], self.unmatched]).astype("str").value_counts()


def read_repeated(
    table: InputTable, sites: pd.Series, patient: str | None, options: PredictionOptions
) -> Repeated:
    """Each row's stay and time, and its label: whether the event follows within the window."""
    columns, rules = options.columns, options.alarms
    assert columns.stay and columns.scored_at
    scored_at = read_times(table, columns.scored_at)
    visit, visits = _visits(table, columns.stay, sites, scored_at.seconds)
    if not (options.time_unit or scored_at.are_dates or holds_durations(table, columns.scored_at)):
        _refuse_other_units(table, visits, options)
    visits["stay"] = _stays(visit, visits, scored_at.seconds, options)
    stay = visits["stay"].to_numpy()[visit]

    event_at, unmatched = _events(table, stay, visits, scored_at, options)
    visits["event_at"] = event_at[visits["stay"]]
    _refuse_invented_events(table.origin, visits, rules.window * HOUR)
    ahead = np.nan_to_num(event_at, nan=np.inf)[stay] - scored_at.seconds
    label = np.where(
        _at_unlabelled_site(visits)[visit], np.float32("nan"), ahead <= rules.window * HOUR
    )
    too_late = ahead <= rules.lead * HOUR
    if visits["event_at"].notna().any() and not (label[~too_late] == 1).any():
        raise UserError(
            f"No row of {table.origin} lies in the {rules.window:g} hours before an event. Check "
            "that both times count from one start in one time_unit, and alarms.window."
        )

    person = _codes(table, patient)[0] if patient else np.full(len(table), -1)
    rows = {"stay": stay, "visit": visit, "patient": np.where(person < 0, -1 - stay, person)}
    rows |= {"at": scored_at.seconds, "ahead": ahead, "label": label}
    unit = None if scored_at.are_dates else options.time_unit or TimeUnit.hours
    return Repeated(pd.DataFrame(rows, copy=False), too_late, unmatched, unit)


def _codes(table: InputTable, name: str) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's index among a column's sorted ids, or -1 for none, and those ids."""
    codes, distinct = table.distinct_known(name)
    ranks, ids = pd.factorize(distinct, sort=True)
    return ranks[codes], ids


def _visits(
    table: InputTable, name: str, sites: pd.Series, at: NDArray
) -> tuple[NDArray[np.intp], pd.DataFrame]:
    """Each row's visit, which is one id at one site; and each visit's times and count of rows."""
    id_code, ids = _codes(table, name)
    table.refuse_blanks(name, id_code < 0)
    groups = pd.Series(at).groupby(site_codes(sites) * len(ids) + id_code)
    visits = groups.agg(["min", "max", "size"]).set_axis(["first", "last", "rows"], axis=1)
    site, id_code = np.divmod(visits.index.to_numpy(), len(ids))
    visits["site"] = pd.Categorical.from_codes(site - 1, dtype=sites.dtype)
    return groups.ngroup().to_numpy(), visits.assign(id=ids[id_code]).reset_index(drop=True)


def _stays(
    visit: NDArray, visits: pd.DataFrame, at: NDArray, options: PredictionOptions
) -> NDArray:
    """Each visit's stay. One id at two sites is one stay if patients are moved between them.

    They are if most such ids' rows follow on from site to site. Where each site numbers its own
    stays, the rows of one id are at the same time or far apart.
    """
    code = pd.factorize(visits["id"])[0]
    is_shared = visits["id"].duplicated(keep=False).to_numpy()
    are_moved = options.patient_ids == PatientIds.shared
    if is_shared.any() and options.patient_ids in (None, PatientIds.none):
        rows = pd.DataFrame({"id": code[visit], "at": at, "visit": visit})[is_shared[visit]]
        rows = rows.sort_values(list(rows))
        steps = rows.diff()
        gaps = steps["at"][(steps["id"] == 0) & (steps["visit"] != 0)].groupby(rows["id"])
        follows_on = (gaps.size() <= MOST_MOVES) & (gaps.max() <= options.alarms.window * HOUR)
        are_moved = bool((follows_on & (gaps.max() > 0)).mean() > 0.5)
    return code if are_moved else np.arange(len(visits))


def _refuse_other_units(
    table: InputTable, visits: pd.DataFrame, options: PredictionOptions
) -> None:
    """Stop if numbers that would be taken for hours do not look like them."""
    names = options.columns.scored_at or "", options.columns.event_at or EVENT_AT
    repeated = visits[visits["rows"] > 1]
    hours = (repeated["last"] - repeated["first"]) / HOUR
    is_odd = len(hours) > HANDFUL and (
        not USUAL_HOURS[0] <= hours.median() <= USUAL_HOURS[1]
        or (hours / (repeated["rows"] - 1)).median() > options.alarms.window
    )
    if is_odd or {*map(unit_in_name, names)} - {None, TimeUnit.hours}:
        raise UserError(
            f"{table.origin}, column {names[0]!r}: its numbers may not be hours, in which the "
            f"median stay would last {hours.median():,.1f}. Name their unit with time_unit, such "
            "as time_unit=minutes or time_unit=hours."
        )


def _events(
    table: InputTable, stay: NDArray, visits: pd.DataFrame, at: Times, options: PredictionOptions
) -> tuple[NDArray[np.float64], pd.Series]:
    """Each stay's time of event, and the site of each event that matches no stay.

    `stay` is that of each row of `table`. A separate table of `events` takes the place of both.
    """
    columns = options.columns
    name = columns.event_at or EVENT_AT
    stay_count = visits["stay"].max() + 1
    unmatched = pd.Series(dtype="str")
    if options.events:
        assert columns.stay
        optional = [*filter(None, [columns.site]), *FLAG_COLUMNS]
        table = read_table(options.events, [columns.stay, name], optional, options)
    elif name not in table:
        if columns.label and columns.label in table:
            raise UserError(
                f"{table.origin} has a {columns.label!r}, but repeated scores take their label "
                "from the event's time. Name that with columns.event_at, or give events=FILE."
            )
        return np.full(stay_count, np.nan), unmatched
    times = read_times(table, name, may_be_unknown=True)
    if options.events:
        stay, unmatched = _match_events(table, ~np.isnan(times.seconds), visits, options)
    return _event_times(table, name, times, stay, stay_count, at), unmatched


def _match_events(
    table: InputTable, has_time: NDArray, visits: pd.DataFrame, options: PredictionOptions
) -> tuple[NDArray, pd.Series]:
    """The stay of each row of a table of events, or -1; and the sites of the unmatched events."""
    site_column = options.columns.site
    assert options.columns.stay
    events = pd.DataFrame({"id": table.patients(options.columns.stay)})
    if site_column and site_column in table:
        spelled = {level_key(site): site for site in visits["site"].dropna().unique()}
        sites = table.text(site_column, allow_missing=True)
        events["site"] = sites.map(level_key, "ignore").map(spelled)
    keys = list(events)
    scored = visits[[*keys, "stay"]].astype(dict.fromkeys(keys, "str")).drop_duplicates()
    matches = events.astype("str").reset_index().merge(scored.dropna(), how="left")
    if matches["index"].duplicated().any():
        raise UserError(
            f"The sites of the scores use the same ids for their stays, so {table.origin} must say "
            f"whose each event is. Give it the column {site_column!r}."
        )
    stay = matches["stay"].fillna(-1).to_numpy(int)
    unmatched = events[has_time & (stay < 0)].drop_duplicates()
    are_strays = len(unmatched) <= max(1, STRAY_SHARE * has_time.sum())
    if (stay < 0).all() or not (are_strays or options.max_dropped == 1):
        raise UserError(
            f"{table.origin}: {len(unmatched):,} of {has_time.sum():,} events match no stay that "
            f"has a score, such as {listing(map(repr, unmatched['id']), 3)}. Spell the ids and the "
            f"sites alike in both tables, leading zeros included. {CONFIRM}"
        )
    return stay, unmatched.reindex(columns=["site"])["site"]


def _event_times(
    table: InputTable, name: str, times: Times, stay: NDArray, stay_count: int, scored_at: Times
) -> NDArray[np.float64]:
    """Each stay's time of event, which any of its rows may give. `stay` is each row's, or -1."""
    known = ~np.isnan(times.seconds) & (stay >= 0)
    if known.any() and times.kind != scored_at.kind:
        raise UserError(
            f"{table.origin}, column {name!r} holds {times.kind}, and the scores' times are "
            f"{scored_at.kind}. Give both in the same way."
        )
    event_at = np.full(stay_count, np.nan)
    event_at[stay[known]] = times.seconds[known]
    differs = known & (np.abs(event_at[stay] - times.seconds) > 1)
    table.refuse(name, differs, "is not its stay's only event. Keep the first.")
    _refuse_denied_events(table, name, stay, known)
    sample = scored_at.seconds[:: len(scored_at.seconds) // 10_000 + 1]
    if scored_at.are_dates and _has_one_time_of_day(event_at) and not _has_one_time_of_day(sample):
        raise UserError(
            f"{table.origin}, column {name!r}: most events have the same time of day, as if only "
            "their day were known. Their warnings cannot be timed, so give their real times."
        )
    return event_at


def _refuse_denied_events(table: InputTable, name: str, stay: NDArray, timed: NDArray) -> None:
    """Stop if a column says "no" in every row of many stays that have a time of event."""
    for column in (column for column in FLAG_COLUMNS if column in table):
        codes, values = table.distinct_names(column)
        flags = values.str.lower().map(WORDS | DIGITS).to_numpy(float)[codes]
        is_denied = pd.Series(flags[timed]).groupby(stay[timed]).max() == 0
        # A label for each hour is 0 throughout for the few events that come long after any row.
        allowed = 0.2 * len(is_denied) if len(is_denied) < timed.sum() else 0
        if is_denied.sum() > max(1, allowed):
            raise UserError(
                f"{table.origin}: column {table.spelled(column)!r} says that {is_denied.sum():,} "
                f"stays had no event, yet {name!r} gives them a time. Leave their times blank."
            )


def _has_one_time_of_day(seconds: NDArray[np.float64]) -> bool:
    times_of_day = pd.Series(seconds % (24 * HOUR)).dropna()
    return len(times_of_day) > HANDFUL and times_of_day.value_counts(normalize=True).iloc[0] > 0.6


def _refuse_invented_events(origin: str, visits: pd.DataFrame, window: float) -> None:
    """Stop where the stays with no event seem to have been given a time all the same."""
    cure = "Leave the time blank where there was no event, or list what stands for that in missing."
    if visits["event_at"].notna().all() and len(visits) >= MANY_STAYS:
        raise UserError(f"{origin}: every stay has a time of event. {cure}")
    # A placeholder is one time for most of a site's stays, which no row of theirs could warn of.
    is_outside = ~visits["event_at"].between(visits["first"], visits["last"] + window, "right")
    alike = visits[is_outside].groupby(["site", "event_at"], observed=True).size()
    for (site, _), count in alike[alike > HANDFUL].items():
        if count > (visits["site"] == site).sum() / 2:
            problem = f"{count:,} stays at {site} have the same time of event"
            raise UserError(f"{origin}: {problem}. {cure}")


def _at_unlabelled_site(visits: pd.DataFrame) -> NDArray[np.bool_]:
    """For each visit: whether its site has no event, where the others' rate would give it many."""
    site = site_codes(visits["site"])
    has_event = visits["event_at"].notna().to_numpy() & (site > 0)
    events, stays = np.bincount(site, has_event)[site], np.bincount(site)[site]
    rate = has_event[events > 0].mean() if has_event.any() else np.inf
    return (site > 0) & (events == 0) & (rate * stays >= MIN_EXPECTED)
