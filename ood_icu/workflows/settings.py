"""The typed settings of the commands that train. Their names are those of the config's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Rules, Selection, Tolerance
from ood_icu.data.cohort import Source
from ood_icu.data.synthetic import Synthetic
from ood_icu.errors import UserError, listing
from ood_icu.models.spec import SMALL, ModelSpec
from ood_icu.protocol.environments import EnvironmentRule
from ood_icu.protocol.scenarios import Sampling, Scenario
from ood_icu.protocol.splits import SplitChoice
from ood_icu.results.store import DEFAULT_STORE
from ood_icu.training.objectives.algorithm import ERM, Algorithm
from ood_icu.training.settings import Optimisation, TrainerSettings
from ood_icu.workflows.prepare import source_config


@dataclass(frozen=True)
class Settings:
    data: Source = field(default_factory=Synthetic)
    task: str = "mortality"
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
    tolerance: Tolerance = field(default_factory=Tolerance)
    privacy: Privacy = field(default_factory=Privacy)
    #: The groups `optimizer`, `scheduler`, `loss` and `callbacks`.
    optimisation: Optimisation = field(default_factory=Optimisation)
    tune: Mapping[str, Any] = field(default_factory=dict)
    #: The outcome in words. None takes the cohort's.
    outcome: str | None = None
    #: The risk from which the model alerts.
    threshold: float | None = None

    def __post_init__(self) -> None:
        check_seed("seed", self.seed)
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise UserError(f"threshold is {self.threshold:g}. Give a risk between 0 and 1.")
        kinds = {"scenario": Scenario, "sampling": Sampling, "selection": Selection}
        for key, choices in kinds.items():
            if (value := getattr(self, key)) not in list(choices):
                raise UserError(f"{key} is {value}. Choose from: {listing(choices)}.")
            object.__setattr__(self, key, choices(value))  # plain text will do

    @property
    def rules(self) -> Rules:
        return Rules(
            self.ranking,
            self.intervals,
            self.tolerance,
            self.privacy,
            self.selection,
            self.threshold,
        )

    def config(self, *unused: str) -> dict[str, Any]:
        """The settings that shape a command's results: not where, or how fast, they are made."""
        config = {f.name: getattr(self, f.name) for f in fields(self)}
        config |= vars(config.pop("optimisation"))
        trainer = {"max_epochs": self.trainer.max_epochs, "patience": self.trainer.patience}
        config |= {
            "data": source_config(self.data),
            "trainer": trainer | dict(self.trainer.options),
        }
        if self.split.file:  # what the file says counts, not just its name
            config["split"] = vars(self.split) | dict(self.split.lists(self.holdout) or {})
        return {key: value for key, value in config.items() if key not in ("store", *unused)}

    def refuse_unused(self, models: Sequence[ModelSpec]) -> None:
        """Refuse settings for networks in a run whose `models` hold none."""
        if not any(model.is_network for model in models):
            default = vars(Optimisation())
            keys = [key for key, value in vars(self.optimisation).items() if value != default[key]]
            if keys := keys + [f"trainer.{key}" for key in self.trainer.options]:
                raise UserError(
                    f"{keys[0]} has no effect on model {models[0].name}, which is no network. "
                    "Leave it out, or set the model's own options with model.*."
                )


def check_seed(key: str, seed: int) -> None:
    if not 0 <= seed < 2**31:
        raise UserError(f"{key} is {seed}. Choose from 0 to {2**31 - 1}.")
