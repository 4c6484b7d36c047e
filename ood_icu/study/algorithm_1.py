"""Leave one hospital out: the paper's Algorithm 1."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.pipeline import rank_folds
from ood_icu.config import Experiment
from ood_icu.config.algorithm import ERM
from ood_icu.config.keys import as_list
from ood_icu.config.model import ModelSpec
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.reading.follow_up import HORIZON, WEIGHT
from ood_icu.data.reading.ledger import Ledger
from ood_icu.data.reading.names import column_key
from ood_icu.errors import TrainingFailed, UserError, listing
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.protocol.splits import Split, candidate_split, write_split
from ood_icu.questions.question import ask
from ood_icu.store.contents import Contents, HasResults, Section
from ood_icu.study.causes import costly_missing_inputs
from ood_icu.study.cohort_tables import describe_grouped, environment_tables, missing_inputs
from ood_icu.study.jobs import fold_job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model_table import Scored, coefficient_table, predictions

TITLE = "Leaving each environment out"

#: A study's default subgroups, where the cohort has these columns.
SUBGROUPS = ("age", "gender")


def rank_environments(
    result: Contents,
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
    rivals: Sequence[ModelSpec] = (),
    by: Sequence[str] = (),
) -> Contents:
    """The result with Algorithm 1's ranking, split and tables. `by` names subgroups' columns."""
    cohort = runner.cohort
    within = within_attribute(cohort, settings)
    if len(environments.short_follow_up) == len(environments.names):
        raise UserError(
            "Every environment follows too few patients that far. Choose a nearer horizon."
        )
    # Groups of any other kind, such as age bands, lie in no one region.
    settings = replace(settings, within=within if settings.environment.by == "site" else None)
    by = _subgroup_columns(cohort, by)
    bands = {_subgroup_columns(cohort, [name])[0]: cuts for name, cuts in settings.bands.items()}
    rival_scores = _rival_scores(rivals, runner, environments, settings)

    # For each environment, train on all the others, and score stays both in and out of domain.
    folds = runner.fit(TITLE, [fold_job(settings, environments, n) for n in environments.names])
    if not folds:
        raise TrainingFailed(runner.records.failure_message())
    stays, rows = _fold_predictions(cohort, environments, folds)

    # Rank by P_rank, the difference between the two, and take the worst share T as candidates.
    groups = cohort.stays[list(dict.fromkeys([*by, *as_list(settings.within)]))].iloc[rows]
    scored = as_predictions(
        stays.assign(site=stays["environment"]), rival_scores.iloc[rows], groups
    )
    tables = environment_tables(cohort, environments)
    lacking = missing_inputs(tables["feature_shift"])
    result = result.add(_ranking(scored, by, bands, lacking, runner, environments, settings))

    # The candidates test and validate, and the rest train.
    split = _ranked_split(result.sites, environments)
    tables["ranking"] = _with_failed_folds(result.sites, runner, tables["environments"])
    result = result.add(
        Section({"splits": {"loho": split.as_lists()} if split else {}}, tables),
        describe_grouped(cohort, environments, settings),
        coefficient_table(folds),
    )
    if split:
        result = result.with_attachment(partial(write_split, split, cohort.simulated))
    if settings.within and settings.within not in stays:
        stays[settings.within] = groups[settings.within].array
    return result.with_predictions(loho_predictions=stays)


def _fold_predictions(
    cohort: Cohort, environments: Environments, folds: Sequence[Scored]
) -> tuple[pd.DataFrame, Rows]:
    """A row for each fold and stay that it scored, and those stays' rows in the cohort."""
    stays = predictions(
        cohort,
        environments,
        folds,
        fold=[fold.record.holdout for fold in folds],
        level_error=[fold.calibration.level_error for fold in folds],
        slope_error=[fold.calibration.slope_error for fold in folds],
    )
    rows = np.concatenate([fold.rows for fold in folds])
    short = environments.short_follow_up
    if not short:
        return stays, rows
    # An environment with too little follow-up is only described, by its held-out scores.
    is_held_out = stays["fold"].astype(str) == stays["environment"].astype(str)
    kept = is_held_out | ~(stays["fold"].isin(short) | stays["environment"].isin(short))
    return stays[kept].reset_index(drop=True), rows[kept]


def _ranking(
    scored: Predictions,
    by: Sequence[str],
    bands: Mapping[str, Any],
    lacking: Mapping[str, Sequence[str]],
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
) -> HasResults:
    """The ranking, which blames the inputs that a site is `lacking` only if that costs AUROC."""
    questions = ask(vars(settings) | {"by": by, "bands": bands})
    ranking = rank_folds(scored, settings, questions, lacking)
    costly = costly_missing_inputs(ranking.table, lacking, runner, environments, settings)
    return ranking if costly == lacking else rank_folds(scored, settings, questions, costly)


def within_attribute(cohort: Cohort, settings: Experiment) -> str | None:
    """The site attribute that `within` names, as the cohort spells it."""
    if not settings.within:
        return None
    attributes = {column_key(name): name for name in cohort.attributes}
    if column_key(settings.within) not in attributes:
        raise UserError(
            f"within is {settings.within}, and this cohort's site attributes are: "
            f"{listing(cohort.attributes) or 'none'}. "
            "List it in data.attributes, or set within=null."
        )
    return attributes[column_key(settings.within)]


