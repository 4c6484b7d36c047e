"""Follow-up as a binary outcome by a horizon, with inverse probability of censoring weights."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_icu.stats.stays import Array, ratio

#: A site that loses any patient needs this many who are followed to the horizon.
FEWEST_FOLLOWED = 10
#: Follow-up was planned to end at the horizon if this share of those who reach it end just there.
PLANNED = 0.1


class AtHorizon(NamedTuple):
    """The outcome by the horizon. Each field has a value for each stay."""

    #: Whether the event came by the horizon. A competing event is a non-event.
    label: Array
    #: 0 for a stay that was censored before then. A site's weights add up to its stays.
    weight: Array
    #: Whether its site follows too few patients that far to say anything.
    is_short: Array


def at_horizon(
    time: Array,
    event: Array,
    competing: Array,
    site: Array,
    horizon: float,
    sampling: Array | None = None,
) -> AtHorizon:
    """Each stay's label and censoring weight at the `horizon`.

    `time` is that of the `event`, of a `competing` one, or else of the last contact. With G the
    Kaplan-Meier curve of censoring at the stay's `site` (a code), a stay weighs 1/G just before its
    event of either kind, or 1/G at the horizon if it is followed past that. `sampling` are case
    weights that it has already.
    """
    sampling = np.ones(len(time)) if sampling is None else sampling
    ended = (event | competing) & (time <= horizon)
    lost = ~ended & (time < horizon)
    ends_at_horizon = ~ended & (time == horizon)
    followed = ~ended & (time > horizon)

    def site_total(values: Array) -> Array:
        return np.bincount(site, values)[site]

    # Strictly, a stay that ends at the horizon is censored there. Where that is the plan, or no
    # other is censored, it would throw away outcomes that are known.
    many_end_there = site_total(ends_at_horizon) > PLANNED * site_total(ends_at_horizon | followed)
    is_planned = many_end_there | (site_total(lost) == 0)
    lost |= ends_at_horizon & ~is_planned
    followed |= ends_at_horizon & is_planned

    # Of stays that end at one time, those with an event leave first.
    table = pd.DataFrame({"site": site, "time": np.where(followed, np.inf, time), "lost": lost})
    steps = table.assign(weight=sampling).groupby(list(table))
    leaving = steps["weight"].sum()
    at_risk = leaving[::-1].groupby("site").cumsum()[::-1]
    kept = 1 - ratio(leaving * leaving.index.get_level_values("lost"), at_risk)
    uncensored = pd.Series(kept, leaving.index).groupby("site").cumprod().to_numpy()[steps.ngroup()]
    weight = np.where(lost, 0, np.nan_to_num(ratio(sampling, uncensored)))
    is_short = (site_total(lost) > 0) & (site_total(followed) < FEWEST_FOLLOWED)
    return AtHorizon(event & ended, weight, is_short)
