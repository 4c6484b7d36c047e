"""Leave one hospital out: the paper's Algorithm 1."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.judging import rank_folds
from ood_icu.config import Experiment
from ood_icu.config.algorithm import ERM
from ood_icu.config.keys import as_list
from ood_icu.config.model import ModelSpec
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.reading.names import column_key
from ood_icu.errors import TrainingFailed, UserError, listing
from ood_icu.protocol.environments import Environments
from ood_icu.protocol.splits import Split, candidate_split, write_split
from ood_icu.questions.question import ask
from ood_icu.store.contents import Contents, Section
from ood_icu.study.causes import costly_missing_inputs
from ood_icu.study.characteristics import characteristics, traits_of
from ood_icu.study.cohort_tables import (
    describe_environments,
    describe_grouped,
    feature_shift,
    missing_inputs,
)
from ood_icu.study.jobs import fold_job
from ood_icu.study.scored_stays import as_predictions
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model_table import Scored, coefficient_table, predictions

TITLE = "Leaving each environment out"

#: A study looks at these groups unasked, where the cohort has them.
SUBGROUPS = ("age", "gender")


def rank_environments(
    result: Contents,
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
    rivals: Sequence[ModelSpec] = (),
    by: Sequence[str] = (),
) -> Contents:
    """Algorithm 1, for the runner's cohort and the settings' model. `by` forms subgroups."""
    cohort, within = runner.cohort, nesting(runner.cohort, settings)
    if len(environments.short) == len(environments.names):
        raise UserError(
            "Every environment follows too few patients that far. Choose a nearer horizon."
        )
    # Groups of any other kind, such as age bands, lie in no one region.
    settings = replace(settings, within=within if settings.environment.by == "site" else None)
    by = _subgroup_columns(cohort, by)
    asked = vars(settings) | {"by": by, "bands": _by_column(cohort, settings.bands)}
    rival_scores = _rival_scores(rivals, runner, environments, settings)

    # For each environment, train on all the others, and score stays both in and out of domain.
    jobs = [fold_job(settings, environments, name) for name in environments.names]
    if not (folds := runner.fit(TITLE, jobs)):
        raise TrainingFailed(runner.records.failure_message())
    stays = predictions(
        cohort,
        environments,
        folds,
        fold=[fold.record.holdout for fold in folds],
        level_error=[fold.calibration.level_error for fold in folds],
        slope_error=[fold.calibration.slope_error for fold in folds],
    )

    # One that follows too few patients to the horizon is only described, by its own scores.
    rows = np.concatenate([fold.rows for fold in folds])
    if short := environments.short:
        is_own = stays["fold"].astype(str) == stays["environment"].astype(str)
        kept = is_own | ~(stays["fold"].isin(short) | stays["environment"].isin(short))
        stays, rows = stays[kept].reset_index(drop=True), rows[kept]

    # Rank by P_rank, the difference between the two, and take the worst share T as candidates.
    described = traits_of(cohort, environments)
    shift = feature_shift(cohort, environments, described)
    groups = cohort.stays[[*dict.fromkeys([*by, *as_list(settings.within)])]]
    further = rival_scores.iloc[rows], groups.iloc[rows]
    scored = as_predictions(stays.assign(site=stays["environment"]), *further)
    rank = partial(rank_folds, scored, settings, ask(asked))
    ranked = rank(lacking := missing_inputs(shift))
    costly = costly_missing_inputs(ranked.table, lacking, runner, environments, settings)
    result = result.add(ranked if costly == lacking else rank(costly))

    # The candidates test and validate, and the rest train.
    split = _ranked_split(result.sites, environments)
    traits = describe_environments(cohort, environments.of(), environments.policy)
    if short:
        traits["events"] = traits["events"].astype("Int64").mask(traits["environment"].isin(short))
    ranking = _with_failed_folds(result.sites, runner, traits)
    tables = {"ranking": ranking, "environments": traits, "feature_shift": shift}
    tables["characteristics"] = characteristics(cohort, environments, described)
    result = result.add(
        Section({"splits": {"loho": split.as_lists()} if split else {}}, tables),
        describe_grouped(cohort, environments, settings),
        coefficient_table(folds),
    )
    regions = {
        name: groups[name].array[rows] for name in as_list(settings.within) if name not in stays
    }
    result = result.with_predictions(loho_predictions=stays.assign(**regions))
    return (
        result.with_attachment(partial(write_split, split, cohort.simulated)) if split else result
    )


def nesting(cohort: Cohort, settings: Experiment) -> str | None:
    """The site attribute that `within` names, as the cohort spells it."""
    attributes = {column_key(name): name for name in cohort.attributes}
    if settings.within and column_key(settings.within) not in attributes:
        raise UserError(
            f"within is {settings.within}, and this cohort's site attributes are: "
            f"{listing(cohort.attributes) or 'none'}. "
            "List it in data.attributes, or set within=null."
        )
    return settings.within and attributes[column_key(settings.within)]


def _subgroup_columns(cohort: Cohort, names: Iterable[str]) -> list[str]:
    """The static features or site attributes of these names, as the cohort spells them."""
    known = [*(feature.name for feature in cohort.static), *cohort.attributes]
    spelled = {column_key(name): name for name in known}
    if unknown := [name for name in names if column_key(name) not in spelled]:
        raise UserError(
            f"{listing(unknown)} cannot form subgroups. Choose from the cohort's static features "
            f"and site attributes: {listing(known, 20) or 'it has none'}."
        )
    return [*dict.fromkeys(spelled[column_key(name)] for name in names)]


def _by_column(cohort: Cohort, bands: Mapping[str, Any]) -> dict[str, Any]:
    return {_subgroup_columns(cohort, [name])[0]: cuts for name, cuts in bands.items()}


def usual_subgroups(stays: pd.DataFrame, settings: Experiment) -> list[str]:
    """Not those that the environments are cut by, within which they would not vary."""
    known = stays.filter(SUBGROUPS).dropna(axis=1, how="all")
    return [name for name in known if name not in settings.environment.by.split("_")]


def named_apart(model: ModelSpec, rivals: Sequence[ModelSpec]) -> list[ModelSpec]:
    """The rivals. One that shares an earlier model's name, as two pipelines do, gets a number."""
    models, renamed = [model, *rivals], []
    for place, rival in enumerate(rivals, 1):
        if rival in models[:place]:
            what = "the model itself" if rival == model else "twice"
            raise UserError(f"The rivals list {rival.name}, {what}. List each other model once.")
        namesakes = sum(each.name == rival.name for each in models[:place])
        renamed.append(replace(rival, name=f"{rival.name} {namesakes + 1}") if namesakes else rival)
    return renamed


