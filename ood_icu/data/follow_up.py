"""A cohort's follow-up: its label by the horizon, and what each stay weighs for the censored."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.parsing.input_table import InputTable
from ood_icu.errors import UserError
from ood_icu.stats.censoring import AtHorizon, at_horizon

#: The further columns of the stays of a cohort with a horizon.
FOLLOW_UP, ENDING = "follow_up", "ending"
#: The further columns of its predictions, which `audit` reads unasked.
WEIGHT, HORIZON = "censoring_weight", "horizon"
#: Sites with fewer stays share a curve of censoring. Chosen by size, they are alike in outcome.
FEWEST_FOR_CURVE = 50


class Ending(IntEnum):
    """What happened at the end of a stay's follow-up."""

    last_contact = 0
    event = 1
    competing = 2


def check_horizon(time: NDArray, horizon: float, column: str) -> None:
    if not (time >= horizon).any():
        raise UserError(
            f"horizon is {horizon:g}, and no stay is followed that long. Give it in the unit of "
            f"{column!r}."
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
