"""The ranking of one model's predictions, whether from its rows or from the sites' summaries."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ood_icu.audit.paper_ranking import measurable, paper_columns
from ood_icu.audit.ranking import Ranking, rank_sites
from ood_icu.audit.sites import Sites, SiteSummaries
from ood_icu.audit.summarising import summarise_sites
from ood_icu.audit.typical import Typical
from ood_icu.config import AuditOptions, Measure
from ood_icu.data.predictions import Predictions
from ood_icu.errors import UserError, listing
from ood_icu.questions.question import Question
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.remainder import Remainder
from ood_icu.stats.stays import Array


def rank_predictions(
    predictions: Predictions,
    points: bool,
    reference: Sequence[str],
    options: AuditOptions,
    questions: Sequence[Question],
) -> Ranking:
    """Summarise the sites and rank them, with the paper's columns, which need all their rows."""
    sites, measure = (
        Sites.of(predictions, points, options.privacy.min_stays),
        options.ranking.measure,
    )
    _check_reference([*sites.names, *sites.withheld], reference)
    if measure == Measure.brier and not sites.probabilities:
        raise UserError(
            "ranking.measure=brier needs probabilities, and the scores are not. Use auroc or auprc."
        )
    summaries, stays = (
        summarise_sites(sites, options.intervals, questions),
        measurable(sites.stays, measure),
    )
    at_home = stays.where(np.append(np.isin(sites.names, reference), False)[stays.group])
    in_domain = at_home.regrouped(0 * at_home.group, 1) if reference else Remainder(stays)
    context = paper_columns(in_domain, stays, options)[: len(sites.names)].set_axis(sites.names)
    ranking = rank_summaries(summaries, reference, options, questions, context)
    if len(score := sites.stays.score) and score.min() == score.max():
        return ranking.adding(constant_score=score[0])
    return ranking


def rank_summaries(
    summaries: SiteSummaries,
    reference: Sequence[str],
    options: AuditOptions,
    questions: Sequence[Question],
    context: pd.DataFrame | None = None,
) -> Ranking:
    """Compare each site with the `reference` sites, which are not ranked, or else with the rest."""
    _check_reference([site.name for site in summaries.sites], reference)
    ranked = summaries.of_sites(lambda name: name not in reference)
    sites, standard = ranked.evidence, summaries.of_sites(lambda name: name in reference).evidence
    if reference and min(standard.events.sum(), standard.non_events.sum()) < FEWEST_EVENTS:
        raise UserError(
            f"The reference sites have fewer than {FEWEST_EVENTS} events or non-events, not "
            f"counting any of under {options.privacy.min_stays} patients. Name more sites, or none."
        )

    def typical_without(odd: Array) -> Typical:
        if reference:
            return Typical.of(sites, standard)
        return Typical.of(sites, sites.without(odd), same_sites=True)

    ranking = rank_sites(ranked, typical_without, options, questions, context)
    return ranking.adding(reference=list(reference))


def _check_reference(sites: Collection[str], reference: Sequence[str]) -> None:
    if unknown := sorted(set(reference) - set(sites)):
        raise UserError(
            f"reference names {listing(unknown)}, which the predictions lack. "
            f"Their sites are {listing(sorted(sites))}."
        )
    if set(reference) == set(sites):
        raise UserError("reference names every site, so none is left to assess. Name fewer.")
