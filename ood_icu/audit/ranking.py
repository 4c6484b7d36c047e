"""From the sites' summaries to the ranking's tables, for a study and for every kind of audit."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.analysis import Analysis
from ood_icu.audit.decision import Decisions
from ood_icu.audit.judgement import (
    Circumstances,
    Decided,
    TypicalWithout,
    decide_sites,
    names_by,
    with_decisions,
)
from ood_icu.audit.meta_analysis import (
    PooledMeasure,
    describe_regions,
    pool,
    pooled_columns,
    typical_site,
)
from ood_icu.audit.site_statistics import BIN_COLUMNS, FIGURES, interval_of, shortage
from ood_icu.audit.sites import (
    NO_OUTCOMES,
    NOT_FOLLOWED,
    SITE_COUNTS,
    SiteSummaries,
    SiteSummary,
    whole_numbers,
)
from ood_icu.audit.verdicts import UNFIT, Verdict
from ood_icu.config import AuditOptions, Measure, RankingRule
from ood_icu.data.reading.follow_up import EARLY_ENDINGS
from ood_icu.privacy.policy import has_enough_events
from ood_icu.stats.bootstrap import SEED
from ood_icu.stats.evidence import FEWEST_FOR_SLOPE
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE
from ood_icu.stats.intervals import beta_shapes, measure_interval, model_variance
from ood_icu.stats.random_effects import Pooled
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Remainder, Stays
from ood_icu.store.facts import RankingFacts
from ood_icu.store.files import as_json

COLUMNS = """
    environment stays events in_domain out_of_domain p_rank candidate p_value q_value expected
    verdict oe_ratio calibration_q calibration advice stays_needed in_domain_low in_domain_high
    out_of_domain_low out_of_domain_high ranked_stays ranked_events reason withheld auroc auroc_low
    auroc_high typical_auroc in_domain_auroc expected_p detectable_drop shrunken auprc brier
    expected_events oe_low oe_high relative_oe calibration_p intercept intercept_low intercept_high
    calibration_slope calibration_slope_low calibration_slope_high unusual missing_features
""".split()  # noqa: SIM905
#: These follow the questions' columns, which keep the places that earlier releases gave them.
LAST_COLUMNS = [
    *("use", "chance_ranks", "chance_calibrated", "concerns", "region"),
    *("chance_correction_helps", "corrected_threshold", "ranked_part"),
]
COUNTS = ("stays", "events", "ranked_stays", "ranked_events")
TEXT = (
    *("environment", "verdict", "calibration", "reason", "unusual"),
    *("missing_features", "concerns", "region", "ranked_part"),
)

#: The columns of `context` that are about a site's model, and no part of its row.
CALIBRATION_ERRORS = ["level_error", "slope_error"]
#: How many studies `candidates_by_chance` draws.
SIMULATED_STUDIES = 200


@dataclass(frozen=True)
class Ranking:
    """An audit's result, with no stay in it. `summary` is the `ranking` entry of run.json."""

    summary: RankingFacts
    tables: dict[str, pd.DataFrame]
    decisions: Decisions

    @property
    def table(self) -> pd.DataFrame:
        return self.tables["ranking"]

    @property
    def facts(self) -> dict[str, Any]:
        return {"ranking": self.summary, "decisions": self.decisions}

    def adding(self, tables: Mapping[str, pd.DataFrame] | None = None, **facts: Any) -> "Ranking":
        """A copy with further tables, and further facts in its `summary`."""
        summary = self.summary | as_json(facts)
        return replace(self, summary=summary, tables=self.tables | dict(tables or {}))


