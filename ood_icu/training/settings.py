"""How networks are trained: the `trainer.*` keys, and the groups that Hydra instantiates."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ood_icu.errors import UserError, listing

ADAM, ADAMW, CROSS_ENTROPY = "torch.optim.Adam", "torch.optim.AdamW", "torch.nn.CrossEntropyLoss"


class Accelerator(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


class Kernel(StrEnum):
    auto = "auto"
    torch = "torch"
    triton = "triton"
    stock = "stock"  # no stack: the plain LightningModule


@dataclass(frozen=True)
class TrainerSettings:
    """`max_epochs`, `patience` and `options` shape a model. The rest decide how fast it trains."""

    max_epochs: int = 100
    patience: int = 7
    accelerator: Accelerator = Accelerator.auto
    kernel: Kernel = Kernel.auto
    threads: int | None = None
    width: int | None = None
    #: Which GPU to use. It counts round and round, so that a sweep's jobs can take turns.
    gpu: int = 0
    #: Further arguments of Lightning's `Trainer`, such as `gradient_clip_val`.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in ("max_epochs", "patience", "threads", "width"):
            value = getattr(self, key)
            optional = value is None and key in ("threads", "width")
            if not (optional or (isinstance(value, int) and value >= 1)):
                raise UserError(f"trainer.{key} is {value}. It must be a whole number from 1.")
        if not isinstance(self.gpu, int):
            raise UserError(f"trainer.gpu is {self.gpu}. Give a GPU's number, such as 0.")
        for key, choices in ("accelerator", Accelerator), ("kernel", Kernel):
            if (value := getattr(self, key)) not in list(choices):
                raise UserError(f"trainer.{key} is {value}. Choose from: {listing(choices)}.")
            object.__setattr__(self, key, choices(value))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Keys that are not fields are the Trainer's own, and null leaves its default."""
        own = {f.name for f in fields(cls)} - {"options"}
        options = {k: value for k, value in config.items() if k not in own and value is not None}
        return cls(**{key: config[key] for key in own & config.keys()}, options=options)

    @property
    def cores(self) -> int:
        """`threads`, or all that this process may use, which a scheduler such as Slurm limits."""
        limited = hasattr(os, "sched_getaffinity")
        return self.threads or (len(os.sched_getaffinity(0)) if limited else os.cpu_count()) or 1


@dataclass(frozen=True)
class Optimisation:
    """Each part is a config with a `_target_`, or the object that such a config would give.

    The optimiser is called with the parameters and the model's learning rate, and the scheduler, if
    there is one, with the optimiser. A loss's `weight` may be a list, or `balanced`.
    """

    optimizer: Any = field(default_factory=lambda: {"_target_": ADAM, "weight_decay": 0.0})
    scheduler: Any = field(default_factory=dict)
    loss: Any = field(default_factory=lambda: {"_target_": CROSS_ENTROPY})
    callbacks: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parts = {"optimizer": self.optimizer, "loss": self.loss}
        parts |= {"scheduler": self.scheduler} if self.scheduler else {}
        parts |= {f"callbacks.{name}": callback for name, callback in self.callbacks.items()}
        for key, part in parts.items():
            if isinstance(part, str) or (isinstance(part, Mapping) and "_target_" not in part):
                raise UserError(f"{key} names no class. Add +{key}._target_=MODULE.CLASS.")
        if isinstance(self.optimizer, Mapping) and "lr" in self.optimizer:
            raise UserError("The learning rate is model.learning_rate, not optimizer.lr.")
        self.class_weights(np.array([0, 1]))

    @property
    def is_cross_entropy(self) -> bool:
        """Whether the loss is PyTorch's cross-entropy, with no setting but class weights."""
        loss = self.loss if isinstance(self.loss, Mapping) else {}
        return loss.get("_target_") == CROSS_ENTROPY and loss.keys() <= {"_target_", "weight"}

    def class_weights(self, labels: NDArray) -> tuple[float, float] | None:
        """The loss's `weight` of non-events and of events, given the training stays' labels."""
        match self.loss.get("weight") if isinstance(self.loss, Mapping) else None:
            case None:
                return None
            case "balanced":
                return 0.5 / float(1 - labels.mean()), 0.5 / float(labels.mean())
            case [int() | float() as other, int() | float() as event] if min(other, event) > 0:
                return float(other), float(event)
            case weight:
                raise UserError(
                    f"loss.weight is {weight}. Give balanced, or the weights of non-events and "
                    "events, such as [1,5]."
                )
