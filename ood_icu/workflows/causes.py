"""Why a site's AUROC is lower: in-domain stays are scored as if that site had charted them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.analysis.charting import shares_to_keep, thinned
from ood_icu.analysis.relations import changed_relations, standardised_inputs
from ood_icu.data.cohort import Cohort
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.results.result import Result, Section
from ood_icu.stats.causes import SiteScores, divide_drop
from ood_icu.stats.intervals import Interval
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.verdicts import DROPS, Verdict
from ood_icu.training.fitter import Fitter
from ood_icu.training.fitting import log_odds
from ood_icu.training.imputed import ImputedCohort
from ood_icu.workflows.jobs import fold_job
from ood_icu.workflows.settings import Settings

CAUSES = ("charting", "case_mix", "relation")
#: Thinning is random, so it is done this many times.
REPEATS = 3
#: Absent inputs are to blame only if losing them costs in-domain stays this share of the drop.
BLAMED_SHARE = 1 / 3
#: A feature is tried alone if the site has less than this share of the others' values of it.
SPARSE = 0.8
FEATURES_NAMED = 3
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
        settings: Settings,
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
        def scores(rows: Rows, cohort: Cohort, *ways: NDArray) -> SiteScores:
            codes, patients = self.environments.codes[rows], self.environments.patients[rows]
            return SiteScores(codes, patients, cohort.labels, np.array(ways))

        site = scores(self.site_rows, self.site, self._score(self.site))
        others = scores(self.rows, self.stays, self.unthinned, *self._thinned(self.keep.index))
        return divide_drop(site, others, typical_auroc)

    def _thinned(self, features: Collection[str]) -> list[NDArray]:
        return [self._score(thinned(self.stays, self.keep, features, i)) for i in range(REPEATS)]

    def _score(self, cohort: Cohort) -> NDArray:
        raw = log_odds(self.model, ImputedCohort.of(cohort), np.arange(len(cohort)), self.trainer)
        return self.model.calibration.log_odds(raw)


def earned_missing_inputs(
    ranking: pd.DataFrame,
    lacking: Mapping[str, Sequence[str]],
    fitter: Fitter,
    environments: Environments,
    settings: Settings,
) -> dict[str, Sequence[str]]:
    """`lacking`, less the sites that the ranking blames on features whose loss costs little."""
    earned = dict(lacking)
    for site in ranking[ranking["verdict"] == Verdict.missing_inputs].to_dict("records"):
        name = site["environment"]
        cost = ChartingTest(fitter, environments, settings, name, ranking).cost(lacking[name])
        if not (
            cost.low > 0 and cost.value >= BLAMED_SHARE * (site["typical_auroc"] - site["auroc"])
        ):
            del earned[name]
    return earned


def add_causes(
    result: Result, fitter: Fitter, environments: Environments, settings: Settings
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
