"""Small sites keep their names in every table, and nothing else."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.analysis.settings import Privacy

#: The columns by which a table names the site that a row describes.
SITE_COLUMNS = ("environment", "site", "tested_on")
#: Of a model, only its test figure describes the site that it left out.
HOLDOUT_FIGURES = ["auroc"]


def small_groups(patients: ArrayLike, groups: ArrayLike, privacy: Privacy) -> set[str]:
    """The names of the groups, such as sites, that have too few patients to be shown."""
    counts = pd.Series(np.asarray(patients)).groupby(np.asarray(groups)).nunique()
    return set(map(str, counts.index[counts < privacy.min_stays]))


def withhold(table: pd.DataFrame, small: Collection[str]) -> pd.DataFrame:
    """The table with no number in the rows of the `small` sites."""
    if key := next((name for name in SITE_COLUMNS if name in table), None):
        numbers = table.select_dtypes("number").columns
    elif "holdout" in table:
        key, numbers = "holdout", table.columns.intersection(HOLDOUT_FIGURES)
    else:
        return table
    if not (hidden := table[key].astype("str").isin(small)).any():
        return table
    whole = table[numbers].select_dtypes("integer").columns
    table = table.astype(dict.fromkeys(whole, "Int64"))
    return table.assign(**{name: table[name].mask(hidden) for name in numbers})
