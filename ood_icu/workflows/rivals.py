"""What a study sets beside its own model's scores: rival models, and groups of patients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import Environments
from ood_icu.training.fitter import Fitter
from ood_icu.workflows.jobs import fold_job
from ood_icu.workflows.settings import Settings

#: A study looks at these groups unasked, where the cohort has them.
SUBGROUPS = ("age", "gender")


def rival_scores(
    rivals: Sequence[ModelSpec], fitter: Fitter, environments: Environments, settings: Settings
) -> pd.DataFrame:
    """For each stay of the cohort, each rival's score when that stay's environment was left out."""
    scores = pd.DataFrame(np.nan, range(len(fitter.cohort)), [rival.name for rival in rivals])
    for rival in rivals:
        own = replace(settings, model=rival, tune={})
        jobs = [fold_job(own, environments, name) for name in environments.names]
        jobs = [replace(job, label=replace(job.label, stage="rivals")) for job in jobs]
        for fold in fitter.fit(f"Leaving each environment out of {rival.name}", jobs):
            held_out = np.asarray(environments.of(fold.rows) == fold.record.holdout)
            scores.loc[fold.rows[held_out], rival.name] = fold.scores[held_out]
    return scores


def subgroups(stays: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Not those that the environments are cut by, within which they would not vary."""
    known = stays.filter(SUBGROUPS).dropna(axis=1, how="all")
    return known.drop(columns=known.columns.intersection(settings.environment.by.split("_")))