def rival_folds(
    rival: ModelSpec,
    names: Sequence[str],
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
) -> list[Scored]:
    """`tune.*` is about the model alone, and so is an `algorithm` that the rival cannot take."""
    algorithm = settings.algorithm if rival.is_network else ERM
    own = replace(settings, model=rival, tune={}, algorithm=algorithm)
    jobs = [fold_job(own, environments, name) for name in names]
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
    """Environments with no P_rank are left out. None if that leaves none to train on."""
    candidates = list(ranking.loc[ranking["candidate"], "environment"])
    ranked = set(ranking.dropna(subset="p_rank")["environment"])
    sizes = {name: size for name, size in environments.sizes().items() if name in ranked}
    return candidate_split(sizes, candidates) if 0 < len(candidates) < len(sizes) else None


def _with_failed_folds(
    ranking: pd.DataFrame, runner: JobRunner, traits: pd.DataFrame
) -> pd.DataFrame:
    """Give each environment whose fold failed a last row, with the reason and no figures."""
    folds = (record for record in runner.records.failed if record.stage == "loho")
    reasons = {fold.holdout: f"Its fold failed. {fold.shareable_failure}" for fold in folds}
    failed = traits.loc[traits["environment"].isin(reasons), ["environment", "stays", "events"]]
    if failed.empty:
        return ranking
    rows = failed.assign(candidate=False, reason=failed["environment"].map(reasons))
    return pd.concat([ranking, rows], ignore_index=True)
