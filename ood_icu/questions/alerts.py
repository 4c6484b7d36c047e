"""Are the alerts worth it? What alerts from a threshold would do, with one score for each stay."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from ood_icu.audit.analysis import Amount, Share, Stored, count_tolerance
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.config.questions import AlertOptions
from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.exhibits import SITE, Column, Exhibit, Table
from ood_icu.errors import UserError, listing
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions import decision_curve
from ood_icu.questions.decision_curve import counts_from_thresholds, net_benefit, site_totals
from ood_icu.questions.findings import Findings, Site
from ood_icu.questions.question import Question
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE, q_values
from ood_icu.stats.intervals import Interval, Numbers, Z, wilson
from ood_icu.stats.stays import Array, Stays
from ood_icu.store.contents import Section
from ood_icu.store.facts import Design

QUESTION = "Are its alerts worth it?"
WORTH = {
    "better": "Yes: better than alerting for everyone or no one",
    "unclear": "Not shown to beat alerting for {other}",
    "worse": "No: worse than alerting for {other}",
}
SHARES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
FIGURE_NAMES = ["alert_rate", *(name + end for name in SHARES for end in ("", "_low", "_high"))]
FIGURE_COLUMNS = [
    Column("alert_rate", "Alerted", ".0%"),
    *(Column(name, label, ".0%", ends=name) for name, label in SHARES.items()),
]


class Point(Stored):
    """How many stays score `threshold` or more, and how many of those had the event."""

    threshold: Share
    alerts: Amount
    true_alerts: Amount


class Alerts(Question):
    name = "alerts"
    next_step = words.NextStep(
        "Choose another threshold, and audit it again.",
        "Keep the alerts off, and audit it with no threshold in order to use the risks alone.",
    )
    section = "alerts", "Alerts"
    entries: ClassVar = {"alerts": list[Point], "thresholds": list[dict[str, float]]}
    chart_caption = "Alerts are of use where the blue line is above both the others."
    options: AlertOptions

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        for threshold in self.options.thresholds:
            _check_threshold(threshold, sites)
        if sites.predictions.is_repeated:  # their alarms are another question
            return {}
        curve = decision_curve.THRESHOLDS if sites.probabilities else ()
        return {"chosen": Cuts(self.options.thresholds, first=True), "curve": Cuts(curve)}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not admitted:
            return []
        figures = {t: alert_figures(sites.stays, t) for t in self.options.thresholds}
        entries = []
        for site, rows in enumerate(sites.stays.slices):
            chosen = admitted["chosen"][site]
            shown = {t: {name: row[site] for name, row in figures[t].items()} for t in chosen}
            curve = sorted({*chosen, *admitted["curve"][site]}) if sites.probabilities else []
            listed = [{"threshold": t} | shown[t] for t in shown] if len(figures) > 1 else []
            points = _curve_points(sites.stays.where(rows), curve)
            main_figures = shown.get(self.options.main_threshold, {})
            entries.append({"alerts": points, "figures": main_figures, "thresholds": listed})
        return entries

    def check(self, site: SiteSummary) -> None:
        steps = np.diff(counts_from_thresholds(site), axis=0)
        if (steps[:, 0] < 0).any() or (steps[:, 1:] > count_tolerance(site)).any():
            raise ValueError(f"the alerts of {site.name} are impossible")
        if site.figures.keys() & FIGURE_NAMES:
            rate = site.figures.get("alert_rate", 0.5)
            prevalence = site.evidence["events"] / site.evidence["stays"]
            # A share is undefined if there is no stay in its denominator.
            among = dict(zip(SHARES, (prevalence, 1 - prevalence, rate, 1 - rate), strict=True))
            needed = (name for name in FIGURE_NAMES if among.get(name.partition("_")[0]) != 0)
            if absent := [name for name in needed if name not in site.figures]:
                raise ValueError(f"{site.name} lacks {listing(absent, 3)}")
        if not all(0 <= site.figures.get(name, 0) <= 1 for name in FIGURE_NAMES):
            raise ValueError(f"the figures of {site.name} are impossible")

    def columns(self, summaries: SiteSummaries) -> Mapping[str, Any]:
        threshold = self._threshold(summaries)
        if threshold is None:
            return {}
        names = [*FIGURE_NAMES, "outcome_effect"]
        table = pd.DataFrame([s.figures for s in summaries.shown], columns=names, dtype=float)
        worth = _worth(table, summaries.evidence, threshold) if summaries.probabilities else {}
        return {name: table[name] for name in FIGURE_NAMES} | worth

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """thresholds.csv if several thresholds were listed, and decision_curve.csv for risks."""
        listed = [
            {"environment": site.name} | row
            for site in summaries.shown
            for row in site.entries.get("thresholds", ())
        ]
        tables = {}
        if listed:
            columns = ["environment", "threshold", *FIGURE_NAMES]
            tables["thresholds"] = pd.DataFrame(listed, columns=columns)
        if any(site.entries.get("alerts") for site in summaries.shown):
            curves = decision_curve.curve_table(summaries, self.options.thresholds)
            tables["decision_curve"] = curves
        return Section({"alert_threshold": self._threshold(summaries)}, tables)

    def _threshold(self, summaries: SiteSummaries) -> float | None:
        return None if summaries.design == Design.hourly else self.options.main_threshold

    def threshold_at(self, site: SiteSummary, summaries: SiteSummaries) -> float | None:
        return self._threshold(summaries)

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        """The sites whose alerts do worse than a blanket policy, and still would once corrected."""
        threshold = self._threshold(summaries)
        if threshold is None or not summaries.probabilities:
            return ()
        intercepts, slopes = posteriors.recalibration
        p_values = np.ones(len(summaries.shown))
        for place in np.flatnonzero(self.columns(summaries)["alerts"] == "worse"):
            raw_threshold = expit((logit(threshold) - intercepts[place]) / slopes[place])
            p_values[place] = _p_worse(summaries.shown[place], raw_threshold, threshold)
        is_flagged = q_values(p_values) <= FALSE_DISCOVERY_RATE
        return [site.name for site in compress(summaries.shown, is_flagged)]

    def answer(self, findings: Findings) -> Answer | None:
        """The answer over the sites that show their alerts."""
        threshold = findings.summary.get("alert_threshold")
        if threshold is None or not findings.summary["totals"]["stays"]:
            return None
        sites = findings.sites.dropna(subset="alert_rate")
        if sites.empty:
            return Answer(QUESTION, f"{_why_withheld(findings)}.")
        alerts = sites["alert_rate"] @ sites["stays"]
        if not alerts:
            return Answer(QUESTION, f"It never alerts from {_as_issued(threshold, findings)}.")
        caught = sites["sensitivity"].fillna(0) @ sites["events"]
        sensitivity = caught / max(sites["events"].sum(), 1)
        if "alerts" not in sites:  # the scores are not risks, and so have no net benefit
            headline = f"They catch {sensitivity:.0%} of {findings.outcome.event}s."
        elif not (sites["alerts"] == "better").any():
            headline = "They are not shown to help."
        elif len(findings.sites) == 1:
            headline = "Yes."
        else:
            better, among = (sites["alerts"] == "better").sum(), words.counted(len(sites), "site")
            headline = f"They clearly help at {better:,} of the {among} that can show them."
        shares = alerts / sites["stays"].sum(), sensitivity, caught / alerts
        row = [_as_issued(threshold, findings), *(f"{100 * share:.0f}" for share in shares)]
        return Answer(QUESTION, headline, SmallTable(["From", *_headings(findings)], [row]))

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        threshold = findings.summary.get("alert_threshold")
        if threshold is None:
            return
        for site in findings.sites.to_dict("records"):
            if site["group"] != "failed" and not site["unlabelled"]:
                for row in _site_rows(site, threshold, findings):
                    yield site["environment"], row

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        table, threshold = findings.table("decision_curve"), findings.summary.get("alert_threshold")
        if table is None or threshold is None:
            return {}
        curves = table[~table["overall"] & table["environment"].isin(sites)].groupby("environment")
        return {str(site): decision_curve.curve_for_card(rows, threshold) for site, rows in curves}

    def exhibits(self, findings: Findings) -> Iterator[Exhibit | None]:
        threshold = findings.summary.get("alert_threshold")
        if threshold is None:
            return
        curves, listed = findings.table("decision_curve"), findings.table("thresholds")
        if curves is not None:
            yield decision_curve.curve_figure(curves[curves["overall"]], threshold)
        yield Table(
            "alerts",
            f"If the model alerts from a score of {threshold:g}",
            "Sensitivity is the share of events that get an alert, and PPV the share of alerts "
            "that are right, with 95% intervals. Where there is a net benefit, the model is of use "
            "at this threshold only if that is above zero and above that of alerting on everyone. "
            "A site has no figures where they would describe a few patients.",
            findings.by_use,
            [
                SITE,
                *FIGURE_COLUMNS,
                Column("net_benefit", "Net benefit", ".3f"),
                Column("net_benefit_all", "If all alert", ".3f"),
                Column("alerts", "Against both"),
            ],
            sortable=True,
            folded=True,
        )
        if listed is not None:
            yield Table(
                "thresholds",
                "At each threshold",
                "The same figures for every threshold that was listed.",
                listed,
                [SITE, Column("threshold", "Threshold", "g"), *FIGURE_COLUMNS],
                sortable=True,
                pinned=2,
                folded=True,
            )


def _check_threshold(threshold: float, sites: Sites) -> None:
    scores = [part.predictions.stays["score"] for part in (sites, sites.unlabelled) if part]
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


def alert_figures(stays: Stays, threshold: float) -> dict[str, Array]:
    """Each group's alert rate, and its `SHARES` with their intervals."""
    alert = stays.score >= threshold
    by_correctness = replace(stays, label=alert == stays.label)
    figures = {"alert_rate": stays.mean(alert)}
    for name, among in zip(SHARES, (stays.label, ~stays.label, alert, ~alert), strict=True):
        part = by_correctness.where(among)
        share = part.mean(part.label)
        trials = part.stays / part.design_effect(part.label - share[part.group])
        figures |= wilson(share, trials).columns(name)
    return figures


