"""What local stays mend at each site: recalibration and retraining, by cross-validation."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from ood_icu.audit.decision import Decisions, RemedyResults, after_remedies
from ood_icu.audit.judgement import (
    Circumstances,
    decide_sites,
    judge,
    recalibration_table,
    with_decisions,
)
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.site_statistics import summarise_sites
from ood_icu.audit.sites import Sites
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS, UNFIT
from ood_icu.config import Experiment, Tolerance
from ood_icu.config.algorithm import ERM
from ood_icu.config.keys import as_list
from ood_icu.data.reading.follow_up import judging_weights, with_weights
from ood_icu.privacy.policy import has_enough_events
from ood_icu.protocol.environments import Environments, Rows, union
from ood_icu.protocol.splits import StayRoles
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE, q_values
from ood_icu.stats.intervals import Z
from ood_icu.stats.paired import gains
from ood_icu.stats.stays import Stays, ratio
from ood_icu.store.contents import Contents, RunContents, Section
from ood_icu.study.algorithm_1 import as_predictions
from ood_icu.study.jobs import fold_job
from ood_icu.training.job import Job, obstacle
from ood_icu.training.job_runner import JobRunner

#: With no more sites than this, every one is retrained, flagged or not.
FEW_SITES = 4
#: Each site's stays are cross-validated in this many parts.
PARTS = 5
#: A change in AUROC of under this share of `tolerance.auroc` is not worth a retraining.
NEGLIGIBLE = 0.2


class Remedy(StrEnum):
    recalibrate = "recalibrate"
    retrain = "retrain"


class HeldOutStays(NamedTuple):
    """Stays with the `score` of the fold that left their site out, and their `part` of it."""

    label: NDArray
    score: NDArray
    patient: NDArray
    part: NDArray
    weight: NDArray

    def take(self, rows: Rows) -> "HeldOutStays":
        return HeldOutStays(*(column[rows] for column in self))


def add_remedies(
    result: Contents,
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
    named: Collection[str] = (),
) -> Contents:
    """The result with a test of each correction, and of retraining at flagged and `named` sites."""
    ranking = result.sites.dropna(subset="expected_events")  # neither withheld nor failed
    flagged = ranking["verdict"].isin(UNFIT + DROPS) | ranking["calibration"].isin(MISCALIBRATIONS)
    retrain = flagged | ranking["environment"].isin(named) | (len(environments.names) <= FEW_SITES)
    site_rows = {name: environments.rows([name]) for name in ranking["environment"]}
    stays = _held_out_stays(result, runner.imputed.labels, environments, settings.split.seed)
    retrained = ranking.loc[retrain, "environment"]
    after = {
        Remedy.retrain: _retrained_scores(retrained, stays, runner, environments, settings),
        Remedy.recalibrate: _corrected_scores(result, ranking, stays, environments, settings),
    }

    def row(remedy: Remedy, rows: Rows) -> dict[str, Any]:
        negligible = NEGLIGIBLE * settings.tolerance.auroc
        return remedy_row(remedy, stays.take(rows), after[remedy][rows], negligible)

    table = pd.DataFrame(
        {"environment": name} | row(remedy, rows)
        for name, rows in site_rows.items()
        for remedy in Remedy
        if not np.isnan(after[remedy][rows]).any()
    )
    if table.empty:
        return result
    result = with_remedies(result, table)
    # The total is over the sites that show their own figures, or subtraction would give the rest.
    shown = table[(table["remedy"] == Remedy.recalibrate) & table["brier"].notna()]
    if shown.empty:
        return result
    rows = environments.rows(shown["environment"])
    return result.add(correction_gain=row(Remedy.recalibrate, rows))


def _held_out_stays(
    result: RunContents, labels: NDArray, environments: Environments, seed: int
) -> HeldOutStays:
    """All the cohort's stays. Those that no fold held out have a score of NaN."""
    table = result.predictions["loho_predictions"]
    held_out = table[table["fold"].astype(str) == table["environment"].astype(str)]
    score, part = np.full(len(labels), np.nan), np.full(len(labels), -1)
    for name, scores in held_out.groupby("fold")["score"]:
        rows = environments.rows([str(name)])
        score[rows] = scores
        part[rows] = divide(environments.patients[rows], seed)
    return HeldOutStays(labels, score, environments.patients, part, environments.weights)


