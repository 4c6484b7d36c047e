"""Which model is better? Paired differences between the judged model and each of its rivals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import MOST_IN_A_FOREST, forest_panels, forest_rows
from ood_icu.drawing.exhibits import WHERE, Column, Exhibit, Figure, Q, Table
from ood_icu.drawing.vega import Panel
from ood_icu.questions.findings import Findings, Row
from ood_icu.questions.question import Question, rows_or_empty
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE, q_values
from ood_icu.stats.intervals import LEVEL, Estimates, Interval
from ood_icu.stats.paired import auroc_difference, mean_difference
from ood_icu.stats.random_effects import RandomEffects
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays, are_probabilities, ratio
from ood_icu.store.contents import Section

QUESTION = "Which model is better?"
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
    name = "rivals"
    section = "models", "Rival models"
    entries: ClassVar = {"rivals": dict[str, Difference]}
    logged = ("rivals",)
    options: AlertOptions  # the difference in net benefit needs the threshold

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {"rivals": list(sites.predictions.rivals)}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        by_rival = {
            str(name): _differences(sites, sites.column(score), self.options.main_threshold)
            for name, score in sites.predictions.rivals.items()
        }
        return [
            {"rivals": {name: rows[site] for name, rows in by_rival.items() if rows[site]}}
            for site in range(len(sites.names))
        ]

    def check(self, site: SiteSummary) -> None:
        for difference in site.entries.get("rivals", {}).values():
            for name in DIFFERENCES:
                if (name in difference) != (f"{name}_variance" in difference):
                    raise ValueError(f"{site.name} has only one of {name} and {name}_variance")

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """rivals.csv: a row for each rival over all sites, and then its rows at each site."""
        rivals = summaries.settings.get("rivals")
        if not rivals:
            return Section({}, {})
        judged = [site for site in summaries.sites if site.evidence or site.withheld]
        overall_rows, site_tables = zip(*(_compare(name, judged) for name in rivals), strict=True)
        overall, sites = pd.DataFrame(overall_rows), pd.concat(site_tables)
        overall["q_value"] = q_values(overall["p_value"].to_numpy(float))
        sites["q_value"] = np.minimum(q_values(sites["p_value"].to_numpy(float)) / SITES_SHARE, 1)
        table = pd.concat([overall, sites], ignore_index=True)
        table.insert(len(overall.columns), "overall", table.index < len(overall))
        better = pd.Series(np.where(table["delta_auroc"] > 0, "first", "rival"), dtype="str")
        table["better"] = better.where(table["q_value"] <= FALSE_DISCOVERY_RATE)
        table["rival_oe"] = table.pop("rival_oe")  # the last column
        unknown = [name for name in table if "net_benefit" in name and table[name].isna().all()]
        return Section({}, {"rivals": table.drop(columns=unknown)})

    def answer(self, findings: Findings) -> Answer | None:
        table = findings.table("rivals")
        if table is None:
            return None
        overall = table[table["overall"]].dropna(subset="delta_auroc")
        if overall.empty:
            return Answer(QUESTION, "No site has enough events to compare them.")
        headline = "No model clearly ranks patients best."
        if (overall["better"] == "first").all():
            headline = f"{findings.model} ranks patients best."
        elif (overall["better"] == "rival").any():
            headline = f"A rival ranks patients better than {findings.model}."
        site_wins = table[~table["overall"] & (table["better"] == "rival")]
        rows = []
        for row in overall.to_dict("records"):
            gain = -row["delta_auroc"], -row["delta_auroc_high"], -row["delta_auroc_low"]
            verdict = f"{_rivals_verdict(row, findings)}: {words.interval(*gain, '+.3f')}"
            wins = (site_wins["rival"] == row["rival"]).sum()
            oe = (
                words.MISSING
                if pd.isna(row.get("rival_oe"))
                else words.per_hundred(row["rival_oe"])
            )
            rows.append([row["rival"], verdict, f"{wins:,}", oe])
        events = f"{findings.outcome.heading} per 100 that it predicts"
        headings = "Rival", f"AUROC against {findings.model}", "Sites where it is better", events
        return Answer(QUESTION, headline, SmallTable(headings, rows))

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        for row in findings.site_rows("rivals", "delta_auroc"):
            text = f"{_rivals_verdict(row, findings)}: AUROC {row['rival_auroc']:.2f}"
            place = Place.shown if row["better"] == "rival" else Place.details
            yield row["environment"], CardRow(f"Rival {row['rival']}", text, place)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return _forests(findings), _difference_table(findings)


def _differences(sites: Sites, rival: pd.Series, threshold: float | None) -> list[dict[Any, float]]:
    """Each site's `Difference`, on the stays that both models scored. Empty if it is withheld."""
    rival_score = rival.dropna().to_numpy(float)
    stays = replace(sites.stays.where(rival.notna().to_numpy()), row=np.arange(len(rival_score)))
    rival_stays = Stays.of(stays.label, rival_score, None, stays.group, stays.groups, stays.weight)
    differences = {"delta_auroc": auroc_difference(stays, rival_stays)}
    table = pd.DataFrame({"auroc": stays.auroc})
    are_risks = sites.probabilities and are_probabilities(rival_score)
    if are_risks:
        table["rival_oe"] = ratio(stays.events, stays.total(rival_score))
    if are_risks and sites.shows_brier:
        rival_loss = (stays.label - rival_score) ** 2
        differences["delta_brier"] = mean_difference(stays, stays.loss - rival_loss)
        if threshold is not None and not sites.predictions.is_repeated:
            benefit = np.where(stays.label, 1, -threshold / (1 - threshold))
            extra_alerts = (stays.score >= threshold).astype(float) - (rival_score >= threshold)
            difference = mean_difference(stays, benefit * extra_alerts)
            # The difference is a sum over the stays on which the models disagree.
            is_small = sites.policy.is_small_cell_by_group(stays, extra_alerts != 0)
            differences["delta_net_benefit"] = Estimates(*np.where(is_small, np.nan, difference))
    for name, (value, variance) in differences.items():
        table[name], table[f"{name}_variance"] = value, variance
    is_shown = (stays.rarer_class >= FEWEST_EVENTS) & sites.policy.allows(stays.patients)
    is_shown &= ~sites.policy.is_small_cell_by_group(stays, stays.score != rival_score)
    return rows_or_empty(table, is_shown)


