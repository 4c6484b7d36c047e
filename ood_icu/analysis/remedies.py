"""Does a remedy help at a site? It is learnt on some of the site's stays, and tested on others."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.stats.calibration import logit, recalibration
from ood_icu.stats.cross_validated import gains
from ood_icu.stats.sample import Sample

PARTS = 5


class Remedy(StrEnum):
    recalibrate = "recalibrate"
    retrain = "retrain"


def divide(patients: NDArray, seed: int) -> NDArray:
    """Each stay's part, by patient and at random.

    Giving each part its share of the events would tell the other parts this one's level of risk.
    """
    codes, names = pd.factorize(patients)
    return np.random.default_rng(seed).permutation(len(names))[codes] % PARTS


def recalibrated(label: NDArray, score: NDArray, part: NDArray) -> NDArray:
    """Each part's scores, corrected by an intercept and a slope from the other parts."""
    after = score.astype(float)
    for tested in (part == number for number in np.unique(part)):
        intercept, slope = recalibration(label[~tested], score[~tested])
        after[tested] = expit(intercept + slope * logit(score[tested]))
    return after


def remedy_row(remedy: Remedy, stays: Mapping[str, NDArray], after: NDArray) -> dict[str, Any]:
    """A row of `remedies.csv`. `stays` has one site's `label, score, patient` and `part`.

    Retraining is judged by the order of the patients, and recalibration, which keeps that order,
    by the Brier score.
    """
    label, before = stays["label"], stays["score"]
    auroc, brier = gains(label, stays["part"], stays["patient"], before, after)
    low, high = (auroc.low, auroc.high) if remedy is Remedy.retrain else (-brier.high, -brier.low)
    sample = Sample.of(label, before)
    row = {"remedy": remedy.value, "stays": sample.stays, "events": sample.events}
    figures = {"auroc": sample.auroc, "brier": sample.brier}
    figures |= auroc.columns("delta_auroc") | brier.columns("delta_brier")
    if np.isnan(brier.low):  # with so few events, a Brier score would give their scores away
        figures = dict.fromkeys(figures, np.nan)
    return row | figures | {"helps": bool(low > 0), "hurts": bool(high < 0)}
