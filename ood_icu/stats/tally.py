"""Counts of events and non-events by score, which is all that a rank statistic needs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """`top / bottom`, and NaN where `bottom` is zero."""
    return np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))


def below(counts: Array) -> Array:
    """How many lie below each level of the last axis, a tie counting half."""
    return counts.cumsum(axis=-1) - counts / 2


@dataclass(frozen=True)
class Tally:
    """Two arrays of shape (..., levels), lowest score first. Leading axes are sites or draws."""

    events: Array
    others: Array

    @classmethod
    def count(cls, level: Array, label: Array, levels: int) -> Self:
        cells = np.bincount(2 * level + label, minlength=2 * levels).astype(float)
        return cls(cells[1::2], cells[::2])

    def __sub__(self, other: "Tally") -> "Tally":
        return Tally(self.events - other.events, self.others - other.others)

    @property
    def stays(self) -> Array:
        return self.events + self.others

    @property
    def sizes(self) -> tuple[Array, Array]:
        """The numbers of events and of non-events."""
        return self.events.sum(axis=-1), self.others.sum(axis=-1)

    @property
    def auroc(self) -> Array:
        events, others = self.sizes
        # np.vecdot would wake BLAS's threads, which then spin for longer than a bootstrap takes.
        return ratio(np.einsum("...i,...i", self.events, below(self.others)), events * others)

    @property
    def auprc(self) -> Array:
        """Average precision, as scikit-learn defines it; undefined with one class."""
        events, others = self.sizes
        found = self.events[..., ::-1].cumsum(axis=-1)
        raised = self.stays[..., ::-1].cumsum(axis=-1)
        precision = found / np.where(raised > 0, raised, 1)
        return ratio(np.vecdot(self.events[..., ::-1], precision), events * (others > 0))

    @property
    def placements(self) -> tuple[Array, Array]:
        """Per level, the share of the other class that an event, and a non-event, is ranked
        rightly against. Within either class their mean is the AUROC."""
        events, others = self.sizes
        return (
            ratio(below(self.others), others[..., None]),
            1 - ratio(below(self.events), events[..., None]),
        )
