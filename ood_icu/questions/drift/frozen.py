"""Scores that have stopped varying, as when an interface keeps sending its last value."""

import numpy as np
import pandas as pd

from ood_icu.audit.sites import Sites

#: Points tie often. A run of one score counts only if it is less likely than this by chance.
MOST_CHANCE = 1e-6


def frozen_since(sites: Sites) -> dict[str, str]:
    """The sites whose latest stays all have one score, each with the month in which that began."""
    stays, found = sites.stays, {}
    times = sites.column(sites.predictions.stays["time"]).to_numpy()
    for name, rows in zip(sites.names, stays.slices, strict=False):
        dated = ~np.isnat(times[rows])
        if not dated.any():
            continue
        time, score = times[rows][dated], stays.score[rows][dated]
        is_latest_score = score == score[time.argmax()]
        if is_latest_score.all():  # it never varied, which its AUROC shows
            continue
        in_run = time > time[~is_latest_score].max()
        patients = len(np.unique(stays.patient[rows][dated][in_run]))
        usual_share = (is_latest_score[~in_run].sum() + 1) / ((~in_run).sum() + 2)
        if sites.policy.allows(patients) and usual_share**patients < MOST_CHANCE:
            found[name] = str(pd.Period(time[in_run].min(), "M"))
    return found
