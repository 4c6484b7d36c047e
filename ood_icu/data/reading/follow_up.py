"""Follow-up, the label by the horizon, and the stays' weights for censoring and sampling."""

from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import PredictionOptions
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.ledger import HANDFUL
from ood_icu.data.reading.names import level_key
from ood_icu.data.reading.outcomes import PLACEHOLDERS, as_decimals
from ood_icu.data.reading.times import holds_dates, read_seconds, unit_in_name
from ood_icu.errors import UserError, listing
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
#: No survey or sampling of controls makes one stay count this many times another.
WIDEST_WEIGHTS = 1e6
#: So that 27.999999999999996 days are 28.
_DECIMALS = 7


class Ending(IntEnum):
    """What happened at the end of a stay's follow-up."""

    last_contact = 0
    event = 1
    competing = 2


def follow_up_unit(table: InputTable, name: str) -> str | None:
    """The unit of a follow-up, if `time_unit` or the column's name says it."""
    return table.reading.time_unit or unit_in_name(name)


def read_follow_up(table: InputTable, name: str) -> NDArray[np.float64]:
    """Each row's time to its event or last contact, in the horizon's unit. NaN where unknown."""
    unit = table.reading.time_unit
    seconds = None if holds_dates(table, name) else read_seconds(table, name, None)
    if seconds is None:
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
    where = f"{table.origin}, column {name!r}"
    event_time = time[ending == Ending.event]
    if not (time >= horizon).any():
        raise UserError(
            f"horizon is {horizon:g}, and no stay is followed that long. Give it in the unit of "
            f"{name!r}. If patients who leave alive cannot have the event, list them in competing."
        )
    usual = time[~np.isin(time, PLACEHOLDERS)].max(initial=0)
    strays = np.intersect1d(event_time[event_time > max(3 * usual, horizon)], PLACEHOLDERS)
    if len(strays):
        raise UserError(
            f"{where}: some events have the time {strays[0]:g}, far from all the others. If that "
            f"means that it is not known, set 'missing=[{strays[0]:g}]'."
        )
    is_early = len(event_time) > HANDFUL and (event_time <= horizon).mean() < EARLY_SHARE
    if is_early and not follow_up_unit(table, name):
        raise UserError(
            f"{where}: nearly all events come after the horizon of {horizon:g}. Give the horizon "
            "in that column's unit, and name the unit with time_unit."
        )
    lost = early_endings(time, ending, horizon)["lost"].sum()
    # Beyond the limit by more than chance explains, since those who stay make up for the lost.
    if lost > table.reading.max_dropped * len(time) + np.sqrt(len(time)) + HANDFUL:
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
    if others and len(later):
        for name in others.columns:
            with suppress(UserError):  # it holds no numbers
                start = pd.Series(others.numbers(name, allow_missing=True)).reindex(before.index)
                signs.append((start == before["time"])[start.notna()])
    if any(len(sign) > HANDFUL and sign.mean() > 0.8 for sign in signs):
        raise UserError(
            f"{origin} splits each patient's follow-up over several rows, which would count as "
            "lost patients. Keep one row for each, with the first score and the whole time."
        )


def labels_by(stays: pd.DataFrame, horizon: float) -> pd.Series:
    """The labels: 1 for the event by the horizon. A 0 that was censored must weigh nothing."""
    return ((stays[ENDING] == Ending.event) & (stays[FOLLOW_UP] <= horizon)).astype(np.int8)


def training_weights(stays: pd.DataFrame, horizon: float) -> NDArray:
    """Censoring weights from these stays alone. A site that follows too few that far weighs 0."""
    by_site = _by_site(stays, horizon, np.zeros(len(stays), int))
    return np.where(by_site.is_short, 0, by_site.weight)


def judging_weights(stays: pd.DataFrame, horizon: float, groups: NDArray) -> NDArray:
    """Censoring weights within each of `groups`, and NaN for one that follows too few that far.

    A group of several sites has one curve for them all where any is too short for its own.
    """
    groups = pd.factorize(groups, use_na_sentinel=False)[0]
    by_site, by_group = _by_site(stays, horizon, groups), _by_stratum(stays, horizon, groups)
    weight = np.where(np.isin(groups, groups[by_site.is_short]), by_group.weight, by_site.weight)
    return np.where(by_group.is_short, np.nan, weight)


