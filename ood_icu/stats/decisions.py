"""What happens when a score at or above a threshold raises an alert."""

import numpy as np

from ood_icu.stats.intervals import Interval, Numbers, wald, wilson
from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import ratio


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


def net_benefit(
    stays: Numbers, alerts: Numbers, true_alerts: Numbers, threshold: Numbers, effect: Numbers = 1.0
) -> Interval:
    """True alerts per stay, less false ones weighed by the threshold's odds (Vickers and Elkin).

    `effect` is that of repeated stays on the variance.
    """
    cost = threshold / (1 - threshold)
    value = (true_alerts - (alerts - true_alerts) * cost) / stays
    # One more alert of each kind keeps the interval honest where one kind was never seen.
    right, wrong = (true_alerts + 1) / (stays + 2), (alerts - true_alerts + 1) / (stays + 2)
    variance = right + wrong * cost**2 - (right - wrong * cost) ** 2
    return wald(value, np.sqrt(effect * variance / stays))
