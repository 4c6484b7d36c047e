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
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE, q_values
from ood_icu.stats.intervals import Interval, Z
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.regression import Prior, fit_line
from ood_icu.stats.stays import Array, Stays, ratio
from ood_icu.store.contents import Contents, Section
from ood_icu.study.cohort_tables import COMMON_LEVEL
from ood_icu.study.jobs import fold_job
from ood_icu.training.dispatch import log_odds
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.preprocessing import ImputedCohort

CAUSES = ("charting", "case_mix", "relation")
#: Thinning is random, so it is repeated this many times.
REPEATS = 3
#: Absent inputs are to blame only if losing them costs in-domain stays this share of the drop.
BLAMED_SHARE = 1 / 3
#: A feature is thinned on its own if the site has less than this share of the others' values of it.
SPARSE = 0.8
#: A site's patients count as more alike if their case mix clearly explains this share of the drop.
ALIKE_SHARE = 0.1
FEATURES_NAMED = 3
DRAWS = 200
#: An input is compared only if this many patients with the outcome, and without it, have it.
FEWEST_EVENTS = 10
#: Standardised inputs are clipped at this many standard deviations.
MOST_SDS = 4
#: The precision of the normal prior on a log odds ratio.
PRECISION = 0.25
FEATURE_COLUMNS = "environment cause feature cost charted odds_here odds_elsewhere q_value"


class ChartingTest:
    """What one fold's model loses when its in-domain test stays are charted as at the site.

    Thinned stays are scored here and not by the store, which knows stays only by their rows.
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
        self.model = runner.model(job)
        self.trainer = runner.trainer
        self.environments = environments
        # Sites that are worse themselves would have less to lose, so they are left out of the
        # comparison, unless they are half of the judged sites or more.
        worse = ranking.loc[ranking["q_value"] <= FALSE_DISCOVERY_RATE, "environment"]
        excluded = list(worse) if 2 * len(worse) < ranking["p_value"].count() else [name]
        self.site_rows = environments.rows([name])
        self.in_domain_rows = np.setdiff1d(job.scored, environments.rows(excluded))
        self.site = _take(runner.cohort, self.site_rows)
        self.in_domain = _take(runner.cohort, self.in_domain_rows)
        self.keep = shares_to_keep(self.in_domain, self.site)
        self.unthinned_scores = self._log_odds(self.in_domain)

    def cost(self, features: Collection[str]) -> Interval:
        """The AUROC that in-domain stays lose if these features are charted as at the site."""
        stays = shared_stays(self.in_domain.labels, self.environments, self.in_domain_rows)
        before = stays.within_site_auroc(self.unthinned_scores)
        after = [stays.within_site_auroc(scores) for scores in self._thinned_scores(features)]
        return stays.difference([before - Estimate.mean(after)])

    def costliest(self) -> pd.DataFrame:
        """The features whose sparser charting alone costs AUROC beyond chance."""
        charted = self.keep["stays"] * self.keep["hours"]
        costs = {name: self.cost([name]) for name in charted.index[charted < SPARSE]}
        rows = [(name, cost.value, charted[name]) for name, cost in costs.items() if cost.low > 0]
        table = pd.DataFrame(rows, columns=["feature", "cost", "charted"])
        return table.sort_values("cost", ascending=False)

    def divide(self, typical_auroc: float) -> dict[str, Interval]:
        """The site's drop in AUROC and its causes, as `divide_drop` gives them."""
        codes, patients = self.environments.codes, self.environments.patients

        def scored(cohort: Cohort, score: NDArray, rows: Rows, group: NDArray | None) -> Stays:
            weight = self.environments.weights[rows]
            return Stays.of(
                cohort.labels, score, patients[rows], group, weight=weight
            ).normalise_weights()

        site = scored(self.site, self._log_odds(self.site), self.site_rows, None)
        in_domain = [
            scored(self.in_domain, scores, self.in_domain_rows, codes[self.in_domain_rows])
            for scores in (self.unthinned_scores, *self._thinned_scores(self.keep.index))
        ]
        return divide_drop(site, in_domain, typical_auroc)

    def _thinned_scores(self, features: Collection[str]) -> list[NDArray]:
        cohorts = (thinned(self.in_domain, self.keep, features, seed) for seed in range(REPEATS))
        return [self._log_odds(cohort) for cohort in cohorts]

    def _log_odds(self, cohort: Cohort) -> NDArray:
        raw = log_odds(self.model, ImputedCohort.of(cohort), np.arange(len(cohort)), self.trainer)
        return self.model.calibration.log_odds(raw)


def shared_stays(labels: NDArray, environments: Environments, rows: Rows) -> SharedStays:
    """These rows as a test set that several models share, for paired AUROCs within sites."""
    codes, patients = environments.codes[rows], environments.patients[rows]
    return SharedStays(labels, codes, patients, draws=None, weight=environments.weights[rows])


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
        # The verdict `missing_inputs` says that they explain the drop, so they must cost a good
        # share of it. Other sites are only advised to check them, so any real cost will do.
        threshold = BLAMED_SHARE * drop if site["verdict"] == Verdict.missing_inputs else 0
        if not (cost.low > 0 and cost.value >= threshold):
            del costly[name]
    return costly


