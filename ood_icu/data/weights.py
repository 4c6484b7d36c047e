"""What each stay counts for: by a column, by the sampling of controls, or by who was censored."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import PredictionOptions
from ood_icu.data.follow_up import ENDING, FOLLOW_UP, Ending, check_follow_up, early_endings
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import level_key
from ood_icu.errors import UserError, listing
from ood_icu.stats.censoring import at_horizon

#: No survey or sampling of controls makes one stay count this many times another.
WIDEST_WEIGHTS = 1e6


def weighed(
    table: InputTable,
    stays: pd.DataFrame,
    keep: NDArray,
    options: PredictionOptions,
) -> tuple[pd.DataFrame, NDArray[np.bool_]]:
    """`stays` with any `weight`, and the rows of the sites that follow too few to the horizon.

    With a horizon, the `label` becomes the event by then, and `sampling` is the weight before
    censoring. `lost` and `competing` mark those endings. Only the rows to `keep` have a say.
    """
    columns, is_short = options.columns, np.zeros(len(stays), bool)
    if columns.weight:
        stays = stays.assign(weight=_amounts(table, columns.weight, keep))
        positive = stays["weight"][keep & (stays["weight"] > 0)]
        if keep.any() and not positive.max() <= WIDEST_WEIGHTS * positive.min():
            raise UserError(
                f"{table.origin}, column {columns.weight!r}: the weights are all 0, or some are a "
                "million times others. Check columns.weight."
            )
    elif options.prevalence is not None:
        stays = stays.assign(weight=_of_sampled_controls(stays[keep], options.prevalence))
    if columns.follow_up and options.horizon and keep.any():
        own, horizon = stays[keep], options.horizon
        time, ending = own[FOLLOW_UP].to_numpy(), own[ENDING].to_numpy()
        check_follow_up(table, columns.follow_up, time, ending, horizon)
        sampling = own["weight"].to_numpy() if "weight" in own else np.ones(len(own))
        kinds = ending == Ending.event, ending == Ending.competing
        found = at_horizon(time, *kinds, pd.factorize(own["site"])[0], horizon, sampling)
        is_short[keep] = found.is_short
        new = {"label": 1.0 * found.label, "weight": found.weight, "sampling": sampling}
        stays = stays.assign(**pd.DataFrame(new | early_endings(time, ending, horizon), own.index))
    return stays, is_short


def _amounts(table: InputTable, name: str, needed: NDArray) -> NDArray[np.float64]:
    values = table.numbers(name, allow_missing=True, or_listed=True)
    table.refuse_blanks(name, np.isnan(values) & needed)
    table.refuse(name, values < 0, "is negative. Correct it.")
    return values


def _of_sampled_controls(stays: pd.DataFrame, prevalence: float | Mapping[str, float]) -> pd.Series:
    """Events weigh 1, and the other stays as much as gives that share of events.

    One number is the share over all sites, which then keep their real differences.
    """
    seen = stays.groupby("site")["label"].mean()
    if isinstance(prevalence, Mapping):
        given = {level_key(name): share for name, share in prevalence.items()}
        true = pd.Series([given.get(level_key(name), np.nan) for name in seen.index], seen.index)
        if true.isna().any():
            raise UserError(
                f"prevalence lacks {listing(true.index[true.isna()])}. Give every site's."
            )
    else:
        seen = pd.Series(stays["label"].mean(), seen.index)
        true = pd.Series(prevalence, seen.index)
    of_controls = (seen / (1 - seen) * (1 - true) / true).where(seen.between(0, 1, "neither"), 1)
    return stays["site"].map(of_controls).astype(float).mask(stays["label"] == 1, 1)
