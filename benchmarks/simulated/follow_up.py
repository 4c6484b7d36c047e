"""Simulated stays that are followed in time, or sampled, under a model that is true by day 28."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.simulated.sites import MEAN, SD

HORIZON = 28
KEYS = {"follow_up": "days", "horizon": HORIZON, "competing": [2]}


def population(random: np.random.Generator, sizes: np.ndarray, odds=1.0) -> pd.DataFrame:
    """`odds` multiplies the true odds, at every site or at each."""
    site = np.arange(len(sizes)).repeat(sizes)
    logits = random.normal(MEAN, SD, len(site))
    true = logits + np.log(np.broadcast_to(odds, len(sizes)))[site]
    label = 1 * (random.random(len(site)) < expit(true))
    return pd.DataFrame({"site": site, "label": label, "score": expit(logits)})


def followed(random: np.random.Generator, stays: pd.DataFrame, lost: np.ndarray) -> pd.DataFrame:
    """`label` 2 is a competing event. `lost` is each site's chance of censoring by the horizon."""
    count = len(stays)
    kind = np.where(stays["label"] == 1, 1, np.where(random.random(count) < 0.1, 2, 0))
    # The sicker a patient, the sooner the event. Later events are non-events by the horizon.
    soon = HORIZON * random.beta(1, 1 + 2 * stays["score"], count)
    end = np.where(kind > 0, soon, HORIZON + random.exponential(200, count))
    censored = (
        random.exponential(HORIZON, count) / -np.log1p(-np.maximum(lost, 1e-9))[stays["site"]]
    )
    label = np.where(censored < end, 0, np.where(kind > 0, kind, 1))
    return stays.assign(label=label, days=np.minimum(end, censored))


def sampled(random: np.random.Generator, stays: pd.DataFrame, one_in: int = 5) -> pd.DataFrame:
    """Every event, and some of the other stays, with the weight `w`."""
    kept = stays[(stays["label"] == 1) | (random.random(len(stays)) < 1 / one_in)]
    return kept.assign(w=np.where(kept["label"] == 1, 1, one_in))
