"""Remedies, site by site: adapt its fold's model on four fifths of it, and test on the rest."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.analysis.remedies import PARTS, Remedy, divide, recalibrated, remedy_row
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.results.result import Result, Section
from ood_icu.stats.verdicts import DROPS, MISCALIBRATIONS
from ood_icu.training.fitter import Fitter
from ood_icu.training.job import Job
from ood_icu.training.objectives.algorithm import ERM
from ood_icu.workflows.jobs import fold_job
from ood_icu.workflows.settings import Settings

#: With no more sites than this, every one is retrained, flagged or not.
FEW_SITES = 4


def add_remedies(
    result: Result,
    fitter: Fitter,
    environments: Environments,
    settings: Settings,
    named: Collection[str] = (),
) -> Result:
    """Recalibrate at every site, and retrain at the flagged and the `named` ones."""
    ranking = result.sites.dropna(subset="expected_events")  # neither withheld nor failed
    flagged = ranking["verdict"].isin(DROPS) | ranking["calibration"].isin(MISCALIBRATIONS)
    retrain = flagged | ranking["environment"].isin(named) | (len(environments.names) <= FEW_SITES)
    before = _held_out_scores(result.predictions["loho_predictions"])
    rows = {name: environments.rows([name]) for name in ranking["environment"]}
    parts = {
        name: divide(environments.patients[own], settings.split.seed) for name, own in rows.items()
    }

    jobs: dict[str, list[Job]] = {}
    for name in ranking.loc[retrain, "environment"]:
        fold = fold_job(settings, environments, name)
        own = list(_retraining(fitter, fold, rows[name], parts[name], environments.patients))
        if not any(job.obstacle(fitter.imputed.labels) for job in own):
            jobs[name] = own
    after = np.full(len(fitter.cohort), np.nan)
    for scored in fitter.fit("Retraining at sites", [job for own in jobs.values() for job in own]):
        after[scored.rows] = scored.scores

    table = []
    for name, own_rows in rows.items():
        label, score, part = fitter.imputed.labels[own_rows], before[name], parts[name]
        patient = environments.patients[own_rows]
        stays = {"label": label, "score": score, "part": part, "patient": patient}
        tried = {
            Remedy.recalibrate: recalibrated(label, score, part),
            Remedy.retrain: after[own_rows],
        }
        for remedy, scores in tried.items():
            if not np.isnan(scores).any():
                table.append({"environment": name} | remedy_row(remedy, stays, scores))
    return result.add(Section({}, {"remedies": pd.DataFrame(table)})) if table else result


def _held_out_scores(stays: pd.DataFrame) -> dict[str, NDArray]:
    """Each site's scores from its own fold, in the cohort's order."""
    own = stays[stays["fold"].astype(str) == stays["environment"].astype(str)]
    return {str(name): scores.to_numpy() for name, scores in own.groupby("fold")["score"]}


def _retraining(
    fitter: Fitter, fold: Job, rows: Rows, parts: NDArray, patients: NDArray
) -> Iterator[Job]:
    """For each part: fine-tune a network on the others, or fit any other model with them added."""
    chosen = fitter.model(fold).spec if fold.tune or fold.model.is_network else fold.model
    for number in range(PARTS):
        test, local = rows[parts == number], rows[parts != number]
        stops = divide(patients[local], fold.seed + number) == 0
        train, val = local[~stops], local[stops]
        name = f"{fold.label.holdout} part {number + 1}"
        label = replace(fold.label, stage="remedies", split=name, scenario=Remedy.retrain.value)
        job = replace(fold, model=chosen, label=label, also_score=None, algorithm=ERM, tune={})
        if fold.model.is_network:
            yield replace(job, stays=StayRoles(train, val, val, test), adapts=fold)
        else:
            train, val = np.union1d(fold.stays.train, train), np.union1d(fold.stays.val, val)
            yield replace(job, stays=StayRoles(train, val, val, test))