def _compare(rival: str, summaries: Sequence[SiteSummary]) -> tuple[dict[str, Any], pd.DataFrame]:
    """One rival's row over all sites, and its rows at each site."""
    stored = pd.DataFrame(
        [site.entries.get("rivals", {}).get(rival, {}) for site in summaries],
        columns=list(Difference.model_fields),
        dtype=float,
    )
    evidence = Evidence.from_rows(site.evidence for site in summaries)
    freedom = np.minimum(evidence.events, evidence.non_events) / evidence.rank_effect - 1
    sites = pd.DataFrame({"environment": [site.name for site in summaries], "rival": rival})
    overall: dict[str, Any] = {"environment": ALL, "rival": rival}
    for name in DIFFERENCES:
        estimates = Estimates(stored[name].to_numpy(), stored[f"{name}_variance"].to_numpy())
        at_sites, site_p = _t_test(estimates, freedom)
        pooled, pooled_p = _pool(estimates, evidence.size, freedom)
        sites = sites.assign(**at_sites.columns(name))
        overall |= pooled.columns(name)
        if name == "delta_auroc":
            sites["p_value"], overall["p_value"] = site_p, pooled_p
    sites = sites.assign(auroc=stored["auroc"], rival_auroc=stored["auroc"] - stored["delta_auroc"])
    events = np.where(stored["rival_oe"].notna(), evidence.events, 0)
    overall["rival_oe"] = float(ratio(events.sum(), (events / stored["rival_oe"]).sum()))
    return overall, sites.assign(rival_oe=stored["rival_oe"])


def _t_test(estimates: Estimates, freedom: Array) -> tuple[Interval, Array]:
    """Student's interval for each estimate, and the p-value for its being 0."""
    value, error = estimates.value, np.sqrt(estimates.variance)
    freedom = np.maximum(freedom, 1)
    margin = stdtrit(freedom, (1 + LEVEL) / 2) * error
    p_value = np.where(error == 0, 1, 2 * stdtr(freedom, -np.abs(ratio(value, error))))
    return Interval(value, value - margin, value + margin), p_value


