"""Decision curves: the net benefit of alerts at every threshold, at each site and over them all."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.sites import ALL, SiteSummaries, SiteSummary
from ood_icu.drawing import vega
from ood_icu.drawing.exhibits import Figure, render
from ood_icu.drawing.vega import SIDE, Axis, Panel, guide, marks
from ood_icu.stats.intervals import Interval, Numbers, wald
from ood_icu.stats.stays import Array

#: A curve's thresholds, the roundest first. Disclosure control tries them in this order.
THRESHOLDS = tuple(
    percent / 100 for percent in sorted(range(1, 100), key=lambda p: (p % 10 > 0, p % 5 > 0, p))
)
LINES = {"The model's alerts": vega.BLUE, "Alert for everyone": vega.ORANGE, "No alerts": vega.GREY}
_EM_STEPS = 30


def net_benefit(
    stays: Numbers, alerts: Numbers, true_alerts: Numbers, threshold: Numbers, effect: Numbers = 1.0
) -> Interval:
    """True alerts per stay, less false ones weighed by the threshold's odds (Vickers and Elkin).

    `effect` is the design effect of repeated stays on the variance.
    """
    cost = threshold / (1 - threshold)
    value = (true_alerts - (alerts - true_alerts) * cost) / stays
    # One more alert of each kind keeps the interval honest where one kind was never seen.
    right, wrong = (true_alerts + 1) / (stays + 2), (alerts - true_alerts + 1) / (stays + 2)
    variance = right + wrong * cost**2 - (right - wrong * cost) ** 2
    return wald(value, np.sqrt(effect * variance / stays))


def site_totals(site: SiteSummary) -> dict[str, Any]:
    """The site's name as `environment`, its `stays` and `events`, and their design `effect`."""
    counts = {name: site.evidence[name] for name in ("stays", "events")}
    return counts | {"environment": site.name, "effect": site.figures.get("outcome_effect", 1.0)}


def counts_from_thresholds(site: SiteSummary) -> Array:
    """Rows of a threshold, and of the site's events and non-events that score so much or more.

    The first row is for 0, which every stay reaches, and the last for 2, which none does.
    """
    stored = site.entries.get("alerts", ())
    points = [(point["threshold"], point["alerts"], point["true_alerts"]) for point in stored]
    everyone = (0, site.evidence["stays"], site.evidence["events"])
    thresholds, alerts, events = np.array([everyone, *points, (2, 0, 0)]).T
    return np.column_stack([thresholds, events, alerts - events])


def curve_table(summaries: SiteSummaries, listed: Sequence[float]) -> pd.DataFrame:
    """decision_curve.csv: the curve over all sites, and then each site's."""
    overall = _counts_over_sites(summaries.counted, np.array(sorted({*THRESHOLDS, *listed})))
    curves = [site.entries.get("alerts", ()) for site in summaries.shown]
    totals = pd.DataFrame(map(site_totals, summaries.shown))
    of_points = totals.loc[totals.index.repeat([*map(len, curves)])].reset_index(drop=True)
    at_sites = of_points.join(pd.DataFrame(chain(*curves))).assign(interpolated=False)
    table = pd.concat([overall, at_sites], ignore_index=True)
    stays, threshold = table["stays"], table["threshold"]
    benefit = net_benefit(stays, table["alerts"], table["true_alerts"], threshold, table["effect"])
    return table[["environment", "threshold"]].assign(
        **benefit.columns("net_benefit"),
        net_benefit_all=net_benefit(stays, stays, table["events"], threshold).value,
        interpolated=table["interpolated"],
        overall=table.index < len(overall),
    )


