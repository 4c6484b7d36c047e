"""Simulated stays month after month, at sites whose true level of risk is known."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from benchmarks.simulated.sites import MEAN, SD

FIRST = np.datetime64("2021-01")


def draw_months(
    random: np.random.Generator,
    volume: ArrayLike,
    odds: ArrayLike = 1.0,
    mix: ArrayLike = 0.0,
    shape: tuple[int, int] = (10, 36),
) -> pd.DataFrame:
    """The arguments spread over `shape`, which is sites by months.

    `volume` is the mean number of stays, `odds` the true odds over the model's, and `mix` how much
    sicker the patients are in log-odds, which the model sees. With none, 11% have the event.
    """
    counts = random.poisson(np.broadcast_to(volume, shape))
    site, month = np.divmod(np.arange(counts.size).repeat(counts.ravel()), shape[1])
    odds, mix = (np.broadcast_to(each, shape)[site, month] for each in (odds, mix))
    logits = MEAN + mix + SD * random.standard_normal(len(site))
    first, end = ((FIRST + month + later).astype("M8[D]") for later in (0, 1))
    return pd.DataFrame(
        {
            "site": site,
            "label": random.random(len(site)) < expit(logits + np.log(odds)),
            "score": expit(logits),
            "time": first + random.integers((end - first).astype(int)),
        }
    )
