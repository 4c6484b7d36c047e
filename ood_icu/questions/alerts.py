"""What alerts from a threshold would do at each site, and decision curves over all thresholds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from ood_icu.audit.analysis import Amount, Share, Stored, rounding
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import ALL, Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.config.questions import AlertOptions
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.drawing.words import NextStep
from ood_icu.errors import UserError, listing
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions.alerts_page import (
    alert_rows,
    alert_table,
    alerts_answer,
    decision_curve,
    small_decision_curve,
    threshold_table,
)
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Interval, Numbers, Z, wald, wilson
from ood_icu.stats.stays import Array, Stays
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, q_values
from ood_icu.store.contents import Section

#: Of a decision curve, in the order in which they get their cut: the roundest first.
THRESHOLDS = tuple(
    percent / 100 for percent in sorted(range(1, 100), key=lambda p: (p % 10 > 0, p % 5 > 0, p))
)
SHARES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
FIGURE_NAMES = ["alert_rate", *(name + end for name in SHARES for end in ("", "_low", "_high"))]
_EM_STEPS = 30


class Point(Stored):
    """How many stays score `threshold` or more, and how many of those had the event."""

    threshold: Share
    alerts: Amount
    true_alerts: Amount


class Alerts(Question):
    name = "alerts"
    next_step = NextStep(
        "Choose another threshold, and audit it again.",
        "Keep the alerts off, and audit it with no threshold in order to use the risks alone.",
    )
    section = "alerts", "Alerts"
    entries: ClassVar = {"alerts": list[Point], "thresholds": list[dict[str, float]]}
    chart_caption = "Alerts are of use where the blue line is above both the others."
    options: AlertOptions

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        for threshold in (chosen := self.options.thresholds):
            _check_threshold(threshold, sites)
        if sites.predictions.is_repeated:  # their alarms are another question
            return {}
        curve = THRESHOLDS if sites.probabilities else ()
        return {"chosen": Cuts(chosen, first=True), "curve": Cuts(curve)}

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not passed:
            return []
        stays, main = sites.stays, self.options.main_threshold
        figures = {
            threshold: alert_figures(stays, threshold) for threshold in self.options.thresholds
        }
        found = []
        for site, rows in enumerate(stays.slices):
            chosen = passed["chosen"][site]
            at = sorted({*chosen, *passed["curve"][site]}) if sites.probabilities else []
            places = stays.score[rows].searchsorted(at)
            weight = np.ones(rows.stop - rows.start) if stays.weight is None else stays.weight[rows]
            alerts, true_alerts = (
                np.append(own[::-1].cumsum()[::-1], 0)[places]
                for own in (weight, weight * stays.label[rows])
            )
            counts = zip(at, alerts.tolist(), true_alerts.tolist(), strict=True)
            points = [{"threshold": t, "alerts": n, "true_alerts": k} for t, n, k in counts]
            own = {t: {name: values[site] for name, values in figures[t].items()} for t in chosen}
            listed = [{"threshold": t} | own[t] for t in own] if len(figures) > 1 else []
            found.append({"alerts": points, "figures": own.get(main, {}), "thresholds": listed})
        return found

    def check(self, site: SiteSummary) -> None:
        steps = _steps(site)
        if (np.diff(steps[:, 0]) < 0).any() or (
            np.diff(steps[:, 1:], axis=0) > rounding(site)
        ).any():
            raise ValueError(f"the alerts of {site.name} are impossible")
        if site.figures.keys() & FIGURE_NAMES:
            rate = site.figures.get("alert_rate", 0.5)
            share = site.evidence["events"] / site.evidence["stays"]
            among = dict(zip(SHARES, (share, 1 - share, rate, 1 - rate), strict=True))
            needed = (name for name in FIGURE_NAMES if among.get(name.partition("_")[0], 1))
            if absent := [name for name in needed if name not in site.figures]:
                raise ValueError(f"{site.name} lacks {listing(absent, 3)}")
        if not all(0 <= site.figures.get(name, 0) <= 1 for name in FIGURE_NAMES):
            raise ValueError(f"the figures of {site.name} are impossible")

    def columns(self, summaries: SiteSummaries) -> Mapping[str, Any]:
        if (threshold := self._threshold(summaries)) is None:
            return {}
        names = [*FIGURE_NAMES, "outcome_effect"]
        table = pd.DataFrame([s.figures for s in summaries.shown], columns=names, dtype=float)
        worth = _worth(table, summaries.evidence, threshold) if summaries.probabilities else {}
        return {name: table[name] for name in FIGURE_NAMES} | worth

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """decision_curve.csv: the curve over all sites, and then each site's."""
        facts, sites = {"alert_threshold": self._threshold(summaries)}, summaries.shown
        listed = [
            {"environment": s.name} | t for s in sites for t in s.entries.get("thresholds", ())
        ]
        columns = ["environment", "threshold", *FIGURE_NAMES]
        tables = {"thresholds": pd.DataFrame(listed, columns=columns)} if listed else {}
        points = [site.entries.get("alerts", []) for site in sites]
        if not any(points):
            return Section(facts, tables)
        thresholds = np.array(sorted({*THRESHOLDS, *self.options.thresholds}))
        whole = _added_up(summaries.counted, thresholds)
        own = pd.DataFrame(map(_about, sites)).assign(interpolated=False)
        own = own.loc[own.index.repeat([*map(len, points)])].reset_index(drop=True)
        table = pd.concat([whole, own.join(pd.DataFrame(chain(*points)))], ignore_index=True)
        stays, at = table["stays"], table["threshold"]
        benefit = net_benefit(stays, table["alerts"], table["true_alerts"], at, table["effect"])
        curves = table[["environment", "threshold"]].assign(
            **benefit.columns("net_benefit"),
            net_benefit_all=net_benefit(stays, stays, table["events"], at).value,
            interpolated=table["interpolated"],
            overall=table.index < len(whole),
        )
        return Section(facts, tables | {"decision_curve": curves})

    def _threshold(self, summaries: SiteSummaries) -> float | None:
        return None if "alarms" in summaries.settings else self.options.main_threshold

    def threshold_at(self, site: SiteSummary, summaries: SiteSummaries) -> float | None:
        return self._threshold(summaries)

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        """The sites whose alerts do worse than a blanket policy, and still would once corrected."""
        if not summaries.probabilities or (threshold := self._threshold(summaries)) is None:
            return ()
        sites, are_worse = summaries.shown, self.columns(summaries)["alerts"].eq("worse")
        intercepts, slopes = posteriors.recalibration
        p_values = [
            _p_worse(site, intercepts[place], slopes[place], threshold) if are_worse[place] else 1
            for place, site in enumerate(sites)
        ]
        clear = q_values(np.array(p_values, float)) <= FALSE_DISCOVERY_RATE
        return [site.name for site in compress(sites, clear)]

    def answer(self, findings: Findings) -> Answer | None:
        return alerts_answer(findings)

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        return alert_rows(findings)

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        table, threshold = findings.table("decision_curve"), findings.summary.get("alert_threshold")
        if table is None or threshold is None:
            return {}
        own = table[~table["overall"] & table["environment"].isin(sites)].groupby("environment")
        return {str(name): small_decision_curve(rows, threshold) for name, rows in own}

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return (
            decision_curve(findings),
            alert_table(findings, SHARES),
            threshold_table(findings, SHARES),
        )


