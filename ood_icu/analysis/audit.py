"""The ranking of one model's predictions, wherever they were made."""

from collections.abc import Sequence, Set

import numpy as np
import pandas as pd

from ood_icu.analysis.metrics import counted, shortage
from ood_icu.analysis.ranking import Ranking, rank_sites
from ood_icu.analysis.settings import Intervals, Measure, RankingRule
from ood_icu.analysis.site_table import Site
from ood_icu.errors import UserError, listing
from ood_icu.stats.decisions import alert_figures, net_benefit
from ood_icu.stats.remainder import Pool
from ood_icu.stats.sample import Sample, are_probabilities

MOST_SITES = 10_000


def rank_predictions(
    predictions: pd.DataFrame,
    reference: Sequence[str],
    threshold: float | None,
    rule: RankingRule,
    intervals: Intervals,
) -> Ranking:
    """Compare each site with the `reference` sites, which are not ranked, or else with all others.

    `predictions` has `site, label, score`, and `patient` where a patient can have several stays.
    """
    label, score = predictions["label"].to_numpy(), predictions["score"].to_numpy()
    rows_of = {str(site): rows for site, rows in predictions.groupby("site").indices.items()}
    probabilities = are_probabilities(score)
    _check_sites(rows_of.keys(), reference)
    _check_scores(score, probabilities, threshold, rule)
    # Two sites may number their patients alike.
    identified = "patient" in predictions
    patient = predictions.groupby(["site", "patient"]).ngroup().to_numpy() if identified else None

    def sample(rows: np.ndarray) -> Sample:
        return Sample.of(label[rows], score[rows], None if patient is None else patient[rows])

    home = sample(np.concatenate([rows_of[name] for name in set(reference) or rows_of]))
    if reference and (short := shortage(home.events, home.stays)):
        raise UserError(f"The reference sites have {short}. Name more sites, or none.")
    pool = None if reference else Pool(home)
    sites = []
    for name in sorted(rows_of.keys() - set(reference)):
        stays = sample(rows_of[name])
        alerts = {} if threshold is None else _alerts(stays, threshold, probabilities)
        sites.append(Site(name, stays, pool.without(stays) if pool else home, columns=alerts))

    ranking = rank_sites(sites, [home], rule, intervals, probabilities)
    ranking.summary.update(reference=sorted(set(reference)), alert_threshold=threshold)
    if score.min() == score.max():
        ranking.summary["notes"].append(f"Every score is {score[0]:g}. Check columns.score.")
    if reference:
        ranking.summary["notes"].append(
            f"Each site is compared with the {counted(home.stays, 'stay')} of "
            f"{listing(sorted(set(reference)), 6)}. If the model was trained on those very stays, "
            "every site will look worse than it is."
        )
    return ranking


def _alerts(stays: Sample, threshold: float, probabilities: bool) -> dict[str, float]:
    figures = alert_figures(stays, threshold)
    if probabilities:
        figures["net_benefit"] = net_benefit(stays.label, stays.score >= threshold, threshold)
        figures["net_benefit_all"] = net_benefit(stays.label, np.ones_like(stays.label), threshold)
    return figures


def _check_sites(sites: Set[str], reference: Sequence[str]) -> None:
    if len(sites) > MOST_SITES:
        raise UserError(
            f"The predictions name {len(sites):,} sites, and the limit is {MOST_SITES:,}. "
            "Check that columns.site is the hospital and not an id."
        )
    if unknown := sorted(set(reference) - sites):
        raise UserError(
            f"reference names {listing(unknown)}, which the predictions lack. "
            f"Their sites are {listing(sorted(sites))}."
        )
    if set(reference) == sites:
        raise UserError("reference names every site, so none is left to assess. Name fewer.")


def _check_scores(
    score: np.ndarray, probabilities: bool, threshold: float | None, rule: RankingRule
) -> None:
    span = f"they run from {score.min():g} to {score.max():g}"
    if rule.measure == Measure.brier and not probabilities:
        raise UserError(
            f"ranking.measure=brier needs probabilities, and the scores are not: {span}. "
            "Use auroc or auprc."
        )
    if threshold is None:
        return
    if probabilities and not 0 < threshold < 1:
        raise UserError(
            f"threshold is {threshold:g}, but the scores are probabilities. "
            "Give one between 0 and 1, such as 0.2 for 20%."
        )
    if not probabilities and not score.min() <= threshold <= score.max():
        raise UserError(f"threshold is {threshold:g}. Give it on the scale of the scores: {span}.")
