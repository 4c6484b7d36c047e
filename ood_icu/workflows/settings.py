"""The typed settings of the commands that train. Their names are those of the config's keys."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ood_icu.analysis.settings import Intervals, RankingRule, Selection
from ood_icu.data.cohort import Source, Task
from ood_icu.data.synthetic import Synthetic
from ood_icu.errors import UserError
from ood_icu.models.spec import SMALL, ModelSpec
from ood_icu.protocol.environments import EnvironmentRule
from ood_icu.protocol.scenarios import Sampling, Scenario
from ood_icu.protocol.splits import SplitChoice
from ood_icu.results.store import DEFAULT_STORE
from ood_icu.training.job import TrainerSettings
from ood_icu.training.objectives.algorithm import ERM, Algorithm
from ood_icu.workflows.prepare import source_config


@dataclass(frozen=True)
class Settings:
    data: Source = field(default_factory=Synthetic)
    task: str = Task.mortality
    environment: EnvironmentRule = field(default_factory=EnvironmentRule)
    holdout: str | None = None
    split: SplitChoice = field(default_factory=SplitChoice)
    scenario: Scenario = Scenario.erm
    sampling: Sampling = Sampling.imbalanced
    model: ModelSpec = SMALL
    algorithm: Algorithm = ERM
    seed: int = 0
    selection: Selection = Selection.independent
    ranking: RankingRule = field(default_factory=RankingRule)
    intervals: Intervals = field(default_factory=Intervals)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    store: Path = DEFAULT_STORE

    def __post_init__(self) -> None:
        check_seed("seed", self.seed)
        kinds = {"scenario": Scenario, "sampling": Sampling, "selection": Selection}
        for key, choices in kinds.items():
            object.__setattr__(self, key, choices(getattr(self, key)))  # plain text will do

    def config(self, *unused: str) -> dict[str, Any]:
        """The settings that shape a command's results: not where, or how fast, they are made."""
        config = {
            key: value for key, value in asdict(self).items() if key not in ("store", *unused)
        }
        trainer = {key: config["trainer"][key] for key in ("max_epochs", "patience")}
        if self.split.file:  # what the file says counts, not just its name
            config["split"] |= self.split.lists(self.holdout)
        return config | {"data": source_config(self.data), "trainer": trainer}


def check_seed(key: str, seed: int) -> None:
    if not 0 <= seed < 2**31:
        raise UserError(f"{key} is {seed}. Choose from 0 to {2**31 - 1}.")
