"""How a site's inputs differ from the others': how often each is charted, and its odds ratio."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from ood_icu.data.cohort import Cohort
from ood_icu.stats.regression import Prior, fit_line
from ood_icu.stats.stays import Stays, ratio
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, q_values

#: An input is compared only if this many patients with the outcome, and without it, have it.
FEWEST_EVENTS = 10
#: A level of a category is an input if at least this share of all stays has it.
COMMON_LEVEL = 0.05
MOST_SDS = 4
#: Of the normal prior on a log odds ratio.
PRECISION = 0.25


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


def standardised_inputs(cohort: Cohort) -> pd.DataFrame:
    """Each stay's mean of each number, and each common level as 0 or 1, in standard deviations."""
    inputs = cohort.stay_means()
    for name in (feature.name for feature in cohort.static if feature.categorical):
        column = cohort.stays[name]
        shares = column.value_counts(normalize=True).sort_index()
        for level in shares.index[shares >= COMMON_LEVEL][int(len(shares) == 2) :]:
            inputs[f"{name}={level}"] = column.eq(level).astype(float).where(column.notna())
    inputs = inputs.clip(inputs.quantile(0.005), inputs.quantile(0.995), axis=1)
    return ((inputs - inputs.mean()) / inputs.std().replace(0, np.nan)).clip(-MOST_SDS, MOST_SDS)


def changed_relations(
    inputs: pd.DataFrame, label: NDArray, here: NDArray, elsewhere: NDArray, min_patients: int
) -> pd.DataFrame:
    """The inputs whose odds ratio differs between two sets of rows beyond chance, clearest first.

    Each row must be of a different patient. The columns are `feature`, `odds_here` and
    `odds_elsewhere`, for one standard deviation, and `q_value`.
    """
    (own, own_variance), (other, other_variance) = (
        np.reshape(
            [_slope(x[rows], label[rows], min_patients) for x in inputs.to_numpy().T], (-1, 2)
        ).T
        for rows in (here, elsewhere)
    )
    z = np.abs(own - other) / np.sqrt(own_variance + other_variance)
    table = pd.DataFrame({"feature": inputs.columns, "odds_here": np.exp(own)})
    table = table.assign(odds_elsewhere=np.exp(other), q_value=q_values(2 * ndtr(-z)))
    table = table.iloc[np.argsort(-z, kind="stable")]
    return table[table["q_value"] <= FALSE_DISCOVERY_RATE]


def _slope(x: NDArray, label: NDArray, min_patients: int) -> tuple[float, float]:
    """A logistic regression's slope and its variance. A weak prior keeps both finite."""
    x, label = x[~np.isnan(x)], label[~np.isnan(x)]
    events = int(label.sum())
    varied = (x != np.median(x)).sum() if len(x) else 0
    if min(events, len(x) - events) < FEWEST_EVENTS or varied < min_patients:
        return np.nan, np.nan
    stays = Stays.of(label, x)
    line = fit_line(stays, stays.score, Prior(slope=lambda slope: (-PRECISION * slope, PRECISION)))
    return line.slope.item(), 1 / (line.slope_information.item() + PRECISION)
