"""What stays may have beside one score: other models' scores, subgroups, and a date."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from ood_icu.analysis.settings import Period, Rules
from ood_icu.errors import UserError, listing

MOST_GROUPS, MOST_PERIODS = 50, 240
#: A column of numbers with this few values holds codes, and is not cut.
MOST_CODES = 10
AGE_CUTS = (50, 65, 80)
_FREQUENCIES = {Period.month: "M", Period.quarter: "Q", Period.year: "Y"}


@dataclass(frozen=True, eq=False)
class Extras:
    """Every part has a value for each stay, and is null where that is not known."""

    rivals: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: By the column that each came from. Categories are in the order in which to show them.
    groups: dict[str, pd.Categorical] = field(default_factory=dict)
    periods: pd.Categorical | None = None
    #: The start of the stay's period, in years.
    years: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        rules: Rules,
        rivals: pd.DataFrame | None = None,
        groups: pd.DataFrame | None = None,
        time: pd.Series | None = None,
        fixed_cuts: bool = False,
    ) -> Self:
        """`fixed_cuts` refuses a division that depends on the data, as hospitals' would differ."""
        groups = pd.DataFrame() if groups is None else groups
        if unused := sorted(set(rules.bands) - set(groups.select_dtypes("number"))):
            raise UserError(f"bands names {listing(unused)}, which is no column of numbers in by.")
        if rules.period and time is None:
            raise UserError("period needs dates. Name their column with columns.time.")
        period = rules.period or (Period.quarter if fixed_cuts else None)
        return cls(
            pd.DataFrame() if rivals is None else rivals,
            {name: _grouped(groups[name], rules.bands.get(name), fixed_cuts) for name in groups},
            *((None, None) if time is None else _periods(time, period)),
        )


def _grouped(values: pd.Series, cuts: Sequence[float] | None, fixed_cuts: bool) -> pd.Categorical:
    if not pd.api.types.is_numeric_dtype(values):
        if (count := values.nunique()) > MOST_GROUPS:
            raise UserError(
                f"by names {values.name}, which has {count:,} values. The limit is {MOST_GROUPS}. "
                "Merge them into broader groups."
            )
        return pd.Categorical(values.astype("str"))
    if not (cuts := cuts or _default_cuts(values, fixed_cuts)):
        return pd.Categorical(values).rename_categories(lambda code: f"{code:g}")
    inner = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    names = [f"under {cuts[0]:g}", *inner, f"{cuts[-1]:g} and over"]
    return pd.cut(values.to_numpy(float), [-np.inf, *cuts, np.inf], right=False, labels=names)


def _default_cuts(values: pd.Series, fixed_cuts: bool) -> Sequence[float]:
    """Ages of adults are cut as clinicians would, and other numbers near their quartiles."""
    if str(values.name).lower() == "age" and (fixed_cuts or values.max() >= AGE_CUTS[1]):
        return AGE_CUTS
    if values.nunique() <= MOST_CODES:
        return ()
    if fixed_cuts:
        raise UserError(
            f"by names {values.name}, a number that every hospital must cut alike. "
            f"Say where, as in '+bands.{values.name}=[10,20]'."
        )
    quartiles = values.quantile([0.25, 0.5, 0.75]).drop_duplicates()
    # As few digits as tell them apart, so that a cut is a round number and no patient's own.
    step = 10 ** np.floor(np.log10(quartiles.diff().min() if len(quartiles) > 1 else values.std()))
    return sorted({float(f"{round(cut / step) * step:.12g}") for cut in quartiles})


def _periods(time: pd.Series, period: Period | None) -> tuple[pd.Categorical, np.ndarray]:
    if time.isna().all():
        raise UserError(
            "columns.time names a column with no date in it. Check it, or leave it out."
        )
    span = (time.max() - time.min()).days / 365.25
    period = period or (Period.month if span <= 2 else Period.quarter if span <= 6 else Period.year)
    periods = time.dt.to_period(_FREQUENCIES[Period(period)])
    if (count := periods.nunique()) > MOST_PERIODS:
        raise UserError(
            f"The dates fall in {count:,} {period}s, and the limit is {MOST_PERIODS}. "
            "Check columns.time, or set a longer period."
        )
    start = periods.dt.start_time
    years = (start.dt.year + (start.dt.month - 1) / 12).to_numpy(float)
    return pd.Categorical(periods).rename_categories(str), years
