"""A column of scores into numbers, with the mistakes that would pass for a model's behaviour."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.data.tabular.reading import Scale
from ood_icu.data.tabular.table import InputTable
from ood_icu.errors import UserError, listing

#: How far rounding can carry a probability past 0 or 1.
ROUNDING = 1e-6
#: What systems write for "not scored".
PLACEHOLDERS = (-1, -9, -99, -999, -9999, 999, 9999, 99999)
#: Fewer scores than this cannot show what scale they are on.
ENOUGH_SCORES = 10


def read_scores(table: InputTable, name: str, sites: pd.Series) -> NDArray[np.float64]:
    """Probabilities where `reading.scale` allows, and NaN where there is no score."""
    scale = table.reading.scale
    numbers = table.readings(name)
    cure = "Correct it, or list it in missing=[..] if it means that there is no score."
    table.refuse(name, numbers.unreadable, f"is not a number. {cure}")
    scores = numbers.values
    if scale == Scale.points:
        return scores
    where = f"{table.origin}, column {name!r}"
    _refuse_placeholder(where, scores)
    if scale == Scale.logit:
        return expit(scores)

    is_percent = numbers.percent | (scale == Scale.percent)
    written = np.where(numbers.percent, scores * (1 if scale == Scale.percent else 0.01), scores)
    _refuse_mixed_scales(where, written, sites)
    scores = np.where(is_percent, scores / 100, scores)
    outside = (scores < -ROUNDING) | (scores > 1 + ROUNDING)
    if scale:
        table.refuse(name, outside, f"is no {scale}. Check scale, or list it in missing=[..].")
    return scores if outside.any() else scores.clip(0, 1)


def _refuse_placeholder(where: str, scores: NDArray[np.float64]) -> None:
    """A round number that lies far from every other score would be ranked as an extreme risk."""
    distinct = np.unique(scores[~np.isnan(scores)])
    rest = distinct[~np.isin(distinct, PLACEHOLDERS)]
    if len(rest) < 3:
        return
    suspects = [v for v in PLACEHOLDERS if v in distinct]
    low, high = rest[0], rest[-1]
    apart = [v for v in suspects if v < 0 <= low + ROUNDING or abs(v) > 3 * max(-low, high, 1)]
    if _are_fractions(inside := rest[(rest >= 0) & (rest <= 1)]) and len(inside) >= len(rest) - 2:
        apart += [int(v) for v in rest if v.is_integer() and abs(v) >= 2]
    if apart:
        raise UserError(
            f"{where}: {np.isin(scores, apart).sum():,} scores are {listing(apart)}, far from all "
            f"the others. If that means no score, set 'missing=[{','.join(map(str, apart))}]'. "
            "If it is a real score, set scale=points."
        )


def _refuse_mixed_scales(where: str, scores: NDArray[np.float64], sites: pd.Series) -> None:
    if not (scores > 1 + ROUNDING).any() or (scores < 0).any():
        return
    known = pd.Series(scores).dropna()
    share_above_one = (known > 1 + ROUNDING).groupby(sites).mean()
    in_fractions = [
        site
        for site, own in known[sites.map(share_above_one) == 0].groupby(sites)
        if _are_fractions(own.to_numpy())
    ]
    in_percent = share_above_one.index[share_above_one > 0.25]
    if in_fractions and len(in_percent):
        raise UserError(
            f"{where}: the scores of {listing(in_percent, 4)} look like percentages, and those of "
            f"{listing(in_fractions, 4)} like fractions. Put all sites on one scale. If they "
            "already are, set scale=points."
        )


def _are_fractions(scores: NDArray[np.float64]) -> bool:
    return bool(((scores > 0) & (scores < 1)).sum() >= ENOUGH_SCORES)
