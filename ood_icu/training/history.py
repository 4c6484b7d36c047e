"""A member's learning curve, and the paper's rule for when it ends."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

#: The epoch assumed to be the best until a later one is, for estimates of the time left.
TYPICAL_BEST_EPOCH = 4


class Epoch(NamedTuple):
    train_loss: float | None
    val_loss: float
    val_auroc: float | None  # None where the validation stays hold one class

    @property
    def merit(self) -> float:
        return -self.val_loss if self.val_auroc is None else self.val_auroc

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.train_loss or 0) and math.isfinite(self.val_loss)


@dataclass
class History:
    max_epochs: int
    patience: int
    epochs: list[Epoch] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.epochs)

    @property
    def best_epoch(self) -> int:
        """Counted from 1; the earliest of equals."""
        return 1 + max(range(len(self)), key=lambda i: self.epochs[i].merit, default=-1)

    @property
    def is_over(self) -> bool:
        return len(self) >= min(self.max_epochs, self.best_epoch + self.patience)

    @property
    def likely_epochs_left(self) -> int:
        best = self.best_epoch if len(self) > TYPICAL_BEST_EPOCH else TYPICAL_BEST_EPOCH
        return min(self.max_epochs, best + self.patience) - len(self)