def _counts_over_sites(sites: Sequence[SiteSummary], thresholds: Array) -> pd.DataFrame:
    """The counts of all these sites at each threshold that any of them shows.

    Between two thresholds that it shows, a site has a band of stays whose scores are not known.
    A site with no curve is one band.
    """
    edges = np.concatenate([[0], thresholds, [1]])
    counts = [counts_from_thresholds(site) for site in sites]
    places = [np.minimum(edges.searchsorted(rows[:, 0] - 1e-9), len(edges) - 1) for rows in counts]
    low = np.concatenate([place[:-1] for place in places])
    high = np.concatenate([place[1:] for place in places])
    in_bands = -np.concatenate([np.diff(rows[:, 1:], axis=0) for rows in counts])
    true_alerts, false_alerts = (_turnbull(column, low, high, edges) for column in in_bands.T)
    totals = pd.DataFrame(map(site_totals, sites))
    sites_showing = np.bincount(low, minlength=len(edges))[1:-1]
    table = pd.DataFrame({"environment": ALL, "threshold": thresholds}).assign(
        alerts=true_alerts + false_alerts,
        true_alerts=true_alerts,
        **totals[["stays", "events"]].sum(),
        effect=np.average(totals["effect"], weights=totals["stays"]),
        interpolated=sites_showing < len(sites),
    )
    return table[sites_showing > 0]  # of any other threshold, nothing is known


def _turnbull(counts: Array, low: Array, high: Array, edges: Array) -> Array:
    """How many stays lie above each inner edge, by Turnbull's estimate for interval-censored data.

    Each band has `counts` stays between the edges numbered `low` and `high`. They are spread over
    it as the stays of all the bands lie there.
    """
    stays = np.diff(edges)  # between each two edges, spread evenly at first
    for _ in range(_EM_STEPS):
        below = np.append(0, stays.cumsum())
        factor = counts / np.maximum(below[high] - below[low], 1e-9)
        # Each stretch between two edges is multiplied by the sum of the factors of its bands.
        changes = np.bincount(low, factor, len(edges)) - np.bincount(high, factor, len(edges))
        stays = stays * changes.cumsum()[:-1].clip(0)
    return stays[::-1].cumsum()[::-1][1:]


def curve_figure(rows: pd.DataFrame, threshold: float) -> Figure | None:
    """The curve over all sites, from its rows of decision_curve.csv. None with too few points."""
    rows = _in_view(rows, threshold)
    if len(rows) < 2:
        return None
    x = Axis("Threshold: the risk at which one would act", 0, rows["threshold"].max())
    y = Axis("Net benefit", -0.2 * _highest(rows), 1.05 * _highest(rows))
    curves = zip(LINES, (rows["net_benefit"], rows["net_benefit_all"], 0.0), strict=True)
    lines = pd.concat(rows.assign(kind=kind, y=values) for kind, values in curves)
    colour = vega.categories("kind", list(LINES), list(LINES.values()), columns=3)
    band = {"x": x("threshold"), "y": y("net_benefit_low")}
    layers = [
        marks("area", rows, {"color": vega.BAND}, **band, y2="net_benefit_high"),
        guide("x", x, threshold),
        marks("line", lines[lines["y"] >= y.low], x=x("threshold"), y=y("y"), color=colour),
    ]
    caption = (
        "Net benefit is the true alerts per patient, less the false ones weighed by how little one "
        "minds them: at a threshold of 0.2, four false alerts cancel a true one. The model is of "
        "use where its line, with its 95% band, is above both others. This is over all sites, and "
        "the dashed line is the chosen threshold."
    )
    if rows["interpolated"].any():
        caption += " A site shows its counts at only some thresholds, so the rest are estimated."
    panel = Panel(layers, vega.WIDE, 280)
    return Figure("decision_curve", "Are the alerts worth it?", caption, [panel])


def curve_for_card(rows: pd.DataFrame, threshold: float) -> str:
    """One site's curve as a small SVG. It is empty with too few points."""
    rows = _in_view(rows, threshold)
    if len(rows) < 2:
        return ""
    right, top = max(rows["threshold"].max(), threshold), _highest(rows)
    benefits = rows[["net_benefit", "net_benefit_low", "net_benefit_high", "net_benefit_all"]]
    heights = (benefits.to_numpy() / top + 0.25).clip(0) * SIDE / 1.25  # 0 is a fifth of the way up
    points = np.column_stack([rows["threshold"] / right * SIDE, heights]).round(1).tolist()
    at = round(threshold / right * SIDE, 1)
    return render("decision_curve.svg", points=points, at=at, right=right, top=top)


def _in_view(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """The rows to draw. Far above the chosen threshold, a curve swings wildly."""
    return rows[rows["threshold"] <= min(max(3 * threshold, 0.3), (1 + threshold) / 2 + 0.1)]


def _highest(rows: pd.DataFrame) -> float:
    return max(rows["net_benefit_high"].max(), rows["net_benefit_all"].max(), 0.01)
