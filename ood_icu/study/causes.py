"""Why a site's AUROC is lower: how it charts its inputs, its case mix, and its odds ratios."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from ood_icu.audit.decision import Advice
from ood_icu.audit.verdicts import Verdict, separation
from ood_icu.config import Experiment
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.stats.bootstrap import SEED, resamples
from ood_icu.stats.intervals import Interval, Z
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.regression import Prior, fit_line
from ood_icu.stats.stays import Array, Stays, ratio
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, q_values
from ood_icu.store.contents import Contents, Section
from ood_icu.study.cohort_tables import COMMON_LEVEL
from ood_icu.study.jobs import fold_job
from ood_icu.training.dispatch import log_odds
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job_runner import JobRunner

CAUSES = ("charting", "case_mix", "relation")
#: Thinning is random, so it is done this many times.
REPEATS = 3
#: Absent inputs are to blame only if losing them costs in-domain stays this share of the drop.
BLAMED_SHARE = 1 / 3
#: A feature is tried alone if the site has less than this share of the others' values of it.
SPARSE = 0.8
#: A site's patients count as more alike if their case mix clearly explains this share of the drop.
ALIKE_SHARE = 0.1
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
        runner: JobRunner,
        environments: Environments,
        settings: Experiment,
        name: str,
        ranking: pd.DataFrame,
    ) -> None:
        job = fold_job(settings, environments, name)
        self.model, self.trainer = runner.model(job), runner.trainer
        self.environments = environments
        self.site_rows = environments.rows([name])
        # As for the typical site: stays of sites that are worse themselves would have less to lose.
        worse = ranking.loc[ranking["q_value"] <= FALSE_DISCOVERY_RATE, "environment"]
        odd = list(worse) if 2 * len(worse) < ranking["p_value"].count() else [name]
        self.rows = np.setdiff1d(job.scored, environments.rows(odd))
        self.site, self.stays = (_part(runner.cohort, r) for r in (self.site_rows, self.rows))
        self.keep, self.unthinned = shares_to_keep(self.stays, self.site), self._score(self.stays)

    def cost(self, features: Collection[str]) -> Interval:
        """The AUROC that in-domain stays lose if these features are charted as at the site."""
        codes, patients = self.environments.codes[self.rows], self.environments.patients[self.rows]
        weights = self.environments.weights(self.rows)
        stays = SharedStays(self.stays.labels, codes, patients, None, weights)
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
        def scored(cohort: Cohort, score: NDArray, rows: Rows, group: NDArray | None) -> Stays:
            patients, weight = self.environments.patients[rows], self.environments.weights(rows)
            return Stays.of(cohort.labels, score, patients, group, weight=weight).rescaled()

        site = scored(self.site, self._score(self.site), self.site_rows, None)
        scorings = self.unthinned, *self._thinned(self.keep.index)
        others = [
            scored(self.stays, s, self.rows, self.environments.codes[self.rows]) for s in scorings
        ]
        return divide_drop(site, others, typical_auroc)

    def _thinned(self, features: Collection[str]) -> list[NDArray]:
        return [self._score(thinned(self.stays, self.keep, features, i)) for i in range(REPEATS)]

    def _score(self, cohort: Cohort) -> NDArray:
        raw = log_odds(self.model, ImputedCohort.of(cohort), np.arange(len(cohort)), self.trainer)
        return self.model.calibration.log_odds(raw)


def costly_missing_inputs(
    ranking: pd.DataFrame,
    lacking: Mapping[str, Sequence[str]],
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
) -> dict[str, Sequence[str]]:
    """`lacking`, less the sites that the ranking blames on features whose loss costs little."""
    costly = dict(lacking)
    blamed = (ranking["advice"] == Advice.check_inputs) & ranking["environment"].isin(lacking)
    for site in ranking[blamed].to_dict("records"):
        name = site["environment"]
        cost = ChartingTest(runner, environments, settings, name, ranking).cost(lacking[name])
        drop = site["typical_auroc"] - site["auroc"]
        least = BLAMED_SHARE * drop if site["verdict"] == Verdict.missing_inputs else 0
        if not (cost.low > 0 and cost.value >= least):
            del costly[name]
    return costly


def add_causes(
    result: Contents, runner: JobRunner, environments: Environments, settings: Experiment
) -> Contents:
    """Add `causes` and `cause_features`, for the sites whose AUROC is below the typical."""
    flagged = result.sites[result.sites["q_value"] <= FALSE_DISCOVERY_RATE]
    if flagged.empty:
        return result
    inputs, labels = standardised_inputs(runner.cohort), runner.imputed.labels
    causes, features = [], []
    for name, typical, verdict in flagged[["environment", "typical_auroc", "verdict"]].to_numpy():
        test = ChartingTest(runner, environments, settings, name, result.sites)
        parts = test.divide(typical)
        row: dict[str, Any] = {"environment": name}
        for part, interval in parts.items():
            row |= interval.columns(part)
        narrow = parts["case_mix"]
        alike = narrow.low > 0 and narrow.value >= ALIKE_SHARE * parts["drop"].value
        row["largest"] = max(CAUSES, key=lambda cause: parts[cause].value)
        causes.append(row | {"alike": (alike := bool(alike or verdict == Verdict.narrow_scores))})

        others = environments.rows(other for other in environments.names if other != name)
        here, elsewhere = (_one_each(rows, environments) for rows in (test.site_rows, others))
        named = {"charting": test.costliest()} if parts["charting"].low > 0 else {}
        if not alike:  # among patients who are alike, inputs lose their effect with no change
            policy, weight = settings.privacy.policy, environments.weights()
            named["relation"] = changed_relations(inputs, labels, here, elsewhere, policy, weight)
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
        rate = site.events.sum() / site.stays.sum()
        sparse = np.clip(sparse + offset, 1e-6, 1 - 1e-6)
        narrowing = separation(spread, rate) / separation(usual_spread, rate).clip(1e-9)
        alike = ndtr(ndtri(sparse) * narrowing)
        return np.array([typical - auroc, typical - sparse, sparse - alike, alike - auroc])

    draws = zip(_redrawn([site], SEED), _redrawn(others, SEED + 1), strict=True)
    half = Z * np.nanstd([parts(own, rest) for (own,), rest in draws], axis=0, ddof=1)
    causes = "drop", "charting", "case_mix", "relation"
    found = zip(causes, parts(site, others), half, strict=True)
    return {name: Interval(x, x - h, x + h) for name, x, h in found}


def _redrawn(scorings: Sequence[Stays], seed: int) -> Iterator[list[Stays]]:
    for block in resamples(int(scorings[0].patient.max()) + 1, DRAWS, seed):
        for counts in block.T:
            yield [
                replace(s, weight=counts[s.patient] * (1 if s.weight is None else s.weight))
                for s in scorings
            ]


def _auroc_and_spread(stays: Stays) -> tuple[Array, Array]:
    """The sites' mean AUROC, and their median standard deviation of log odds."""
    squares = stays.total((stays.score - stays.mean(stays.score)[stays.group]) ** 2)
    spreads = np.nan_to_num(np.sqrt(squares / np.maximum(stays.stays - 1, 1)))
    median = np.quantile(spreads, 0.5, weights=stays.stays, method="inverted_cdf")
    return stays.tally.within_auroc, median


