"""Making stays look as sparsely charted as another site's."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.data.cohort import Cohort
from ood_icu.stats.tally import ratio


def shares_to_keep(stays: Cohort, site: Cohort) -> pd.DataFrame:
    """For each feature, how much of what `stays` have the site has too, up to 1.

    `stays` is the share of stays with any value, and `hours` of those stays' measured hours.
    """
    (covered, hours), (site_covered, site_hours) = _charting(stays), _charting(site)
    shares = {"stays": ratio(site_covered, covered), "hours": ratio(site_hours, hours)}
    names = [feature.name for feature in stays.hourly + stays.static]
    return pd.DataFrame(shares, names).fillna(1).clip(upper=1)


def thinned(stays: Cohort, keep: pd.DataFrame, features: Collection[str], seed: int) -> Cohort:
    """`stays` with only the share `keep` of these features' values."""
    rng = np.random.default_rng(seed)
    # One draw serves all of a stay's features, because a missing device takes several at once.
    luck, (hourly_luck, order) = rng.random(len(stays)), rng.random((2, *stays.hours.shape[:2]))
    hours, table = stays.hours.copy(), stays.stays.copy()
    for i, name in enumerate(feature.name for feature in stays.hourly):
        if name in features:
            turn = np.where(np.isnan(hours[:, :, i]), np.inf, order)
            one = turn == turn.min(1, keepdims=True)  # a stay that keeps the feature keeps a value
            kept = one | (hourly_luck < keep.at[name, "hours"])
            hours[:, :, i][~kept | (luck >= keep.at[name, "stays"])[:, None]] = np.nan
    for name in {feature.name for feature in stays.static} & set(features):
        table[name] = table[name].where(luck < keep.at[name, "stays"])
    return replace(stays, stays=table, hours=hours)


def _charting(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's share of stays measured, and their mean count of hours beyond one."""
    measured = cohort.measured().to_numpy().sum(0)
    hours = np.append((~np.isnan(cohort.hours)).sum((0, 1)), measured[len(cohort.hourly) :])
    return measured / len(cohort), ratio(hours - measured, measured)