def rank_sites(
    summaries: SiteSummaries,
    typical_without: TypicalWithout | None,
    options: AuditOptions,
    questions: Sequence[Analysis],
    context: pd.DataFrame | None = None,
) -> Ranking:
    """Judge the sites, and answer the questions.

    `context` is indexed by site, and has what its own stays could not say: the paper's columns, its
    `missing_features`, and the standard errors of its model's own calibration.
    """
    names = [site.name for site in summaries.shown]
    context = (pd.DataFrame() if context is None else context).reindex(names).reset_index(drop=True)
    answers = {question: question.combine(summaries, options) for question in questions}
    known = _circumstances(context)
    decided = decide_sites(summaries, options.tolerance, answers, typical_without, known)
    measures = pool(summaries.evidence, summaries.probabilities)

    columns = _summary_columns(summaries) | dict(decided.judgement.table)
    columns |= pooled_columns(summaries.evidence, measures)
    for question in questions:
        columns |= question.columns(summaries)
    columns |= dict(context.drop(columns=CALIBRATION_ERRORS, errors="ignore"))
    table = pd.DataFrame(columns, index=context.index)
    table = _site_table(table, summaries, decided.concerns.of_sites, options)

    tables = {"ranking": table, **_further_tables(table, summaries, measures)}
    summary = _overview(tables, summaries, decided, measures, options)
    ranking = Ranking(as_json(summary), tables, decided.decisions)
    regions = describe_regions(decided.posteriors, decided.judgement, summaries)
    for section in regions, *answers.values():
        ranking = ranking.adding(section.tables, **section.facts)
    final = with_decisions(ranking.summary, ranking.tables, decided.decisions)
    return ranking.adding(final.tables, **final.facts["ranking"])


def _circumstances(context: pd.DataFrame) -> Circumstances:
    lacks_inputs = context.reindex(columns=["missing_features"]).notna().to_numpy()[:, 0]
    errors = context.reindex(columns=CALIBRATION_ERRORS).fillna(0).to_numpy(float)
    return Circumstances(lacks_inputs=lacks_inputs, calibration_errors=(errors[:, 0], errors[:, 1]))


def _summary_columns(summaries: SiteSummaries) -> dict[str, Any]:
    """The columns that the summaries give. By default a site is ranked by all its stays' AUROC."""
    counts = summaries.counts
    figures = pd.DataFrame([site.figures for site in summaries.shown], columns=FIGURES, dtype=float)
    return {
        **figures,
        **counts,
        **{f"out_of_domain{end}": figures[f"auroc{end}"] for end in ("", "_low", "_high")},
        "environment": [site.name for site in summaries.shown],
        "region": [site.region for site in summaries.shown],
        "ranked_stays": counts["stays"],
        "ranked_events": counts["events"],
        "ranked_part": "all",
        "withheld": False,
    }


def _site_table(
    table: pd.DataFrame,
    summaries: SiteSummaries,
    concerns: Mapping[str, tuple[str, ...]],
    options: AuditOptions,
) -> pd.DataFrame:
    """ranking.csv: worst first, then the sites that cannot be judged, and withheld ones last."""
    table["reason"] = [
        _reason(summary, typical, summaries.probabilities)
        for summary, typical in zip(summaries.shown, table["typical_auroc"], strict=True)
    ]
    withheld = [(site.name, site.region) for site in summaries.sites if site.withheld]
    hidden = pd.DataFrame(withheld, columns=["environment", "region"], dtype="str").assign(
        withheld=True,
        verdict=Verdict.too_few_events.value,
        calibration=Verdict.too_few_events.value if summaries.probabilities else None,
        reason=f"withheld: {options.privacy.policy.too_few}",
    )
    reason = NOT_FOLLOWED if "horizon" in summaries.settings else NO_OUTCOMES
    unlabelled = pd.DataFrame(
        {"environment": site.name, "region": site.region, "stays": site.entries["scores"]["stays"]}
        | {"withheld": False, "reason": reason}
        for site in summaries.sites
        if site.is_unlabelled
    )
    table = pd.concat([table, unlabelled, hidden], ignore_index=True)
    table["concerns"] = [", ".join(concerns[name]) or None for name in table["environment"]]
    of_questions = table.columns.difference(COLUMNS + LAST_COLUMNS, sort=False)
    table = table.reindex(columns=[*COLUMNS, *of_questions, *LAST_COLUMNS])
    table["candidate"] = candidates(table["p_rank"], options.ranking)
    if len(table) == 1 and table["typical_auroc"].isna().all():  # there is nothing to compare with
        table["verdict"] = table["verdict"].where(table["verdict"].isin(UNFIT))
    order = pd.DataFrame(
        {
            "withheld": table["withheld"],
            "unjudged": table["p_value"].isna(),
            "gain": -table["p_rank"].fillna(table["typical_auroc"] - table["auroc"]),
            "name": table["environment"],
        }
    )
    table = table.loc[order.sort_values(list(order)).index].reset_index(drop=True)
    integers = {name: "Int64" if table[name].isna().any() else int for name in COUNTS}
    table[list(COUNTS)] = table[list(COUNTS)].astype(float).round()
    return table.astype(dict.fromkeys(TEXT, "str") | integers | {"withheld": bool})