#: An input is compared only if this many patients with the outcome, and without it, have it.
FEWEST_EVENTS = 10
MOST_SDS = 4
#: Of the normal prior on a log odds ratio.
PRECISION = 0.25


def shares_to_keep(stays: Cohort, site: Cohort) -> pd.DataFrame:
    """For each feature, how much of what `stays` have the site has too, up to 1.

    `stays` is the share of stays with any value, and `hours` of those stays' measured hours.
    """
    (covered, hours), (site_covered, site_hours) = _charting(stays), _charting(site)
    shares = {"stays": ratio(site_covered, covered), "hours": ratio(site_hours, hours)}
    names = [feature.name for feature in stays.hourly + stays.static]
    return pd.DataFrame(shares, names).fillna(1).clip(upper=1)


def thinned(stays: Cohort, keep: pd.DataFrame, features: Collection[str], seed: int) -> Cohort:
    """`stays` with only the share `keep` of these features' values."""
    rng = np.random.default_rng(seed)
    # One draw serves all of a stay's features, because a missing device takes several at once.
    luck, (hourly_luck, order) = rng.random(len(stays)), rng.random((2, *stays.hours.shape[:2]))
    hours, table = stays.hours.copy(), stays.stays.copy()
    for i, name in enumerate(feature.name for feature in stays.hourly):
        if name in features:
            turn = np.where(np.isnan(hours[:, :, i]), np.inf, order)
            one = turn == turn.min(1, keepdims=True)  # a stay that keeps the feature keeps a value
            kept = one | (hourly_luck < keep.at[name, "hours"])
            hours[:, :, i][~kept | (luck >= keep.at[name, "stays"])[:, None]] = np.nan
    for name in {feature.name for feature in stays.static} & set(features):
        table[name] = table[name].where(luck < keep.at[name, "stays"])
    return replace(stays, stays=table, hours=hours)


