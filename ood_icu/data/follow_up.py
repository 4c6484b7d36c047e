"""A cohort's follow-up: its label by the horizon, and what each stay weighs for the censored."""

from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.ledger import HANDFUL
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.outcomes import PLACEHOLDERS, as_decimals
from ood_icu.data.parsing.times import holds_dates, read_seconds, unit_in_name
from ood_icu.errors import UserError
from ood_icu.stats.censoring import AtHorizon, at_horizon

#: The further columns of the stays of a cohort with a horizon.
FOLLOW_UP, ENDING = "follow_up", "ending"
#: The further columns of its predictions, which `audit` reads unasked.
WEIGHT, HORIZON = "censoring_weight", "horizon"
#: The ways in which a stay can end before the horizon without the event. They are counted by site.
EARLY_ENDINGS = ["lost", "competing"]
#: Sites with fewer stays share a curve of censoring. Chosen by size, they are alike in outcome.
FEWEST_FOR_CURVE = 50
#: If a smaller share of the events comes by the horizon, it may be in another unit.
EARLY_SHARE = 0.1
#: So that 27.999999999999996 days are 28.
_DECIMALS = 7


class Ending(IntEnum):
    """What happened at the end of a stay's follow-up."""

    last_contact = 0
    event = 1
    competing = 2


def read_follow_up(table: InputTable, name: str) -> NDArray[np.float64]:
    """Each row's time to its event or last contact, in the horizon's unit. NaN where unknown."""
    unit = table.reading.time_unit
    if holds_dates(table, name) or (seconds := read_seconds(table, name, None)) is None:
        time = as_decimals(table.numbers(name, allow_missing=True, or_listed=True))
    elif unit:
        time = seconds / unit.in_seconds
    else:
        raise UserError(
            f"{table.origin}, column {name!r} holds durations. Say which unit the horizon is in, "
            "as in time_unit=days."
        )
    table.refuse(name, time < 0, "is negative. Correct it, or list it in missing=[..].")
    return time.round(_DECIMALS)


def check_follow_up(
    table: InputTable, name: str, time: NDArray, ending: NDArray, horizon: float
) -> None:
    """Stop if the follow-up and the horizon cannot mean what they seem to.

    `time` and `ending` are those of the stays that are used.
    """
    where, event_time = f"{table.origin}, column {name!r}", time[ending == Ending.event]
    if not (time >= horizon).any():
        raise UserError(
            f"horizon is {horizon:g}, and no stay is followed that long. Give it in the unit of "
            f"{name!r}. If patients who leave alive cannot have the event, list them in competing."
        )
    usual = time[~np.isin(time, PLACEHOLDERS)].max(initial=0)
    for value in np.intersect1d(event_time[event_time > max(3 * usual, horizon)], PLACEHOLDERS)[:1]:
        raise UserError(
            f"{where}: some events have the time {value:g}, far from all the others. If that means "
            f"that it is not known, set 'missing=[{value:g}]'."
        )
    is_early = len(event_time) > HANDFUL and (event_time <= horizon).mean() < EARLY_SHARE
    if is_early and not (table.reading.time_unit or unit_in_name(name)):
        raise UserError(
            f"{where}: nearly all events come after the horizon of {horizon:g}. Give the horizon "
            "in that column's unit, and name the unit with time_unit."
        )
    lost, limit = early_endings(time, ending, horizon)["lost"].sum(), table.reading.max_dropped
    # Beyond the limit by more than chance explains, since those who stay make up for the lost.
    if lost > limit * len(time) + np.sqrt(len(time)) + HANDFUL:
        raise UserError(
            f"{where}: {lost:,} of {len(time):,} patients would count as lost before the horizon. "
            "If they left alive and can no longer have the event, list their label in competing, "
            "as in 'competing=[0]'. If they really were lost, set max_dropped=1."
        )


def early_endings(time: NDArray, ending: NDArray, horizon: float) -> dict[str, NDArray]:
    """Masks of the stays that were `lost` before the horizon, and that had a `competing` event."""
    return {
        "lost": (ending == Ending.last_contact) & (time < horizon),
        "competing": (ending == Ending.competing) & (time <= horizon),
    }