def _curve_points(stays: Stays, thresholds: Sequence[float]) -> list[dict[str, float]]:
    """A `Point` for each threshold, from the stays of one site."""
    places = stays.score.searchsorted(thresholds)
    weight = stays.case_weight

    def sums_from_places(values: Array) -> list[float]:
        return np.append(values[::-1].cumsum()[::-1], 0)[places].tolist()

    counts = thresholds, sums_from_places(weight), sums_from_places(weight * stays.label)
    return [
        {"threshold": threshold, "alerts": alerts, "true_alerts": true_alerts}
        for threshold, alerts, true_alerts in zip(*counts, strict=True)
    ]


def _worth(figures: pd.DataFrame, sites: Evidence, threshold: float) -> dict[str, Any]:
    """The ranking's columns on net benefit.

    `alerts` sets it beside alerting for everyone and for no one. It is `better` than both, `worse`
    than one, or `unclear`.
    """
    stays, events, effect = sites.stays, sites.events, figures["outcome_effect"]
    alerts, true_alerts = figures["alert_rate"] * stays, figures["sensitivity"].fillna(0) * events
    over_none, over_all = _gains(stays, events, alerts, true_alerts, threshold, effect)
    is_better = (over_none.low > 0) & (over_all.low > 0)
    is_worse = (over_none.high < 0) | (over_all.high < 0)
    worth = np.select([is_better, is_worse], ["better", "worse"], "unclear")
    table = pd.DataFrame(over_none.columns("net_benefit"))
    table["net_benefit_all"] = net_benefit(stays, stays, events, threshold).value
    table["alerts"] = pd.Series(worth, dtype="str")
    return dict(table.where(alerts.notna(), axis=0))


