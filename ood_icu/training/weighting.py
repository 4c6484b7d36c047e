"""The case weights of a job's stays, where some are censored."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ood_icu.config.model import ModelSpec
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.reading.follow_up import training_weights
from ood_icu.errors import UserError
from ood_icu.protocol.environments import union
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.stats.censoring import FEWEST_FOLLOWED
from ood_icu.training.job import Job


def check_takes_weights(model: ModelSpec) -> None:
    """Refuse a model that cannot follow case weights."""
    unable = "a network" if model.is_network else model.build().cannot_weigh()
    if unable:
        raise UserError(
            f"Model {model.name} cannot learn from censored stays, as {unable} takes no case "
            "weights. Use logistic, lightgbm, or a scikit-learn model that takes sample_weight."
        )


def weighed(job: Job, cohort: Cohort) -> tuple[Job, NDArray]:
    """The job without the stays that weigh nothing, and a weight for each stay of the cohort.

    The censoring curves rest only on the stays that the job learns from. The weights' mean is 1, so
    that a model's penalties mean what they usually do. With no censoring, every weight is 1.
    """
    train, val, calibration, test = job.stays
    if not cohort.horizon or len(train) + len(val) + len(calibration) == 0:
        return job, np.ones(len(cohort))
    rows = union(train, val, calibration)
    unscaled = training_weights(cohort.stays.iloc[rows], cohort.horizon)
    if (unscaled == 1).all():
        return job, np.ones(len(cohort))
    weights = np.zeros(len(cohort))
    weights[rows] = unscaled * np.count_nonzero(unscaled) / max(unscaled.sum(), 1)
    train, val, calibration = (role[weights[role] > 0] for role in (train, val, calibration))
    return replace(job, stays=StayRoles(train, val, calibration, test)), weights


def obstacle(job: Job, cohort: Cohort) -> str | None:
    """Why the job cannot be fitted on its stays that weigh something, or None if it can."""
    uncensored, weights = weighed(job, cohort)
    if not weights.any():
        return (
            f"Fewer than {FEWEST_FOLLOWED} of its stays are followed to the horizon. Choose larger "
            "environments, or a nearer horizon."
        )
    return uncensored.obstacle(cohort.labels)
