"""Remedies, site by site: adapt its fold's model on four fifths of it, and test on the rest."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.audit.privacy import can_join_scores
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS
from ood_icu.config import Experiment
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.results.folder import Section
from ood_icu.results.result import Result
from ood_icu.stats.paired import gains
from ood_icu.stats.regression import log_odds_of, recalibration
from ood_icu.stats.stays import Stays
from ood_icu.study.jobs import fold_job
from ood_icu.training.fitter import Fitter
from ood_icu.training.job import Job
from ood_icu.training.objectives.algorithm import ERM

#: With no more sites than this, every one is retrained, flagged or not.
FEW_SITES = 4
PARTS = 5


class Remedy(StrEnum):
    recalibrate = "recalibrate"
    retrain = "retrain"


def add_remedies(
    result: Result,
    fitter: Fitter,
    environments: Environments,
    settings: Experiment,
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


def divide(patients: NDArray, seed: int) -> NDArray:
    """Each stay's part, by patient and at random.

    Giving each part its share of the events would tell the other parts this one's level of risk.
    """
    codes, names = pd.factorize(patients)
    return np.random.default_rng(seed).permutation(len(names))[codes] % PARTS


def recalibrated(label: NDArray, score: NDArray, part: NDArray) -> NDArray:
    """Each part's scores, corrected by an intercept and a slope from the other parts."""
    after = score.astype(float)
    for tested in (part == number for number in np.unique(part)):
        intercept, slope = recalibration(label[~tested], score[~tested])
        after[tested] = expit(intercept + slope * log_odds_of(score[tested]))
    return after


def remedy_row(remedy: Remedy, stays: Mapping[str, NDArray], after: NDArray) -> dict[str, Any]:
    """A row of `remedies.csv`. `stays` has one site's `label, score, patient` and `part`.

    Retraining is judged by the order of the patients, and recalibration, which keeps that order,
    by the Brier score.
    """
    label, before = stays["label"], stays["score"]
    auroc, brier = gains(label, stays["part"], stays["patient"], before, after)
    low, high = (auroc.low, auroc.high) if remedy is Remedy.retrain else (-brier.high, -brier.low)
    own = Stays.of(label, before, stays["patient"])
    row = {"remedy": remedy.value, "stays": len(label), "events": int(label.sum())}
    figures = {"auroc": own.auroc.item(), "brier": own.brier.item()}
    figures |= auroc.columns("delta_auroc") | brier.columns("delta_brier")
    if np.isnan(brier.low) or not can_join_scores(own).item():
        figures = dict.fromkeys(figures, np.nan)
    return row | figures | {"helps": bool(low > 0), "hurts": bool(high < 0)}