def _charting(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's share of stays measured, and their mean count of hours beyond one."""
    measured = cohort.measured().to_numpy().sum(0)
    hours = np.append((~np.isnan(cohort.hours)).sum((0, 1)), measured[len(cohort.hourly) :])
    return measured / len(cohort), ratio(hours - measured, measured)


def standardised_inputs(cohort: Cohort) -> pd.DataFrame:
    """Each stay's mean of each number, and each common level as 0 or 1, in standard deviations."""
    inputs = cohort.stay_means()
    for name in (feature.name for feature in cohort.static if feature.categorical):
        column = cohort.stays[name]
        shares = column.value_counts(normalize=True).sort_index()
        for level in shares.index[shares >= COMMON_LEVEL][int(len(shares) == 2) :]:
            inputs[f"{name}={level}"] = column.eq(level).astype(float).where(column.notna())
    inputs = inputs.clip(inputs.quantile(0.005), inputs.quantile(0.995), axis=1)
    return ((inputs - inputs.mean()) / inputs.std().replace(0, np.nan)).clip(-MOST_SDS, MOST_SDS)


def changed_relations(
    inputs: pd.DataFrame,
    label: NDArray,
    here: NDArray,
    elsewhere: NDArray,
    policy: DisclosureControl,
    weight: NDArray | None = None,
) -> pd.DataFrame:
    """The inputs whose odds ratio differs between two sets of rows beyond chance, clearest first.

    Each row must be of a different patient. The columns are `feature`, `odds_here` and
    `odds_elsewhere`, for one standard deviation, and `q_value`.
    """
    weight = np.ones(len(label)) if weight is None else weight
    (own, own_variance), (other, other_variance) = (
        np.reshape(
            [_slope(x[rows], label[rows], weight[rows], policy) for x in inputs.to_numpy().T],
            (-1, 2),
        ).T
        for rows in (here, elsewhere)
    )
    z = np.abs(own - other) / np.sqrt(own_variance + other_variance)
    table = pd.DataFrame({"feature": inputs.columns, "odds_here": np.exp(own)})
    table = table.assign(odds_elsewhere=np.exp(other), q_value=q_values(2 * ndtr(-z)))
    table = table.iloc[np.argsort(-z, kind="stable")]
    return table[table["q_value"] <= FALSE_DISCOVERY_RATE]


def _slope(
    x: NDArray, label: NDArray, weight: NDArray, policy: DisclosureControl
) -> tuple[float, float]:
    """A logistic regression's slope and its variance. A weak prior keeps both finite."""
    known = ~np.isnan(x) & (weight > 0)
    x, label = x[known], label[known]
    events = int(label.sum())
    varied = (x != np.median(x)).sum() if len(x) else 0
    if min(events, len(x) - events) < FEWEST_EVENTS or not policy.allows(varied):
        return np.nan, np.nan
    stays = Stays.of(label, x, weight=weight[known]).rescaled()
    line = fit_line(stays, stays.score, Prior(slope=lambda slope: (-PRECISION * slope, PRECISION)))
    effect = stays.design_effect(line.residual * line.centred).item()
    return line.slope.item(), effect / (line.slope_information.item() + PRECISION)
