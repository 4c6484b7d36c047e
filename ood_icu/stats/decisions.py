"""What happens when a score at or above a threshold raises an alert."""

import numpy as np

from ood_icu.stats.intervals import wilson
from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import Array, ratio


def alert_figures(sample: Sample, threshold: float) -> dict[str, float]:
    """The alert rate, and sensitivity, specificity and predictive values with intervals."""
    alert = sample.score >= threshold
    right = alert == sample.label
    among = {"sensitivity": sample.label, "specificity": ~sample.label, "ppv": alert, "npv": ~alert}
    figures = {"alert_rate": float(alert.mean())}
    for name, rows in among.items():
        part = Sample(right[rows], sample.score[rows], sample.patient[rows])
        share = float(ratio(part.events, part.stays))
        trials = part.stays / part.design_effect(part.label - share) if part.stays else 0
        figures |= wilson(share, trials).columns(name)
    return figures


def net_benefit(label: Array, alert: Array, threshold: float) -> float:
    """True alerts per stay, less false ones weighed by the threshold's odds (Vickers and Elkin)."""
    return float(np.mean(alert & label) - np.mean(alert & ~label) * threshold / (1 - threshold))