def alert_figures(stays: Stays, threshold: float) -> dict[str, Array]:
    """Each group's alert rate, and its `SHARES` with their intervals."""
    alert = stays.score >= threshold
    right = replace(stays, label=alert == stays.label)
    figures = {"alert_rate": stays.mean(alert)}
    for name, among in zip(SHARES, (stays.label, ~stays.label, alert, ~alert), strict=True):
        part = right.where(among)
        share = part.mean(part.label)
        trials = part.stays / part.design_effect(part.label - share[part.group])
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


def _check_threshold(threshold: float, sites: Sites) -> None:
    scores = [each.predictions.stays["score"] for each in (sites, sites.unlabelled) if each]
    low, high = pd.concat(scores).agg(["min", "max"])
    if sites.probabilities and not 0 < threshold < 1:
        raise UserError(
            f"threshold is {threshold:g}, but the scores are probabilities. "
            "Give one between 0 and 1, such as 0.2 for 20%."
        )
    if not sites.probabilities and not low <= threshold <= high:
        raise UserError(
            f"threshold is {threshold:g}. Give it on the scale of the scores: they run from "
            f"{low:g} to {high:g}."
        )


def _worth(figures: pd.DataFrame, sites: Evidence, threshold: float) -> dict[str, Any]:
    """The net benefit of the alerts, and whether they do better than alerting for everyone and for
    no one: `better` than both, `worse` than one, or `unclear`."""
    stays, events, effect = sites.stays, sites.events, figures["outcome_effect"]
    alerts, right = figures["alert_rate"] * stays, figures["sensitivity"].fillna(0) * events
    over_none, over_all = _over_blankets(stays, events, alerts, right, threshold, effect)
    clear = (over_none.low > 0) & (over_all.low > 0), (over_none.high < 0) | (over_all.high < 0)
    worth = pd.Series(np.select(clear, ["better", "worse"], "unclear"), dtype="str")
    everyone = net_benefit(stays, stays, events, threshold).value
    table = pd.DataFrame(over_none.columns("net_benefit"))
    table = table.assign(net_benefit_all=everyone, alerts=worth)
    return dict(table.where(alerts.notna(), axis=0))


