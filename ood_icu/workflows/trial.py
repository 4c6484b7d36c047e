"""A trial: one scenario, on one split, with one model and seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ood_icu.errors import UserError
from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import Environments, Part, Rows
from ood_icu.protocol.scenarios import Sampling, Scenario, Stays, scenario_stays, thin
from ood_icu.protocol.splits import Split
from ood_icu.training.job import Job
from ood_icu.training.model import Model
from ood_icu.training.objectives.algorithm import ERM, Algorithm


@dataclass(frozen=True, eq=False)
class Trial:
    stage: str
    environments: Environments
    split: Split
    model: ModelSpec
    seed: int
    scenario: Scenario = Scenario.erm
    sampling: Sampling = Sampling.imbalanced
    algorithm: Algorithm = ERM
    split_name: str | None = None
    #: A point of the local-data curve: use only this many of the local training stays.
    local_stays: int | None = None

    def labels(self) -> dict[str, Any]:
        """What tells this trial from the others of a run."""
        return {
            "split": self.split_name,
            "holdout": self.split.test[0] if len(self.split.test) == 1 else None,
            "scenario": self.scenario.value,
            "sampling": self.sampling.value,
            "model": self.model.name,
            "algorithm": self.algorithm.name,
            "seed": self.seed,
            "local_stays": self.local_stays,
        }

    def stays(self) -> Stays:
        stays = scenario_stays(
            self.environments, self.split, self.scenario, self.sampling, self.seed
        )
        return stays if self.local_stays is None else thin(stays, self.local_stays, self.seed)

    def scored(self) -> Rows:
        """The test stays. A fold also scores its whole environment, and the others' test stays."""
        rows = self.environments.rows
        if self.stage == "loho":
            return np.union1d(rows(self.split.test), rows(self.split.train, Part.test))
        return rows(self.split.test, Part.test)

    def jobs(self, stays: Stays, start: Model | None) -> list[Job]:
        """One for each of the algorithm's strengths. Fine-tuning is plain ERM from `start`."""
        algorithm = ERM if start else self.algorithm
        environments = None
        if algorithm.environments:
            _, environments = np.unique(self.environments.codes[stays.train], return_inverse=True)
        return [
            Job(self.model, stays.train, stays.val, self.seed, algorithm, s, environments, start)
            for s in algorithm.strengths
        ]


def check_pair(model: ModelSpec, scenario: Scenario, algorithm: Algorithm) -> None:
    """Refuse what cannot work, before anything is trained."""
    algorithm.build()
    if model.is_network:
        return
    if algorithm != ERM:
        raise UserError(
            f"Algorithm {algorithm.name} trains networks, and model {model.name} is not one. "
            "Use the erm algorithm, or the small or large model."
        )
    if scenario is Scenario.finetune:
        raise UserError(
            f"Scenario finetune trains a network's weights on, and model {model.name} is no "
            "network. Use recalibrate or ermid instead."
        )
