"""Which inputs relate to the outcome otherwise at a site than at the others?"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtr

from ood_icu.data.cohort import Cohort
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE, q_values

#: An input is compared only if this many patients with the outcome, and without it, have it.
FEWEST_EVENTS = 10
#: A level of a category is an input if at least this share of all stays has it.
COMMON_LEVEL = 0.05
MOST_SDS = 4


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
    design, prior = np.column_stack([np.ones(len(x)), x - x.mean()]), np.diag([0, 0.25])
    line = np.array([logit(label.mean()), 0])
    for _ in range(50):
        risk = expit(design @ line)
        information = design.T * (risk * (1 - risk)) @ design + prior
        step = np.linalg.solve(information, (label - risk) @ design - prior @ line)
        line += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return line[1], np.linalg.inv(information)[1, 1]
