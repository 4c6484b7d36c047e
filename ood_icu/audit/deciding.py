"""From the sites' summaries to every site's decision, and from those to the tables' columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc, expit

from ood_icu.audit.analysis import Analysis
from ood_icu.audit.assessing import Circumstances, Judgement, TypicalWithout, judge
from ood_icu.audit.decision import Decision, Decisions, scored_as_new, without_outcomes
from ood_icu.audit.posteriors import IMPROBABLE, SitePosteriors, improbable_outcomes
from ood_icu.audit.sites import SiteSummaries, SiteSummary
from ood_icu.config import Tolerance
from ood_icu.stats.regression import log_odds_of
from ood_icu.stats.testing import q_values
from ood_icu.store.contents import Section


class Concerns(NamedTuple):
    """Reasons to investigate a site before it uses the model, each by its name."""

    #: For each place of the posteriors.
    of_places: list[tuple[str, ...]]
    #: For every site by its name, even one with no outcomes.
    of_sites: dict[str, tuple[str, ...]]
    #: The questions that raised a flag over all sites.
    shared: list[str]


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
    answers: Mapping[Analysis, Section] | None = None,
    typical_without: TypicalWithout | None = None,
    known: Circumstances | None = None,
) -> Decided:
    """Decide for every site, and for a new one. `known` has what the summaries cannot say."""
    answers = answers or {}
    names = [site.name for site in summaries.shown]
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
    for_new_sites = Decisions({}, dict(zip(posteriors.regions, in_regions, strict=True)), common)
    judged = dict(zip(names, judgement.decisions, strict=False))
    sites = {}
    for site in summaries.sites:
        decision = judged.get(site.name) or for_new_sites.of_new_site(site.region)
        if site.is_unlabelled:
            decision = scored_as_new(without_outcomes(concerns.of_sites[site.name]), decision)
        sites[site.name] = with_threshold(decision, site)
    return Decided(replace(for_new_sites, sites=sites), posteriors, judgement, concerns, bent)


def with_decisions(
    summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], decisions: Decisions
) -> Section:
    """A ranking's summary and tables, with all that comes from the decisions written anew."""
    tables = dict(tables)
    ranking = tables["ranking"]
    rows = [decisions.sites[name] for name in ranking["environment"]]
    needed = pd.array([row.stays_needed for row in rows], "Int64")
    tables["ranking"] = ranking.assign(
        use=pd.array([row.use.value for row in rows], "str"),
        advice=pd.array([row.advice.value for row in rows], "str"),
        stays_needed=needed if needed.isna().any() else needed.astype(int),
        corrected_threshold=np.array([row.corrected_threshold for row in rows], float),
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
    rows = [(name, *(each.line or (None, None)), each.use) for name, each in decisions.items()]
    dtypes = {"environment": "str", "intercept": float, "slope": float, "use": "str"}
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)


def names_by(table: pd.DataFrame, column: str) -> dict[str, list[str]]:
    """The sites that have each value of a column."""
    return {str(value): list(rows["environment"]) for value, rows in table.groupby(column)}


def _with_corrected_thresholds(alarms: pd.DataFrame, decisions: Decisions) -> pd.DataFrame:
    """The alarms with a `corrected_threshold`, which a row over all sites cannot have."""
    corrected = [
        None if overall else replace(decisions.sites[site], threshold=issued).corrected_threshold
        for site, issued, overall in alarms[["environment", "threshold", "overall"]].to_numpy()
    ]
    return alarms.assign(corrected_threshold=np.array(corrected, float))


def find_concerns(
    summaries: SiteSummaries, posteriors: SitePosteriors, answers: Mapping[Analysis, Section]
) -> Concerns:
    """Each site's concerns: first from its own figures, and then from the questions' flags."""
    names = [site.name for site in summaries.shown]
    outcomes = improbable_outcomes(posteriors.sites, posteriors.tolerance)
    suspicions = {
        "classes": np.full(posteriors.places, bool(summaries.settings.get("classes"))),
        "leak": posteriors.leaky,
        "outcomes": np.pad(outcomes, (0, posteriors.places - len(names))),
    }
    of_places = [
        tuple(concern for concern, places in suspicions.items() if places[place])
        for place in range(posteriors.places)
    ]
    of_sites: dict[str, tuple[str, ...]] = {site.name: () for site in summaries.sites}
    of_sites.update(zip(names, of_places, strict=False))
    shared = []
    for question, answer in answers.items():
        flagged = set(question.flagged(answer, summaries, posteriors))
        if None in flagged and len(names) == 1:  # all the sites are this one
            flagged.add(names[0])
        elif None in flagged:
            shared.append(question.name)
        for name in flagged & of_sites.keys():
            of_sites[str(name)] += (question.name,)
    of_places[: len(names)] = [of_sites[name] for name in names]
    return Concerns(of_places, of_sites, shared)


def bent_curves(summaries: SiteSummaries, tolerance: Tolerance) -> dict[str, dict[str, float]]:
    """The sites whose calibration curve is clearly bent, each with its worst bin of scores.

    That bin's events are beyond the tolerance both from its scores and from the site's own line.
    """
    bins = pd.DataFrame(
        {"site": site.name, "effect": site.figures["outcome_effect"]} | site.evidence | point
        for site in summaries.shown
        if np.isfinite(site.evidence["slope"])
        for point in site.bins
    )
    if bins.empty:
        return {}
    predicted = log_odds_of(bins["predicted"])
    on_line = bins["line_height"] + bins["slope"] * (predicted - bins["line_centre"])
    lowest, highest = np.minimum(predicted, on_line), np.maximum(predicted, on_line)
    # An exact binomial test of each bin, with Bonferroni's correction for its site's bins.
    events = bins["events"] / bins["effect"]
    non_events = (bins["stays"] - bins["events"]).clip(lower=0) / bins["effect"]
    too_many = betainc(events.clip(lower=1e-9), non_events + 1, expit(highest))
    too_few = betainc(non_events.clip(lower=1e-9), events + 1, expit(-lowest))
    p_value = 2 * np.minimum(too_many, too_few) * bins.groupby("site")["stays"].transform("size")
    margin = np.log(tolerance.odds)
    is_near = bins["observed"].between(expit(lowest - margin), expit(highest + margin))
    bins["p_value"] = p_value.mask(is_near, 1)
    worst = bins.loc[bins.groupby("site")["p_value"].idxmin()].set_index("site")
    bent = worst[q_values(worst["p_value"].to_numpy()) <= IMPROBABLE]
    return bent[["predicted", "observed"]].to_dict("index")
