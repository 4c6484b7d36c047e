"""The three ways to a ranking: from one model's rows, from summaries, or from `loho`'s folds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.analysis import Analysis
from ood_icu.audit.judgement import decide_sites
from ood_icu.audit.ranking import (
    CALIBRATION_ERRORS,
    Ranking,
    measurable,
    p_rank,
    paper_columns,
    rank_sites,
)
from ood_icu.audit.site_statistics import summarise_sites
from ood_icu.audit.sites import Sites, SiteSummaries
from ood_icu.audit.typical import Typical
from ood_icu.config import AuditOptions, Measure, Selection
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.errors import UserError, listing
from ood_icu.privacy.policy import has_enough_events
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.runtime.cores import thread_pool
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Remainder, Stays


def rank_predictions(
    predictions: Predictions,
    points: bool,
    reference: Sequence[str],
    options: AuditOptions,
    questions: Sequence[Analysis],
) -> Ranking:
    """Summarise the sites and rank them, with the paper's columns, which need all their rows."""
    sites = Sites.of(predictions, points, options.privacy.policy)
    measure = options.ranking.measure
    _check_reference([*sites.names, *sites.withheld], reference)
    if measure == Measure.brier and not sites.probabilities:
        raise UserError(
            "ranking.measure=brier needs probabilities, and the scores are not. Use auroc or auprc."
        )
    if measure == Measure.brier and not sites.shows_brier:
        raise UserError("monitor withholds Brier scores. Use ranking.measure=auroc or auprc.")
    with thread_pool() as threads:
        context = threads.submit(_paper_columns_of_model, sites, reference, options)
        summaries = summarise_sites(sites, options, questions, threads)
    ranking = rank_summaries(summaries, reference, options, questions, context.result())
    score = sites.stays.score
    if len(score) and score.min() == score.max():
        return ranking.adding(constant_score=score[0])
    return ranking


def _paper_columns_of_model(
    sites: Sites, reference: Sequence[str], options: AuditOptions
) -> pd.DataFrame | None:
    """The paper's columns, against the `reference` sites or else against all the other sites."""
    if sites.predictions.is_repeated:  # the paper ranks by stay
        return None
    stays = measurable(sites.stays, options.ranking.measure)
    in_domain: Stays | Remainder
    if reference:
        pooled = stays.where(np.append(np.isin(sites.names, reference), False)[stays.group])
        in_domain = pooled.regrouped(np.zeros_like(pooled.group), 1)
    else:
        in_domain = Remainder(stays)
    return paper_columns(in_domain, stays, options)[: len(sites.names)].set_axis(sites.names)


def rank_summaries(
    summaries: SiteSummaries,
    reference: Sequence[str],
    options: AuditOptions,
    questions: Sequence[Analysis],
    context: pd.DataFrame | None = None,
) -> Ranking:
    """Compare each site with the `reference` sites, which are not ranked, or else with the rest."""
    _check_reference([site.name for site in summaries.sites], reference)
    ranked = summaries.of_sites(lambda name: name not in reference)
    references = summaries.of_sites(lambda name: name in reference)
    standard = references.evidence
    if reference and min(standard.events.sum(), standard.non_events.sum()) < FEWEST_EVENTS:
        raise UserError(
            f"The reference sites have fewer than {FEWEST_EVENTS} events or non-events, not "
            f"counting any of {options.privacy.policy.too_few}. Name more sites, or none."
        )

    typical_without = (lambda _: Typical.of(ranked.evidence, standard)) if reference else None
    ranking = rank_sites(ranked, typical_without, options, questions, context)
    if reference:  # or they would be corrected as new sites
        of_references = decide_sites(references, options.tolerance).decisions.sites
        every = {**ranking.decisions.sites, **of_references}
        ranking = replace(ranking, decisions=replace(ranking.decisions, sites=every))
    return ranking.adding(reference=list(reference))


def _check_reference(sites: Collection[str], reference: Sequence[str]) -> None:
    unknown = sorted(set(reference) - set(sites))
    if unknown:
        raise UserError(
            f"reference names {listing(unknown)}, which the predictions lack. "
            f"Their sites are {listing(sorted(sites))}."
        )
    if set(reference) == set(sites):
        raise UserError("reference names every site, so none is left to assess. Name fewer.")


class _Parts(Analysis):
    """Whether a site's test stays and its other stays may be counted apart, for Algorithm 1."""

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        tested = sites.column(sites.predictions.stays["part"]) == "test"
        return {"parts": Grouping(pd.Categorical(tested, [False, True]), first=True)}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        withheld = sites.stays.total(admitted["parts"].groups.codes < 0)
        return [{"shows_test_part_counts": count == 0} for count in withheld[:-1]]