def _retrained_scores(
    names: Iterable[str],
    stays: HeldOutStays,
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
) -> NDArray:
    """Each stay's score after retraining at its site, or NaN where no retraining was possible."""
    jobs: list[Job] = []
    for name in names:
        fold = fold_job(settings, environments, name)
        site_jobs = list(_retraining_jobs(runner, fold, environments.rows([name]), stays))
        if not any(obstacle(job, runner.cohort) for job in site_jobs):
            jobs += site_jobs
    scores = np.full(len(stays.score), np.nan)
    for scored in runner.fit("Retraining at sites", jobs):
        scores[scored.rows] = scored.scores
    return scores


def _corrected_scores(
    result: RunContents,
    ranking: pd.DataFrame,
    stays: HeldOutStays,
    environments: Environments,
    settings: Experiment,
) -> NDArray:
    """Each stay's score after `cross_corrected`, or NaN if its site was given no correction."""
    names = list(ranking["environment"])
    site = environments.of().set_categories(names).codes
    rows = np.flatnonzero(site >= 0)
    label, score, patient, part, weight = stays.take(rows)
    by_site = Stays.of(label, score, patient, site[rows], len(names), weight)
    regions = [region if isinstance(region, str) else None for region in ranking["region"]]
    scores = np.full(len(site), np.nan)
    scores[rows] = cross_corrected(by_site, part, regions, settings.tolerance)
    decisions = Decisions.from_json(result.facts["decisions"]).sites
    uncorrected = [name for name in names if decisions[name].correction is None]
    scores[environments.rows(uncorrected)] = np.nan
    return scores


def with_remedies(result: Contents, remedies: pd.DataFrame) -> Contents:
    """The result with remedies.csv, and with each site's decision revised by its rows."""
    remedies = _allow_for_many_sites(remedies)
    decisions = Decisions.from_json(result.facts["decisions"])
    tried = RemedyResults.by_site(remedies, result.sites)
    revised = {name: after_remedies(decisions.sites[name], tried[name]) for name in tried}
    decisions = replace(decisions, sites={**decisions.sites, **revised})
    tables = result.tables | {"remedies": remedies}
    return result.add(with_decisions(result.facts["ranking"], tables, decisions))


def _allow_for_many_sites(remedies: pd.DataFrame) -> pd.DataFrame:
    """`remedies`, in which a correction `hurts` only if that passes the false discovery rate.

    Such a correction is taken back, and among many sites a few would seem to hurt by chance.
    """
    is_correction = remedies["remedy"] == Remedy.recalibrate
    change = remedies["delta_brier"].where(is_correction)
    z = ratio(Z * change.to_numpy(), (change - remedies["delta_brier_low"]).to_numpy())
    is_clear = q_values(2 * ndtr(-z)) <= FALSE_DISCOVERY_RATE
    return remedies.assign(hurts=remedies["hurts"] & (is_clear | ~is_correction))


def _retraining_jobs(
    runner: JobRunner, fold: Job, rows: Rows, stays: HeldOutStays
) -> Iterator[Job]:
    """A job for each part of one site's `rows`, which learns from the site's other parts.

    A network is fine-tuned on those. Any other model is fitted again with them added.
    """
    chosen = runner.model(fold).spec if fold.tune or fold.model.is_network else fold.model
    for number in range(PARTS):
        is_test = stays.part[rows] == number
        test, local = rows[is_test], rows[~is_test]
        is_val = divide(stays.patient[local], fold.seed + number) == 0
        train, val = local[~is_val], local[is_val]
        name = f"{fold.label.holdout} part {number + 1}"
        label = replace(fold.label, stage="remedies", split=name, scenario=Remedy.retrain.value)
        job = replace(fold, model=chosen, label=label, algorithm=ERM, tune={})
        job = replace(job, also_score=None, held_out=None)
        if fold.model.is_network:
            yield replace(job, stays=StayRoles(train, val, val, test), adapts=fold)
        else:
            train, val = union(fold.stays.train, train), union(fold.stays.val, val)
            yield replace(job, stays=StayRoles(train, val, val, test))