def with_weights(predictions: pd.DataFrame, weight: NDArray, horizon: float) -> pd.DataFrame:
    """The predictions as they are saved. A weightless label is null, lest it pass for a 0."""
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


def case_weights(
    table: InputTable, stays: pd.DataFrame, kept: NDArray, options: PredictionOptions
) -> NDArray | pd.Series | None:
    """Each stay's weight, from a column or from `prevalence`. Only the `kept` rows need one."""
    name = options.columns.weight
    if not name:
        prevalence = options.prevalence
        return None if prevalence is None else _case_control_weights(stays[kept], prevalence)
    weight = table.numbers(name, allow_missing=True, or_listed=True)
    table.refuse_blanks(name, np.isnan(weight) & kept)
    table.refuse(name, weight < 0, "is negative. Correct it.")
    positive = weight[kept & (weight > 0)]
    if kept.any() and not (len(positive) and positive.max() <= WIDEST_WEIGHTS * positive.min()):
        raise UserError(
            f"{table.origin}, column {name!r}: the weights are all 0, or some are a "
            "million times others. Check columns.weight."
        )
    return weight


def censored_at(stays: pd.DataFrame, horizon: float) -> tuple[pd.DataFrame, NDArray[np.bool_]]:
    """The stays' columns at the horizon, and a mask of the sites that follow too few that far.

    `label` is the event by then, and `weight` allows for censoring, while `sampling` is the weight
    before that. `lost` and `competing` mark those endings.
    """
    sampling = stays["weight"].to_numpy() if "weight" in stays else np.ones(len(stays))
    by_site = _by_stratum(stays, horizon, pd.factorize(stays["site"])[0], sampling)
    columns = {"label": by_site.label.astype(float), "weight": by_site.weight, "sampling": sampling}
    columns |= early_endings(stays[FOLLOW_UP].to_numpy(), stays[ENDING].to_numpy(), horizon)
    return pd.DataFrame(columns, stays.index), by_site.is_short


def _case_control_weights(
    stays: pd.DataFrame, prevalence: float | Mapping[str, float]
) -> pd.Series:
    """Weights of 1 for events, and for the other stays as much as gives that share of events.

    One number is the share over all sites, which then keep their real differences.
    """
    sampled = stays.groupby("site")["label"].mean()
    if isinstance(prevalence, Mapping):
        by_key = {level_key(name): share for name, share in prevalence.items()}
        true = pd.Series([by_key.get(level_key(s), np.nan) for s in sampled.index], sampled.index)
        if true.isna().any():
            lacking = listing(true.index[true.isna()])
            raise UserError(f"prevalence lacks {lacking}. Give every site's.")
    else:
        sampled[:] = stays["label"].mean()
        true = prevalence
    odds_ratio = sampled / (1 - sampled) * (1 - true) / true
    control_weight = odds_ratio.where(sampled.between(0, 1, "neither"), 1)
    return stays["site"].map(control_weight).astype(float).mask(stays["label"] == 1, 1)


def _by_site(stays: pd.DataFrame, horizon: float, groups: NDArray) -> AtHorizon:
    """Censoring with a curve for each large site of a group, and one for its small sites."""
    site = pd.factorize(stays["site"])[0] + 1
    group_start = groups * (site.max(initial=0) + 1)
    cell = pd.factorize(group_start + site)[0]
    is_large = np.bincount(cell)[cell] >= FEWEST_FOR_CURVE
    return _by_stratum(stays, horizon, pd.factorize(group_start + np.where(is_large, site, 0))[0])


def _by_stratum(
    stays: pd.DataFrame, horizon: float, strata: NDArray, sampling: NDArray | None = None
) -> AtHorizon:
    time, ending = stays[FOLLOW_UP].to_numpy(), stays[ENDING].to_numpy()
    is_event, is_competing = ending == Ending.event, ending == Ending.competing
    return at_horizon(time, is_event, is_competing, strata, horizon, sampling)
