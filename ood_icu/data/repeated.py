"""Scores that are issued again and again: each row's stay and time, and how soon the event came."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import PredictionOptions
from ood_icu.data import patients
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import level_key
from ood_icu.data.parsing.scan import read_table
from ood_icu.data.parsing.times import TimeUnit, holds_dates, read_seconds, read_timestamps
from ood_icu.errors import UserError

HOUR = 3600
#: The column of the events' times, unless `columns.event_at` names another.
EVENT_AT = "event_at"
#: A site with no event at all has not sent its outcomes, if the others' rate would give this many.
DUE_EVENTS = 10


class Repeated(NamedTuple):
    #: For each row: the codes of its `stay` and its `patient`, its time `at` and how far `ahead`
    #: the event is, both in seconds, and its `label`. That is NaN at a site with no outcomes.
    rows: pd.DataFrame
    #: Which rows come too late to warn of the event.
    too_late: NDArray[np.bool_]
    #: By site: all its events, whether or not a row lies in their window.
    events: pd.Series


def read_repeated(
    table: InputTable, sites: pd.Series, patient: str | None, options: PredictionOptions
) -> Repeated:
    """A stay's rows at two sites, such as two wards, are a stay at each."""
    columns, rules = options.columns, options.alarms
    assert columns.stay and columns.scored_at
    site, site_names = pd.factorize(sites, sort=True)
    own, ids = _codes(table, columns.stay)
    table.refuse_blanks(columns.stay, own < 0)
    stay, keys = pd.factorize((site + 1) * len(ids) + own, sort=True)
    stays = pd.DataFrame({"site": keys // len(ids) - 1, "id": ids[keys % len(ids)]})
    stays["site"] = pd.Categorical.from_codes(stays["site"], site_names)
    at, kind = _seconds(table, columns.scored_at)
    table.refuse_blanks(columns.scored_at, np.isnan(at))

    name, event_at = columns.event_at or EVENT_AT, np.full(len(stays), np.nan)
    unscored = pd.Series(dtype=int)
    if options.events:
        event_at, unscored = _from_table(options.events, stays, kind, options)
    elif columns.event_at or name in table:
        event_at = _event_of_each(table, name, stay, len(stays), kind)
    elif columns.label and columns.label in table:
        raise UserError(
            f"{table.origin} has a {columns.label!r}, but repeated scores take their label from "
            "the event's time. Name that with columns.event_at, or give events=FILE."
        )
    ahead = np.nan_to_num(event_at, nan=np.inf)[stay] - at
    counts = pd.Series(~np.isnan(event_at)).groupby(stays["site"]).agg(["sum", "size"])
    rate = (
        counts["sum"].sum() / counts["size"][counts["sum"] > 0].sum()
        if counts["sum"].any()
        else np.inf
    )
    is_silent = np.append((counts["sum"] == 0) & (rate * counts["size"] >= DUE_EVENTS), False)
    label = np.where(is_silent[site], np.float32("nan"), ahead <= rules.window * HOUR)
    too_late = ahead <= rules.lead * HOUR
    if counts["sum"].any() and not (label[~too_late] == 1).any():
        raise UserError(
            f"No row of {table.origin} lies in the {rules.window:g} hours before an event. Check "
            "that both times are in hours from one start, or both are dates, and alarms.window."
        )

    person = _codes(table, patient)[0] if patient else np.full(len(table), -1)
    rows = {"stay": stay, "patient": np.where(person < 0, -1 - stay, person), "at": at}
    events = counts["sum"].rename(index=str).add(unscored, fill_value=0).astype(int)
    frame = pd.DataFrame(rows | {"ahead": ahead, "label": label}, copy=False)
    return Repeated(frame, too_late, events)


def _codes(table: InputTable, name: str) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's place among a column's ids in their order, or -1 for none, and those ids."""
    codes = table.distinct(name)[0]
    firsts = np.empty(codes.max() + 1, np.intp)
    firsts[codes] = np.arange(len(codes))
    places, ids = pd.factorize(table.take(firsts).patients(name), sort=True)
    return places[codes], ids


def _seconds(table: InputTable, name: str) -> tuple[NDArray[np.float64], str]:
    """The times in a column, and their kind in words."""
    if holds_dates(table, name) or table.reading.time_format:
        seconds, has_zone = read_timestamps(table, name)
        return seconds, "dates with a time zone" if has_zone else "dates with no time zone"
    hours = read_seconds(table, name, TimeUnit.hours)
    assert hours is not None
    return hours, "hours"


def _event_of_each(table: InputTable, name: str, stay: NDArray, stays: int, kind: str) -> NDArray:
    """Each stay's time, which any of its rows may give. `kind` is that of the scores' times."""
    seconds, own_kind = _seconds(table, name)
    known = ~np.isnan(seconds) & (stay >= 0)
    if known.any() and own_kind != kind:
        raise UserError(
            f"{table.origin}, column {name!r} holds {own_kind}, and the scores' times are {kind}. "
            "Give both in the same way."
        )
    found = np.full(stays, np.nan)
    found[stay[known]] = seconds[known]
    table.refuse(
        name, known & (found[stay] != seconds), "is not its stay's only event. Keep the first."
    )
    return found


def _from_table(
    path: Path, stays: pd.DataFrame, kind: str, options: PredictionOptions
) -> tuple[NDArray, pd.Series]:
    """Each stay's time of event, and each site's count of events in stays that have no row."""
    columns, name = options.columns, options.columns.event_at or EVENT_AT
    assert columns.stay
    table = read_table(path, [columns.stay, name], [*filter(None, [columns.site])], options)
    theirs, ours = pd.DataFrame({"id": table.text(columns.stay)}), stays[["id"]]
    spelled = {level_key(site): site for site in stays["site"].cat.categories}
    if columns.site and columns.site in table:
        theirs["site"] = table.text(columns.site).map(level_key).map(spelled).astype("str")
        ours = stays.astype({"site": "str"})
    elif patients.are_per_site(stays["id"].astype("str"), stays, None) is not False:
        raise UserError(
            f"The sites of the scores use the same ids for their stays, so {path} must say whose "
            f"each event is. Give it the column {columns.site!r}."
        )
    found, keys = pd.MultiIndex.from_frame(theirs).factorize()
    times = np.append(_event_of_each(table, name, found, len(keys), kind), np.nan)
    places = keys.get_indexer(pd.MultiIndex.from_frame(ours[list(theirs)]))
    if (places < 0).all():
        raise UserError(f"No stay of {path} has a score. Check that both tables use the same ids.")
    absent = np.setdiff1d(np.flatnonzero(~np.isnan(times)), places)
    unscored = theirs.groupby(found).first().loc[absent].get("site", pd.Series(dtype="str"))
    return times[places], unscored.value_counts()