def _subgroup_columns(cohort: Cohort, names: Iterable[str]) -> list[str]:
    """The static features or site attributes of these names, as the cohort spells them."""
    known = [*(feature.name for feature in cohort.static), *cohort.attributes]
    spelled = {column_key(name): name for name in known}
    if unknown := [name for name in names if column_key(name) not in spelled]:
        raise UserError(
            f"{listing(unknown)} cannot form subgroups. Choose from the cohort's static features "
            f"and site attributes: {listing(known, 20) or 'it has none'}."
        )
    return list(dict.fromkeys(spelled[column_key(name)] for name in names))


def usual_subgroups(stays: pd.DataFrame, settings: Experiment) -> list[str]:
    """The `SUBGROUPS` that the stays have, less any by which the environments are formed."""
    known = stays.filter(SUBGROUPS).dropna(axis=1, how="all")
    return [name for name in known if name not in settings.environment.by.split("_")]


def with_distinct_names(model: ModelSpec, rivals: Sequence[ModelSpec]) -> list[ModelSpec]:
    """The rivals, with a number added to a name that an earlier model has, as two pipelines do."""
    renamed = []
    for place, rival in enumerate(rivals):
        earlier = [model, *rivals[:place]]
        if rival in earlier:
            what = "the model itself" if rival == model else "twice"
            raise UserError(f"The rivals list {rival.name}, {what}. List each other model once.")
        namesakes = sum(other.name == rival.name for other in earlier)
        renamed.append(replace(rival, name=f"{rival.name} {namesakes + 1}") if namesakes else rival)
    return renamed


def rival_folds(
    rival: ModelSpec,
    names: Sequence[str],
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
) -> list[Scored]:
    """The rival, trained without each of the environments `names` in turn.

    `tune.*` applies only to the main model, and `algorithm` only to a rival that is a network.
    """
    algorithm = settings.algorithm if rival.is_network else ERM
    settings = replace(settings, model=rival, tune={}, algorithm=algorithm)
    jobs = [fold_job(settings, environments, name) for name in names]
    jobs = [replace(job, label=replace(job.label, stage="rivals")) for job in jobs]
    return runner.fit(f"Leaving each environment out of {rival.name}", jobs)


def _rival_scores(
    rivals: Sequence[ModelSpec], runner: JobRunner, environments: Environments, settings: Experiment
) -> pd.DataFrame:
    """For each stay of the cohort, each rival's score when that stay's environment was left out."""
    scores = pd.DataFrame(np.nan, range(len(runner.cohort)), [rival.name for rival in rivals])
    for rival in rivals:
        for fold in rival_folds(rival, environments.names, runner, environments, settings):
            held_out = np.asarray(environments.of(fold.rows) == fold.record.holdout)
            scores.loc[fold.rows[held_out], rival.name] = fold.scores[held_out]
    return scores


def _ranked_split(ranking: pd.DataFrame, environments: Environments) -> Split | None:
    """The split of the environments that have a P_rank, or None if none could test or train."""
    candidates = list(ranking.loc[ranking["candidate"], "environment"])
    ranked = set(ranking.dropna(subset="p_rank")["environment"])
    sizes = {name: size for name, size in environments.sizes().items() if name in ranked}
    return candidate_split(sizes, candidates) if 0 < len(candidates) < len(sizes) else None


def _with_failed_folds(
    ranking: pd.DataFrame, runner: JobRunner, counts: pd.DataFrame
) -> pd.DataFrame:
    """The ranking, with a last row that gives the reason for each environment whose fold failed."""
    folds = (record for record in runner.records.failed if record.stage == "loho")
    reasons = {fold.holdout: f"Its fold failed. {fold.shareable_failure}" for fold in folds}
    failed = counts.loc[counts["environment"].isin(reasons), ["environment", "stays", "events"]]
    if failed.empty:
        return ranking
    rows = failed.assign(candidate=False, reason=failed["environment"].map(reasons))
    return pd.concat([ranking, rows], ignore_index=True)


def as_predictions(
    stays: pd.DataFrame, rivals: pd.DataFrame | None = None, groups: pd.DataFrame | None = None
) -> Predictions:
    """A table from `training.model_table.predictions`, as an audit reads it.

    A site that follows too few patients to the horizon becomes unlabelled.
    """
    rivals = stays[[]] if rivals is None else rivals
    groups = stays[[]] if groups is None else groups
    scored = Predictions(stays.rename(columns={"patient_id": "patient"}), rivals, groups)
    if WEIGHT not in stays or stays.empty:
        return scored
    label = stays["label"].fillna(0).astype("int8")
    table = scored.stays.assign(label=label, weight=stays[WEIGHT], sampling=1.0)
    scored = replace(scored, stays=table, horizon=float(stays[HORIZON].iloc[0]))
    is_short = stays[WEIGHT].isna().to_numpy()
    if not is_short.any():
        return scored
    short_sites = stays["site"][is_short].astype(str)
    ledger = Ledger.of(short_sites, np.full(len(short_sites), np.nan), {"no_label": True})
    unlabelled = scored.unweighted().take(is_short)
    return replace(scored.take(~is_short), ledger=ledger, unlabelled=unlabelled)
