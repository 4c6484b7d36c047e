"""What a running command tells whoever is watching: the terminal, and W&B."""

from dataclasses import dataclass, field

from ood_icu.results.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """A row of `models.csv`, and its learning curve. It holds nothing about any one stay."""

    stage: str  # train, loho, scenarios or local_data
    split: str | None  # the split's name, in a study
    holdout: str | None  # the test environment, where there is only one
    scenario: str
    sampling: str
    model: str
    algorithm: str
    strength: float
    seed: int
    local_stays: int | None
    train_stays: int
    val_stays: int
    failure: str | None = None
    #: Whether, among its algorithm's strengths, it was the best on validation and so was tested.
    chosen: bool = False
    reused: bool = False  # taken from the store
    epochs: int | None = None
    best_epoch: int | None = None
    stopped_on: str | None = None  # auroc, or loss where the validation stays hold one class
    parameters: int | None = None
    val_auroc: float | None = None
    auroc: float | None = None  # on the test stays of the test environments
    #: Per epoch: train_loss, val_loss and val_auroc, each None where undefined.
    curve: list[dict[str, float | None]] = field(default_factory=list)

    @property
    def name(self) -> str:
        if self.stage == "loho":
            return f"fold {self.holdout}"
        algorithm = self.algorithm not in ("erm", "erm_matched")
        words = (
            self.split != "loho" and self.split,
            self.scenario,
            self.sampling,
            self.model,
            self.algorithm != "erm" and self.algorithm,
            algorithm and f"{self.strength:g}",
            self.local_stays and f"{self.local_stays} stays",
            f"seed {self.seed}",
        )
        return " ".join(word for word in words if word)


class Observer:
    """Does nothing; override what is of interest."""

    def start(self, folder: RunFolder) -> None:
        """The input is sound, and `folder` holds the run's config."""

    def progress(self, title: str, share: float, done: int, models: int) -> None:
        """About `share` of a stage's work is behind it, and `done` of its `models` have ended."""

    def model(self, record: ModelRecord) -> None:
        """A model has been trained, found in the store, or has failed."""

    def end(self, folder: RunFolder) -> None:
        """Always follows `start`. The folder's `finished` fact says whether the run got through."""
