"""Stays that end before the time of prediction, whose silence can give the outcome away."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort_data import CohortData
from ood_icu.errors import UserError

#: The AUROC of the last charted hour that is refused, if events end earlier and if they end later.
#: The second is higher, since sicker patients really are charted more often.
MOST_IF_EARLIER, MOST_IF_LATER = 0.6, 0.7
#: How many standard errors from 0.5 it must also lie.
STANDARD_ERRORS = 3


def charted_to_the_end(charted: NDArray[np.bool_], last_minute: NDArray) -> NDArray[np.bool_]:
    """Whether each stay's charting stops less than a usual long gap before that of the others.

    `charted` is (stays, hours). `last_minute` is each stay's last reading, however late.
    """
    stay, hour = np.nonzero(charted)
    gaps = np.diff(hour)[np.diff(stay) == 0]
    long_gap = np.quantile(gaps, 0.9) if len(gaps) else 1
    last = np.minimum(last_minute // 60, charted.shape[1] - 1)
    return last > np.quantile(last, 0.95) - long_gap


def refuse_revealing_ends(cohort: CohortData) -> None:
    """Stop if the last charted hour alone predicts the label.

    Stays are compared within their site, since one site may chart less and also lose more patients.
    """
    charted = np.asarray(~np.isnan(cohort.hours).all(axis=2))
    silent_hours = pd.Series(charted[:, ::-1].argmax(axis=1))
    sites, labels = cohort.stays["site"], cohort.stays["label"].astype(float)
    ranks = silent_hours.groupby(sites).rank()
    stays, events = labels.groupby(sites).size(), labels.groupby(sites).sum()
    pairs = events * (stays - events)
    if not pairs.any():
        return
    # Mann-Whitney's U of each site, less what chance gives, weighted as van Elteren does.
    excess = (ranks * labels).groupby(sites).sum() - events * (stays + 1) / 2
    variance = pairs * ranks.groupby(sites).var().fillna(0) / stays
    weight = 1 / (stays + 1) / (pairs / (stays + 1)).sum()
    auroc, error = 0.5 + (weight * excess).sum(), np.sqrt((weight**2 * variance).sum())
    is_large = auroc >= MOST_IF_EARLIER or 1 - auroc >= MOST_IF_LATER
    if is_large and abs(auroc - 0.5) > STANDARD_ERRORS * error:
        hours = cohort.hours.shape[1]
        raise UserError(
            f"The last charted hour alone predicts the label (AUROC {max(auroc, 1 - auroc):.2f}): "
            f"stays that end before hour {hours} give their outcome away. Name the times of "
            "discharge with data.columns.discharge, predict earlier with data.hours, or leave out "
            "those whose charting ends early with data.short_stays=drop. If every stay really "
            f"lasts {hours} hours, set data.short_stays=keep."
        )
