"""Calibration curves: each card's, the one over all sites, and their range at a new site."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ood_icu.drawing import vega, words
from ood_icu.drawing.exhibits import Column, Figure, Table, render
from ood_icu.drawing.vega import SIDE, Axis, Drawn, Panel, marks
from ood_icu.questions.findings import Findings
from ood_icu.stats.intervals import Estimates, Interval, Z, wald
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.smoothing import Curves
from ood_icu.stats.stays import Array

TOPS = (0.04, 0.08, 0.2, 0.4, 0.6, 0.8)
#: How many points draw a curve.
POINTS = 15
SITE_KNOTS, OVERALL_KNOTS = 3, 4
#: The curve over all sites leaves out this share of the stays at each end, where bins are lone.
TAIL = 0.01
_EDGE = 1e-6
MOST_ON_SHEETS = 120
CARD_CAPTION = (
    "The curve, with its 95% band, is on the dashed line where the risks are right, and below it "
    "where they are too high. The axes are square roots, and each dot is a bin of scores."
)


class SiteCurve(NamedTuple):
    """Both have rows of a predicted risk and the observed one, and `smooth` its interval too."""

    bins: Array
    smooth: Array

    def svg(self, title: str = "") -> str:
        """From a template: Vega takes some 50 ms a chart, too long for hundreds of sites."""
        top = next((top for top in TOPS if top >= self.bins[:, :2].max()), 1.0)
        # On a linear scale most bins, which are of low risk, would crowd into the corner.
        bins, smooth = ((SIDE * np.sqrt(each / top).clip(0, 1)).round(1) for each in self)

        def path(points: Array) -> str:
            return " ".join(map(str, points.ravel().tolist()))

        return render(
            "calibration.svg",
            band=path(np.vstack([smooth[:, [0, 2]], smooth[::-1, [0, 3]]])),
            line=path(smooth[:, :2]),
            dots=" ".join(f"M{x} {y}h0" for x, y in bins[:, :2].tolist()),
            top=top,
            side=SIDE,
            title=title,
            vega=vega,
        )


def card_charts(findings: Findings, sites: Collection[str]) -> dict[str, str]:
    curves = findings.once(site_curves)
    return {name: curves[name].svg() for name in sites if name in curves}


def curves_by_site(findings: Findings) -> Figure:
    """The first cards' curves, as one figure to export."""
    curves, sites = findings.once(site_curves), findings.by_use
    sites = sites[sites["environment"].isin(curves)][:MOST_ON_SHEETS]
    panels = [
        Drawn(curves[key].svg(words.shortened(name, 22)))
        for key, name in zip(sites["environment"], sites["name"], strict=True)
    ]
    return Figure("calibration", "Calibration by site", CARD_CAPTION, panels)


def site_curves(findings: Findings) -> dict[str, SiteCurve]:
    """A single bin would be no curve."""
    if (bins := _bins(findings)) is None:
        return {}
    bins = bins[bins["environment"].duplicated(keep=False)]
    if bins.empty:
        return {}
    group, names = pd.factorize(bins["environment"])
    ends = bins["predicted"].groupby(group).agg(["min", "max"]).to_numpy() ** 0.5
    predicted = np.linspace(ends[:, 0], ends[:, 1], POINTS, axis=1) ** 2
    smooth = np.stack(
        [predicted, *_risks(_fitted(bins, group, SITE_KNOTS).at(logit(predicted)))], -1
    )
    points = np.split(
        bins[["predicted", "observed"]].to_numpy(), np.flatnonzero(np.diff(group)) + 1
    )
    return dict(zip(names, map(SiteCurve, points, smooth), strict=True))