def add_causes(
    result: Contents, runner: JobRunner, environments: Environments, settings: Experiment
) -> Contents:
    """The result with `causes` and `cause_features`, for sites whose AUROC is below the typical."""
    flagged = result.sites[result.sites["q_value"] <= FALSE_DISCOVERY_RATE]
    if flagged.empty:
        return result
    inputs, labels = standardised_inputs(runner.cohort), runner.imputed.labels
    causes, features = [], []
    for name, typical, verdict in flagged[["environment", "typical_auroc", "verdict"]].to_numpy():
        test = ChartingTest(runner, environments, settings, name, result.sites)
        row = _causes_row(test.divide(typical), verdict)
        causes.append({"environment": name} | row)

        to_blame = {"charting": test.costliest()} if row["charting_low"] > 0 else {}
        if not row["alike"]:  # among patients who are alike, inputs lose effect with no change
            here = _first_stays(environments, [name])
            elsewhere = _first_stays(environments, set(environments.names) - {name})
            to_blame["relation"] = changed_relations(
                inputs, labels, here, elsewhere, settings.privacy.policy, environments.weights
            )
        for cause, table in to_blame.items():
            named = table.head(FEATURES_NAMED).assign(environment=name, cause=cause)
            features += named.to_dict("records")
    tables = {
        "causes": pd.DataFrame(causes),
        "cause_features": pd.DataFrame(features, columns=FEATURE_COLUMNS.split()),
    }
    return result.add(Section({}, tables))


def _causes_row(parts: Mapping[str, Interval], verdict: str) -> dict[str, Any]:
    """The drop and its parts, the `largest` cause, and whether its patients are much `alike`."""
    row: dict[str, Any] = {}
    for name, interval in parts.items():
        row |= interval.columns(name)
    case_mix = parts["case_mix"]
    is_case_mix = case_mix.low > 0 and case_mix.value >= ALIKE_SHARE * parts["drop"].value
    row["largest"] = max(CAUSES, key=lambda cause: parts[cause].value)
    row["alike"] = bool(is_case_mix or verdict == Verdict.narrow_scores)
    return row


def _take(cohort: Cohort, rows: Rows) -> Cohort:
    return replace(cohort, stays=cohort.stays.iloc[rows], hours=cohort.hours[rows])


def _first_stays(environments: Environments, names: Collection[str]) -> Rows:
    """Each patient's first stay in these environments."""
    rows = environments.rows(names)
    return rows[np.unique(environments.patients[rows], return_index=True)[1]]


def divide_drop(site: Stays, others: Sequence[Stays], typical_auroc: float) -> dict[str, Interval]:
    """The site's `drop` in AUROC, and the `charting`, `case_mix` and `relation` that add up to it.

    Scores are log odds. `others` are the same in-domain stays, grouped by site and with their
    patients: scored first as they are, and then, once or more, thinned to the site's charting.
    The intervals are from a bootstrap of both sets of patients.
    """
    offset = typical_auroc - others[0].tally.within_auroc

    def parts(site: Stays, others: Sequence[Stays]) -> Array:
        typical = others[0].tally.within_auroc + offset
        thinned_auroc, usual_spread = np.mean(
            [_auroc_and_spread(stays) for stays in others[1:]], axis=0
        )
        auroc, spread = _auroc_and_spread(site)
        # The AUROC of those thinned stays, if their scores were spread as the site's are. In the
        # binormal model, the probit of AUROC is proportional to the separation of the classes.
        rate = site.events.sum() / site.stays.sum()
        thinned_auroc = np.clip(thinned_auroc + offset, 1e-6, 1 - 1e-6)
        narrowing = separation(spread, rate) / separation(usual_spread, rate).clip(1e-9)
        narrowed_auroc = ndtr(ndtri(thinned_auroc) * narrowing)
        causes = typical - thinned_auroc, thinned_auroc - narrowed_auroc, narrowed_auroc - auroc
        return np.array([typical - auroc, *causes])

    draws = zip(_bootstrap([site], SEED), _bootstrap(others, SEED + 1), strict=True)
    drawn_parts = [parts(drawn_site, drawn_others) for (drawn_site,), drawn_others in draws]
    margins = Z * np.nanstd(drawn_parts, axis=0, ddof=1)
    return {
        name: Interval(value, value - margin, value + margin)
        for name, value, margin in zip(("drop", *CAUSES), parts(site, others), margins, strict=True)
    }


def _bootstrap(scorings: Sequence[Stays], seed: int) -> Iterator[list[Stays]]:
    """For each draw of patients: every scoring, weighted by how often each patient was drawn."""
    for block in resamples(int(scorings[0].patient.max()) + 1, DRAWS, seed):
        for counts in block.T:
            yield [
                replace(stays, weight=counts[stays.patient] * stays.case_weight)
                for stays in scorings
            ]


