"""Which stays make up each training step. It depends on the seed and the epoch alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ood_icu.protocol.environments import Rows
from ood_icu.training.job import Job


@dataclass(frozen=True, eq=False)
class Batches:
    """Each step takes `size` of `rows`, or with `groups` that many from each of a few groups."""

    rows: Rows
    size: int
    seed: int = 0
    #: The environment of each of `rows`, numbered from 0.
    groups: NDArray | None = None
    per_step: int = 1

    @classmethod
    def of(cls, job: Job) -> Self:
        groups = job.groups
        per_step = 1 if groups is None else min(job.algorithm.environments, int(groups.max()) + 1)
        return cls(job.stays.train, job.model.batch_size, job.seed, groups, per_step)

    def __len__(self) -> int:
        """The steps of an epoch, which draws as many stays as there are to train on."""
        return -(-len(self.rows) // (self.per_step * self.size))

    def epoch(self, number: int) -> tuple[Rows, Rows]:
        """Rows, (steps, batches a step, stays) with -1 for padding, and each batch's group."""
        rng, steps = np.random.default_rng([self.seed, number]), len(self)
        if self.groups is None:
            padding = np.full(steps * self.size - len(self.rows), -1)
            rows = np.concatenate([rng.permutation(self.rows), padding])
            return rows.reshape(steps, 1, self.size), np.zeros((steps, 1), np.int64)

        count = self.groups.max() + 1
        chosen = np.array([rng.choice(count, self.per_step, replace=False) for _ in range(steps)])
        rows = np.empty((steps, self.per_step, self.size), np.int64)
        for group in range(count):
            own, slots = self.rows[self.groups == group], chosen == group
            rows[slots] = np.resize(rng.permutation(own), (slots.sum(), self.size))
        return rows, chosen
