"""Algorithm 1's ranking: the paper's P_rank, which pools the stays of all the other sites."""

import numpy as np
import pandas as pd

from ood_icu.audit.summarising import interval_of
from ood_icu.config import AuditOptions, Measure, RankingRule
from ood_icu.privacy.rare_outcomes import has_enough_events
from ood_icu.stats.bootstrap import SEED
from ood_icu.stats.intervals import beta_shapes, measure_interval, model_variance
from ood_icu.stats.remainder import Remainder
from ood_icu.stats.stays import Array, Stays

SIMULATED_STUDIES = 200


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
