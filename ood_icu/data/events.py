"""The time of each stay's event, for repeated scores: from their own table, or from another."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import PredictionOptions
from ood_icu.data.ledger import CONFIRM, HANDFUL
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import level_key
from ood_icu.data.parsing.outcomes import WORDS
from ood_icu.data.parsing.scan import read_table
from ood_icu.data.parsing.times import Times, read_times
from ood_icu.errors import UserError, listing

#: The column of the events' times, unless `columns.event_at` names another.
EVENT_AT = "event_at"
#: Columns that may say whether the event happened, beside a time that every row has.
FLAG_COLUMNS = ("label", "event", "outcome", "status", "confirmed", "occurred", "had_event")
#: One event, or this share of them, may match no stay.
STRAY_SHARE = 0.02
_DAY = 86_400


def event_of_each(
    table: InputTable, name: str, stay: NDArray, stays: int, scored_at: Times
) -> NDArray[np.float64]:
    """Each stay's time of event, which any of its rows may give. `stay` is each row's, or -1."""
    seconds, kind = read_times(table, name, may_be_unknown=True)
    known = ~np.isnan(seconds) & (stay >= 0)
    if known.any() and kind != scored_at.kind:
        raise UserError(
            f"{table.origin}, column {name!r} holds {kind}, and the scores' times are "
            f"{scored_at.kind}. Give both in the same way."
        )
    found = np.full(stays, np.nan)
    found[stay[known]] = seconds[known]
    differs = known & (np.abs(found[stay] - seconds) > 1)
    table.refuse(name, differs, "is not its stay's only event. Keep the first.")
    _refuse_denied_events(table, name, stay, known)
    if (
        scored_at.are_dates
        and _has_one_time_of_day(found)
        and not _has_one_time_of_day(scored_at.seconds[:: len(scored_at.seconds) // 10_000 + 1])
    ):
        raise UserError(
            f"{table.origin}, column {name!r}: most events have the same time of day, as if only "
            "their day were known. Their warnings cannot be timed, so give their real times."
        )
    return found


def events_from_table(
    path: Path, visits: pd.DataFrame, scored_at: Times, options: PredictionOptions
) -> tuple[NDArray[np.float64], pd.Series]:
    """Each stay's time of event, and the site of each event that matches no stay.

    `visits` has the `site`, the `id` and the `stay` of each stay at each of its sites.
    """
    columns, name = options.columns, options.columns.event_at or EVENT_AT
    assert columns.stay
    optional = [*filter(None, [columns.site]), *FLAG_COLUMNS]
    table = read_table(path, [columns.stay, name], optional, options)
    theirs = pd.DataFrame({"id": table.patients(columns.stay)})
    if columns.site and columns.site in table:
        spelled = {level_key(site): site for site in visits["site"].dropna().unique()}
        theirs["site"] = table.names(columns.site).map(level_key, "ignore").map(spelled)
    keys = list(theirs)
    ours = visits[[*keys, "stay"]].astype(dict.fromkeys(keys, "str")).drop_duplicates()
    matches = theirs.astype("str").reset_index().merge(ours.dropna(), how="left")
    if matches["index"].duplicated().any():
        raise UserError(
            f"The sites of the scores use the same ids for their stays, so {path} must say whose "
            f"each event is. Give it the column {columns.site!r}."
        )
    stay = matches["stay"].fillna(-1).to_numpy(int)
    has_time = ~np.isnan(read_times(table, name, may_be_unknown=True).seconds)
    unmatched, events = theirs[has_time & (stay < 0)].drop_duplicates(), len(theirs[has_time])
    is_stray = len(unmatched) <= max(1, STRAY_SHARE * events) or options.max_dropped == 1
    if (stay < 0).all() or not is_stray:
        raise UserError(
            f"{path}: {len(unmatched):,} of {events:,} events match no stay that has a score, such "
            f"as {listing(map(repr, unmatched['id']), 3)}. Spell the ids and the sites alike in "
            f"both tables, leading zeros included. {CONFIRM}"
        )
    found = event_of_each(table, name, stay, visits["stay"].max() + 1, scored_at)
    return found, unmatched.reindex(columns=["site"])["site"]


def _refuse_denied_events(table: InputTable, name: str, stay: NDArray, timed: NDArray) -> None:
    """Stop if a column says "no" in every row of many stays that have a time of event."""
    for column in filter(table.__contains__, FLAG_COLUMNS):
        codes, values = table.distinct_names(column)
        flags = values.str.lower().map(WORDS | {"1": 1, "0": 0}).to_numpy(float)[codes]
        said = pd.Series(flags[timed]).groupby(stay[timed]).max()
        # A label for each hour is 0 throughout for the few events that come long after any row.
        if (said == 0).sum() > max(1, 0.2 * len(said) * (len(said) < timed.sum())):
            raise UserError(
                f"{table.origin}: column {table.spelled(column)!r} says that {(said == 0).sum():,} "
                f"stays had no event, yet {name!r} gives them a time. Leave their times blank."
            )


def _has_one_time_of_day(seconds: NDArray[np.float64]) -> bool:
    times_of_day = pd.Series(seconds % _DAY).dropna()
    return len(times_of_day) > HANDFUL and times_of_day.value_counts(normalize=True).iloc[0] > 0.6
