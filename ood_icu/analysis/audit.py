"""The ranking of one model's predictions, wherever they were made."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from ood_icu.analysis.extras import Extras
from ood_icu.analysis.folds import rank_folds
from ood_icu.analysis.paper_ranking import paper_columns
from ood_icu.analysis.privacy import withhold
from ood_icu.analysis.ranking import Context, Ranking, evidence_of, rank_sites, with_withheld_totals
from ood_icu.analysis.scored_stays import ScoredStays, check_scores
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import SiteSummary
from ood_icu.analysis.summarising import summarise_sites, summarise_whole
from ood_icu.data.predictions import Predictions
from ood_icu.errors import UserError, listing
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.remainder import Pool
from ood_icu.stats.sample import Measure, are_probabilities
from ood_icu.stats.tally import Array
from ood_icu.stats.typical import Typical

MOST_SITES = 10_000


def audit_predictions(
    predictions: Predictions, reference: Sequence[str], rules: Rules, points: bool = False
) -> Ranking:
    """`points` says that the scores only rank, even if they look like probabilities."""
    table = predictions.stays

    def extras_of(rows: Array | slice) -> Extras:
        time = table["time"].iloc[rows] if "time" in table else None
        return Extras.of(rules, predictions.rivals.iloc[rows], predictions.groups.iloc[rows], time)

    if "fold" in table:
        if reference:
            raise UserError("These are the folds of loho, each with its own model. Drop reference.")
        patients = table.get("patient", table.index)
        ranking = rank_folds(table.assign(patient_id=patients), rules, {}, extras_of)
    else:
        stays = scored_stays(predictions, points)
        ranking = _rank_stays(stays, extras_of(slice(None)), reference, rules)
    facts = {"constant_score": table["score"].iloc[0]} if table["score"].nunique() == 1 else {}
    return _with_left_out(ranking.adding(**facts), predictions.dropped, rules)


def scored_stays(predictions: Predictions, points: bool) -> ScoredStays:
    table = predictions.stays
    return ScoredStays.of(table, not points and are_probabilities(table["score"].to_numpy()))


def _rank_stays(
    stays: ScoredStays, extras: Extras, reference: Sequence[str], rules: Rules
) -> Ranking:
    """Compare each site with the `reference` sites, which are not ranked, or else with the rest."""
    _check_sites(stays.names, reference)
    check_scores(stays, rules)
    at_reference = np.isin(stays.names, reference)[stays.site]
    home = stays.sample(at_reference if reference else slice(None))
    pool, measure = None if reference else Pool(home), Measure(rules.ranking.measure)
    summaries, contexts = summarise_sites(stays, rules, extras), {}
    for summary, rows in zip(summaries, stays.rows_by_site(), strict=True):
        if not summary.withheld and summary.name not in reference:
            site = stays.sample(rows)
            in_domain = pool.without(site) if pool else home
            columns = paper_columns(in_domain, site, measure, rules.intervals)
            contexts[summary.name] = Context(columns)
    whole = summarise_whole(stays.take(~at_reference), rules) if stays.probabilities else None
    ranking = rank_summaries(summaries, reference, rules, stays.probabilities, contexts, whole)
    return with_withheld_totals(ranking, stays, rules)


def rank_summaries(
    summaries: Sequence[SiteSummary],
    reference: Sequence[str],
    rules: Rules,
    probabilities: bool,
    contexts: Mapping[str, Context],
    whole: SiteSummary | None,
) -> Ranking:
    _check_sites([summary.name for summary in summaries], reference)
    ranked = [summary for summary in summaries if summary.name not in reference]
    standard = evidence_of([summary for summary in summaries if summary.name in reference])
    if reference and min(standard.events.sum(), standard.non_events.sum()) < FEWEST_EVENTS:
        raise UserError(
            f"The reference sites have fewer than {FEWEST_EVENTS} events or non-events, not "
            f"counting any of under {rules.privacy.min_stays} patients. Name more sites, or none."
        )
    sites = evidence_of(ranked)

    def typical_without(odd: Array) -> Typical:
        if reference:
            return Typical.of(sites, standard)
        return Typical.of(sites, sites.without(odd), same_sites=True)

    ranking = rank_sites(ranked, typical_without, rules, probabilities, contexts, whole)
    return ranking.adding(reference=list(reference))


def _with_left_out(ranking: Ranking, dropped: pd.DataFrame, rules: Rules) -> Ranking:
    """Each site's share of the rows that could not be judged, if there are any."""
    causes = dropped.drop(columns="rows")
    if not causes.any(axis=None):
        return ranking
    table = dropped.assign(share=causes.sum(axis=1) / dropped["rows"])
    small = {
        *ranking.table.loc[ranking.table["withheld"], "environment"],
        *table.index[table["rows"] < rules.privacy.min_stays],
    }
    table = withhold(table.rename_axis("environment").reset_index(), small)
    return ranking.adding({"left_out": table}, left_out=causes.sum().to_dict())


def _check_sites(sites: Collection[str], reference: Sequence[str]) -> None:
    if len(sites) > MOST_SITES:
        raise UserError(
            f"The predictions name {len(sites):,} sites, and the limit is {MOST_SITES:,}. "
            "Check that columns.site is the hospital and not an id."
        )
    if unknown := sorted(set(reference) - set(sites)):
        raise UserError(
            f"reference names {listing(unknown)}, which the predictions lack. "
            f"Their sites are {listing(sorted(sites))}."
        )
    if set(reference) == set(sites):
        raise UserError("reference names every site, so none is left to assess. Name fewer.")
