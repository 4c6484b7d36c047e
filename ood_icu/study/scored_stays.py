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
    """From a table as `training.records.predictions` gives it. A site that follows too few
    patients to the horizon has no outcomes."""
    further = (stays[[]] if each is None else each for each in (rivals, groups))
    scored = Predictions(stays.rename(columns={"patient_id": "patient"}), *further)
    if WEIGHT not in stays or stays.empty:
        return scored
    label, is_short = stays["label"].fillna(0).astype("int8"), stays[WEIGHT].isna().to_numpy()
    table = scored.stays.assign(label=label, weight=stays[WEIGHT], sampling=1.0)
    scored = replace(scored, stays=table, horizon=float(stays[HORIZON].iloc[0]))
    if not is_short.any():
        return scored
    short = stays["site"][is_short].astype(str)
    ledger = Ledger.of(short, np.full(len(short), np.nan), {"no_label": True})
    waiting = scored.unweighted().take(is_short)
    return replace(scored.take(~is_short), ledger=ledger, unlabelled=waiting)
