"""What a running command tells whoever is watching: the terminal, and W&B."""

import re
from dataclasses import dataclass, field

from ood_icu.store.contents import RunContents


@dataclass(frozen=True, kw_only=True)
class ModelLabel:
    """What tells a model from the others of its run."""

    stage: str = "train"  # what it is trained for, such as loho or remedies
    split: str | None = None  # the split's name, in a study
    holdout: str | None = None  # the test environment, where there is only one
    scenario: str = "erm"
    sampling: str = "imbalanced"
    model: str = ""
    algorithm: str = "erm"
    strength: float = 0.0
    seed: int = 0
    local_stays: int | None = None
    tuned: str | None = None  # its `tune.*` values
    #: Whether its test environments have so few patients that it shows no count and no figure.
    withheld: bool = False

    @property
    def name(self) -> str:
        """The label in words, such as "fold H1" or "ermid imbalanced small seed 0"."""
        words: list[str | None]
        if self.stage in ("loho", "rivals"):
            words = [f"fold {self.holdout}", self.model if self.stage == "rivals" else None]
        else:
            split = None if self.split == "loho" else self.split
            algorithm = None if self.algorithm == "erm" else self.algorithm
            words = [split, self.scenario, self.sampling, self.model, algorithm]
        if self.algorithm not in ("erm", "erm_matched"):
            words.append(f"{self.strength:g}")
        words.append(self.tuned)
        if self.stage not in ("loho", "rivals"):
            stays = f"{self.local_stays} stays" if self.local_stays else None
            words += [stays, f"seed {self.seed}"]
        return " ".join(word for word in words if word)


@dataclass(frozen=True, kw_only=True)
class ModelRecord(ModelLabel):
    """A row of `models.csv`, and its learning curve. It holds nothing about any one stay."""

    train_stays: int | None = None
    val_stays: int | None = None
    failure: str | None = None
    #: Whether, among the settings that were tried, it was the best on validation and so was tested.
    chosen: bool = False
    reused: bool = False  # taken from the store
    epochs: int | None = None
    best_epoch: int | None = None
    stopped_on: str | None = None  # auroc, or loss where the validation stays hold one class
    parameters: int | None = None
    val_auroc: float | None = None
    auroc: float | None = None  # on the test stays of the test environments
    held_out_auroc: float | None = None  # of a fold: on all the stays of the site it left out
    #: Per epoch: train_loss, val_loss, val_auroc and learning_rate, each None where undefined.
    curve: list[dict[str, float | None]] = field(default_factory=list)

    @property
    def shareable_failure(self) -> str | None:
        """The failure without an exception's message, which can quote a path or patient data."""
        return self.failure and re.sub(
            r"(?s)(It raised \w+):.*", r"\1. See models.csv.", self.failure
        )


class Observer:
    """Hears of a run's progress. Its methods do nothing until a subclass overrides them."""

    def start(self, result: RunContents) -> None:
        """The run has checked its input. `result` has only the run's config and its `path`."""

    def note(self, message: str) -> None:
        """One line that the user should see, such as why training takes the slower way."""

    def progress(self, title: str, share: float, done: int, models: int) -> None:
        """About `share` of a stage's work is finished, and `done` of its `models` have ended."""

    def model(self, record: ModelRecord) -> None:
        """A model has been trained, found in the store, or has failed."""

    def end(self, result: RunContents) -> None:
        """Always follows `start`. The result's `finished` fact says whether the run got through."""