def overall_curve(findings: Findings) -> pd.DataFrame | None:
    """Over all sites' stays; and where there are sites enough, the range of a new site's own."""
    if (bins := _bins(findings)) is None or len(bins) < OVERALL_KNOTS:
        return None
    shares = [TAIL, 1 - TAIL]
    low, high = np.quantile(bins["predicted"], shares, weights=bins["stays"], method="inverted_cdf")
    if not high > low:
        return None
    x = logit(predicted := np.linspace(low**0.5, high**0.5, POINTS) ** 2)
    whole = _fitted(bins, np.zeros(len(bins), int), OVERALL_KNOTS).at(x[None])
    table = pd.DataFrame({"predicted": predicted})
    table = table.assign(**Interval(*(own[0] for own in _risks(whole))).columns("observed"))
    group = pd.factorize(bins["environment"])[0]
    sites = _fitted(bins, group, SITE_KNOTS).at(np.tile(x, (group.max() + 1, 1)))
    effects = (
        RandomEffects.of(Estimates(*own))
        for own in zip(sites.value.T, sites.variance.T, strict=True)
    )
    ranges = [own.pooled()[-2:] if own else (np.nan, np.nan) for own in effects]
    return table.assign(**dict(zip(("new_low", "new_high"), expit(ranges).T, strict=True)))


def curve_figure(findings: Findings) -> Figure | None:
    if (table := findings.once(overall_curve)) is None:
        return None
    table = 100 * table
    top = min(1.05 * table[["predicted", "observed_high"]].max(axis=None), 100)
    x = Axis("Predicted risk, %", 0, top)
    y = Axis(
        f"Observed {findings.outcome.event}s, %",
        0,
        min(max(top, 1.05 * table["new_high"].fillna(0).max()), 100),
    )
    at, dashed = x("predicted"), {"strokeDash": [5, 4], "strokeWidth": 1.2}
    diagonal = pd.DataFrame({"predicted": [0, top]})
    ranged = table.dropna(subset="new_low")
    layers = [
        marks("area", table, {"color": vega.BAND}, x=at, y=y("observed_low"), y2="observed_high"),
        marks("line", diagonal, dashed | {"color": vega.GREY}, x=at, y=y("predicted")),
        *(
            marks("line", ranged, dashed | {"color": vega.ORANGE}, x=at, y=y(end))
            for end in ("new_low", "new_high")
        ),
        marks("line", table, {"color": vega.BLUE}, x=at, y=y("observed")),
    ]
    new = " At 95 in 100 new sites like these, the site's own curve lies between the orange lines."
    return Figure(
        "calibration_curve",
        "Do the risks come true?",
        f"The blue line is the share of {findings.outcome.event}s at each predicted risk, over all "
        "the stays, with its 95% band. On the grey line the risks are "
        f"right.{new * bool(len(ranged))} The curves are splines through bins of the scores, and "
        "rest on no single patient.",
        [Panel(layers, vega.WIDE, 320)],
    )


def curve_table(findings: Findings) -> Table | None:
    if (table := findings.once(overall_curve)) is None:
        return None
    return Table(
        "calibration_curve",
        "The points of the calibration curve",
        "With 95% intervals, and the range at a new site.",
        table,
        [
            Column("predicted", "Predicted", ".1%"),
            Column("observed", "Observed", ".1%", ends="observed"),
            Column("new_low", "New site, from", ".1%"),
            Column("new_high", "to", ".1%"),
        ],
        folded=True,
    )


def _bins(findings: Findings) -> pd.DataFrame | None:
    if (bins := findings.table("calibration")) is None or (bins := bins.dropna()).empty:
        return None
    # Wilson's interval gives back the effective size of a bin, less weights and repeated stays.
    share, low, high = (bins[f"observed{end}"] for end in ("", "_low", "_high"))
    pull = (share**2 + (1 - share) ** 2) / (low * high + (1 - low) * (1 - high)) - 1
    return bins.assign(predicted=bins["predicted"].clip(_EDGE, 1 - _EDGE), trials=Z**2 / pull)


def _fitted(bins: pd.DataFrame, group: Array, knots: int) -> Curves:
    predicted, observed, trials = bins[["predicted", "observed", "trials"]].to_numpy(float).T
    return Curves.of(group, predicted, observed, trials, knots)


def _risks(log_odds: Estimates) -> Array:
    return expit(wald(log_odds.value, np.sqrt(log_odds.variance)))
