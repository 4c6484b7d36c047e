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
from ood_icu.stats.calibration_curves import Curves
from ood_icu.stats.intervals import Estimates, Interval, Z, wald
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.stays import Array

#: The risks at which the axes of a card's chart may end.
TOPS = (0.04, 0.08, 0.2, 0.4, 0.6, 0.8)
#: How many points draw a curve.
POINTS = 15
SITE_KNOTS, OVERALL_KNOTS = 3, 4
#: The curve over all sites leaves out this share of the stays at each end, where bins are lone.
TAIL = 0.01
#: Risks are kept this far from 0 and 1, so that their log odds are finite.
_EDGE = 1e-6
MOST_ON_SHEETS = 120
CARD_CAPTION = (
    "The curve, with its 95% band, is on the dashed line where the risks are right, and below it "
    "where they are too high. The axes are square roots, and each dot is a bin of scores."
)


class SiteCurve(NamedTuple):
    """A site's curve, as rows of predicted and observed risk. `smooth` adds the interval."""

    bins: Array
    smooth: Array

    def svg(self, title: str = "") -> str:
        """The chart, from a template: Vega takes some 50 ms each, too long for many sites."""
        top = next((top for top in TOPS if top >= self.bins.max()), 1.0)
        # On a linear scale most bins, which are of low risk, would crowd into the corner.
        bins, smooth = ((SIDE * np.sqrt(each / top).clip(0, 1)).round(1) for each in self)

        def path(points: Array) -> str:
            return " ".join(map(str, points.ravel().tolist()))

        return render(
            "calibration.svg",
            band=path(np.vstack([smooth[:, [0, 2]], smooth[::-1, [0, 3]]])),
            line=path(smooth[:, :2]),
            dots=" ".join(f"M{x} {y}h0" for x, y in bins.tolist()),
            top=top,
            side=SIDE,
            title=title,
            vega=vega,
        )


def card_charts(findings: Findings, sites: Collection[str]) -> dict[str, str]:
    """The SVG of each of these sites that has a curve."""
    curves = site_curves(findings)
    return {name: curves[name].svg() for name in sites if name in curves}


def curves_by_site(findings: Findings) -> Figure:
    """The first cards' curves, as one figure to export."""
    curves = site_curves(findings)
    sites = findings.by_use
    sites = sites[sites["environment"].isin(curves)][:MOST_ON_SHEETS]
    panels = [
        Drawn(curves[key].svg(words.shortened(name, 22)))
        for key, name in zip(sites["environment"], sites["name"], strict=True)
    ]
    return Figure("calibration", "Calibration by site", CARD_CAPTION, panels)


def site_curves(findings: Findings) -> dict[str, SiteCurve]:
    """The curve of each site that has two bins or more."""
    bins = _bins(findings)
    if bins is None:
        return {}
    bins = bins[bins["environment"].duplicated(keep=False)]
    if bins.empty:
        return {}
    site, names = pd.factorize(bins["environment"])
    by_site = bins["predicted"].groupby(site)
    predicted = _grid(by_site.min().to_numpy(), by_site.max().to_numpy())
    log_odds = _splines(bins, site, SITE_KNOTS).at(logit(predicted))
    smooth = np.stack([predicted, *_risks(log_odds)], axis=-1)
    points = bins[["predicted", "observed"]].to_numpy()
    return {name: SiteCurve(points[site == i], smooth[i]) for i, name in enumerate(names)}


def overall_curve(findings: Findings) -> pd.DataFrame | None:
    """The curve over all stays, and the range of a new site's curve if there are sites enough."""
    bins = _bins(findings)
    if bins is None or len(bins) < OVERALL_KNOTS:
        return None
    shares = [TAIL, 1 - TAIL]
    low, high = np.quantile(bins["predicted"], shares, weights=bins["stays"], method="inverted_cdf")
    if not high > low:
        return None
    predicted = _grid(low, high)
    overall = _splines(bins, np.zeros(len(bins), int), OVERALL_KNOTS).at(logit(predicted)[None])
    observed = Interval(*_risks(overall)[:, 0])
    new_low, new_high = _range_at_new_site(bins, predicted)
    return pd.DataFrame({"predicted": predicted}).assign(
        **observed.columns("observed"), new_low=new_low, new_high=new_high
    )


def _range_at_new_site(bins: pd.DataFrame, predicted: Array) -> Array:
    """The ends of a random-effects prediction interval of the sites' curves, at each risk."""
    site, names = pd.factorize(bins["environment"])
    curves = _splines(bins, site, SITE_KNOTS).at(np.tile(logit(predicted), (len(names), 1)))
    ranges = []
    for values, variances in zip(curves.value.T, curves.variance.T, strict=True):
        effects = RandomEffects.of(Estimates(values, variances))
        ranges.append(effects.pooled()[-2:] if effects else (np.nan, np.nan))
    return expit(ranges).T


def curve_figure(findings: Findings) -> Figure | None:
    table = overall_curve(findings)
    if table is None:
        return None
    table = 100 * table
    top = min(1.05 * table[["predicted", "observed_high"]].max(axis=None), 100)
    y_top = min(max(top, 1.05 * table["new_high"].fillna(0).max()), 100)
    x = Axis("Predicted risk, %", 0, top)
    y = Axis(f"Observed {findings.outcome.event}s, %", 0, y_top)
    at = x("predicted")
    dashed = {"strokeDash": [5, 4], "strokeWidth": 1.2}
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
    key = " At 95 in 100 new sites like these, the site's own curve lies between the orange lines."
    return Figure(
        "calibration_curve",
        "Do the risks come true?",
        f"The blue line is the share of {findings.outcome.event}s at each predicted risk, over all "
        "the stays, with its 95% band. On the grey line the risks are "
        f"right.{key if len(ranged) else ''} The curves are splines through bins of the scores, "
        "and rest on no single patient.",
        [Panel(layers, vega.WIDE, 320)],
    )


def curve_table(findings: Findings) -> Table | None:
    table = overall_curve(findings)
    if table is None:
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
    """The bins of calibration.csv that have figures, each with its effective size as `trials`."""
    bins = findings.table("calibration")
    if bins is None or bins.dropna().empty:
        return None
    bins = bins.dropna()
    # Wilson's interval gives back the effective size of a bin, less weights and repeated stays.
    share, low, high = bins["observed"], bins["observed_low"], bins["observed_high"]
    z2_per_trial = (share**2 + (1 - share) ** 2) / (low * high + (1 - low) * (1 - high)) - 1
    predicted = bins["predicted"].clip(_EDGE, 1 - _EDGE)
    return bins.assign(predicted=predicted, trials=Z**2 / z2_per_trial)


def _grid(low: Array, high: Array) -> Array:
    """`POINTS` risks from `low` to `high` along a last axis, evenly spaced in square roots."""
    return np.linspace(low**0.5, high**0.5, POINTS, axis=-1) ** 2


def _splines(bins: pd.DataFrame, group: Array, knots: int) -> Curves:
    predicted, observed, trials = bins[["predicted", "observed", "trials"]].to_numpy(float).T
    return Curves.of(group, predicted, observed, trials, knots)


def _risks(log_odds: Estimates) -> Array:
    """The risks and the two ends of their 95% intervals, along a first axis."""
    return expit(wald(log_odds.value, np.sqrt(log_odds.variance)))
