"""A job, which is one model to fit: its stays, their batches and weights, and its failure."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from textwrap import shorten
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import Optimisation
from ood_icu.config.algorithm import ERM, Algorithm
from ood_icu.config.model import ModelSpec
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.reading.follow_up import training_weights
from ood_icu.errors import UserError
from ood_icu.privacy.policy import NO_CONTROL, DisclosureControl
from ood_icu.protocol.environments import Rows, union
from ood_icu.protocol.splits import StayRoles
from ood_icu.stats.censoring import FEWEST_FOLLOWED
from ood_icu.training.model import Model
from ood_icu.training.observer import ModelLabel
from ood_icu.training.preprocessing import ImputedCohort, Scaler


@dataclass(frozen=True, eq=False)
class Job:
    """All that is needed to fit, tune and test one model."""

    model: ModelSpec
    stays: StayRoles
    seed: int = 0
    optimisation: Optimisation = field(default_factory=Optimisation)
    algorithm: Algorithm = ERM
    #: One of the algorithm's strengths. Tuning sets it.
    strength: float = 0.0
    #: The environment of every stay of the cohort, for algorithms that draw by it.
    environments: NDArray | None = None
    #: A network to train on from, keeping its scaler.
    start: Model | None = None
    #: Another job, whose model becomes `start` once it has been fitted.
    adapts: "Job | None" = None
    #: Whether to leave that model's weights alone, and refit only its level and slope.
    recalibrates: bool = False
    #: A category that too few training patients have is unknown to the model, and so never stored.
    policy: DisclosureControl = NO_CONTROL
    #: For each setting, the values to try. The best on the validation stays is kept.
    tune: Mapping[str, Any] = field(default_factory=dict)
    #: Stays to score as well as the test stays.
    also_score: Rows | None = None
    #: For a fold, all the stays of the environment that it leaves out. They are among those scored.
    held_out: Rows | None = None
    #: For each stay of the cohort, whether a published count may include it. None allows all.
    countable: NDArray | None = None
    #: What each stay of the cohort weighs when it is tested, if any is censored.
    test_weights: NDArray | None = None
    #: The job's number, from 1, if it fits one of an ensemble's networks.
    member: int | None = None
    label: ModelLabel = field(default_factory=ModelLabel)

    @cached_property
    def groups(self) -> NDArray | None:
        """Each training stay's environment, numbered from 0, if batches are drawn by it."""
        if not self.algorithm.environments or self.environments is None:
            return None
        return np.unique(self.environments[self.stays.train], return_inverse=True)[1]

    @property
    def scored(self) -> Rows:
        """The stays that the model scores."""
        test = self.stays.test
        return test if self.also_score is None else union(test, self.also_score)

    def count(self, rows: Rows) -> int:
        """How many of these stays a published count includes."""
        return len(rows) if self.countable is None else int(self.countable[rows].sum())

    def scaler(self, imputed: ImputedCohort) -> Scaler:
        if self.start:
            return self.start.scaler
        return Scaler.fit(imputed, self.stays.train, self.policy)

    def obstacle(self, labels: NDArray) -> str | None:
        """Why this job cannot be fitted, if it cannot."""
        cure = "Choose larger environments, or another split."
        train = self.stays.train
        if len(train) == 0:
            return f"It has no training stays. {cure}"
        if self.recalibrates:
            return None
        if self.groups is not None and self.groups.max() == 0:
            return f"{self.algorithm.name} needs two training environments or more. {cure}"
        events = labels[train].sum()
        if events in (0, len(train)):
            if self.label.withheld:
                return f"Its training stays are too few to learn from. {cure}"
            return f"Its {len(train)} training stays all have label {min(events, 1)}. {cure}"
        return None if len(self.stays.val) else f"It has no validation stays to stop on. {cure}"


class Failure(NamedTuple):
    """Why one model could not be fitted or scored. The run's other models carry on."""

    reason: str

    @classmethod
    def from_error(cls, error: Exception) -> "Failure":
        """The failure of one model, perhaps in the user's code, that raised `error`."""
        if isinstance(error, UserError | OSError):
            raise error  # bad settings or a full disk would fail every other job too
        lines = str(error).strip().splitlines()
        if "Traceback (most recent call last):" in lines:  # as a search quotes its failed fits
            lines = [line for line in lines if re.match(r"\w+(Error|Exception): ", line)] or lines
        return cls(f"It raised {type(error).__name__}: {shorten(' '.join(lines), 400)}")

    @classmethod
    def diverged(cls, epoch: int) -> "Failure":
        cure = "Lower model.learning_rate, or look for extreme values in the inputs."
        return cls(f"Its loss turned NaN in epoch {epoch}. {cure}")


#: Jobs with their models or failures, each as it ends.
Outcomes = Iterator[tuple[Job, Model | Failure]]
#: Called with a job, the share of an epoch that it just trained, and about how many are left.
Progress = Callable[[Job, float, float], None]


@dataclass(frozen=True, eq=False)
class Batches:
    """The stays of each training step, which depend on the seed and the epoch alone.

    A step takes `size` of `rows`, or with `groups` that many from each of `per_step` groups.
    """

    rows: Rows
    size: int
    seed: int = 0
    #: The environment of each of `rows`, numbered from 0.
    groups: NDArray | None = None
    per_step: int = 1
    #: Whether a last batch of one stay is left out, as batch normalisation cannot train on it.
    skips_lone_stay: bool = True

    @classmethod
    def of(cls, job: Job) -> Self:
        model, groups = job.model, job.groups
        per_step = 1 if groups is None else min(job.algorithm.environments, int(groups.max()) + 1)
        return cls(job.stays.train, model.batch_size, job.seed, groups, per_step, not model.is_gru)

    def __len__(self) -> int:
        """The steps of an epoch, which draws as many stays as there are to train on."""
        full, remainder = divmod(len(self.rows), self.per_step * self.size)
        is_skipped = self.skips_lone_stay and self.groups is None and full > 0 and remainder == 1
        return full if remainder == 0 or is_skipped else full + 1

    def epoch(self, number: int) -> tuple[Rows, Rows]:
        """Rows, (steps, batches a step, stays) with -1 for padding, and each batch's group."""
        rng = np.random.default_rng([self.seed, number])
        steps = len(self)
        if self.groups is None:
            rows = np.append(rng.permutation(self.rows), [-1] * self.size)[: steps * self.size]
            return rows.reshape(steps, 1, self.size), np.zeros((steps, 1), np.int64)

        count = self.groups.max() + 1
        chosen = np.array([rng.choice(count, self.per_step, replace=False) for _ in range(steps)])
        rows = np.empty((steps, self.per_step, self.size), np.int64)
        for group in range(count):
            shuffled = rng.permutation(self.rows[self.groups == group])
            slots = chosen == group
            rows[slots] = np.resize(shuffled, (slots.sum(), self.size))
        return rows, chosen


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
