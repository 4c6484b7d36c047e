"""A model's learning curve, and the paper's rule for when it ends."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

#: The epoch assumed to be the best until a later one is, for estimates of the time left.
TYPICAL_BEST_EPOCH = 4


def auroc(scores: NDArray, labels: NDArray) -> float | None:
    """None where the stays hold one class."""
    events, others = scores[labels == 1], np.sort(scores[labels == 0])
    if len(events) == 0 or len(others) == 0:
        return None
    below, not_above = others.searchsorted(events, "left"), others.searchsorted(events, "right")
    return float((below + not_above).mean() / (2 * len(others)))


class Epoch(NamedTuple):
    train_loss: float | None
    val_loss: float
    val_auroc: float | None  # None where the validation stays hold one class

    @classmethod
    def of(cls, log_odds: NDArray, labels: NDArray, train_loss: float | None = None) -> Self:
        """The figures of these validation stays."""
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, np.where(labels, -log_odds, log_odds), dtype=float)
        return cls(train_loss, float(losses.mean()), auroc(log_odds, labels))

    @property
    def val_score(self) -> float:
        """What epochs and settings are chosen by. Higher is better."""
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
        return 1 + max(range(len(self)), key=lambda i: self.epochs[i].val_score, default=-1)

    @property
    def is_out_of_patience(self) -> bool:
        return len(self) >= self.best_epoch + self.patience

    @property
    def is_over(self) -> bool:
        return self.is_out_of_patience or len(self) >= self.max_epochs

    @property
    def likely_epochs_left(self) -> int:
        best = self.best_epoch if len(self) > TYPICAL_BEST_EPOCH else TYPICAL_BEST_EPOCH
        return min(self.max_epochs, best + self.patience) - len(self)
