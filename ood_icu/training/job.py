"""The fit/predict boundary: a `Job` goes in, and a `Model` or a `Failure` comes out."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ood_icu.errors import UserError
from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import Rows
from ood_icu.training.model import Model
from ood_icu.training.objectives.algorithm import ERM, Algorithm


class Accelerator(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


class Kernel(StrEnum):
    auto = "auto"
    torch = "torch"
    triton = "triton"


@dataclass(frozen=True)
class TrainerSettings:
    """`max_epochs` and `patience` shape a model. The rest only decide how fast it is trained."""

    max_epochs: int = 100
    patience: int = 7
    accelerator: Accelerator = Accelerator.auto
    kernel: Kernel = Kernel.auto
    threads: int | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        for key in ("max_epochs", "patience", "threads", "width"):
            if (value := getattr(self, key)) is not None and value < 1:
                raise UserError(f"trainer.{key} is {value}. It must be 1 or more.")


@dataclass(frozen=True, eq=False)
class Job:
    """One model to fit. `start` is a model to train on from, keeping its encoder."""

    model: ModelSpec
    train: Rows
    val: Rows
    seed: int = 0
    algorithm: Algorithm = ERM
    strength: float = 0.0
    #: The environment of each training stay, numbered from 0, for algorithms that draw by it.
    environments: NDArray | None = None
    start: Model | None = None

    def obstacle(self, labels: NDArray) -> str | None:
        """Why this job cannot be fitted, if it cannot."""
        cure = "Choose larger environments, or another split."
        if len(self.train) == 0:
            return f"It has no training stays. {cure}"
        if self.environments is not None and self.environments.max() == 0:
            return f"{self.algorithm.name} needs two training environments or more. {cure}"
        if (events := labels[self.train].sum()) in (0, len(self.train)):
            return f"Its {len(self.train)} training stays all have label {min(events, 1)}. {cure}"
        return None if len(self.val) else f"It has no validation stays to stop on. {cure}"


class Failure(NamedTuple):
    reason: str


class Checkpoint(NamedTuple):
    """All that a member needs to carry on after its last finished epoch."""

    arrays: Mapping[str, NDArray]
    facts: Mapping[str, Any]


class Listener(Protocol):
    """Follows a list of jobs, which it knows by position, as they train."""

    def resume(self, job: int) -> Checkpoint | None: ...

    def save(self, job: int, checkpoint: Checkpoint) -> None: ...

    def advance(self, work: Mapping[int, tuple[float, float]]) -> None:
        """For each job that has moved: the epochs just done, and about how many are left."""

    def finish(self, job: int, outcome: Model | Failure) -> None: ...
