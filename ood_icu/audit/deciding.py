"""From the sites' summaries to every site's decision, and from those to the tables' columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.assessing import Circumstances, Judgement, TypicalWithout, judge
from ood_icu.audit.concerns import Concerns, bent_curves, find_concerns
from ood_icu.audit.decision import Decision, Decisions, scored_as_new, without_outcomes
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import SiteSummaries, SiteSummary
from ood_icu.config import Tolerance
from ood_icu.questions.question import Question
from ood_icu.results.folder import Section


@dataclass(frozen=True)
class Decided:
    """The decisions, with what they rest on."""

    decisions: Decisions
    posteriors: SitePosteriors
    judgement: Judgement
    concerns: Concerns
    bent_curves: dict[str, dict[str, float]]


def decide_sites(
    summaries: SiteSummaries,
    tolerance: Tolerance,
    answers: Mapping[Question, Section] | None = None,
    typical_without: TypicalWithout | None = None,
    known: Circumstances | None = None,
) -> Decided:
    """Decide for every site, and for a new one. `known` has what the summaries cannot say."""
    answers, names = answers or {}, [site.name for site in summaries.shown]
    regions = [site.region for site in summaries.shown]
    posteriors = SitePosteriors.of(summaries.evidence, tolerance, regions)
    concerns = find_concerns(summaries, posteriors, answers)
    bent = bent_curves(summaries, tolerance)
    known = (known or Circumstances())._replace(
        probabilities=summaries.probabilities,
        concerns=concerns.of_places,
        is_bent=np.isin(names, list(bent)),
        has_shared_flag=bool(concerns.shared),
        stays=summaries.counts["stays"].to_numpy(),
    )
    judgement = judge(posteriors, known, typical_without)

    def with_threshold(decision: Decision, site: SiteSummary) -> Decision:
        thresholds = (question.threshold_at(site, summaries) for question in answers)
        return replace(decision, threshold=next((t for t in thresholds if t is not None), None))

    *in_regions, common = (
        with_threshold(decision, SiteSummary("a new site"))
        for decision in judgement.decisions[len(names) :]
    )
    new = Decisions({}, dict(zip(posteriors.regions, in_regions, strict=True)), common)
    judged, sites = dict(zip(names, judgement.decisions, strict=False)), {}
    for site in summaries.sites:
        decision = judged.get(site.name) or new.of_new_site(site.region)
        if site.is_unlabelled:
            decision = scored_as_new(without_outcomes(concerns.of_sites[site.name]), decision)
        sites[site.name] = with_threshold(decision, site)
    return Decided(replace(new, sites=sites), posteriors, judgement, concerns, bent)


def with_decisions(
    summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], decisions: Decisions
) -> Section:
    """A ranking's summary and tables, with all that comes from the decisions written anew."""
    tables, ranking = dict(tables), tables["ranking"]
    told = pd.DataFrame.from_dict(
        {name: _columns(decision) for name, decision in decisions.sites.items()}, orient="index"
    ).reindex(ranking["environment"])
    needed = told["stays_needed"].astype(float)
    tables["ranking"] = ranking.assign(
        use=told["use"].astype("str").array,
        advice=told["advice"].astype("str").array,
        stays_needed=needed.astype("Int64" if needed.isna().any() else int).array,
        corrected_threshold=told["corrected_threshold"].to_numpy(float),
    )
    if summary["probabilities"]:
        lines = recalibration_table(decisions.sites)
        tables["recalibration"] = ranking[["environment"]].merge(lines)
    if "alarms" in tables:
        tables["alarms"] = _with_corrected_thresholds(tables["alarms"], decisions)
    sites = {column: names_by(tables["ranking"], column) for column in ("use", "advice")}
    return Section({"ranking": {**summary, **sites}, "decisions": decisions}, tables)


def recalibration_table(decisions: Mapping[str, Decision]) -> pd.DataFrame:
    """recalibration.csv: the line that `correct` applies at each site, and the site's use."""
    rows = [(name, *(told.line or (None, None)), told.use) for name, told in decisions.items()]
    kinds = {"environment": "str", "intercept": float, "slope": float, "use": "str"}
    return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)


def names_by(table: pd.DataFrame, column: str) -> dict[str, list[str]]:
    return {str(value): list(rows["environment"]) for value, rows in table.groupby(column)}


def _columns(decision: Decision) -> dict[str, Any]:
    return {
        "use": decision.use.value,
        "advice": decision.advice.value,
        "stays_needed": decision.stays_needed,
        "corrected_threshold": decision.corrected_threshold,
    }


def _with_corrected_thresholds(alarms: pd.DataFrame, decisions: Decisions) -> pd.DataFrame:
    """A row over all sites has none, since each site has its own correction."""
    corrected = [
        None if overall else replace(decisions.sites[site], threshold=issued).corrected_threshold
        for site, issued, overall in alarms[["environment", "threshold", "overall"]].to_numpy()
    ]
    return alarms.assign(corrected_threshold=np.array(corrected, float))
