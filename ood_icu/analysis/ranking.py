"""From the sites' summaries to the ranking. A study, an audit and sent summaries all come here."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.analysis.decisions import decision_curves
from ood_icu.analysis.drift import drift_table, period_table
from ood_icu.analysis.judging import TypicalWithout, judge
from ood_icu.analysis.paper_ranking import candidates_by_chance
from ood_icu.analysis.pooling import PooledMeasure, pool, pooled_columns, typical_site
from ood_icu.analysis.rivals import rival_table
from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import SiteSummary
from ood_icu.analysis.site_table import site_table
from ood_icu.analysis.subgroups import subgroup_table
from ood_icu.results.files import as_json
from ood_icu.stats.bands import Bin
from ood_icu.stats.corrections import corrections
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.random_effects import Pooled
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE


@dataclass(frozen=True)
class Ranking:
    """Aggregates only. docs/verdicts.md explains the `tables`, and `summary` is their gist."""

    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]

    @property
    def table(self) -> pd.DataFrame:
        return self.tables["ranking"]

    @property
    def facts(self) -> dict[str, Any]:
        return {"ranking": self.summary}

    def adding(self, tables: Mapping[str, pd.DataFrame] | None = None, **facts: Any) -> "Ranking":
        return Ranking(self.summary | as_json(facts), self.tables | dict(tables or {}))


@dataclass(frozen=True)
class Context:
    """What is known about a site beside its summary, which its own stays alone could not say."""

    #: Further columns of its row, such as the paper's P_rank.
    columns: Mapping[str, float] = field(default_factory=dict)
    #: The features that it lacks and the others chart.
    missing_inputs: Sequence[str] = ()
    #: The standard errors of its model's own calibration, in level and in log slope.
    level_error: float = 0.0
    slope_error: float = 0.0


def evidence_of(summaries: Sequence[SiteSummary]) -> Evidence:
    """Of the sites that are not withheld."""
    return Evidence.from_rows(summary.evidence for summary in summaries if not summary.withheld)


def rank_sites(
    summaries: Sequence[SiteSummary],
    typical_without: TypicalWithout,
    rules: Rules,
    probabilities: bool,
    contexts: Mapping[str, Context],
    whole: SiteSummary | None,
) -> Ranking:
    """`typical_without` is for the sites that are not withheld. `whole` summarises all their stays
    together, where those are at hand."""
    shown = [summary for summary in summaries if not summary.withheld]
    sites, known = evidence_of(shown), [contexts.get(s.name, Context()) for s in shown]
    lacks_inputs = np.array([bool(context.missing_inputs) for context in known], bool)
    errors = np.array([c.level_error for c in known]), np.array([c.slope_error for c in known])
    measures = pool(sites, probabilities)
    judged = judge(sites, typical_without, rules.tolerance, lacks_inputs, errors).assign(
        **pooled_columns(sites, measures),
        missing_features=[", ".join(context.missing_inputs) or None for context in known],
    )
    further = {name: context.columns for name, context in contexts.items()}
    table = site_table(summaries, judged, further, rules, probabilities)
    pooled = pd.DataFrame([measure.row() for measure in measures.values()])
    tables = {"ranking": table, "pooled": pooled, **_funnels(sites, table, measures)}
    if probabilities:
        bins = [(summary.name, *point) for summary in shown for point in summary.bins]
        tables["calibration"] = pd.DataFrame(bins, columns=["environment", *Bin._fields])
        tables["recalibration"] = _recalibration([s.name for s in shown], sites, table)
    asked = {
        "decision_curve": decision_curves(shown, whole, rules.threshold),
        "rivals": rival_table(summaries),
        "subgroups": subgroup_table(shown, rules),
        "periods": period_table(shown, rules),
        "drift": drift_table(shown, rules),
    }
    tables |= {name: found for name, found in asked.items() if found is not None}
    gist = _gist(table, pooled, rules, probabilities)
    return Ranking({}, tables).adding(**gist, typical=typical_site(measures, rules.tolerance))


def with_withheld_totals(ranking: Ranking, stays: ScoredStays, rules: Rules) -> Ranking:
    """Count the withheld sites in the totals, unless they are so few that this would show them."""
    names = ranking.table.loc[ranking.table["withheld"], "environment"]
    rows = np.isin(stays.names, names)[stays.site]
    if len(np.unique(stays.patient[rows])) < rules.privacy.min_stays:
        return ranking
    totals = dict(ranking.summary["totals"], includes_withheld=True)
    totals["stays"] += int(rows.sum())
    totals["events"] += int(stays.label[rows].sum())
    if stays.probabilities:
        totals["expected_events"] += float(stays.score[rows].sum())
    return ranking.adding(totals=totals)


def _gist(
    table: pd.DataFrame, pooled: pd.DataFrame, rules: Rules, probabilities: bool
) -> dict[str, Any]:
    """The `ranking` entry of run.json. A part that cannot be had is None."""
    auroc = pooled.iloc[0]
    p_value = auroc["homogeneity_p"]
    test = {"p_value": p_value, "differ": p_value <= FALSE_DISCOVERY_RATE}
    return {
        **asdict(rules.ranking),
        "tolerance": asdict(rules.tolerance),
        "min_stays": rules.privacy.min_stays,
        "alert_threshold": rules.threshold,
        "probabilities": probabilities,
        "sites": len(table),
        "judged": table["p_value"].count(),
        "withheld": table["withheld"].sum(),
        "totals": {
            "stays": int(table["stays"].sum()),
            "events": int(table["events"].sum()),
            "expected_events": table["expected_events"].sum() if probabilities else None,
            "includes_withheld": False,
        },
        "advice": _names_by(table, "advice"),
        "verdicts": _names_by(table, "verdict"),
        "calibration_verdicts": _names_by(table, "calibration"),
        "heterogeneity": None if np.isnan(p_value) else test,
        "random_effects": None if np.isnan(auroc["mean"]) else dict(auroc[list(Pooled._fields)]),
        "chance": candidates_by_chance(table, rules.ranking),
    }


def _names_by(table: pd.DataFrame, column: str) -> dict[str, list[str]]:
    return {str(value): list(rows["environment"]) for value, rows in table.groupby(column)}


def _funnels(
    sites: Evidence, table: pd.DataFrame, measures: Mapping[str, PooledMeasure]
) -> dict[str, pd.DataFrame]:
    typical = table["typical_auroc"].dropna().median()
    funnels = {"funnel": measures["auroc"].funnel(sites.events, typical)}
    if "oe_ratio" in measures:
        band = measures["oe_ratio"].funnel(sites.expected_events, right=0.0)
        funnels["oe_funnel"] = band.drop(columns="in_domain").rename(
            columns={"events": "expected_events"}
        )
    return funnels


def _recalibration(names: list[str], sites: Evidence, table: pd.DataFrame) -> pd.DataFrame:
    intercept, slope = corrections(sites) if names else ([], [])
    found = pd.DataFrame({"intercept": intercept, "slope": slope}, names, dtype=float)
    return table[["environment"]].join(found, on="environment")