def _over_blankets(
    stays: Numbers,
    events: Numbers,
    alerts: Numbers,
    right: Numbers,
    threshold: float,
    effect: Numbers,
) -> tuple[Interval, Interval]:
    """The gain in net benefit over alerting for no one, and over alerting for everyone."""
    spared = stays - alerts  # the second gain is the net benefit of sparing these
    return (
        net_benefit(stays, alerts, right, threshold, effect),
        net_benefit(stays, spared, spared - (events - right), 1 - threshold, effect),
    )


def _p_worse(site: SiteSummary, intercept: float, slope: float, threshold: float) -> float:
    """The test that alerts from a corrected risk of `threshold` do worse than a blanket policy.

    That is a cut of the raw scores. It must fail at the cuts that the site shows on both sides.
    """
    steps, about = _steps(site), _about(site)
    above = int(steps[:, 0].searchsorted(expit((logit(threshold) - intercept) / slope)))
    _, right, wrong = steps[max(above - 1, 0) : above + 1].T
    counts = about["stays"], about["events"], right + wrong, right
    gains = _over_blankets(*counts, threshold, about["effect"])
    z = np.min([Z * gain.value / (gain.high - gain.value) for gain in gains], axis=0).max()
    return float(min(1, 2 * ndtr(z)))


def _about(site: SiteSummary) -> dict[str, Any]:
    counts = {name: site.evidence[name] for name in ("stays", "events")}
    return counts | {"environment": site.name, "effect": site.figures.get("outcome_effect", 1.0)}


def _steps(site: SiteSummary) -> Array:
    """Rows of a threshold, and the events and the non-events from it up: from 0 to above 1."""
    alerts = site.entries.get("alerts", ())
    points = [(point["threshold"], point["alerts"], point["true_alerts"]) for point in alerts]
    every = (0, site.evidence["stays"], site.evidence["events"])
    at, alerts, events = np.array([every, *points, (2, 0, 0)]).T
    return np.column_stack([at, events, alerts - events])


def _added_up(sites: Sequence[SiteSummary], thresholds: Array) -> pd.DataFrame:
    """The counts of all these sites at each threshold that any of them shows.

    The stays of a site's band are spread over it as all the sites' stays lie there. That is
    Turnbull's estimate for interval-censored data, for events and for non-events. A site with no
    curve is one band.
    """
    edges, steps = np.concatenate([[0], thresholds, [1]]), [*map(_steps, sites)]
    places = [np.minimum(edges.searchsorted(own[:, 0] - 1e-9), len(edges) - 1) for own in steps]
    low = np.concatenate([at[:-1] for at in places])
    high = np.concatenate([at[1:] for at in places])

    def spread(values: Array) -> Array:
        """The sum, in each stretch between two thresholds, of a value for each band over it."""
        ends = (np.bincount(end, values, len(edges)) for end in (low, high))
        return np.subtract(*ends).cumsum()[:-1].clip(0)

    above = []
    for counts in -np.concatenate([np.diff(own[:, 1:], axis=0) for own in steps]).T:
        stays = np.diff(edges)
        for _ in range(_EM_STEPS):
            below = np.append(0, stays.cumsum())
            stays = stays * spread(counts / np.maximum(below[high] - below[low], 1e-9))
        above.append(stays[::-1].cumsum()[::-1][1:])
    about = pd.DataFrame(map(_about, sites))
    showing = np.bincount(low, minlength=len(edges))[1:-1]
    table = pd.DataFrame({"environment": ALL, "threshold": thresholds}).assign(
        alerts=sum(above),
        true_alerts=above[0],
        **about[["stays", "events"]].sum(),
        effect=np.average(about["effect"], weights=about["stays"]),
        interpolated=showing < len(sites),
    )
    return table[showing > 0]  # of any other threshold, nothing is known
