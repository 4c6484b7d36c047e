"""A study's scores as an audit reads them, with the weights of censoring where there are any."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.reading.follow_up import HORIZON, WEIGHT
from ood_icu.data.reading.ledger import Ledger


def as_predictions(
    stays: pd.DataFrame, rivals: pd.DataFrame | None = None, groups: pd.DataFrame | None = None
) -> Predictions:
    """A table from `training.model_table.predictions`, as an audit reads it.

    A site that follows too few patients to the horizon becomes unlabelled.
    """
    rivals = stays[[]] if rivals is None else rivals
    groups = stays[[]] if groups is None else groups
    scored = Predictions(stays.rename(columns={"patient_id": "patient"}), rivals, groups)
    if WEIGHT not in stays or stays.empty:
        return scored
    label = stays["label"].fillna(0).astype("int8")
    table = scored.stays.assign(label=label, weight=stays[WEIGHT], sampling=1.0)
    scored = replace(scored, stays=table, horizon=float(stays[HORIZON].iloc[0]))
    is_short = stays[WEIGHT].isna().to_numpy()
    if not is_short.any():
        return scored
    short_sites = stays["site"][is_short].astype(str)
    ledger = Ledger.of(short_sites, np.full(len(short_sites), np.nan), {"no_label": True})
    unlabelled = scored.unweighted().take(is_short)
    return replace(scored.take(~is_short), ledger=ledger, unlabelled=unlabelled)
