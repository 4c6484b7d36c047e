"""Paired differences between the judged model and each rival: at each site, and over them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import stdtr, stdtrit

from ood_icu.audit.analysis import Amount, Share, Stored
from ood_icu.audit.sites import ALL, Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.config.questions import AlertOptions
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question
from ood_icu.questions.rivals_page import rival_forests, rival_rows, rival_table, rivals_answer
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import LEVEL, Estimates, Interval
from ood_icu.stats.paired import auroc_difference, mean_difference
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, are_probabilities, ratio
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, q_values
from ood_icu.store.contents import Section

#: The judged model's figure less a rival's, and what the page calls each.
DIFFERENCES = {"delta_auroc": "AUROC", "delta_brier": "Brier", "delta_net_benefit": "Net benefit"}
#: Claims at single sites get this share of the usual error rate, beside the one claim over all.
SITES_SHARE = 0.3


class Difference(Stored):
    #: The judged model's, on the stays that both scored.
    auroc: Share
    delta_auroc: Annotated[float, Field(ge=-1, le=1)]
    delta_auroc_variance: Amount
    delta_brier: Annotated[float, Field(ge=-1, le=1)] | None = None
    delta_brier_variance: Amount | None = None
    delta_net_benefit: float | None = None
    delta_net_benefit_variance: Amount | None = None
    #: Observed events over those that the rival predicts.
    rival_oe: Annotated[float, Field(gt=0)] | None = None


class Rivals(Question):
    """It takes the key `threshold` too, for the difference in net benefit."""

    name = "rivals"
    section = "models", "Rival models"
    entries: ClassVar = {"rivals": dict[str, Difference]}
    logged = ("rivals",)
    options: AlertOptions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {"rivals": list(sites.predictions.rivals)}

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        rivals = sites.predictions.rivals.items()
        found = {str(name): self._against(sites, sites.column(score)) for name, score in rivals}
        return [
            {"rivals": {name: each[site] for name, each in found.items() if each[site]}}
            for site in range(len(sites.names))
        ]

    def _against(self, sites: Sites, rival: pd.Series) -> list[dict[Any, float]]:
        """For each site, on the stays that both models scored."""
        first, other = sites.stays.where(rival.notna().to_numpy()), rival.dropna().to_numpy(float)
        first = replace(first, row=np.arange(len(other)))
        found = {
            "delta_auroc": auroc_difference(
                first, Stays.of(first.label, other, None, first.group, first.groups, first.weight)
            )
        }
        table = pd.DataFrame({"auroc": first.auroc})
        are_risks = sites.probabilities and are_probabilities(other)
        if are_risks:
            table["rival_oe"] = ratio(first.events, first.total(other))
        if are_risks and sites.shows_brier:
            found["delta_brier"] = mean_difference(first, first.loss - (first.label - other) ** 2)
            threshold = self.options.main_threshold
            if threshold is not None and not sites.predictions.is_repeated:
                worth = np.where(first.label, 1, -threshold / (1 - threshold))
                changed = (first.score >= threshold).astype(float) - (other >= threshold)
                # The difference is a sum over the stays on which the models disagree.
                unknown = np.where(sites.policy.few_in_each(first, changed != 0), np.nan, 0)
                difference = np.add(mean_difference(first, worth * changed), unknown)
                found["delta_net_benefit"] = Estimates(*difference)
        for name, (value, variance) in found.items():
            table[name], table[f"{name}_variance"] = value, variance
        shown = (first.rarer_class >= FEWEST_EVENTS) & sites.policy.allows(first.patients)
        shown &= ~sites.policy.few_in_each(first, first.score != other)
        return [row if ok else {} for row, ok in zip(table.to_dict("records"), shown, strict=True)]

    def check(self, site: SiteSummary) -> None:
        for own in site.entries.get("rivals", {}).values():
            for name in DIFFERENCES:
                if (name in own) != (f"{name}_variance" in own):
                    raise ValueError(f"{site.name} has only one of {name} and {name}_variance")

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        if not (names := summaries.settings.get("rivals")):
            return Section({}, {})
        judged = [site for site in summaries.sites if site.evidence or site.withheld]
        overall, sites = zip(*(_against(name, judged) for name in names), strict=True)
        pooled, own = pd.DataFrame(overall), pd.concat(sites, ignore_index=True)
        pooled["q_value"] = q_values(pooled["p_value"].to_numpy(float))
        own["q_value"] = np.minimum(q_values(own["p_value"].to_numpy(float)) / SITES_SHARE, 1)
        table = pd.concat(
            [pooled.assign(overall=True), own.assign(overall=False)], ignore_index=True
        )
        better = pd.Series(np.where(table["delta_auroc"] > 0, "first", "rival"), dtype="str")
        table["better"] = better.where(table["q_value"] <= FALSE_DISCOVERY_RATE)
        table["rival_oe"] = table.pop("rival_oe")  # last, as earlier releases lack it
        unknown = [name for name in table if "net_benefit" in name and table[name].isna().all()]
        return Section({}, {"rivals": table.drop(columns=unknown)})

    def answer(self, findings: Findings) -> Answer | None:
        return rivals_answer(findings)

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        return rival_rows(findings)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return rival_forests(findings, DIFFERENCES), rival_table(findings)


def _against(rival: str, summaries: Sequence[SiteSummary]) -> tuple[dict[str, Any], pd.DataFrame]:
    found = pd.DataFrame(
        [summary.entries.get("rivals", {}).get(rival, {}) for summary in summaries], dtype=float
    )
    found = found.reindex(
        columns=["auroc", "rival_oe", *DIFFERENCES, *(f"{d}_variance" for d in DIFFERENCES)]
    )
    evidence = Evidence.from_rows(summary.evidence for summary in summaries)
    freedom = np.minimum(evidence.events, evidence.non_events) / evidence.rank_effect - 1
    sites = pd.DataFrame({"environment": [s.name for s in summaries], "rival": rival})
    overall: dict[str, Any] = {"environment": ALL, "rival": rival}
    for name in DIFFERENCES:
        estimates = Estimates(found[name].to_numpy(), found[f"{name}_variance"].to_numpy())
        own, own_p = _student(estimates, freedom)
        pooled, pooled_p = _pooled(estimates, evidence.size, freedom)
        sites = sites.assign(**own.columns(name))
        overall |= pooled.columns(name)
        if name == "delta_auroc":
            sites["p_value"], overall["p_value"] = own_p, pooled_p
    sites = sites.assign(auroc=found["auroc"], rival_auroc=found["auroc"] - found["delta_auroc"])
    events = np.where(found["rival_oe"].notna(), evidence.events, 0)
    overall["rival_oe"] = float(ratio(events.sum(), (events / found["rival_oe"]).sum()))
    return overall, sites.assign(rival_oe=found["rival_oe"])


def _student(estimates: Estimates, freedom: Array) -> tuple[Interval, Array]:
    value, error, freedom = estimates.value, np.sqrt(estimates.variance), np.maximum(freedom, 1)
    half = stdtrit(freedom, (1 + LEVEL) / 2) * error
    p_value = np.where(error == 0, 1, 2 * stdtr(freedom, -np.abs(ratio(value, error))))
    return Interval(value, value - half, value + half), p_value


def _pooled(estimates: Estimates, size: Array, freedom: Array) -> tuple[Interval, float]:
    """The mean of random effects. With too few sites for that, it is for these sites alone."""
    known = np.isfinite(estimates.value)
    value, variance, size = estimates.value[known], estimates.variance[known], size[known]
    if not known.any():
        return Interval(np.nan, np.nan, np.nan), np.nan
    # A small site's own variance is too often near 0 by luck, so each is taken from its size.
    usual = np.average(variance * size, weights=size) / size
    if effects := RandomEffects.of(Estimates(value, usual)):
        pooled = effects.pooled()
        return Interval(pooled.mean, pooled.mean_low, pooled.mean_high), effects.p_value()
    share = size / size.sum()
    mean = Estimates(np.array([share @ value]), np.array([share**2 @ variance]))
    interval, p_value = _student(mean, freedom[known].sum(keepdims=True))
    return interval.at(0), float(p_value[0])
