"""Decision curves: what the model's alerts are worth, at each threshold that one might choose."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ood_icu.analysis.site_summary import ALL, SiteSummary
from ood_icu.stats.bands import THRESHOLDS, Alerts
from ood_icu.stats.decisions import net_benefit


def decision_curves(
    summaries: Sequence[SiteSummary], whole: SiteSummary | None, threshold: float | None
) -> pd.DataFrame | None:
    """decision_curve.csv: the curve over all sites, and then each site's.

    `whole` summarises all their stays together. Without it, that curve is `interpolated`.
    """
    if not (sites := [summary for summary in summaries if summary.bins]):
        return None
    thresholds = sorted({*THRESHOLDS, *filter(None, [threshold])})
    curves = [whole or _added_up(sites, thresholds), *sites]
    points = np.array([point for curve in curves for point in curve.alerts]).reshape(-1, 3)
    which = np.repeat(np.arange(len(curves)), [len(curve.alerts) for curve in curves])
    stays, events, effect = np.array(
        [(c.evidence["stays"], c.evidence["events"], c.figures["outcome_effect"]) for c in curves]
    )[which].T
    at, alerts, true_alerts = points.T
    return pd.DataFrame(
        {
            "environment": np.array([ALL, *(site.name for site in sites)])[which],
            "threshold": at,
            **net_benefit(stays, alerts, true_alerts, at, effect).columns("net_benefit"),
            "net_benefit_all": net_benefit(stays, stays, events, at).value,
            "interpolated": (which == 0) & (whole is None),
            "overall": which == 0,
        }
    )


def worth_of_alerts(summary: SiteSummary, threshold: float) -> Mapping[str, object]:
    """The net benefit of alerts from `threshold`, and whether they do better than alerting for
    everyone and for no one: `better` than both, `worse` than one, or `unclear`."""
    figures, stays, events = summary.figures, summary.evidence["stays"], summary.evidence["events"]
    alerts, effect = figures["alert_rate"] * stays, figures["outcome_effect"]
    right = np.nan_to_num(figures["sensitivity"]) * events
    over_none = net_benefit(stays, alerts, right, threshold, effect)
    # Against alerting for everyone, the gain is the net benefit of the stays that are spared.
    spared = stays - alerts
    over_all = net_benefit(stays, spared, spared - (events - right), 1 - threshold, effect)
    if over_none.low > 0 and over_all.low > 0:
        worth = "better"
    else:
        worth = "worse" if over_none.high < 0 or over_all.high < 0 else "unclear"
    return {
        **over_none.columns("net_benefit"),
        "net_benefit_all": net_benefit(stays, stays, events, threshold).value,
        "alerts": worth,
    }


def _added_up(sites: Sequence[SiteSummary], thresholds: Sequence[float]) -> SiteSummary:
    """A site sends its counts at only some thresholds. Straight lines join them."""
    counts = np.zeros((2, len(thresholds)))
    for site in sites:
        ends = (0, site.evidence["stays"], site.evidence["events"]), (1, 0, 0)
        at, *columns = np.array([ends[0], *site.alerts, ends[1]]).T
        counts += [np.interp(thresholds, at, column) for column in columns]
    sizes = [site.evidence["stays"] for site in sites]
    return SiteSummary(
        ALL,
        {name: sum(site.evidence[name] for site in sites) for name in ("stays", "events")},
        {"outcome_effect": np.average([s.figures["outcome_effect"] for s in sites], weights=sizes)},
        alerts=[Alerts(*point) for point in zip(thresholds, *counts, strict=True)],
    )