def refuse_split_follow_up(
    origin: str, patient: pd.Series, time: NDArray, score: NDArray | None, others: InputTable | None
) -> None:
    """Stop if a patient's rows are stretches of one follow-up, which would each count as a stay.

    They are if they have one score, or if one of the unread `others` is where the last row ended.
    """
    rows = pd.DataFrame({"patient": patient, "time": time, "score": score}).dropna(subset="patient")
    before = rows.sort_values("time").groupby("patient").shift().dropna(subset="time")
    later = rows.loc[before.index]
    signs = [(later["score"] == before["score"]) & (later["time"] != before["time"])]
    for name in others.columns if others and len(later) else ():
        with suppress(UserError):  # it holds no numbers
            assert others
            start = pd.Series(others.numbers(name, allow_missing=True)).reindex(before.index)
            signs.append((start == before["time"])[start.notna()])
    if any(len(sign) > HANDFUL and sign.mean() > 0.8 for sign in signs):
        raise UserError(
            f"{origin} splits each patient's follow-up over several rows, which would count as "
            "lost patients. Keep one row for each, with the first score and the whole time."
        )


def labels_by(stays: pd.DataFrame, horizon: float) -> pd.Series:
    """1 for the event by then. A 0 that was censored must weigh nothing."""
    return ((stays[ENDING] == Ending.event) & (stays[FOLLOW_UP] <= horizon)).astype(np.int8)


def training_weights(stays: pd.DataFrame, horizon: float) -> NDArray:
    """From these stays' censoring alone. A site that follows too few that far weighs nothing."""
    found = _by_site(stays, horizon, np.zeros(len(stays), int))
    return np.where(found.is_short, 0, found.weight)


def judging_weights(stays: pd.DataFrame, horizon: float, groups: NDArray) -> NDArray:
    """Each of `groups` is judged apart, and is NaN throughout if it follows too few that far.

    A group of several sites has one curve for them all where any is too short for its own.
    """
    groups = pd.factorize(groups, use_na_sentinel=False)[0]
    own, whole = _by_site(stays, horizon, groups), _by_stratum(stays, horizon, groups)
    weight = np.where(np.isin(groups, groups[own.is_short]), whole.weight, own.weight)
    return np.where(whole.is_short, np.nan, weight)


def with_weights(predictions: pd.DataFrame, weight: NDArray, horizon: float) -> pd.DataFrame:
    """As they are saved. The label of a stay that weighs nothing is null, lest it pass for a 0."""
    label = predictions["label"].astype("Int8").where(weight > 0)
    return predictions.assign(label=label, **{WEIGHT: weight, HORIZON: horizon})


class SavedWeights(NamedTuple):
    weight: NDArray
    horizon: float


def saved_weights(table: InputTable) -> SavedWeights | None:
    """What `with_weights` added to a table, if it did."""
    if not (WEIGHT in table and HORIZON in table and len(table)):
        return None
    weight, horizon = table.numbers(WEIGHT, allow_missing=True), table.numbers(HORIZON)
    table.refuse(WEIGHT, weight < 0, "is negative. Write the predictions again.")
    table.refuse(HORIZON, horizon != horizon[0], "differs from the first row's. Audit each apart.")
    return SavedWeights(weight, float(horizon[0]))


def _by_site(stays: pd.DataFrame, horizon: float, groups: NDArray) -> AtHorizon:
    site = pd.factorize(stays["site"])[0] + 1
    first = groups * (site.max(initial=0) + 1)
    cell = pd.factorize(first + site)[0]
    is_large = np.bincount(cell)[cell] >= FEWEST_FOR_CURVE
    return _by_stratum(stays, horizon, pd.factorize(first + site * is_large)[0])


def _by_stratum(stays: pd.DataFrame, horizon: float, strata: NDArray) -> AtHorizon:
    time, ending = stays[FOLLOW_UP].to_numpy(), stays[ENDING].to_numpy()
    return at_horizon(time, ending == Ending.event, ending == Ending.competing, strata, horizon)
