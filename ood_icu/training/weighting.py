"""What a job's stays weigh while its model learns, where some are censored."""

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
    if unable := "a network" if model.is_network else model.build().cannot_weigh():
        raise UserError(
            f"Model {model.name} cannot learn from censored stays, as {unable} takes no case "
            "weights. Use logistic, lightgbm, or a scikit-learn model that takes sample_weight."
        )


def weighed(job: Job, cohort: Cohort) -> tuple[Job, NDArray | None]:
    """The job without the stays that weigh nothing, and a weight for each of the cohort's.

    The curves of censoring rest on the stays that it learns from, and on no other. The weights'
    mean is 1, so that a model's penalties mean what they usually do. None stands for all 1.
    """
    if not (cohort.horizon and len(rows := union(*job.stays[:3]))):
        return job, None
    own = training_weights(cohort.stays.iloc[rows], cohort.horizon)
    if (own == 1).all():
        return job, None
    weight = np.zeros(len(cohort))
    weight[rows] = own * np.count_nonzero(own) / max(own.sum(), 1)
    train, val, calibration = (each[weight[each] > 0] for each in job.stays[:3])
    return replace(job, stays=StayRoles(train, val, calibration, job.stays.test)), weight


def obstacle(job: Job, cohort: Cohort) -> str | None:
    """`Job.obstacle`, for the stays that weigh something."""
    known, weight = weighed(job, cohort)
    if weight is not None and not weight.any():
        return (
            f"Fewer than {FEWEST_FOLLOWED} of its stays are followed to the horizon. Choose larger "
            "environments, or a nearer horizon."
        )
    return known.obstacle(cohort.labels)


def weights_at(weight: NDArray | None, rows: NDArray) -> NDArray | None:
    return None if weight is None else weight[rows]