def rank_folds(
    predictions: Predictions,
    options: AuditOptions,
    questions: Sequence[Analysis],
    missing_inputs: Mapping[str, Sequence[str]] | None = None,
) -> Ranking:
    """Judge each held-out environment on all its stays, against the same model at the others.

    The stays have `fold, environment, part, label, score`: for each fold, every stay of its
    held-out environment and the test stays of the others. They may have a `patient`, and the
    `level_error` and `slope_error` of each fold's calibration.
    """
    table = predictions.stays.assign(site=predictions.stays["environment"])
    table = table.astype({"fold": "category", "site": "category"})
    names = table["site"].cat.categories.astype(str)
    site = table["site"].cat.codes.to_numpy(int)
    fold = names.get_indexer(table["fold"].cat.categories.astype(str))[table["fold"].cat.codes]
    held_out = replace(predictions, stays=table).take(np.flatnonzero(site == fold))
    sites = Sites.of(held_out, points=False, policy=options.privacy.policy)
    sites = replace(sites, probabilities=True, classes=False)
    summaries = summarise_sites(sites, options, [_Parts(), *questions])
    shown = [summary.name for summary in summaries.shown]

    in_domain, other_sites = _in_domain(table, names, site, fold, sites, shown)

    def typical_without(odd: Array) -> Typical:
        left_out = names.isin(np.array(shown, str)[odd])
        folds = (
            Typical.of(summaries.evidence[[i]], others.without(left_out))
            for i, others in enumerate(other_sites)
        )
        return Typical.join([Typical.of(summaries.evidence[:0]), *folds])

    context = _paper_columns_of_folds(sites, summaries, in_domain, options).set_axis(shown)
    errors = table.filter(CALIBRATION_ERRORS).astype(float).groupby(names[fold]).first()
    listed = {name: ", ".join(inputs) or None for name, inputs in (missing_inputs or {}).items()}
    context = context.join(errors).assign(missing_features=context.index.map(listed.get))
    ranking = rank_sites(summaries, typical_without, options, questions, context)
    return ranking.adding(selection=options.selection)


def _in_domain(
    table: pd.DataFrame, names: pd.Index, site: Array, fold: Array, sites: Sites, shown: list[str]
) -> tuple[Stays, list[Evidence]]:
    """Each `shown` fold's model on the other sites' test stays: pooled, and site by site.

    `site` and `fold` are each row's places in `names`.
    """
    place = pd.Index(shown).get_indexer(names)[fold]
    small_sites_pass = sites.stays.stays[-1] > 0
    is_hidden = names.isin([] if small_sites_pass else sites.withheld)[site]
    rows = np.flatnonzero((site != fold) & (table["part"] == "test") & (place >= 0) & ~is_hidden)
    patient = None
    if "patient" in table:  # a patient counts once at each site
        patient = pd.factorize(table["patient"], sort=True)[0][rows] * len(names) + site[rows]
    weight = table["weight"].to_numpy()[rows] if "weight" in table else None
    label, score = table["label"].to_numpy()[rows], table["score"].to_numpy()[rows]
    pooled = Stays.of(label, score, patient, place[rows], len(shown), weight).normalise_weights()
    pooled = pooled.where(sites.policy.allows(pooled.patients)[pooled.group])
    by_site = [
        Evidence.of(
            of_fold.regrouped(site[rows[of_fold.row]], len(names)).normalise_weights(), True
        )
        for of_fold in map(pooled.alone, range(len(shown)))
    ]
    return pooled, by_site


def _paper_columns_of_folds(
    sites: Sites, summaries: SiteSummaries, in_domain: Stays, options: AuditOptions
) -> pd.DataFrame:
    """The paper's columns. Algorithm 1 ranks on some stays, and the rest test the scenarios."""
    measure = options.ranking.measure
    names = [site.name for site in summaries.shown]
    place = np.append(pd.Index(names).get_indexer(sites.names), -1)[sites.stays.group]
    stays = replace(sites.stays, group=place, groups=len(names)).where(place >= 0)
    tested = (sites.predictions.stays["part"] == "test").to_numpy()[stays.row]
    parts = {Selection.independent: stays.where(~tested), Selection.paper: stays.where(tested)}
    ranked = parts[options.selection]
    shows_test_part_counts = np.array(
        ["shows_test_part_counts" in site.entries for site in summaries.shown], bool
    )
    counts = {
        "ranked_part": "test" if options.selection == Selection.paper else "train and val",
        "ranked_stays": ranked.stays.round(),
        "ranked_events": np.where(shows_test_part_counts, ranked.events.round(), np.nan),
    }
    if measure == Measure.brier:  # one part's Brier score and the site's give the other part's
        is_safe = shows_test_part_counts & np.all(
            [has_enough_events(part) for part in parts.values()], axis=0
        )
        parts = {selection: part.where(is_safe[part.group]) for selection, part in parts.items()}
    in_domain = measurable(in_domain, measure)
    p_ranks = {f"p_rank_{each}": p_rank(in_domain, parts[each], measure) for each in Selection}
    return paper_columns(in_domain, parts[options.selection], options).assign(**counts, **p_ranks)
