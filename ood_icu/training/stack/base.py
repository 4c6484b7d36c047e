"""What the stack's loop asks of the models that it trains, which it numbers from 0."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ood_icu.protocol.environments import Rows
from ood_icu.training.job import Job
from ood_icu.training.scaler import Scaler


class Block(NamedTuple):
    """A run of training steps for some of a stack's models. -1 pads where a model has no stay."""

    models: list[int]
    rows: Rows  # (models, steps, batches a step, stays)
    environments: Rows  # (models, steps, batches a step)


class Stack(ABC):
    jobs: Sequence[Job]
    scalers: Sequence[Scaler]

    @abstractmethod
    def train_on(self, block: Block) -> list[float]:
        """Take every step of the block. Returns the sum of each model's losses."""

    @abstractmethod
    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        """For each model named, its log odds on its own rows."""

    @abstractmethod
    def parameters(self, k: int) -> int:
        """How many weights the model trains."""

    @abstractmethod
    def export(self, k: int) -> dict[str, NDArray]:
        """The model's current weights, as its network's `state_dict`."""

    @abstractmethod
    def snapshot(self, k: int) -> dict[str, NDArray]:
        """All that training has changed of the model, for `restore` to carry on from."""

    @abstractmethod
    def restore(self, k: int, snapshot: Mapping[str, NDArray]) -> None: ...
