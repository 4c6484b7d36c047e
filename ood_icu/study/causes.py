"""Why a site's AUROC is lower: in-domain stays are scored as if that site had charted them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from ood_icu.audit.verdicts import DROPS, Verdict, separation
from ood_icu.config import Experiment
from ood_icu.data.cohort import Cohort
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.results.folder import Section
from ood_icu.results.result import Result
from ood_icu.stats.bootstrap import SEED, resamples
from ood_icu.stats.intervals import Interval, Z
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.stays import Array, Stays
from ood_icu.study.inputs_compared import (
    changed_relations,
    shares_to_keep,
    standardised_inputs,
    thinned,
)
from ood_icu.study.jobs import fold_job
from ood_icu.training.fitter import Fitter
from ood_icu.training.fitting import log_odds
from ood_icu.training.imputed import ImputedCohort

CAUSES = ("charting", "case_mix", "relation")
#: Thinning is random, so it is done this many times.
REPEATS = 3
#: Absent inputs are to blame only if losing them costs in-domain stays this share of the drop.
BLAMED_SHARE = 1 / 3
#: A feature is tried alone if the site has less than this share of the others' values of it.
SPARSE = 0.8
FEATURES_NAMED = 3
DRAWS = 200
FEATURE_COLUMNS = (
    *("environment", "cause", "feature", "cost", "charted"),
    *("odds_here", "odds_elsewhere", "q_value"),
)


class ChartingTest:
    """One fold's model, its site, and its in-domain test stays to thin.

    These scores do not pass through the store, which knows stays only by their rows.
    """

    def __init__(
        self,
        fitter: Fitter,
        environments: Environments,
        settings: Experiment,
        name: str,
        ranking: pd.DataFrame,
    ) -> None:
        job = fold_job(settings, environments, name)
        self.model, self.trainer, self.environments = (
            fitter.model(job),
            fitter.trainer,
            environments,
        )
        self.site_rows = environments.rows([name])
        # As for the typical site: stays of sites that are worse themselves would have less to lose.
        worse = ranking.loc[ranking["verdict"].isin(DROPS), "environment"]
        odd = list(worse) if 2 * len(worse) < ranking["p_value"].count() else [name]
        self.rows = np.setdiff1d(job.scored, environments.rows(odd))
        self.site, self.stays = (_part(fitter.cohort, r) for r in (self.site_rows, self.rows))
        self.keep, self.unthinned = shares_to_keep(self.stays, self.site), self._score(self.stays)

    def cost(self, features: Collection[str]) -> Interval:
        """The AUROC that in-domain stays lose if these features are charted as at the site."""
        codes, patients = self.environments.codes[self.rows], self.environments.patients[self.rows]
        stays = SharedStays(self.stays.labels, codes, patients, draws=None)
        sparse = [stays.within_site_auroc(scores) for scores in self._thinned(features)]
        return stays.difference([stays.within_site_auroc(self.unthinned) - Estimate.mean(sparse)])

    def costliest(self) -> pd.DataFrame:
        """The features whose sparser charting alone costs AUROC beyond chance."""
        charted = self.keep["stays"] * self.keep["hours"]
        costs = {name: self.cost([name]) for name in charted.index[charted < SPARSE]}
        rows = [(name, cost.value, charted[name]) for name, cost in costs.items() if cost.low > 0]
        table = pd.DataFrame(rows, columns=["feature", "cost", "charted"])
        return table.sort_values("cost", ascending=False)

    def divide(self, typical_auroc: float) -> dict[str, Interval]:
        patients, codes = self.environments.patients, self.environments.codes[self.rows]
        site = Stays.of(self.site.labels, self._score(self.site), patients[self.site_rows])
        scorings = self.unthinned, *self._thinned(self.keep.index)
        others = [Stays.of(self.stays.labels, s, patients[self.rows], codes) for s in scorings]
        return divide_drop(site, others, typical_auroc)

    def _thinned(self, features: Collection[str]) -> list[NDArray]:
        return [self._score(thinned(self.stays, self.keep, features, i)) for i in range(REPEATS)]

    def _score(self, cohort: Cohort) -> NDArray:
        raw = log_odds(self.model, ImputedCohort.of(cohort), np.arange(len(cohort)), self.trainer)
        return self.model.calibration.log_odds(raw)


def costly_missing_inputs(
    ranking: pd.DataFrame,
    lacking: Mapping[str, Sequence[str]],
    fitter: Fitter,
    environments: Environments,
    settings: Experiment,
) -> dict[str, Sequence[str]]:
    """`lacking`, less the sites that the ranking blames on features whose loss costs little."""
    costly = dict(lacking)
    for site in ranking[ranking["verdict"] == Verdict.missing_inputs].to_dict("records"):
        name = site["environment"]
        cost = ChartingTest(fitter, environments, settings, name, ranking).cost(lacking[name])
        if not (
            cost.low > 0 and cost.value >= BLAMED_SHARE * (site["typical_auroc"] - site["auroc"])
        ):
            del costly[name]
    return costly


def add_causes(
    result: Result, fitter: Fitter, environments: Environments, settings: Experiment
) -> Result:
    """Add `causes` and `cause_features`, for the sites that are flagged for their AUROC."""
    flagged = result.sites[result.sites["verdict"].isin(DROPS)]
    if flagged.empty:
        return result
    inputs, labels = standardised_inputs(fitter.cohort), fitter.imputed.labels
    causes, features = [], []
    for name, typical in zip(flagged["environment"], flagged["typical_auroc"], strict=True):
        test = ChartingTest(fitter, environments, settings, name, result.sites)
        parts = test.divide(typical)
        row: dict[str, Any] = {"environment": name}
        for part, interval in parts.items():
            row |= interval.columns(part)
        causes.append(row | {"largest": max(CAUSES, key=lambda cause: parts[cause].value)})

        others = environments.rows(other for other in environments.names if other != name)
        here, elsewhere = (_one_each(rows, environments) for rows in (test.site_rows, others))
        named = {
            "relation": changed_relations(
                inputs, labels, here, elsewhere, settings.privacy.min_stays
            )
        }
        if parts["charting"].low > 0:
            named = {"charting": test.costliest()} | named
        for cause, table in named.items():
            features += (
                table.head(FEATURES_NAMED).assign(environment=name, cause=cause).to_dict("records")
            )
    tables = {
        "causes": pd.DataFrame(causes),
        "cause_features": pd.DataFrame(features, columns=FEATURE_COLUMNS),
    }
    return result.add(Section({}, tables))


def _part(cohort: Cohort, rows: Rows) -> Cohort:
    return replace(cohort, stays=cohort.stays.iloc[rows], hours=cohort.hours[rows])


def _one_each(rows: Rows, environments: Environments) -> Rows:
    """The first of each patient's stays."""
    return rows[np.unique(environments.patients[rows], return_index=True)[1]]


