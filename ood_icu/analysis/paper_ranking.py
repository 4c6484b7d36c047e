"""Algorithm 1's ranking: the paper's P_rank, which pools the stays of all the other sites."""

import numpy as np
import pandas as pd

from ood_icu.analysis.metrics import interval
from ood_icu.analysis.settings import Intervals, RankingRule
from ood_icu.stats.bootstrap import SEED
from ood_icu.stats.intervals import measure_interval, model_variance
from ood_icu.stats.remainder import InDomain
from ood_icu.stats.sample import Measure, Sample
from ood_icu.stats.verdicts import beta_shapes

IMAGINED_STUDIES = 200


def p_rank(in_domain: InDomain, out_of_domain: Sample, measure: Measure) -> float:
    """The paper's equation 1, signed so that larger is worse. Undefined with one class."""
    if np.isnan(out_of_domain.auroc):
        return np.nan
    return measure.sign * (getattr(in_domain, measure) - getattr(out_of_domain, measure))


def paper_columns(
    in_domain: InDomain, ranked: Sample, measure: Measure, intervals: Intervals
) -> dict[str, float]:
    """The in-domain sample is large, so its interval is always the closed form."""
    return {
        **measure_interval(in_domain, measure).columns("in_domain"),
        **interval(ranked, measure, intervals).columns("out_of_domain"),
        "p_rank": p_rank(in_domain, ranked, measure),
        "ranked_stays": ranked.stays,
        "ranked_events": ranked.events,
        "in_domain_auroc": in_domain.auroc,
    }


def candidates(p_ranks: pd.Series, rule: RankingRule) -> pd.Series:
    """Whether each site is in the worst share T of those that have a P_rank."""
    return p_ranks.rank(ascending=False, method="first") <= rule.candidates(p_ranks.count())


def candidates_by_chance(table: pd.DataFrame, rule: RankingRule) -> dict[str, float] | None:
    """The candidates' mean P_rank as `observed`, and its `median`, `low` and `high` over imagined
    studies of sites that are as large as these and all alike. It is known for AUROC only."""
    sites = table.dropna(subset="p_rank")
    if rule.measure != Measure.auroc or len(sites) < 2:
        return None
    auroc = sites["in_domain"].clip(0.01, 0.99).to_numpy(float)
    events, stays = sites[["ranked_events", "ranked_stays"]].to_numpy(float).T
    shapes = beta_shapes(auroc, model_variance(auroc, events, stays - events))
    drops = auroc - np.random.default_rng(SEED).beta(*shapes, (IMAGINED_STUDIES, len(sites)))
    means = np.sort(drops)[:, -rule.candidates(len(sites)) :].mean(axis=1)
    low, median, high = np.quantile(means, [0.025, 0.5, 0.975])
    observed = sites.loc[sites["candidate"], "p_rank"].mean()
    return {"observed": observed, "median": median, "low": low, "high": high}