def _reason(site: SiteSummary, typical_auroc: float, probabilities: bool) -> str | None:
    """Why a figure or a verdict is missing."""
    evidence = site.evidence
    if reason := shortage(round(site.count("events")), round(site.count("stays"))):
        return reason
    if not evidence["enough"]:
        return f"its events, or its non-events, are of fewer than {FEWEST_EVENTS} patients"
    if np.isnan(typical_auroc):
        return f"no other sites with {FEWEST_EVENTS} events and non-events to compare with"
    if probabilities and np.isnan(evidence["slope"]):
        if evidence["patients"] < FEWEST_FOR_SLOPE:
            return f"a calibration slope needs {FEWEST_FOR_SLOPE} patients"
        return "no calibration slope fits scores that are constant or separate the classes"
    return None


def _overview(
    tables: Mapping[str, pd.DataFrame],
    summaries: SiteSummaries,
    decided: Decided,
    measures: dict[str, PooledMeasure],
    options: AuditOptions,
) -> dict[str, Any]:
    """The `ranking` entry of run.json. A part that cannot be had is None."""
    table, auroc = tables["ranking"], tables["pooled"].iloc[0]
    p_value = auroc["homogeneity_p"]
    test = {"p_value": p_value, "differ": p_value <= FALSE_DISCOVERY_RATE}
    return {
        **asdict(options.ranking),
        "tolerance": asdict(options.tolerance),
        "min_stays": options.privacy.min_stays,
        "probabilities": summaries.probabilities,
        "horizon": summaries.settings.get("horizon"),
        "design": summaries.design,
        "sites": len(table),
        "judged": table["p_value"].count(),
        "withheld": table["withheld"].sum(),
        "totals": _totals(summaries),
        "verdicts": names_by(table, "verdict"),
        "calibration_verdicts": names_by(table, "calibration"),
        "heterogeneity": None if np.isnan(p_value) else test,
        "random_effects": None if np.isnan(auroc["mean"]) else dict(auroc[list(Pooled._fields)]),
        "chance": candidates_by_chance(table, options.ranking),
        "typical": typical_site(measures, options.tolerance),
        "shared_flags": decided.concerns.shared,
        "bent_curves": decided.bent_curves,
    }


def _totals(summaries: SiteSummaries) -> dict[str, Any]:
    """The counts over all sites. A stay that was moved between two of them counts once."""
    sites = summaries.counted

    def moved(name: str) -> float:
        return sum(site.figures.get(f"moved_{name}", 0) for site in sites)

    stays, events, expected = (sum(site.count(name) for site in sites) for name in SITE_COUNTS)
    share_unmoved = 1 - moved("events") / max(events, 1)
    endings = [
        name for name in EARLY_ENDINGS if sites and all(name in site.figures for site in sites)
    ]
    return {
        "rows": round(sum(site.count("rows") for site in sites)),
        "stays": round(stays - moved("stays")),
        "patients": round(sum(site.evidence["patients"] for site in sites) - moved("patients")),
        "events": round(events - moved("events")),
        "expected_events": expected * share_unmoved if summaries.probabilities else None,
        "includes_withheld": len(sites) > len(summaries.shown),
        **{name: round(sum(site.figures[name] for site in sites)) for name in endings},
    }