def divide(patients: NDArray, seed: int) -> NDArray:
    """Each stay's part, from 0 to `PARTS` - 1, by patient and at random.

    Parts are not stratified by outcome, which would tell the others each part's level of risk.
    """
    codes, names = pd.factorize(patients)
    return np.random.default_rng(seed).permutation(len(names))[codes] % PARTS


def cross_corrected(
    stays: Stays, part: NDArray, regions: Sequence[str | None], tolerance: Tolerance
) -> NDArray:
    """Each part's scores, after any correction that all the sites' other parts would give.

    `part`, and what is returned, are in the order in which the stays were given.
    """
    after = np.empty(len(part))
    for number in np.unique(part):
        is_tested = part[stays.row] == number
        tested, others = stays.where(is_tested), stays.where(~is_tested).normalise_weights()
        after[tested.row] = tested.score
        present = np.flatnonzero(others.stays).tolist()
        region_of = [regions[site] for site in present] if regions else []
        posteriors = SitePosteriors.of(Evidence.of(others, True)[present], tolerance, region_of)
        decisions = judge(posteriors, Circumstances()).decisions
        for site, decision in zip(present, decisions, strict=False):
            if decision.correction:
                rows = tested.slices[site]
                after[tested.row[rows]] = decision.correction.apply(tested.score[rows])
    return after


def remedy_row(
    remedy: Remedy, stays: HeldOutStays, after: NDArray, negligible: float
) -> dict[str, Any]:
    """A row of `remedies.csv`, from one site's stays and their scores `after` the remedy.

    Retraining is judged by the order of the patients, and recalibration, which keeps that order,
    by the Brier score. A change in AUROC of under `negligible` neither helps nor hurts.
    """
    label, before, patient, part, weight = stays
    auroc, brier = gains(label, part, patient, before, after, weight)
    if remedy is Remedy.retrain:
        matters = abs(auroc.value) >= negligible
        helps, hurts = matters and auroc.low > 0, matters and auroc.high < 0
    else:
        helps, hurts = brier.high < 0, brier.low > 0
    baseline = Stays.of(label, before, patient, weight=weight).normalise_weights()
    figures = {"auroc": baseline.auroc.item(), "brier": baseline.brier.item()}
    figures |= auroc.columns("delta_auroc") | brier.columns("delta_brier")
    if np.isnan(brier.low) or not has_enough_events(baseline).item():
        figures = dict.fromkeys(figures, np.nan)
        helps = hurts = False
    counts = {"remedy": remedy.value, "stays": len(label), "events": int(label.sum())}
    return counts | figures | {"helps": bool(helps), "hurts": bool(hurts)}


def final_corrections(
    runner: JobRunner, final: Job, environments: Environments, settings: Experiment
) -> Section:
    """Each site's correction for a final model, which has trained on the stays of all sites.

    The corrections come from scores that are cross-validated within sites, by models trained as
    `final` was. Like the final model, those have learnt part of each site's level of risk from its
    inputs. A model that left the site out has not, and its correction would overshoot.
    """
    cohort = runner.cohort
    part = divide(environments.patients, settings.split.seed)
    jobs = []
    for number in range(PARTS):
        train, val = (rows[part[rows] != number] for rows in (final.stays.train, final.stays.val))
        stays = StayRoles(train, val, val, np.flatnonzero(part == number))
        label = replace(final.label, stage="corrections", split=f"part {number + 1}")
        jobs.append(replace(final, stays=stays, label=label, tune={}))
    if any(obstacle(job, cohort) for job in jobs):
        return Section({}, {})
    folds = runner.fit("Learning each site's correction", jobs)
    if len(folds) < PARTS:
        return Section({}, {})
    score = np.empty(len(cohort))
    for fold in folds:
        score[fold.rows] = fold.scores
    table = cohort.stays[["site", "label"]].assign(score=score, patient=environments.patients)
    if cohort.horizon:
        weight = judging_weights(cohort.stays, cohort.horizon, table["site"].to_numpy())
        table = with_weights(table, weight, cohort.horizon)
    scored = as_predictions(table, groups=cohort.stays[as_list(settings.within)])
    sites = Sites.of(scored, points=False, policy=settings.privacy.policy)
    decisions = decide_sites(summarise_sites(sites, settings, ()), settings.tolerance).decisions
    return Section(
        {"decisions": decisions}, {"recalibration": recalibration_table(decisions.sites)}
    )