def divide_drop(site: Stays, others: Sequence[Stays], typical_auroc: float) -> dict[str, Interval]:
    """`drop`, and the `charting`, `case_mix` and `relation` that add up to it.

    Scores are log odds. `others` are the same in-domain stays, grouped by site and with their
    patients: scored first as they are, and then, once or more, thinned to the site's charting.
    The intervals are from a bootstrap of both sets of patients.
    """
    offset = typical_auroc - others[0].tally.within_auroc

    def parts(site: Stays, others: Sequence[Stays]) -> Array:
        typical = others[0].tally.within_auroc + offset
        sparse, usual_spread = np.mean([_auroc_and_spread(each) for each in others[1:]], axis=0)
        auroc, spread = _auroc_and_spread(site)
        # What those thinned stays would earn if their scores were spread as the site's are.
        rate, sparse = (
            site.events.sum() / site.stays.sum(),
            np.clip(sparse + offset, 1e-6, 1 - 1e-6),
        )
        narrowing = separation(spread, rate) / separation(usual_spread, rate).clip(1e-9)
        alike = ndtr(ndtri(sparse) * narrowing)
        return np.array([typical - auroc, typical - sparse, sparse - alike, alike - auroc])

    draws = zip(_redrawn([site], SEED), _redrawn(others, SEED + 1), strict=True)
    half = Z * np.nanstd([parts(own, rest) for (own,), rest in draws], axis=0, ddof=1)
    found = zip(
        ("drop", "charting", "case_mix", "relation"), parts(site, others), half, strict=True
    )
    return {name: Interval(x, x - h, x + h) for name, x, h in found}


def _redrawn(scorings: Sequence[Stays], seed: int) -> Iterator[list[Stays]]:
    for block in resamples(int(scorings[0].patient.max()) + 1, DRAWS, seed):
        for counts in block.T:
            yield [replace(stays, weight=counts[stays.patient]) for stays in scorings]


def _auroc_and_spread(stays: Stays) -> tuple[Array, Array]:
    """The sites' mean AUROC, and their median standard deviation of log odds."""
    squares = stays.total((stays.score - stays.mean(stays.score)[stays.group]) ** 2)
    spreads = np.nan_to_num(np.sqrt(squares / np.maximum(stays.stays - 1, 1)))
    median = np.quantile(spreads, 0.5, weights=stays.stays, method="inverted_cdf")
    return stays.tally.within_auroc, median