def _further_tables(
    ranking: pd.DataFrame, summaries: SiteSummaries, measures: Mapping[str, PooledMeasure]
) -> dict[str, pd.DataFrame]:
    """The pooled figures, the funnel plots' limits, and the calibration curves."""
    counts = summaries.counts
    typical = ranking["typical_auroc"].dropna().median()
    tables = {
        "pooled": pd.DataFrame([measure.row() for measure in measures.values()]),
        "funnel": measures["auroc"].funnel(counts["events"].to_numpy(), typical),
    }
    if summaries.probabilities:
        funnel = measures["oe_ratio"].funnel(counts["expected_events"].to_numpy(), target=0.0)
        funnel = funnel.drop(columns="in_domain")
        tables["oe_funnel"] = funnel.rename(columns={"events": "expected_events"})
        bins = [{"environment": site.name} | row for site in summaries.shown for row in site.bins]
        curves = pd.DataFrame(bins, columns=["environment", *BIN_COLUMNS])
        tables["calibration"] = whole_numbers(curves, int)
    return tables


def p_rank(in_domain: Stays | Remainder, ranked: Stays, measure: Measure) -> Array:
    """The paper's P_rank (equation 1), signed so that larger is worse. NaN with one class."""
    drop = measure.sign * (getattr(in_domain, measure) - getattr(ranked, measure))
    return np.where(np.isnan(ranked.auroc), np.nan, drop)


def paper_columns(
    in_domain: Stays | Remainder, ranked: Stays, options: AuditOptions
) -> pd.DataFrame:
    """The paper's columns for each group of `ranked`. `in_domain` is large: no bootstrap."""
    measure = options.ranking.measure
    columns = {
        **measure_interval(in_domain, measure).columns("in_domain"),
        **interval_of(ranked, measure, options.intervals).columns("out_of_domain"),
        "p_rank": p_rank(in_domain, ranked, measure),
        "in_domain_auroc": in_domain.auroc,
    }
    return pd.DataFrame({name: np.broadcast_to(v, ranked.groups) for name, v in columns.items()})


def measurable(stays: Stays, measure: Measure) -> Stays:
    """The stays of the groups that may show `measure`. All but the Brier score rest on ranks."""
    return stays.where(has_enough_events(stays)[stays.group]) if measure == Measure.brier else stays


def candidates(p_ranks: pd.Series, rule: RankingRule) -> pd.Series:
    """Whether each site is in the worst share T of those that have a P_rank."""
    return p_ranks.rank(ascending=False, method="first") <= rule.candidates(p_ranks.count())


def candidates_by_chance(table: pd.DataFrame, rule: RankingRule) -> dict[str, float] | None:
    """The candidates' mean P_rank as `observed`, and its `median`, `low` and `high` by chance.

    Chance is simulated by studies of sites as large as these and all alike, for AUROC only.
    """
    sites = table.dropna(subset="p_rank")
    if rule.measure != Measure.auroc or len(sites) < 2:
        return None
    auroc = sites["in_domain"].clip(0.01, 0.99).to_numpy(float)
    stays = sites["ranked_stays"].to_numpy(float)
    usual_events = stays * sites["events"] / sites["stays"]
    events = sites["ranked_events"].astype(float).fillna(usual_events).to_numpy(float)
    shapes = beta_shapes(auroc, model_variance(auroc, events, stays - events))
    drops = auroc - np.random.default_rng(SEED).beta(*shapes, (SIMULATED_STUDIES, len(sites)))
    means = np.sort(drops)[:, -rule.candidates(len(sites)) :].mean(axis=1)
    low, median, high = np.quantile(means, [0.025, 0.5, 0.975])
    observed = sites.loc[sites["candidate"], "p_rank"].mean()
    return {"observed": observed, "median": median, "low": low, "high": high}