def _auroc_and_spread(stays: Stays) -> tuple[Array, Array]:
    """The sites' mean AUROC, and their median standard deviation of log odds."""
    squares = stays.total((stays.score - stays.mean(stays.score)[stays.group]) ** 2)
    spreads = np.nan_to_num(np.sqrt(squares / np.maximum(stays.stays - 1, 1)))
    median = np.quantile(spreads, 0.5, weights=stays.stays, method="inverted_cdf")
    return stays.tally.within_auroc, median


def shares_to_keep(cohort: Cohort, site: Cohort) -> pd.DataFrame:
    """For each feature, the site's charting as a share of the cohort's, up to 1.

    `stays` compares the shares of stays with any value, and `hours` those stays' measured hours.
    """
    coverage, hours = _charting(cohort)
    site_coverage, site_hours = _charting(site)
    shares = {"stays": ratio(site_coverage, coverage), "hours": ratio(site_hours, hours)}
    names = [feature.name for feature in cohort.hourly + cohort.static]
    return pd.DataFrame(shares, names).fillna(1).clip(upper=1)


def thinned(cohort: Cohort, keep: pd.DataFrame, features: Collection[str], seed: int) -> Cohort:
    """The cohort with only the share `keep` of these features' values, chosen at random."""
    rng = np.random.default_rng(seed)
    # One draw serves all of a stay's features, because a missing device takes several at once.
    stay_draw = rng.random(len(cohort))
    hour_draw, priority = rng.random((2, *cohort.hours.shape[:2]))
    hours, stays = cohort.hours.copy(), cohort.stays.copy()
    for i, name in enumerate(feature.name for feature in cohort.hourly):
        if name in features:
            # A stay that keeps the feature keeps at least one of its values.
            rank = np.where(np.isnan(hours[:, :, i]), np.inf, priority)
            keeps_hour = (rank == rank.min(1, keepdims=True)) | (hour_draw < keep.at[name, "hours"])
            keeps_feature = stay_draw < keep.at[name, "stays"]
            hours[~(keeps_hour & keeps_feature[:, None]), i] = np.nan
    for name in {feature.name for feature in cohort.static} & set(features):
        stays[name] = stays[name].where(stay_draw < keep.at[name, "stays"])
    return replace(cohort, stays=stays, hours=hours)


def _charting(cohort: Cohort) -> tuple[NDArray, NDArray]:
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
        levels = shares.index[shares >= COMMON_LEVEL]
        for level in levels[1:] if len(shares) == 2 else levels:  # one of two implies the other
            inputs[f"{name}={level}"] = column.eq(level).astype(float).where(column.notna())
    inputs = inputs.clip(inputs.quantile(0.005), inputs.quantile(0.995), axis=1)
    return ((inputs - inputs.mean()) / inputs.std().replace(0, np.nan)).clip(-MOST_SDS, MOST_SDS)


def changed_relations(
    inputs: pd.DataFrame,
    label: NDArray,
    here: Rows,
    elsewhere: Rows,
    policy: DisclosureControl,
    weight: NDArray,
) -> pd.DataFrame:
    """The inputs whose odds ratio differs between two sets of rows beyond chance, clearest first.

    Each row must be of a different patient. The columns are `feature`, `odds_here` and
    `odds_elsewhere`, for one standard deviation, and `q_value`.
    """

    def slopes_and_variances(rows: Rows) -> NDArray:
        fits = [_slope(x[rows], label[rows], weight[rows], policy) for x in inputs.to_numpy().T]
        return np.reshape(fits, (-1, 2)).T

    slope, variance = slopes_and_variances(here)
    other_slope, other_variance = slopes_and_variances(elsewhere)
    z = np.abs(slope - other_slope) / np.sqrt(variance + other_variance)
    table = pd.DataFrame({"feature": inputs.columns, "odds_here": np.exp(slope)})
    table = table.assign(odds_elsewhere=np.exp(other_slope), q_value=q_values(2 * ndtr(-z)))
    table = table.iloc[np.argsort(-z, kind="stable")]
    return table[table["q_value"] <= FALSE_DISCOVERY_RATE]


def _slope(
    x: NDArray, label: NDArray, weight: NDArray, policy: DisclosureControl
) -> tuple[float, float]:
    """A logistic regression's slope and its variance. A weak prior keeps both finite."""
    known = ~np.isnan(x) & (weight > 0)
    x, label = x[known], label[known]
    events = int(label.sum())
    # If all but a few patients have the same value, the slope would reveal those few's outcomes.
    off_median = (x != np.median(x)).sum() if len(x) else 0
    if min(events, len(x) - events) < FEWEST_EVENTS or not policy.allows(off_median):
        return np.nan, np.nan
    stays = Stays.of(label, x, weight=weight[known]).normalise_weights()
    prior = Prior(slope=lambda slope: (-PRECISION * slope, PRECISION))  # gradient and curvature
    line = fit_line(stays, stays.score, prior)
    # Weights make the slope less sure than its information says, by this factor.
    effect = stays.design_effect(line.residual * line.centred).item()
    return line.slope.item(), effect / (line.slope_information.item() + PRECISION)