def _pool(estimates: Estimates, size: Array, freedom: Array) -> tuple[Interval, float]:
    """The random-effects mean and its p-value. With too few sites, it is for these sites alone."""
    known = np.isfinite(estimates.value)
    if not known.any():
        return Interval(np.nan, np.nan, np.nan), np.nan
    value, variance, size = estimates.value[known], estimates.variance[known], size[known]
    # A small site's own variance is too often near 0 by luck, so each is taken from its size.
    variance_by_size = np.average(variance * size, weights=size) / size
    if effects := RandomEffects.of(Estimates(value, variance_by_size)):
        pooled = effects.pooled()
        return Interval(pooled.mean, pooled.mean_low, pooled.mean_high), effects.p_value()
    share = size / size.sum()
    mean = Estimates(np.array([share @ value]), np.array([share**2 @ variance]))
    interval, p_value = _t_test(mean, freedom[known].sum(keepdims=True))
    return interval.at(0), float(p_value[0])


def _rivals_verdict(row: Row, findings: Findings) -> str:
    """How the rival does, in words. A real difference within the tolerance is slight."""
    if pd.isna(row["better"]):
        return "No clear difference"
    is_large = abs(row["delta_auroc"]) > findings.summary["tolerance"]["auroc"]
    side = "better" if row["better"] == "rival" else "worse"
    return f"{'Clearly' if is_large else 'Slightly'} {side}"


def _forests(findings: Findings) -> Figure | None:
    table = findings.table("rivals")
    if table is None:
        return None
    panels = []
    for rival, rows in table.groupby("rival", sort=False):
        name = words.shortened(words.printable(str(rival)), 16)
        for column, title in DIFFERENCES.items():
            if column in rows and rows[column].notna().any():
                panels += _forest(rows, column, f"{title}, less {name}'s")
    return Figure(
        "rivals",
        f"{findings.model} against its rivals",
        f"Each figure of {findings.model} less the rival's, on the same patients, with 95% "
        "intervals. To the right is better for AUROC and net benefit, and to the left for the "
        "Brier score. A site's difference in AUROC is marked only after allowing for their number.",
        panels,
    )


def _forest(rows: pd.DataFrame, column: str, title: str) -> list[Panel]:
    """One difference from one rival. Of very many sites, the most precise are drawn."""
    rows = rows.assign(
        name=rows["environment"].map(words.printable),
        marked=rows["better"].notna() & (column == "delta_auroc"),
        width=rows[f"{column}_high"] - rows[f"{column}_low"],
    )
    sites = rows[~rows["overall"]].dropna(subset="delta_auroc")
    sites = sites.nsmallest(MOST_IN_A_FOREST, "width").sort_values("delta_auroc")
    overall = rows[rows["overall"]].iloc[0]
    summary = {"All sites": (overall[column], overall[f"{column}_low"], overall[f"{column}_high"])}
    return forest_panels(forest_rows(sites, column), title, 0, summary, "Beyond chance")


def _difference_table(findings: Findings) -> Table | None:
    rows = findings.table_by_site("rivals")
    if rows is None:
        return None
    return Table(
        "rivals",
        "The differences",
        f"{findings.model} less the rival, with 95% intervals. Over all sites it is the mean of "
        "random effects. A site with too few events is left out.",
        rows.dropna(subset="delta_auroc"),
        [
            WHERE,
            Column("rival", "Rival"),
            Column("delta_auroc", "AUROC", "+.3f", ends="delta_auroc"),
            Q,
            Column("better", "Better", names={"first": findings.model, "rival": "the rival"}),
            Column("rival_oe", "The rival's O/E", ".2f"),
            Column("delta_brier", "Brier", "+.4f", ends="delta_brier"),
            Column("delta_net_benefit", "Net benefit", "+.3f", ends="delta_net_benefit"),
        ],
        sortable=True,
        pinned=2,
        folded=True,
    )