def _gains(
    stays: Numbers,
    events: Numbers,
    alerts: Numbers,
    true_alerts: Numbers,
    threshold: float,
    effect: Numbers,
) -> tuple[Interval, Interval]:
    """The gain in net benefit over alerting for no one, and over alerting for everyone."""
    spared = stays - alerts  # the second gain is the net benefit of sparing these
    return (
        net_benefit(stays, alerts, true_alerts, threshold, effect),
        net_benefit(stays, spared, spared - (events - true_alerts), 1 - threshold, effect),
    )


def _p_worse(site: SiteSummary, raw_threshold: float, threshold: float) -> float:
    """The p-value for a blanket policy beating alerts from a corrected risk of `threshold`.

    Those alerts begin at a score of `raw_threshold`. They must do worse at the nearest threshold
    that the site shows on each side of that.
    """
    counts, totals = counts_from_thresholds(site), site_totals(site)
    above = int(counts[:, 0].searchsorted(raw_threshold))
    _, true, false = counts[max(above - 1, 0) : above + 1].T
    gains = _gains(
        totals["stays"], totals["events"], true + false, true, threshold, totals["effect"]
    )
    z = np.min([Z * gain.value / (gain.high - gain.value) for gain in gains], axis=0).max()
    return float(min(1, 2 * ndtr(z)))


def _site_rows(site: Site, threshold: float, findings: Findings) -> Iterator[CardRow]:
    alerts_from = _as_issued(threshold, findings)
    if site["group"] == "corrected":
        alerts_from += " as issued"
        if pd.notna(site["corrected_threshold"]):
            percent = words.corrected_threshold(site["corrected_threshold"], 100)
            alerts_from += f", which is {percent}% once corrected"
    yield CardRow("Alerts from", alerts_from, Place.if_in_use)
    if pd.isna(site["alert_rate"]):
        yield CardRow("Worth it?", _why_withheld(findings), Place.if_in_use)
        return
    if pd.notna(site.get("alerts")):
        best_blanket = "everyone" if site["net_benefit_all"] > 0 else "no one"
        worth = WORTH[site["alerts"]].format(other=best_blanket)
        if "alerts" in words.listed(site["concerns"]):
            yield CardRow("Alerts worth it?", f"{worth}, even once corrected", Place.problem)
        else:
            order = ". Keep them off." if site["alerts"] == "worse" else ""
            yield CardRow("Worth it?", worth + order, Place.if_in_use)
    row = [words.number(100 * site[name], ".0f") for name in ("alert_rate", "sensitivity", "ppv")]
    yield CardRow("What alerts do", SmallTable(_headings(findings), [row]), Place.details)


def _headings(findings: Findings) -> list[str]:
    return ["Stays alerted, %", f"{findings.outcome.heading} caught, %", "Alerts that are right, %"]


def _why_withheld(findings: Findings) -> str:
    if findings.summary.get("monitored_months"):
        return "Withheld under monitor: some months have too few patients"
    return "Withheld: the figures would describe too few patients"


def _as_issued(threshold: float, findings: Findings) -> str:
    """The threshold in words, on the scale of the model's own scores."""
    if findings.summary["probabilities"]:
        return f"{100 * threshold:g}%"
    return f"a score of {threshold:g}"
