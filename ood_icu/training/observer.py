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
        strength = self.algorithm not in ("erm", "erm_matched") and f"{self.strength:g}"
        words: tuple = (
            f"fold {self.holdout}",
            self.stage == "rivals" and self.model,
            strength,
            self.tuned,
        )
        if self.stage not in ("loho", "rivals"):
            words = (
                self.split != "loho" and self.split,
                self.scenario,
                self.sampling,
                self.model,
                self.algorithm != "erm" and self.algorithm,
                strength,
                self.tuned,
                self.local_stays and f"{self.local_stays} stays",
                f"seed {self.seed}",
            )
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
        """An exception's own message can quote a path or a patient's values, so it is left out."""
        return self.failure and re.sub(
            r"(?s)(It raised \w+):.*", r"\1. See models.csv.", self.failure
        )


class Observer:
    """Does nothing; override what is of interest."""

    def start(self, result: RunContents) -> None:
        """The input is sound. `result` has the run's config and its `path`, and nothing more."""

    def note(self, message: str) -> None:
        """One line that the user should see, such as why training takes the slower way."""

    def progress(self, title: str, share: float, done: int, models: int) -> None:
        """About `share` of a stage's work is behind it, and `done` of its `models` have ended."""

    def model(self, record: ModelRecord) -> None:
        """A model has been trained, found in the store, or has failed."""

    def end(self, result: RunContents) -> None:
        """Always follows `start`. The result's `finished` fact says whether the run got through."""
